"""The physics of the simulated bench. It shares no code or model with the calibration that has to discover it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]
Size = tuple[int, int]


def field_grid(size: Size) -> Array:
    """`(row, column, 2)`: each element's offset from the centre, in half diagonals."""
    centred = np.moveaxis(np.indices(size), 0, -1) - (np.array(size) - 1) / 2
    return centred / (np.hypot(*size) / 2)


def dust_shadows(size: Size, count: int, depth: float, radius: float, random: np.random.Generator) -> Array:
    """The transmittance of a surface with soft-edged specks on it."""
    rows, columns = np.arange(size[0]), np.arange(size[1])
    transmittance = np.ones(size, np.float32)
    for row, column, strength, width in random.uniform([0, 0, 0.4, 0.6], [*size, 1, 1.4], (count, 4)):
        profiles = [np.exp(-((offset / (radius * width)) ** 2) / 2) for offset in (rows - row, columns - column)]
        transmittance *= 1 - depth * strength * np.outer(*profiles)
    return transmittance
