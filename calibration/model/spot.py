"""The image of one cell: a square, blurred by a Gauss-Hermite series.

The series holds astigmatism, coma, a disc of defocus and a turned square pixel, and stays separable term by term.
Term `(i, j)` is the square blurred by a Gaussian of width sigma, differentiated `i` times down and `j` times across
(each derivative times `-sigma`). There are no first-order terms, so the spot's position is its centroid.
"""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from calibration.model import Array

ORDER = 4
TERMS = [(down, total - down) for total in range(ORDER + 3) for down in range(total + 1)]
"""The two orders above `ORDER` are there for derivatives."""
SPOT_TERMS = TERMS.index((0, ORDER + 1))
MAX_SIGMA_CELLS = 1.8
_PADDING = 16
_BATCH = 128


def _shapes() -> Array:
    """`(shape, term)`. The isotropic second-order shape is left out, since sigma already says that."""
    unit = np.eye(SPOT_TERMS, dtype=np.float32)
    elongation = unit[TERMS.index((2, 0))] - unit[TERMS.index((0, 2))]
    return np.vstack([elongation, unit[TERMS.index((1, 1))], unit[TERMS.index((0, 3)) :]])


SHAPES = _shapes()


def term_weights(shapes: Array) -> Array:
    """`(term, point)` from the amounts of each shape, `(shape, point)`."""
    weights = SHAPES.T @ shapes
    weights[0] = 1
    return weights


def padded(transmittances: Array) -> Array:
    """`(pattern, row, column)`, as `term_images` takes it."""
    return np.pad(transmittances.astype(np.float32), [(0, 0), (_PADDING, _PADDING), (_PADDING, _PADDING)])


def term_images(patterns: Array, cells: Array, sigma: Array, order: int = ORDER) -> Array:
    """Each `padded` pattern, blurred by each term and read at `cells` `(2, point)`: `(pattern, term, point)`."""
    reach = int(np.ceil(4 * sigma.mean() + 0.8))
    images = np.empty((len(patterns), (order + 1) * (order + 2) // 2, len(sigma)), np.float32)
    _term_images(patterns, np.ascontiguousarray(cells, np.float32), sigma.astype(np.float32), order, reach, images)
    return images


def transfer_functions(centres: Array, sigma: Array, weights: Array, down: Array, across: Array) -> NDArray[Any]:
    """`(spot, down, across)`, at frequencies in cycles per cell. `centres` is `(2, spot)`, `weights` `(term, spot)`."""
    series = np.zeros((len(sigma), ORDER + 1, ORDER + 1))
    series[(slice(None), *np.transpose(TERMS[:SPOT_TERMS]))] = weights.T

    def along(frequencies: Array, centre: Array) -> NDArray[Any]:
        angle = 2 * np.pi * sigma[:, None] * frequencies
        blurred_square = np.sinc(frequencies) * np.exp(-(angle**2) / 2 - 2j * np.pi * centre[:, None] * frequencies)
        return blurred_square[..., None] * (-1j * angle[..., None]) ** np.arange(ORDER + 1)

    return along(down, centres[0]) @ series @ along(across, centres[1]).swapaxes(1, 2)


# Every inner loop below runs over a batch of points, in single precision, so that it compiles to vector instructions.
_f = np.float32


@numba.njit(cache=True, fastmath=True, nogil=True, error_model="numpy")
def _profiles(positions: Array, sigma: Array, first: NDArray[np.int32], edges: Array, profiles: Array) -> None:
    """Fill `profiles` `(order, cell, point)` for the cells from `first` on, as differences between their edges."""
    count = len(positions)
    for edge in range(edges.shape[1]):
        scaled, integral, density = edges[0, edge], edges[1, edge], edges[2, edge]
        for n in range(count):
            z = min(max((_f(first[n] + edge) - _f(0.5) - positions[n]) / sigma[n], _f(-6.5)), _f(6.5))
            # exp(-z^2 / 2) by a short series and repeated squaring: a call to exp would not be vectorised.
            x = z * z * _f(-1 / 64)
            bell = _f(1) + x * (_f(1) + x * (_f(1 / 2) + x * (_f(1 / 6) + x * (_f(1 / 24) + x * _f(1 / 120)))))
            for _ in range(5):
                bell *= bell
            bell *= _f(0.39894228)
            # The normal distribution's tail, Abramowitz and Stegun 26.2.17.
            t = _f(1) / (_f(1) + _f(0.2316419) * abs(z))
            tail = _f(1.7814779) + t * (_f(-1.821256) + t * _f(1.3302744))
            tail = t * (_f(0.31938153) + t * (_f(-0.35656378) + t * tail))
            scaled[n], integral[n], density[n] = z, _f(1) - bell * tail if z > 0 else bell * tail, bell
        for order in range(2, len(profiles)):
            new, last, before = edges[order + 1, edge], edges[order, edge], edges[order - 1, edge]
            for n in range(count):
                new[n] = -scaled[n] * last[n] - _f(order - 2) * before[n]
    for order in range(len(profiles)):
        for cell in range(profiles.shape[1]):
            profile, low, high = profiles[order, cell], edges[order + 1, cell], edges[order + 1, cell + 1]
            for n in range(count):
                profile[n] = high[n] - low[n]


@numba.njit(inline="always", fastmath=True)
def _sum_of_products(left: Array, right: Array, total: Array, count: int) -> None:
    """Over the first axis, whose length is even."""
    for n in range(count):
        total[n] = 0
    for k in range(0, len(left), 2):
        a, b, c, d = left[k], right[k], left[k + 1], right[k + 1]
        for n in range(count):
            total[n] += a[n] * b[n] + c[n] * d[n]


@numba.njit(cache=True, fastmath=True, nogil=True)
def _term_images(patterns: Array, cells: Array, sigma: Array, order: int, reach: int, images: Array) -> None:
    width, stride = 2 * reach, patterns.shape[2]
    first = np.empty((2, _BATCH), np.int32)
    corners = np.empty(_BATCH, np.uint32)
    edges = np.empty((order + 2, width + 1, _BATCH), np.float32)
    profiles = np.empty((2, order + 1, width, _BATCH), np.float32)
    row_sums = np.empty((order + 1, width, _BATCH), np.float32)
    values = np.empty((width, _BATCH), np.float32)
    for start in range(0, len(sigma), _BATCH):
        stop = min(start + _BATCH, len(sigma))
        count = stop - start
        for axis in range(2):
            positions, last = cells[axis, start:stop], patterns.shape[axis + 1] - 2 * _PADDING
            for n in range(count):
                first[axis, n] = min(max(np.floor(positions[n]) - reach + 1, -width), last)
            _profiles(positions, sigma[start:stop], first[axis], edges, profiles[axis])
        for n in range(count):
            corners[n] = (first[0, n] + _PADDING) * stride + first[1, n] + _PADDING
        for pattern in range(len(patterns)):
            flat = patterns[pattern].reshape(-1)
            for row in range(width):
                for column in range(width):
                    shifted, value = flat[row * stride + column :], values[column]
                    for n in range(count):
                        value[n] = shifted[corners[n]]
                for across in range(order + 1):
                    _sum_of_products(values, profiles[1, across], row_sums[across, row], count)
            term = 0
            for total in range(order + 1):
                for down in range(total + 1):
                    image = images[pattern, term, start:stop]
                    _sum_of_products(profiles[0, down], row_sums[total - down], image, count)
                    term += 1
