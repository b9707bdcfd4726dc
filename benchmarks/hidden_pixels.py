"""Whether the error on hidden pixels moves with the PSNR, on the twin: as a knock spoils the calibration bit by bit."""

import tempfile
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

import labapp
from benchmarks.finetuning import captured, hidden_error
from benchmarks.scenes import TEST_SCENES, public_scene
from calibration.metrics import psnr_db

KNOCKS, KNOCK_CELLS = 5, 0.12

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, labapp.simulated_bench(seed=1003) as bench:
        calibration, scores = labapp.calibrate(bench, Path(name) / "calibration.h5"), []
        for knock in range(KNOCKS):
            for scene in TEST_SCENES:
                run, truth = captured(bench, public_scene(scene), "random:1", Path(name) / f"{scene}-{knock}.h5")
                cube = labapp.reconstruct(run, calibration=calibration, decoder="learned").cube
                scores.append((hidden_error(run, calibration, "learned"), psnr_db(cube.data, truth)))
            error, decibels = np.mean(scores[-len(TEST_SCENES) :], axis=0)
            print(f"Simulated, {knock * KNOCK_CELLS:.2f} cell off: hidden pixels {error:.2%}, {decibels:.2f} dB")
            bench.simulation.knock((0.8 * KNOCK_CELLS, 0.6 * KNOCK_CELLS))
    by_scene = np.reshape(scores, (KNOCKS, -1, 2)).swapaxes(0, 1)
    print("Rank correlation within each scene:", *(f"{spearmanr(each).statistic:.2f}" for each in by_scene))
