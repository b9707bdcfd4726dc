"""Faults of a CASSI's calibration: field stops, ghosts, mistyped lines, a changed lamp and changed camera settings.

Four consecutive seeds share a bench and its calibrations. A failed `calibrate` or `check` counts as a rejection.
"""

import csv
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

import labapp
from benchmarks.quality_gate.outcome import Case, Outcome
from calibration.metrics import psnr_db
from sim_backend.scenes import SCENES

type Settings = dict[str, Any]
type DrawFault = Callable[[np.random.Generator, tuple[int, int]], Settings]

_SEEDS_PER_BENCH = 4
_SCENE_NAMES = ("colour-chart", "resolution-target", "textured-objects")
_FILTERS_NM = (410, 450, 500, 560, 620, 690)


def draw_bench(bench_seed: int) -> Settings:
    """Return the arguments of `labapp.simulated_bench` for a healthy bench."""
    rng = np.random.default_rng([bench_seed, 0])
    simulation = {
        "dmd_shape": (128, 128),
        "brightness": float(np.exp(rng.uniform(-3, 1))),
        "defocus_cells": rng.uniform(0, 0.4),
        "vignetting": rng.uniform(0.1, 0.6),
        "stray_light": rng.uniform(0.005, 0.06),
        "leakage": rng.uniform(0.001, 0.01),
        "lamp_drift": rng.uniform(0.001, 0.008),
        "stuck_mirror_fraction": rng.uniform(0, 0.002),
    }
    source: Settings = {"bandwidth_nm": rng.uniform(2, 10)}
    if rng.random() < 0.3:
        source["filters_nm"] = _FILTERS_NM
    bench = {"size": tuple(rng.integers(32, 41, 2).tolist()), "seed": bench_seed, "simulation": simulation}
    return bench | {"source": source} | ({"spectrometer": None} if rng.random() < 0.4 else {})


def open_bench(bench_seed: int, simulation: Settings | None = None, **tables: Settings) -> labapp.Bench:
    settings = draw_bench(bench_seed)
    changes = dict(simulation or {})
    changes["brightness"] = changes.get("brightness", 1) * settings["simulation"]["brightness"]
    return labapp.simulated_bench(**settings | tables | {"simulation": settings["simulation"] | changes})


@cache
def calibrate_bench(bench_seed: int, **simulation: Any) -> labapp.Calibration:
    with open_bench(bench_seed, simulation) as bench, tempfile.TemporaryDirectory() as directory:
        return labapp.calibrate(bench, Path(directory) / "calibration.h5")


def score_db(bench: labapp.Bench, calibration: labapp.Calibration, seed: int, directory: Path, is_scored: Any) -> float:
    """Return the PSNR of a capture on `bench`, over the cells where `is_scored`."""
    rng = np.random.default_rng([seed, 1])
    bench.simulation.put(SCENES[_SCENE_NAMES[seed % len(_SCENE_NAMES)]](bench.config.aperture.size, seed))
    run = labapp.capture(bench, f"random:{rng.choice([1, 1, 2, 4])}", directory / "run.h5", seed=seed, overwrite=True)
    cube = labapp.reconstruct(run, calibration=calibration).cube
    truth = bench.simulation.truth.reflectance(cube.wavelengths_nm)
    return psnr_db(cube.data[:, None, is_scored], truth[:, None, is_scored])


def measure_loss(
    bench: labapp.Bench,
    calibration: labapp.Calibration,
    seed: int,
    directory: Path,
    healthy: labapp.Calibration | None = None,
) -> Outcome:
    """Compare with the healthy bench, over the cells that `calibration` claims to measure."""
    bench_seed, is_scored = seed // _SEEDS_PER_BENCH, calibration.cassi.is_illuminated
    faulty_db = score_db(bench, calibration, seed, directory, is_scored)
    with open_bench(bench_seed) as healthy_bench:
        healthy_db = score_db(healthy_bench, healthy or calibrate_bench(bench_seed), seed, directory, is_scored)
    return Outcome(loss_db=healthy_db - faulty_db)


def draw_field_stop(rng: np.random.Generator, size: tuple[int, int]) -> Settings:
    return {
        "field_stop": str(rng.choice(["round", "round", "square", "hexagonal"])),
        "field_stop_radius_cells": rng.uniform(0.38, 0.52) * min(size),
        "field_stop_offset_cells": tuple(rng.uniform(-2, 2, 2).tolist()),
        "field_stop_blur_cells": float(rng.choice([0, rng.uniform(0, 1.5)])),
    }


def run_optics_case(draw_fault: DrawFault, seed: int, directory: Path) -> Outcome:
    bench_seed = seed // _SEEDS_PER_BENCH
    fault = draw_fault(np.random.default_rng([bench_seed, 2]), draw_bench(bench_seed)["size"])
    with open_bench(bench_seed, fault) as bench:
        return measure_loss(bench, calibrate_bench(bench_seed, **fault), seed, directory)


@cache
def fit_frame_table(bench_seed: int, is_mistyped: bool) -> labapp.Calibration:
    """Drive the bench as other software would. A mistyped line is the first, the last or any other, 10 to 30 nm off."""
    rng = np.random.default_rng([bench_seed, 3])
    with open_bench(bench_seed) as bench, tempfile.TemporaryDirectory() as name:
        directory, source = Path(name), draw_bench(bench_seed)["source"]
        size, filters_nm = bench.config.aperture.size, source.get("filters_nm")
        labapp.plan_frames(size, "400:700:10", directory, filters=filters_nm, bandwidth_nm=source["bandwidth_nm"])
        with (directory / "frames.csv").open(newline="") as file:
            rows = list(csv.DictReader(file))
        lines = sorted({row["wavelength_nm"] for row in rows} - {"", "white"})
        mistyped = rng.choice([lines[0], lines[-1], lines[-1], rng.choice(lines)])
        error_nm = rng.choice([-30, -20, -10, 10, 20, 30])
        bench.simulation.put("white")
        for row in rows:
            if not row["wavelength_nm"]:
                exposures_ms = [float(earlier["exposure_ms"]) for earlier in rows if earlier["wavelength_nm"]]
                bench.camera.set_exposure((max if row is rows[-1] else min)(exposures_ms))
            take_table_frame(bench, row, directory)
            if is_mistyped and row["wavelength_nm"] == mistyped:
                row["wavelength_nm"] = str(float(mistyped) + error_nm)
        with (directory / "frames.csv").open("w", newline="") as file:
            table = csv.DictWriter(file, list(rows[0]))
            table.writeheader()
            table.writerows(rows)
        return labapp.fit_frames(directory, directory / "calibration.h5")


def take_table_frame(bench: labapp.Bench, row: dict[str, str], directory: Path) -> None:
    """Save the frame of `row`, and enter its exposure. Frames without light keep the exposure in force."""
    bench.light_scene()
    if row["wavelength_nm"] not in ("", "white"):
        bench.source.tune(float(row["wavelength_nm"]))
    pattern = labapp.read_apertures(directory / row["pattern"])[0]
    bench.show(pattern)
    if not row["wavelength_nm"]:
        bench.darken()
    frame = bench.camera.read()
    for _ in range(4 * pattern.any()):
        fraction = (np.quantile(frame, 0.999) - np.median(frame)) / bench.camera.full_scale
        if 0.3 < fraction < 0.8:
            break
        bench.camera.set_nearest_exposure(bench.camera.exposure_ms * (0.25 if fraction > 0.8 else 0.6 / fraction))
        frame = bench.camera.read()
    row["exposure_ms"] = str(bench.camera.exposure_ms)
    tifffile.imwrite(directory / row["frame"], frame)


def run_mistyped_line_case(seed: int, directory: Path) -> Outcome:
    bench_seed = seed // _SEEDS_PER_BENCH
    calibration = fit_frame_table(bench_seed, is_mistyped=True)
    with open_bench(bench_seed) as bench:
        return measure_loss(bench, calibration, seed, directory, fit_frame_table(bench_seed, is_mistyped=False))


def run_lamp_case(draw_fault: DrawFault, seed: int, directory: Path, *, should_update: bool = False) -> Outcome:
    bench_seed = seed // _SEEDS_PER_BENCH
    calibration = calibrate_bench(bench_seed)
    with open_bench(bench_seed, draw_fault(np.random.default_rng([seed, 4]), calibration.cassi.size)) as bench:
        result = labapp.check(bench, calibration, update=directory / "updated.h5" if should_update else None)
        if not result.ok:
            return Outcome(result.verdict)
        return measure_loss(bench, labapp.read_calibration(result.updated or calibration), seed, directory)


def run_camera_setting_case(seed: int, directory: Path) -> Outcome:
    rng, bench_seed = np.random.default_rng([seed, 5]), seed // _SEEDS_PER_BENCH
    changes = [
        {"gamma": rng.uniform(0.45, 0.95)},
        {"reverse_x": True},
        {"gain_db": rng.uniform(0.5, 12)},
        {"black_level": rng.uniform(10, 500)},
    ]
    with open_bench(bench_seed, camera=changes[seed % len(changes)]) as bench:
        return measure_loss(bench, calibrate_bench(bench_seed), seed, directory)


def run_healthy_check(calibrate: Callable[[int], labapp.Calibration], seed: int, _directory: Path) -> Outcome:
    """Check up to two hours later, with the small changes that a steady lamp has."""
    rng, bench_seed = np.random.default_rng([seed, 6]), seed // _SEEDS_PER_BENCH
    changes = {"brightness": rng.uniform(0.99, 1.01), "lamp_temperature_offset_k": rng.uniform(-8, 8)}
    with open_bench(bench_seed, changes) as bench:
        bench.simulation.clock.sleep(rng.uniform(0, 7200))
        result = labapp.check(bench, calibrate(bench_seed))
    return Outcome(None if result.ok else result.verdict)


def catch_rejection(case: Case) -> Case:
    def run_case(seed: int, directory: Path) -> Outcome:
        try:
            return case(seed, directory)
        except labapp.LabappError as error:
            return Outcome(str(error))

    return run_case


def draw_lamp_change(rng: np.random.Generator, _size: tuple[int, int]) -> Settings:
    return {"brightness": rng.uniform(0.4, 1.5), "lamp_temperature_offset_k": rng.uniform(-500, 200)}


_FAULTY_CASES: dict[str, Case] = {
    "field-stop": partial(run_optics_case, draw_field_stop),
    "ghost": partial(run_optics_case, lambda rng, _: {"ghost": rng.uniform(0.02, 0.12)}),
    "mistyped-line": run_mistyped_line_case,
    "lamp-level": partial(run_lamp_case, lambda rng, _: {"brightness": rng.uniform(0.4, 1.2)}),
    "lamp-temperature": partial(run_lamp_case, lambda rng, _: {"lamp_temperature_offset_k": rng.uniform(-500, 200)}),
    "lamp-replaced-by-led": partial(run_lamp_case, lambda rng, _: {"lamp": "led", "brightness": rng.uniform(0.7, 2)}),
    "band-pass-filter-removed": partial(run_lamp_case, lambda *_: {"band_pass_filter": False}),
    "lamp-changed-and-updated": partial(run_lamp_case, draw_lamp_change, should_update=True),
    "camera-setting-changed": run_camera_setting_case,
}
_HEALTHY_CASES: dict[str, Case] = {
    "calibration-and-check": partial(run_healthy_check, calibrate_bench),
    "frame-table-and-check": partial(run_healthy_check, partial(fit_frame_table, is_mistyped=False)),
}
FAULTY_CASES = {name: catch_rejection(case) for name, case in _FAULTY_CASES.items()}
HEALTHY_CASES = {name: catch_rejection(case) for name, case in _HEALTHY_CASES.items()}
