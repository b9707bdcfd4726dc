"""The two inner loops of the renderer: spreading points of light onto a fine grid, and reading it between samples.

Positions are in cells from the grid's `centre`, and the grid has `steps` samples to a cell.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from sim_backend.optics import Array

ORDER = 2
"""Both loops use B-splines of this order. The renderer divides their blur out again."""


@numba.njit(inline="always", fastmath=True)
def _weights(position: float) -> tuple[int, tuple[float, float, float]]:
    nearest = int(position + 0.5)
    offset = position - nearest
    return nearest - 1, (0.5 * (0.5 - offset) ** 2, 0.75 - offset**2, 0.5 * (0.5 + offset) ** 2)


@numba.njit(cache=True, fastmath=True, nogil=True, error_model="numpy")
def spread(
    grid: NDArray[np.complex64], steps: int, centre: Array, cells: Array, scene: Array, openness: Array, rays: Array
) -> None:
    """Add each cell's light at each wavelength: what is in focus to the grid's real part, the rest to its imaginary.

    `cells` is `(row, 5, column)`: position (2), direction of dispersion (2) and defocus. A row of `rays` is the
    shift, magnification, defocus, photons, leakage and fractional band of one wavelength.
    """
    flat, stride, count = grid.reshape(-1), grid.shape[1], cells.shape[2]
    corners = np.empty(count, np.uint32)
    downs, acrosses = np.empty((3, count), np.float32), np.empty((3, count), np.float32)
    sharps, softs = np.empty(count, np.float32), np.empty(count, np.float32)
    centre_row, centre_column = centre
    for row in range(len(cells)):
        rows, columns, along_rows, along_columns = cells[row, 0], cells[row, 1], cells[row, 2], cells[row, 3]
        defocus, opened = cells[row, 4], openness[row]
        for ray in range(len(rays)):
            shift, magnification, colour_defocus, photons, leakage, band = rays[ray]
            lower, upper = scene[int(band), row], scene[min(int(band) + 1, len(scene) - 1), row]
            # The arithmetic has a loop of its own, because the scattered writes below cannot be vectorised.
            for n in range(count):
                light = lower[n] + (upper[n] - lower[n]) * (band - int(band))
                light *= photons * (leakage + (1 - leakage) * opened[n])
                sharps[n] = light / (1 + (defocus[n] + colour_defocus) ** 2)
                softs[n] = light - sharps[n]
                top, down = _weights(steps * (centre_row + rows[n] * magnification + shift * along_rows[n]))
                left, across = _weights(steps * (centre_column + columns[n] * magnification + shift * along_columns[n]))
                corners[n] = top * stride + left
                for i in range(3):
                    downs[i, n], acrosses[i, n] = down[i], across[i]
            for n in range(count):
                corner, sharp, soft = corners[n], sharps[n], softs[n]
                to_row = downs[0, n], downs[1, n], downs[2, n]
                to_column = acrosses[0, n], acrosses[1, n], acrosses[2, n]
                for i in range(3):
                    for j in range(3):
                        weight = to_row[i] * to_column[j]
                        flat[np.uint64(corner + i * stride + j)] += np.complex64(complex(weight * sharp, weight * soft))


@numba.njit(cache=True, fastmath=True, nogil=True)
def sample(grid: Array, steps: int, positions: Array, centre: Array) -> Array:
    """Read `grid` at `positions` `(point, 2)`; zero outside it."""
    values = np.zeros(len(positions), np.float32)
    for point in range(len(positions)):
        row, column = steps * (centre[0] + positions[point, 0]), steps * (centre[1] + positions[point, 1])
        if 1 <= row < grid.shape[0] - 2 and 1 <= column < grid.shape[1] - 2:
            top, down = _weights(row)
            left, across = _weights(column)
            total = 0.0
            for i in range(3):
                for j in range(3):
                    total += down[i] * across[j] * grid[top + i, left + j]
            values[point] = total
    return values
