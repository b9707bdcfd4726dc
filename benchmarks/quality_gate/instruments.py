"""Instruments that deviate from their specification: a camera that clips early, and a multimeter with a dead time."""

import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import labapp
from benchmarks.quality_gate.outcome import Case, Outcome
from calibration.metrics import at_best_scale, psnr_db
from sim_backend.emulators.meters import MultimeterEmulator
from sim_backend.scenes import SCENES, Scene
from tests.drivers import rigs
from tests.drivers.emulated_bench import emulated_bench

_CASSI_SIZE = (32, 32)
_SPC_SIZE = (16, 16)
_SEEDS_PER_BENCH = 4
_SCENE_NAMES = ("colour-chart", "resolution-target", "textured-objects")


def draw_scene(size: tuple[int, int], seed: int) -> Scene:
    return SCENES[_SCENE_NAMES[seed % len(_SCENE_NAMES)]](size, seed)


def compare_with_healthy(score_db: Callable[..., float], **fault: float) -> Outcome:
    """Return the PSNR that `score_db` loses when it is given `fault`, or the error that rejects the fault."""
    try:
        faulty_db = score_db(**fault)
    except labapp.LabappError as error:
        return Outcome(str(error))
    return Outcome(loss_db=score_db() - faulty_db) if fault else Outcome()


def open_cassi(bench_seed: int, scene: Scene | None = None, **simulation: float) -> labapp.Bench:
    settings = {"dmd_shape": (128, 128), **simulation}
    return labapp.simulated_bench("sim-cassi", _CASSI_SIZE, bench_seed, scene, simulation=settings)


@cache
def calibrate_cassi(bench_seed: int, **clipping: float) -> labapp.Calibration:
    with open_cassi(bench_seed, **clipping) as bench, tempfile.TemporaryDirectory() as directory:
        return labapp.calibrate(bench, Path(directory) / "calibration.h5")


def score_cassi_db(seed: int, directory: Path, is_exposure_fixed: bool, **clipping: float) -> float:
    """A fixed exposure brings the brightest pixel to 90 % of full scale, which suits a camera without `clipping`."""
    bench_seed, scene = seed // _SEEDS_PER_BENCH, draw_scene(_CASSI_SIZE, seed)
    rng = np.random.default_rng([seed, 0])
    apertures, brightness = f"random:{rng.choice([1, 2, 4, 8])}", float(np.exp(rng.uniform(-1.5, 3)))
    capture = partial(labapp.capture, apertures=apertures, output=directory / "run.h5", seed=seed, overwrite=True)
    exposure_ms = None
    if is_exposure_fixed:
        with open_cassi(bench_seed, scene, brightness=brightness) as bench:
            run = capture(bench)
            exposure_ms = 0.9 * run.header.exposure_ms * run.header.full_scale / run.aperture_readings().max()
    # Calibrating takes most of the time, so only the cases whose sweep can differ get a calibration of their own.
    is_sweep_affected = not is_exposure_fixed and clipping.get("camera_clipping_level", 1) < 0.98
    calibration = calibrate_cassi(bench_seed, **(clipping if is_sweep_affected else {}))
    with open_cassi(bench_seed, scene, brightness=brightness, **clipping) as bench:
        cube = labapp.reconstruct(capture(bench, exposure_ms=exposure_ms), calibration=calibration).cube
        return psnr_db(cube.data / brightness, bench.simulation.truth.reflectance(cube.wavelengths_nm))


def run_clipping_case(
    level_range: tuple[float, float], max_spread: float, is_exposure_fixed: bool, seed: int, directory: Path
) -> Outcome:
    rng = np.random.default_rng([seed // _SEEDS_PER_BENCH, 1])
    return compare_with_healthy(
        partial(score_cassi_db, seed, directory, is_exposure_fixed),
        camera_clipping_level=rng.uniform(*level_range),
        camera_clipping_spread=rng.uniform(0, max_spread),
    )


def score_multimeter_db(seed: int, directory: Path, **dead_times_ms: float) -> float:
    def create_rig(simulation: Any, host: Any) -> Any:
        emulator = MultimeterEmulator(simulation)
        vars(emulator).update(dead_times_ms)
        return rigs.multimeter_34401a(simulation, host, emulator)

    tables = {"simulation": {"seed": seed, "dmd_shape": (48, 64)}, "aperture": {"cell_mirrors": 2}}
    with emulated_bench("sim-spc", _SPC_SIZE, [create_rig], **tables) as bench:
        bench.simulation.put(draw_scene(_SPC_SIZE, seed))
        apertures = "hadamard:128" if seed % 2 else "random:192"
        run = labapp.capture(bench, apertures, directory / "run.h5", exposure_ms=20, seed=seed, overwrite=True)
        image, truth = labapp.reconstruct(run).cube.data, bench.simulation.truth.bucket_picture()[None]
    return psnr_db(at_best_scale(image, truth), truth)


def run_dead_time_case(attribute: str, range_ms: tuple[float, float], seed: int, directory: Path) -> Outcome:
    dead_time_ms = float(np.exp(np.random.default_rng([seed, 2]).uniform(*np.log(range_ms))))
    return compare_with_healthy(partial(score_multimeter_db, seed, directory), **{attribute: dead_time_ms})


FAULTY_CASES: dict[str, Case] = {
    "camera-clips-a-few-counts-early": partial(run_clipping_case, (0.99, 0.9999), 0.005, False),
    "camera-clips-well-below-full-scale": partial(run_clipping_case, (0.7, 0.97), 0.02, False),
    "camera-clips-at-a-fixed-exposure": partial(run_clipping_case, (0.5, 0.75), 0.0, True),
    "multimeter-dead-time": partial(run_dead_time_case, "rearm_ms", (0.6, 8.0)),
    "multimeter-external-trigger-dead-time": partial(run_dead_time_case, "external_rearm_ms", (2.0, 12.0)),
}
HEALTHY_CASES: dict[str, Case] = {
    "camera-in-dim-or-bright-light": lambda seed, directory: compare_with_healthy(
        partial(score_cassi_db, seed, directory, False)
    ),
    "multimeter": lambda seed, directory: compare_with_healthy(partial(score_multimeter_db, seed, directory)),
}
