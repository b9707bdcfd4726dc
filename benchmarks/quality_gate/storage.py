"""Runs and calibrations with overwritten bytes, on a CASSI for even seeds and a single-pixel camera for odd ones."""

import shutil
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np

import labapp
from benchmarks.corruption import overwrite_bytes
from benchmarks.quality_gate.outcome import Case, Outcome
from calibration.metrics import psnr_db

SEEDS_PER_BENCH = 16
BENCHES = (("sim-cassi", (32, 32), "random:2"), ("sim-spc", (16, 16), "hadamard"))


@cache
def create_calibration_bytes(template, size, bench_seed):
    with labapp.simulated_bench(template, size, bench_seed) as bench, tempfile.TemporaryDirectory() as directory:
        return labapp.calibrate(bench, Path(directory) / "calibration.h5").path.read_bytes()


def run_case(damaged_parameter, seed, directory):
    """`damaged_parameter` is the parameter of `labapp.reconstruct` whose file is damaged."""
    (template, size, apertures), bench_seed = BENCHES[seed % 2], seed // SEEDS_PER_BENCH
    intact = {"source": directory / "run.h5", "calibration": directory / "calibration.h5"}
    intact["calibration"].write_bytes(create_calibration_bytes(template, size, bench_seed))
    with labapp.simulated_bench(template, size, bench_seed) as bench:
        labapp.capture(bench, apertures, intact["source"], seed=seed)
        truth = bench.simulation.truth

    def score_db(files):
        cube = labapp.reconstruct(**files).cube
        is_grey = cube.wavelengths_nm is None or len(cube.data) == 1
        return psnr_db(cube.data, truth.bucket_picture()[None] if is_grey else truth.reflectance(cube.wavelengths_nm))

    damaged = Path(shutil.copy(intact[damaged_parameter], directory / "overwritten.h5"))
    overwrite_bytes(damaged, np.random.default_rng(seed))
    try:
        damaged_db = score_db(intact | {damaged_parameter: damaged})
    except labapp.LabappError as error:
        return Outcome(str(error))
    return Outcome(loss_db=score_db(intact) - damaged_db)


FAULTY_CASES: dict[str, Case] = {
    "overwritten bytes in a run": partial(run_case, "source"),
    "overwritten bytes in a calibration": partial(run_case, "calibration"),
}
HEALTHY_CASES: dict[str, Case] = {}
