"""Runs and plain frames of a calibrated CASSI."""

import tempfile
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np

import labapp
from benchmarks.quality_gate.outcome import Outcome
from benchmarks.quality_gate.scenes import KINDS, choose_scene, generate_scene
from calibration.metrics import psnr_db

SIZES = ((48, 48), (48, 56), (64, 64), (32, 32))
SEEDS_PER_BENCH = 4


@cache
def calibrate_bench(bench_seed):
    with (
        labapp.simulated_bench("sim-cassi", SIZES[bench_seed % len(SIZES)], bench_seed) as bench,
        tempfile.TemporaryDirectory() as directory,
    ):
        return labapp.calibrate(bench, Path(directory) / "calibration.h5")


class Experiment:
    def __init__(self, bench, calibration, seed, directory):
        self.bench, self.calibration, self.directory = bench, calibration, directory
        self.rng = np.random.default_rng(seed)
        shape = (self.rng.choice([1, 1, 2, 4, 8]), *calibration.cassi.size)
        self.apertures = (self.rng.random(shape) < self.rng.uniform(0.3, 0.6)).astype(np.uint8)

    def capture(self, **options):
        return labapp.capture(self.bench, self.apertures, self.directory / "run.h5", overwrite=True, **options)

    def score_db(self, source, **options):
        cube = labapp.reconstruct(source, **{"calibration": self.calibration} | options).cube
        return psnr_db(cube.data, self.bench.simulation.truth.reflectance(cube.wavelengths_nm))

    def score_frames_db(self, run, frames, apertures):
        return self.score_db(frames, apertures=apertures, exposure_ms=run.header.exposure_ms)

    def knock(self, distance_cells, turn_deg=0.0):
        angle = self.rng.uniform(0, 2 * np.pi)
        self.bench.simulation.knock(distance_cells * np.array([np.cos(angle), np.sin(angle)]), turn_deg)


@contextmanager
def open_experiment(seed, directory, scene_kind=None):
    calibration = calibrate_bench(bench_seed := seed // SEEDS_PER_BENCH)
    size = calibration.cassi.size
    scene = choose_scene(size, seed) if scene_kind is None else generate_scene(scene_kind, size, seed)
    with labapp.simulated_bench("sim-cassi", size, bench_seed, scene) as bench:
        yield Experiment(bench, calibration, seed, directory)


def run_faulty_case(inject, seed, directory):
    """`inject(experiment, healthy_run)` returns the PSNR with the fault."""
    with open_experiment(seed, directory) as experiment:
        run = experiment.capture()
        healthy_db = experiment.score_db(run, find_drift=False, force=True)
        try:
            return Outcome(loss_db=healthy_db - inject(experiment, run))
        except labapp.LabappError as error:
            return Outcome(str(error))


def drift(experiment, run):
    experiment.knock(np.exp(experiment.rng.uniform(np.log(0.05), np.log(1.5))))
    return experiment.score_db(experiment.capture())


def drift_with_rotation(experiment, run):
    experiment.knock(experiment.rng.uniform(0, 2.5), experiment.rng.uniform(-0.7, 0.7))
    return experiment.score_db(experiment.capture())


def large_drift(experiment, run):
    experiment.knock(experiment.rng.uniform(3, 9))
    return experiment.score_db(experiment.capture())


def wrong_aperture(experiment, run):
    apertures = experiment.apertures.copy()
    shot = experiment.rng.integers(len(apertures))
    apertures[shot] = experiment.rng.permuted(apertures[shot])
    return experiment.score_frames_db(run, run.raw_frames(), apertures)


def inverted_apertures(experiment, run):
    return experiment.score_frames_db(run, run.raw_frames(), 1 - experiment.apertures)


def flipped_apertures(experiment, run):
    apertures = np.flip(experiment.apertures, experiment.rng.integers(1, 3))
    return experiment.score_frames_db(run, run.raw_frames(), apertures)


def unstated_exposure(experiment, run):
    cube = labapp.reconstruct(run.raw_frames(), calibration=experiment.calibration, apertures=experiment.apertures).cube
    truth = experiment.bench.simulation.truth.reflectance(cube.wavelengths_nm)
    # A cube that does not claim to be reflectance is scored at the scale that the true exposure gives.
    scale = 1 if cube.units == "reflectance" else experiment.calibration.cassi.exposure_ms / run.header.exposure_ms
    return psnr_db(scale * cube.data, truth)


def lamp_change_between_shots(experiment, run):
    frames, dark = run.raw_frames().astype(np.float32), run.dark()
    frames[1:] = dark + experiment.rng.uniform(0.4, 0.9) * (frames[1:] - dark)
    return experiment.score_frames_db(run, frames, experiment.apertures)


def run_healthy_case(scene_kind, exposure_fraction, seed, directory):
    with open_experiment(seed, directory, scene_kind) as experiment:
        run = experiment.capture()
        if exposure_fraction < 1:
            run = experiment.capture(exposure_ms=run.header.exposure_ms * exposure_fraction)
        try:
            return Outcome(loss_db=experiment.score_db(run, find_drift=False, force=True) - experiment.score_db(run))
        except labapp.LabappError as error:
            return Outcome(str(error))


FAULTS = (
    drift,
    drift_with_rotation,
    large_drift,
    wrong_aperture,
    inverted_apertures,
    flipped_apertures,
    unstated_exposure,
    lamp_change_between_shots,
)
FAULTY_CASES = {fault.__name__.replace("_", " "): partial(run_faulty_case, fault) for fault in FAULTS}
HEALTHY_CASES = {kind: partial(run_healthy_case, kind, 1) for kind in KINDS} | {
    "underexposed 10 times": partial(run_healthy_case, None, 0.1),
    "underexposed 30 times": partial(run_healthy_case, None, 1 / 30),
}
