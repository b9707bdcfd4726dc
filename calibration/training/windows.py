"""The parts of a CASSI's field that training takes in one step."""

import numpy as np
from numpy.typing import ArrayLike

from calibration.sensing.operator import Window


def patch_shape(patch: tuple[int, int], dispersion: ArrayLike) -> tuple[int, int]:
    """Rows and columns for a `patch` of so many cells across and along the dispersion; a square for a slanted one."""
    (across, along), (down, right) = patch, np.abs(dispersion)
    if min(down, right) > max(down, right) / 3:
        return (side := round((across * along) ** 0.5 / 8) * 8 or across), side
    return (across, along) if down <= right else (along, across)


def random_window(random: np.random.Generator, size: tuple[int, ...], shape: tuple[int, int]) -> Window:
    rows, columns = np.minimum(shape, size).tolist()
    top, left = random.integers(np.subtract(size, (rows, columns)) + 1).tolist()
    return slice(top, top + rows), slice(left, left + columns)
