"""Test patterns, and the numbers to watch while focusing. Each takes milliseconds, and none needs a calibration."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import fft

from calibration.model import Array, Mask, Size

SQUARE_CELLS = 4
"""Of the checkerboard: fine enough to show a fraction of a cell of blur, coarse enough to be found through three."""
_CYCLES_PER_CELL = np.sqrt(0.5) / SQUARE_CELLS
_THUMBNAIL_PX = 160
_LARGEST_VIEW_PX = 384
_PLACES = np.array([[0, 0], [-1, -1], [-1, 1], [1, -1], [1, 1]])
"""The centre, then the corners in reading order."""


def _letter_f(down: Array, across: Array, size: Size) -> Mask:
    y, x = down / size[0], across / size[1]
    stem = (abs(x - 0.32) < 0.06) & (abs(y - 0.5) < 0.3)
    arms = ((abs(y - 0.26) < 0.06) & (x < 0.74)) | ((abs(y - 0.5) < 0.06) & (x < 0.62))
    return stem | (arms & (x > 0.32)) | _is_edge(down, across, size)


def _is_edge(down: Array, across: Array, size: Size) -> Mask:
    return (down % (size[0] - 1 or 1) == 0) | (across % (size[1] - 1 or 1) == 0)


TEST_PATTERNS: dict[str, Callable[[Array, Array, Size], Mask]] = {
    "all-on": lambda down, across, size: down >= 0,
    "all-off": lambda down, across, size: down < 0,
    "checkerboard": lambda down, across, size: (down // SQUARE_CELLS + across // SQUARE_CELLS) % 2 == 0,
    "fine-checkerboard": lambda down, across, size: (down + across) % 2 == 0,
    "grid": lambda down, across, size: (down % 16 == 0) | (across % 16 == 0) | _is_edge(down, across, size),
    "cross": lambda down, across, size: (down == size[0] // 2) | (across == size[1] // 2),
    "letter-f": _letter_f,
}


def named_pattern(name: str, size: Size) -> Mask:
    down, across = np.indices(size, np.float32)
    return TEST_PATTERNS[name](down, across, size)


@dataclass(frozen=True)
class Placement:
    """How the aperture lies on the camera."""

    rotation_deg: float
    """Anticlockwise in the picture, from the nearest of the camera's axes."""
    pixels_per_cell: float
    spots_px: Array
    """`(5, 2)`: the rows and columns of the middle, and of places near the corners in reading order."""
    radius_px: float
    """Of each spot."""


def find_placement(signal: Array, size: Size) -> Placement | None:
    """From a frame of the checkerboard, less its dark. None where the frame does not show one of this size."""
    step = max(1, max(signal.shape) // _THUMBNAIL_PX)
    whole = signal[: len(signal) // step * step, : signal.shape[1] // step * step]
    thumbnail = cv2.resize(whole, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA)
    bright = _lit_pixels(thumbnail, step)
    if len(bright) < 16 or (frequency := _fundamental(signal, bright.mean(axis=0), size)) is None:
        return None
    pixels_per_cell = float(_CYCLES_PER_CELL / np.hypot(*frequency))
    turn = np.arctan2(-frequency[0], frequency[1]) % (np.pi / 2) - np.pi / 4
    axes = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    without_squares = cv2.GaussianBlur(thumbnail, (0, 0), 0.7 * SQUARE_CELLS * pixels_per_cell / step)
    first, last = np.quantile(_lit_pixels(without_squares, step) @ axes.T, [0.002, 0.998], axis=0)
    shares = np.sort(last - first) / pixels_per_cell / np.sort(size)
    if shares.min() < 0.4 or shares.max() > 1.3:
        return None
    radius_px = float(np.clip(min(size) / 6, 2 * SQUARE_CELLS, 24)) * pixels_per_cell
    reach_px = np.maximum((last - first) / 2 - radius_px - 2 * pixels_per_cell, 0)
    spots_px = ((first + last) / 2 + _PLACES * reach_px) @ axes
    return Placement(float(np.degrees(turn)), pixels_per_cell, spots_px, radius_px)


def checkerboard_contrast(signal: Array, placement: Placement) -> Array:
    """At each spot, the root mean square about the mean over the mean: 1 for perfect squares."""
    contrasts = []
    for view, weights in _spots(signal, placement):
        mean = np.sum(weights * view)
        contrasts.append(_share(np.sqrt(np.sum(weights * (view - mean) ** 2)), mean))
    return np.array(contrasts)


def scene_detail(signal: Array, placement: Placement) -> Array:
    """At each spot of a frame with all cells open, the strength of detail a few cells wide, over the mean."""
    details = []
    for view, weights in _spots(signal, placement):
        fine, coarse = (cv2.GaussianBlur(view, (0, 0), cells * placement.pixels_per_cell) for cells in (0.5, 1.2))
        details.append(_share(np.sqrt(np.sum(weights * (fine - coarse) ** 2)), np.sum(weights * view)))
    return np.array(details)


def detail_patterns(size: Size) -> Mask:
    """For a bench with no camera: all off, then for each of five spots all its cells, and four pairs of stripes."""
    down, across = np.indices(size)
    stripes = [(axis + phase) % 4 < 2 for axis in (down, across) for phase in (0, 2, 1, 3)]
    side = max(4, min(size) // 12 * 4)
    patterns = [np.zeros(size, np.bool_)]
    for top, left in (_PLACES + 1) * np.subtract(size, side) // 2:
        is_inside = (down >= top) & (down < top + side) & (across >= left) & (across < left + side)
        patterns += [is_inside, *(is_inside & each for each in stripes)]
    return np.array(patterns)


def detail_from_readings(readings: Array) -> Array:
    """As `scene_detail`, from one number for each of `detail_patterns`."""
    spots = (readings[1:] - readings[0]).reshape(len(_PLACES), -1)
    return np.array([_share(float(np.linalg.norm(spot[1::2] - spot[2::2])), spot[0]) for spot in spots])


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole > 0 else np.nan


def _lit_pixels(thumbnail: np.ndarray, step: int) -> Array:
    is_lit = thumbnail > 0.3 * max(float(np.quantile(thumbnail, 0.995)), 0)
    return np.argwhere(is_lit) * step + (step - 1) / 2


def _fundamental(signal: Array, centre_px: Array, size: Size) -> Array | None:
    """One of the checkerboard's two lowest frequencies, which run along its diagonals, in cycles per pixel."""
    side = min(*signal.shape, _LARGEST_VIEW_PX)
    top, left = np.clip(centre_px - side / 2, 0, np.subtract(signal.shape, side)).astype(int)
    view, window = signal[top : top + side, left : left + side], np.hanning(side).astype(np.float32)
    spectrum = np.abs(fft.fftshift(fft.fft2((view - view.mean()) * window * window[:, None]))) + 1e-9
    radius = np.hypot(*(np.indices(spectrum.shape, np.float32) - side // 2))
    lowest = side * _CYCLES_PER_CELL * max(size) / (1.5 * max(signal.shape))
    # The aperture's outline fills the low frequencies, and the root keeps the harmonics below the fundamental.
    strengths = spectrum * np.sqrt(radius) * ((radius > max(lowest, 3)) & (radius < side / 2 - 2))
    row, column = np.unravel_index(strengths.argmax(), strengths.shape)
    if spectrum[row, column] < 8 * np.median(spectrum[abs(radius - radius[row, column]) < 2]):
        return None
    down, across = np.log(spectrum[row - 1 : row + 2, column]), np.log(spectrum[row, column - 1 : column + 2])
    if min(down[1] - down[::2].max(), across[1] - across[::2].max()) <= 0:
        return None
    fractions = [(a - c) / (2 * (a - 2 * b + c)) for a, b, c in (down, across)]
    return (np.array([row, column]) + fractions - side // 2) / side


def _spots(signal: Array, placement: Placement) -> Iterator[tuple[np.ndarray, Array]]:
    """The pixels around each spot, and weights that fade towards its rim and add up to 1."""
    reach = int(placement.radius_px)
    distance = np.hypot(*(np.indices((2 * reach + 1,) * 2) - reach)) / placement.radius_px
    weights = np.cos(np.pi / 2 * np.minimum(distance, 1)) ** 2
    for row, column in np.rint(placement.spots_px):
        yield cv2.getRectSubPix(signal, weights.shape, (float(column), float(row))), weights / weights.sum()
