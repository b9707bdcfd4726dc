"""Eight coded snapshots. Write the bench file first: labapp init sim-cassi -o bench.toml"""

import numpy as np

import labapp

with labapp.open_bench("bench.toml") as bench:
    apertures = np.random.default_rng(1).random((8, *bench.config.aperture.size)) < 0.5
    run = labapp.capture(bench, apertures, "run.h5", averages=2)

snapshots = run.aperture_readings()  # (shot, row, column), averaged and less the dark
print(f"{len(snapshots)} snapshots at {run.header.exposure_ms:g} ms; the brightest has {snapshots.max():.0f} counts")
