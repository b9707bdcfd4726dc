"""A single-pixel picture from 256 Hadamard patterns. Write the bench file first: labapp init sim-spc -o bench.toml"""

import numpy as np

import labapp

with labapp.open_bench("bench.toml") as bench:
    run = labapp.capture(bench, "hadamard:256", "run.h5", resume=True)  # Run it again after an interruption.

picture = np.tensordot(run.aperture_readings(), run.apertures(), 1)  # Hadamard patterns are their own inverse.
np.save("picture.npy", picture / picture.max())
print(f"{run.frames_done} readings gave a picture of shape {picture.shape}")
