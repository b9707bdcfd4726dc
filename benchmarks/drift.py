"""Noticing and following a bench that has moved, on simulated benches that it was not tuned on.

Each bench is checked five times as it is, an hour apart in all. It is then knocked by 0.2 cell in a random direction,
checked, and updated. Last it is knocked by each of `DRIFTS`, which `reconstruct` must correct from one snapshot under
its default options.
"""

import numpy as np

import labapp
from benchmarks.benches import on_each, parser
from benchmarks.scenes import public_scene
from calibration.metrics import psnr_db

DRIFTS = ((0.05, 0), (0.15, 0), (0.5, 0), (1.0, 0), (1.5, 0.3))
"""Cells and degrees."""


def measure(seed, size, scene, folder):
    headings = np.random.default_rng(seed).uniform(0, 2 * np.pi, 1 + len(DRIFTS))
    direction, *directions = np.column_stack([np.cos(headings), np.sin(headings)])
    with labapp.simulated_bench("sim-cassi", size, seed, public_scene(scene)) as bench:
        calibration, simulation = labapp.calibrate(bench, folder / "calibration.h5", overwrite=True), bench.simulation
        truth = simulation.truth.reflectance(calibration.cassi.bands_nm)

        def score(calibration, **options):
            run = labapp.capture(bench, "random:1", folder / "run.h5", overwrite=True)
            return psnr_db(labapp.reconstruct(run, calibration=calibration, **options).cube.data, truth)

        sound_db, checks = score(calibration, find_drift=False), []
        for _ in range(5):
            simulation.clock.sleep(720)
            checks.append(labapp.check(bench, calibration))
        simulation.knock(0.2 * direction)
        knocked = labapp.check(bench, calibration)
        updated = labapp.check(bench, calibration, update=folder / "updated.h5", overwrite=True).updated
        updated_db = score(updated, find_drift=False)
        simulation.knock(-0.2 * direction)
        losses_db = {}
        for (distance, turn_deg), direction in zip(DRIFTS, directions, strict=True):
            simulation.knock(distance * direction, turn_deg)
            uncorrected_db = score(calibration, find_drift=False, force=True)
            losses_db[f"dB lost to {distance} cells, uncorrected"] = sound_db - uncorrected_db
            losses_db[f"dB lost to {distance} cells"] = sound_db - score(calibration)
            simulation.knock(-distance * direction)
    return {
        "false alarms in five checks": sum(not check.ok for check in checks),
        "largest drift read on a still bench, cells": max(check.drift_cells for check in checks),
        "knocks missed": int(knocked.ok),
        "error of the knock's size, cells": abs(knocked.drift_cells - 0.2),
        "dB still lost after the update": sound_db - updated_db,
    } | losses_db


if __name__ == "__main__":
    on_each(measure, parser(__doc__).parse_args())
