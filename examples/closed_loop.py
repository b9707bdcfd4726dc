"""Calibrate, capture and reconstruct on a simulated CASSI. `labapp.open_bench("bench.toml", ask)` opens a real one."""

import labapp

with labapp.simulated_bench("sim-cassi", size=(64, 64), scene="textured-objects") as bench:
    calibration = labapp.calibrate(bench, "calibration.h5")
    run = labapp.capture(bench, "random:4", "run.h5")

result = labapp.reconstruct(run, "cube.npz", calibration=calibration)
print(
    f"{result.cube.data.shape} of {result.cube.units}, which leaves {result.residual:.1%} of the snapshots unexplained"
)
