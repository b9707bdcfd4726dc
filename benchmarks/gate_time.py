"""What drift correction and the quality gate add to a reconstruction at the paper's size, on a simulated bench.

The baseline reads the run without drift onto the cell grid, decodes it and computes its residual. Both share a
calibration that is already loaded, and the time is the least of three.
"""

import tempfile
import timeit
from functools import partial
from pathlib import Path

import labapp
from benchmarks.paper_size import SIMULATION, SIZE
from calibration.model.kernels import calibrated_sensing
from labapp.workflows.reconstruct import solve
from labapp.workflows.reconstruct.calibrated import sensed_problem
from labapp.workflows.reconstruct.frames import run_frames


def reconstruct_without_gate(run, calibration, decoder):
    problem = sensed_problem(run_frames(run), calibrated_sensing(calibration.cassi))
    return solve(problem, decoder, known_resolutions_nm=dict.fromkeys(["learned", "tv"]))


def measure_time_s(function, run, calibration, decoder):
    return min(timeit.repeat(partial(function, run, calibration=calibration, decoder=decoder), number=1, repeat=3))


def main():
    with (
        tempfile.TemporaryDirectory() as directory,
        labapp.simulated_bench("sim-cassi", SIZE, 1001, simulation=SIMULATION) as bench,
    ):
        calibration = labapp.calibrate(bench, Path(directory) / "calibration.h5")
        runs = {"no drift": labapp.capture(bench, "random:1", Path(directory) / "still.h5")}
        bench.simulation.knock((0.6, -0.9), 0.1)
        runs["drift of 1.1 cells"] = labapp.capture(bench, "random:1", Path(directory) / "moved.h5")
        for decoder in "learned", "tv":
            baseline_s = measure_time_s(reconstruct_without_gate, runs["no drift"], calibration, decoder)
            for label, run in runs.items():
                total_s = measure_time_s(labapp.reconstruct, run, calibration, decoder)
                print(f"{decoder}, {label}: {baseline_s:.2f} to {total_s:.2f} s, {total_s / baseline_s - 1:+.0%}")


if __name__ == "__main__":
    main()
