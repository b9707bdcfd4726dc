"""From a slit scan's frames to a cube, through the fitted kernels.

Every cell's spectrum is measured, but red bands lie closer than the blur and blue ones are faint. So this is weighted
least squares with a Gaussian prior on the differences between neighbours. A first solve with a general prior shows the
scene's own spectra and edges, and a second one uses them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
from scipy import fft
from scipy.ndimage import gaussian_filter, uniform_filter1d
from scipy.sparse.linalg import LinearOperator, cg

from calibration.field import field_terms
from calibration.model import Array
from calibration.model.cell_grid import Snapshots
from calibration.truth.slits import SlitScan

_ITERATIONS = (8, 24)
_MOST_SPECTRA = 31
_MODEL_ERROR = 0.004
"""Of the light near a point."""
_EVENING = 1.0
"""The share of the usual variance that is added to every point's."""
_FIRST_STEP = 0.6
"""The difference between neighbours that the first solve expects, relative to the scene's level."""
_SPECTRAL_WIDTH_NM = 40.0
_ROUGH_SHARE = 0.01
_GENERAL_SHARE = 0.2
_SMOOTHING = 1.0
_LEAST_STEP = 0.02
_LEVEL_WEIGHT = 0.01
_MOST_UNEVEN = 0.3
_WHITE_BANDS = 1.0


def invert_scan(
    scan: SlitScan, seen: Snapshots, progress: Callable[[int, int], None] = lambda done, total: None
) -> Array:
    """Reflectance `(band, row, column)` from the slits' frames, each less the all-off one."""
    values = scan.by_column(seen.values)
    nearby = uniform_filter1d(uniform_filter1d(np.abs(values), 3, axis=1), 3, axis=2)
    variance = scan.by_column(seen.noise_std) ** 2 + (_MODEL_ERROR * nearby) ** 2
    # Weights that differ less cost a little in dark parts, and save half of the iterations.
    usual = variance.mean(axis=(0, 2), keepdims=True)
    is_usable = scan.by_column(seen.is_usable)
    cells = scan.sensing.cells
    gain = np.ascontiguousarray(scan.upright(cells.opened - cells.closed).T, np.float32)
    data = _Data(scan, values, (is_usable / (variance + _EVENING * usual)).astype(np.float32) * (1 + _EVENING), gain)
    evenly = replace(data, weights=(is_usable / usual).astype(np.float32))

    steps = count(1)

    def report(_: object) -> None:
        progress(next(steps), sum(_ITERATIONS))

    brightness = values.sum(axis=(1, 2)) / (gain.mean() * gain.shape[1] * scan.cell_kernels[0].sum())
    level = max(float(np.sqrt(np.mean(brightness**2))), 1e-6)
    general = _general_covariance(scan.sensing.bands_nm)
    columns, rows = gain.shape
    even = [np.ones((columns - 1, 1, rows), np.float32), np.ones((columns, 1, rows - 1), np.float32)]
    start = np.zeros((columns, len(general), rows), np.float32)
    cube = _solve(evenly, general * (_FIRST_STEP * level) ** 2, even, start, _ITERATIONS[0], report)
    cube = _solve(data, *_learned_prior(cube, general, level), cube, _ITERATIONS[1], report)
    return np.ascontiguousarray(scan.upright(cube.transpose(1, 2, 0)))


def over_white(cube: Array, white: Array) -> Array:
    """Divide by the white target's cube, which takes out what the calibration has wrong of gain and response."""
    brightness = np.median(white, axis=0)
    # Mirrors that have stuck since the calibration, or that it missed, take their neighbours' spectra.
    is_sound = np.abs(brightness / np.median(brightness) - 1) < _MOST_UNEVEN

    def mean_of_sound(values: Array, *widths: float) -> Array:
        share = gaussian_filter(is_sound.astype(np.float32), widths[1:], mode="nearest")
        return np.asarray(gaussian_filter(values * is_sound, widths, mode="nearest") / np.maximum(share, 1e-6))

    brightness = np.where(is_sound, brightness, 1)
    # Ripples from band to band are the solve's own, and would not repeat in another scene's.
    colour = mean_of_sound(white / brightness, _WHITE_BANDS, 2, 2)
    cube = cube / np.maximum(brightness * colour, 0.05)
    return np.where(is_sound, cube, mean_of_sound(cube, 0, 0.7, 0.7))


@dataclass(frozen=True)
class _Data:
    """Arrays here have the upright column first and the row last."""

    scan: SlitScan
    values: Array
    weights: Array
    gain: Array


class _Columns:
    """The weighted data term for coefficients `(column, spectrum, row)` of the spectra in `basis`."""

    def __init__(self, data: _Data, basis: Array) -> None:
        self._data, (columns, rows) = data, data.gain.shape
        along, across = data.scan.taps
        constant, u, v, uu, uv, vv = data.scan.cell_kernels @ basis
        field = field_terms(0, np.arange(columns), (rows, columns))[:, 2].tolist()
        self._kernels = [np.hstack([constant + at * v + at * at * vv, u + at * uv, uu]) for at in field]
        self._powers = field_terms(np.arange(rows), 0, (rows, columns)).T[[0, 1, 3], None].astype(np.float32)
        self._rows = rows
        # Taps that follow each other across the slit are moved as one block.
        starts = np.flatnonzero(np.r_[True, (np.diff(along) != 0) | (np.diff(across) != 1)])
        self._blocks = [
            (slice(start, stop), (slice(across[start], across[stop - 1] + 1), slice(along[start], along[start] + rows)))
            for start, stop in zip(starts, [*starts[1:], len(along)], strict=True)
        ]

    def back(self, column: int, light: Array) -> Array:
        light = light * self._data.weights[column]
        terms = self._kernels[column].T @ np.concatenate([light[points] for _, points in self._blocks])
        return np.asarray((terms.reshape(3, -1, self._rows) * self._powers).sum(axis=0) * self._data.gain[column])

    def forth(self, column: int, coefficients: Array) -> Array:
        terms = (coefficients * self._data.gain[column] * self._powers).reshape(-1, self._rows)
        spots, light = self._kernels[column] @ terms, np.zeros_like(self._data.values[column])
        for taps, points in self._blocks:
            light[points] += spots[taps]
        return light


def _solve(
    data: _Data, covariance: Array, links: list[Array], start: Array, iterations: int, report: Callable[[object], None]
) -> Array:
    """`covariance` is that of the difference between two neighbours, and `links` weigh each such difference."""
    along, across = data.scan.taps
    (columns, rows), kernels = data.gain.shape, data.scan.cell_kernels[0]
    # In this basis the prior is white and the data term nearly diagonal, so that its diagonal preconditions well.
    typical = np.median(data.weights[:, :, ::4], axis=(0, 2))[across]
    root = np.linalg.cholesky(covariance)
    _, turn = np.linalg.eigh(root.T @ (kernels.T * typical) @ kernels @ root)
    basis = (root @ turn[:, -_MOST_SPECTRA:]).astype(np.float32)
    term, shape = _Columns(data, basis), (columns, basis.shape[1], rows)

    squares = ((kernels @ basis) ** 2).T
    windows = np.lib.stride_tricks.sliding_window_view(data.weights, rows, axis=2)
    diagonal = np.stack([squares @ window[across, along] for window in windows]) * data.gain[:, None] ** 2
    diagonal += _LEVEL_WEIGHT
    for (before, after), link in zip(_NEIGHBOURS, links, strict=True):
        diagonal[before] += link
        diagonal[after] += link

    def normal(flat: Array) -> Array:
        coefficients = flat.reshape(shape)
        result = np.stack([term.back(at, term.forth(at, column)) for at, column in enumerate(coefficients)])
        result += _LEVEL_WEIGHT * coefficients
        for (before, after), link in zip(_NEIGHBOURS, links, strict=True):
            pull = link * (coefficients[after] - coefficients[before])
            result[after] += pull
            result[before] -= pull
        return result.ravel()

    def operator(function: Callable[[Array], Array]) -> LinearOperator:
        return LinearOperator((diagonal.size, diagonal.size), function, dtype=np.float32)

    target = np.stack([term.back(at, light) for at, light in enumerate(data.values)]).ravel()
    first = ((turn[:, -_MOST_SPECTRA:].T @ np.linalg.inv(root)).astype(np.float32) @ start).ravel()
    usual_link = float(np.mean([each.mean() for each in links]))
    inverse = operator(_preconditioner(data.scan, kernels @ basis * np.sqrt(typical)[:, None], usual_link, diagonal))
    solution, _ = cg(operator(normal), target, first, rtol=1e-6, maxiter=iterations, M=inverse, callback=report)
    return np.asarray(basis @ solution.reshape(shape))


_NEIGHBOURS: tuple[tuple[Any, Any], ...] = ((np.s_[:-1], np.s_[1:]), (np.s_[..., :-1], np.s_[..., 1:]))


def _preconditioner(scan: SlitScan, spots: Array, link: float, diagonal: Array) -> Callable[[Array], Array]:
    """The exact inverse for an even scene in the middle of the field, frequency by frequency along the slit, scaled
    to the true `diagonal`. `spots` `(tap, spectrum)` are weighted already.
    """
    along, across = scan.taps
    rows, rank = diagonal.shape[2], spots.shape[1]
    length = fft.next_fast_len(int(rows + along.max()), real=True)
    images = np.zeros((length, scan.width, rank))
    images[along, across] = spots
    spectra = fft.rfft(images, axis=0)
    roughness = link * (4 - 2 * np.cos(2 * np.pi * fft.rfftfreq(length)))
    normal = spectra.conj().swapaxes(1, 2) @ spectra + roughness[:, None, None] * np.eye(rank)
    inverse = np.linalg.inv(normal).astype(np.complex64)
    scale = np.sqrt((np.sum(spots**2, axis=0)[:, None] + 4 * link) / diagonal).astype(np.float32)

    def apply(flat: Array) -> Array:
        spectrum = fft.rfft(flat.reshape(scale.shape) * scale, length)
        return np.asarray(fft.irfft((inverse @ spectrum.T).T, length)[..., :rows] * scale).ravel()

    return apply


def _general_covariance(bands_nm: Array) -> Array:
    """Grey, plus a smooth colour (a Matern curve of order 3/2), plus a little of anything."""
    distance = np.abs(bands_nm[:, None] - bands_nm) / _SPECTRAL_WIDTH_NM
    return np.asarray(0.4 + 0.6 * (1 + distance) * np.exp(-distance) + _ROUGH_SHARE * np.eye(len(bands_nm)))


def _learned_prior(cube: Array, general: Array, level: float) -> tuple[Array, list[Array]]:
    steps = [cube[after] - cube[before] for before, after in _NEIGHBOURS]
    sizes = [np.mean(step**2, axis=1, keepdims=True) + (_LEAST_STEP * level) ** 2 for step in steps]
    typical = float(np.mean([size.mean() for size in sizes]))
    own = sum((step @ step.swapaxes(1, 2)).sum(axis=0, dtype=float) / (2 * step[:, 0].size) for step in steps)
    links = [(_SMOOTHING * np.sqrt(typical / size)).astype(np.float32) for size in sizes]
    return own + _GENERAL_SHARE * typical * general, links
