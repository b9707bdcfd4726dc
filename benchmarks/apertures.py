"""A learned CASSI aperture against random and blue-noise ones, with equal training and with the light and noise fixed.

The random one is tried at several transmittances with a short training, and then trained in full at its best.
With `--twin` it all runs through a simulated bench's calibration, and the test scenes are also captured on it.
"""

import argparse
import shutil
import tempfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np

import labapp
from benchmarks.scenes import DATA, TEST_SCENES, public_scene, training_folder
from calibration.metrics import psnr_db


def captured_psnr_db(bench, design, calibration, scenes, exposures_ms):
    """All apertures get the exposure that the first one needed for that scene."""
    scores = []
    for name in scenes:
        bench.simulation.put(public_scene(name))
        run = labapp.capture(bench, design.folder, design.folder / f"{name}.h5", exposure_ms=exposures_ms.get(name))
        exposures_ms[name] = run.header.exposure_ms
        cube = labapp.reconstruct(run, calibration=calibration, decoder=design.folder).cube
        scores.append(psnr_db(cube.data, bench.simulation.truth.reflectance(cube.wavelengths_nm)))
    return np.mean(scores)


def main(options, folder, bench):
    data, scored, exposures_ms = training_folder(folder / "data", options.scenes), folder / "scored", {}
    scored.mkdir()
    for name in options.scenes:
        shutil.copy(DATA / "scenes" / f"cave_{name}.npz", scored)
    calibration = bench and labapp.calibrate(bench, folder / "calibration.h5")

    start = {"decoder.start": "fresh", "learning_rate": 0.003, "stages": 6, "priors": 3} if options.fresh else {}

    def trained(method, steps, transmittance):
        changes = {"aperture": method, "steps": steps, "transmittance": transmittance, "held_out": 0} | start
        output = folder / f"{method}-{steps}-{transmittance}"
        return labapp.design("cassi", output, data=data, calibration=calibration, changes=changes)

    trials = {
        t: labapp.evaluate(trained("random", 150 if options.fresh else 20, t).folder, data).scores["psnr_db"]
        for t in (0.3, 0.4, 0.5, 0.6)
    }
    best = max(trials, key=trials.get)
    print("Simulated. Random apertures on the training scenes:", *(f"{t}: {db:.2f} dB" for t, db in trials.items()))
    for method in options.methods:
        design = trained(method, options.steps, best if method in ("random", "blue-noise") else 0.5)
        scores = labapp.evaluate(design.folder, scored).scores
        line = f"{method:11}{scores['psnr_db']:6.2f} dB, SAM {scores['sam_rad']:.3f}, "
        line += f"transmittance {design.facts['transmittance']:.2f}, quantising cost {design.quantising_cost:.3f} dB"
        if bench:
            line += f"; captured {captured_psnr_db(bench, design, calibration, options.scenes, exposures_ms):.2f} dB"
        print(f"{line} ({design.seconds:.0f} s)", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--twin", type=int, metavar="SEED")
    parser.add_argument("--fresh", action="store_true", help="a small decoder from scratch, and not the shipped one")
    parser.add_argument("--steps", type=int, default=labapp.read_recipe("cassi").steps)
    parser.add_argument("--methods", nargs="+", default=["learned", "random", "blue-noise"])
    parser.add_argument("--scenes", nargs="+", default=TEST_SCENES)
    chosen = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as temporary,
        nullcontext() if chosen.twin is None else labapp.simulated_bench(seed=chosen.twin) as twin,
    ):
        main(chosen, Path(temporary), twin)
