"""What calibration gains on a simulated single-pixel camera whose lamp drifts by 2 % and whose field is uneven.

Each of 20 seeded benches is calibrated, and then captures one of the made-up scenes. The run is reconstructed with
the model, and the textbook way: less its dark, with no model and no references. The truth is the scene's reflectance,
which the objective has not blurred. The textbook picture gets the scale that suits it best, band by band. The
calibrated one is scored both so and as it comes, where the lamp's level between sweep and capture counts against it.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import labapp
from calibration.metrics import at_best_scale, psnr_db
from calibration.patterns import Codes, hadamard_patterns
from labapp.workflows.spc import calibrate_spc, check_spc, reconstruct_spc

SEEDS = range(100, 120)
SCENES = ("colour-chart", "textured-objects")
TARGET_DB = 3.0
EACH_BAND = (1, 2)


def plain_hadamard(size):
    """Every row once, as 0 and 1, in a shuffled order."""
    rows = np.random.default_rng(0).permutation(size[0] * size[1])
    return Codes(len(rows), size, np.ones(1), lambda part: hadamard_patterns(rows[part], size)[:, None])


def measure(seed, size, sensor, folder):
    """The bench's fit, its check, and for each set of patterns the truth and the two cubes."""
    simulation = {"lamp_drift": 0.02, "scene": SCENES[seed % len(SCENES)]}
    sets = {"Hadamard pairs": "hadamard"}
    if sensor == "detector":
        sets |= {"Hadamard 0/1": plain_hadamard(size), "random, 25 %": f"random:{size[0] * size[1] // 4}"}
    with labapp.simulated_bench("sim-spc", size, seed, simulation=simulation, acquisition={"sensor": sensor}) as bench:
        fit = calibrate_spc(bench, folder / "sweep.h5", overwrite=True)
        check = check_spc(bench, fit.model)
        cubes, truth = {}, bench.simulation.truth
        for name, apertures in sets.items():
            run = labapp.capture(bench, apertures, folder / "run.h5", overwrite=True)
            ours, textbook = reconstruct_spc(run, fit.model).cube, reconstruct_spc(run, use_references=False).cube
            known = truth.bucket_picture()[None] if sensor == "detector" else truth.reflectance(ours.wavelengths_nm)
            cubes[name] = known, ours.data, at_best_scale(textbook.data, known, EACH_BAND)
    return fit, check, cubes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=64)
    parser.add_argument("--sensor", choices=["detector", "spectrometer"], default="detector")
    parser.add_argument("--pictures", type=Path, help="a PNG to write: truth, calibrated and textbook for two benches")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        size = (options.side, options.side)
        fits, checks, cubes = zip(*(measure(seed, size, options.sensor, Path(folder)) for seed in SEEDS), strict=True)

    print(f"Simulated: {len(SEEDS)} benches of {options.side}x{options.side} cells, {options.sensor}")
    for name, errors in (("held-out", [f.held_out_error for f in fits]), ("noise", [f.noise_error for f in fits])):
        print(f"  {name} error: median {np.median(errors):.2%}, worst {max(errors):.2%}")
    print(f"  exposures: {fits[0].frames}; checks that wrongly failed: {sum(not check.ok for check in checks)}")
    for name in cubes[0]:
        scores = [
            [psnr_db(cube, truth) for cube in (textbook, at_best_scale(ours, truth, EACH_BAND), ours)]
            for truth, ours, textbook in (each[name] for each in cubes)
        ]
        textbook_db, *ours_db = np.transpose(scores)
        print(f"{name}: textbook median {np.median(textbook_db):.1f} dB")
        for label, each_db in zip(("at its best scale", "as reflectance"), ours_db, strict=True):
            gains_db = each_db - textbook_db
            print(
                f"  calibrated, {label}: median {np.median(each_db):.1f} dB; gain median {np.median(gains_db):.1f} dB, "
                f"worst {gains_db.min():.1f} dB (target {TARGET_DB:g})"
            )
    if options.pictures:
        rows = [[cube[len(cube) // 2] for each in cubes[:2] for cube in each[name]] for name in cubes[0]]
        Image.fromarray((255 * np.clip(np.block(rows), 0, 1) ** 0.45).astype(np.uint8)).save(options.pictures)


if __name__ == "__main__":
    main()
