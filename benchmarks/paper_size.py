"""Time and memory at the paper's size (482x512 cells, a 1388x1038 camera, 31 bands), on a simulated bench.

The fit runs in a process of its own, so that its memory is its alone. It also times the twin and the demo.
"""

import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import labapp
from calibration.fitting.cassi import fit_cassi
from labapp.formats.calibration import Calibration, CalibrationHeader
from labapp.workflows.sweep import record_sweep, sweep_exposures

SIZE = (482, 512)
SIMULATION = {"camera_shape": (1038, 1388), "scene": "textured-objects"}


def timed(work, *arguments, **options):
    started_s = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - started_s


def render_ms(size, simulation):
    """A new aperture under the lamp, from `show` to a noisy frame: the median over five benches."""
    times_s = []
    for seed in range(1000, 1005):
        with labapp.simulated_bench("sim-cassi", size, seed, simulation=simulation) as bench:
            bench.light_scene()
            for pattern in np.random.default_rng(seed).random((5, *size)) < 0.5:
                times_s.append(timed(lambda pattern=pattern: (bench.show(pattern), bench.camera.read()))[1])
    return 1000 * np.median(times_s)


def fit_alone(exposures, bands_nm, full_scale):
    fit, seconds = timed(fit_cassi, exposures, bands_nm, full_scale)
    return fit, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main():
    # Started before this process grows, since a child inherits its parent's record of peak memory.
    fitter = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    fitter.submit(int).result()
    print(f"Twin, 128x128: {render_ms((128, 128), {}):.0f} ms a frame (target 50)")
    print(f"Twin, 482x512: {render_ms(SIZE, SIMULATION):.0f} ms a frame")
    with (
        tempfile.TemporaryDirectory() as name,
        labapp.simulated_bench("sim-cassi", SIZE, 1001, simulation=SIMULATION) as bench,
    ):
        folder, bands_nm = Path(name), bench.config.bands.wavelengths_nm
        command = [sys.executable, "-m", "labapp", "demo", "-o", folder / "demo"]
        print(f"Demo: {timed(subprocess.run, command, capture_output=True, check=True)[1]:.1f} s (target 60)")

        record_sweep(bench, folder / "sweep.h5")
        exposures = sweep_exposures(labapp.read_run(folder / "sweep.h5"))
        fit, seconds, peak_gb = fitter.submit(fit_alone, exposures, bands_nm, bench.camera.full_scale).result()
        print(f"Fit: {seconds:.1f} s (target 30) and {peak_gb:.2f} GB (target 2)")
        print(f"Held-out error: {fit.held_out_error:.2%}, of which noise is {fit.noise_error:.2%}")

        calibration = Calibration(folder / "calibration.h5", CalibrationHeader(system="cassi"), fit)
        run = labapp.capture(bench, "random:1", folder / "run.h5")
        learned = labapp.reconstruct(run, calibration=calibration, decoder="learned")
        result, whole_s = timed(labapp.reconstruct, run, calibration=calibration, decoder="tv")
        truth, mask = bench.simulation.truth.reflectance(bands_nm), run.apertures()[0]

    import torch

    from benchmarks.baselines import gap_tv, plain_shift_and_sum

    frame = plain_shift_and_sum(torch.from_numpy(truth), torch.from_numpy(mask), 1).numpy()
    gap_s = timed(gap_tv, frame, mask, len(bands_nm), 1)[1]
    print(f"Calibrated TV: {result.seconds:.2f} s, or {whole_s:.2f} s with files, kernels and resampling")
    print(f"The learned decoder: {learned.seconds:.2f} s")
    print(f"GAP-TV, textbook operator: {gap_s:.1f} s, which is {gap_s / result.seconds:.1f}x the solve (target 10)")


if __name__ == "__main__":
    main()
