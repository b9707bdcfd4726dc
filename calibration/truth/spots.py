"""Where to aim a spectrometer."""

import cv2
import numpy as np
from scipy.ndimage import minimum_filter

from calibration.model import Array

_EVEN_SHARES = (0.2, 0.55)
"""Of all places, the shares that count as even close by and further around."""
_EVEN_ENOUGH = 0.05**2
_SAME_COLOUR = 0.2


def even_spots(cube: Array, count: int, width_cells: int) -> list[tuple[int, int]]:
    """The middles of differently coloured squares in even surroundings, where a slightly bad aim is harmless.

    There are fewer than `count` if the picture has no room, or no numbers, for more.
    """
    is_number = np.isfinite(cube)
    cube = np.where(is_number, cube, 0)
    cube = cube / max(float(np.abs(cube).max()), 1e-30)
    means = _local_means(cube, width_cells)
    roughness, around = _roughness(cube, width_cells + 2), _roughness(cube, 2 * width_cells + 1)
    is_free = np.zeros(roughness.shape, bool)
    is_free[width_cells:-width_cells, width_cells:-width_cells] = True
    is_free &= minimum_filter(is_number.all(axis=0), width_cells)
    is_even = roughness <= max(float(np.quantile(roughness, _EVEN_SHARES[0])), _EVEN_ENOUGH)
    is_even &= around <= max(float(np.quantile(around, _EVEN_SHARES[1])), _EVEN_ENOUGH)
    novelty, (rows, columns) = np.linalg.norm(means - means.mean(axis=0), axis=0), np.indices(is_free.shape)
    spots: list[tuple[int, int]] = []
    while len(spots) < count and is_free.any():
        merit = np.where(is_free, np.where(is_even, novelty, -roughness), -np.inf)
        row, column = np.unravel_index(merit.argmax(), merit.shape)
        # The most unusual place is often at an object's rim, so the evenest one of that colour close by is taken.
        is_close = np.maximum(np.abs(rows - row), np.abs(columns - column)) <= width_cells
        colour = means[:, row, column, None, None]
        is_close &= is_free & (np.linalg.norm(means - colour, axis=0) <= _SAME_COLOUR * np.linalg.norm(colour))
        row, column = np.unravel_index(np.where(is_close, around, np.inf).argmin(), around.shape)
        spots.append((int(row), int(column)))
        is_free &= np.maximum(np.abs(rows - row), np.abs(columns - column)) >= width_cells
        novelty = np.minimum(novelty, 0.5 * np.linalg.norm(means - means[:, row, column, None, None], axis=0))
    return spots


def _local_means(cube: Array, width_cells: int) -> Array:
    return np.stack([cv2.blur(band, (width_cells, width_cells), borderType=cv2.BORDER_REFLECT) for band in cube])


def _roughness(cube: Array, width_cells: int) -> Array:
    squared_means = _local_means(cube, width_cells) ** 2
    variances = _local_means(cube**2, width_cells) - squared_means
    return np.asarray(variances.sum(axis=0) / (squared_means.sum(axis=0) + 1e-6))
