"""Seeded scenes that need no public data."""

import numpy as np
from scipy import ndimage

from sim_backend import Scene, scenes

KINDS = ("objects", "chart", "resolution target", "dark", "fine texture", "saturated colour", "small object")


def generate_scene(kind, size, seed):
    rng = np.random.default_rng(seed)
    objects = scenes.textured_objects(size, seed)
    reflectance, wavelengths_nm = objects.reflectance, objects.wavelengths_nm
    match kind:
        case "objects":
            return objects
        case "chart":
            return scenes.colour_chart(size)
        case "resolution target":
            return scenes.resolution_target(size)
        case "dark":
            weights = rng.uniform(0.02, 0.1)
        case "fine texture":
            weights = np.exp(ndimage.gaussian_filter(rng.normal(0, 1.2, size), rng.uniform(0.4, 0.9))).clip(0, 2) / 2
        case "saturated colour":
            edge = np.tanh((wavelengths_nm - rng.uniform(480, 620)) / 25) * rng.choice([-1, 1])
            weights = (0.52 + 0.48 * edge)[:, None, None]
        case "small object":
            rows, columns = np.indices(size) - (np.multiply(size, rng.uniform(0.3, 0.7, 2)))[:, None, None]
            weights = 0.02 + 0.98 * (np.hypot(rows, columns) < 0.22 * min(size))
    return Scene((reflectance * weights).astype(np.float32), wavelengths_nm)


def choose_scene(size, seed):
    return generate_scene(KINDS[seed % len(KINDS)], size, seed)
