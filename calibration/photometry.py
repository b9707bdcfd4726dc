"""What a sensor's readings say about light: exposure, settling, linearity and lamp lines. It needs numpy alone."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

MERCURY_ARGON_NM = (404.656, 435.833, 546.074, 696.543, 706.722, 738.398, 763.511, 794.818)
"""Strong lines, in air, that stand clear of their neighbours at a resolution of 2 nm."""

CAMERA_SATURATION_FRACTION = 0.98
"""A pixel counts as saturated from this fraction of the clipping level, which varies a little between pixels."""

_MIN_CLIPPED_PIXEL_COUNT = 8
_MIN_PILE_UP_RATIO = 4
_MIN_CLIPPING_FRACTION = 0.2
_UNSHIFTED_CONVERTER_MAXIMA = (2**10 - 1, 2**12 - 1)
_HOT_SHARE = 0.1
_LINE_SEARCH_NM = 4.5
"""Under half the gap between the closest two of the lines above."""


@dataclass(frozen=True)
class Level:
    """How a lit reading compares with a dark one of the same exposure, in counts. Hot pixels are left out."""

    peak: float
    """The highest count, dark included."""
    signal: float
    """The most that the light added anywhere."""
    noise: float
    """The most that it seemed to take away, which is what chance alone would add."""

    @property
    def has_light(self) -> bool:
        return self.signal > 3 * self.noise + 2


def hot_pixels(dark: NDArray[Any], full_scale: float) -> NDArray[np.bool_]:
    """Pixels that stand a tenth of full scale above a neighbour in their row without any light."""
    is_hot = np.zeros(dark.shape, np.bool_)
    if dark.ndim:
        rise = np.subtract(dark[..., 1:], dark[..., :-1], dtype=np.float32)
        is_hot[..., 1:] = rise > _HOT_SHARE * full_scale
        is_hot[..., :-1] |= rise < -_HOT_SHARE * full_scale
    return is_hot


def find_clipping_level(frame: NDArray[Any], full_scale: float) -> float:
    """Return the count at which a camera clipped a frame.

    Noise makes an unclipped histogram thin out towards its maximum, whereas clipping piles pixels up on that value.

    Parameters
    ----------
    frame
        Raw counts.
    full_scale
        The count at which the camera is expected to clip.

    Returns
    -------
    float
        The maximum of `frame` if it is a pile-up below `full_scale`, otherwise `full_scale`.
    """
    maximum = frame.max()
    # A coarsely quantized dark frame also has most of its pixels on one value.
    is_plausible = maximum >= _MIN_CLIPPING_FRACTION * full_scale or maximum in _UNSHIFTED_CONVERTER_MAXIMA
    return float(maximum) if maximum < full_scale and is_plausible and find_pile_up(frame).any() else full_scale


def find_pile_up(frame: NDArray[Any]) -> NDArray[np.bool_]:
    """Return the pixels at the maximum of `frame` if they far outnumber those at the next value, otherwise none."""
    is_maximum = frame == frame.max()
    if (maximum_count := np.count_nonzero(is_maximum)) < _MIN_CLIPPED_PIXEL_COUNT:
        return np.zeros_like(is_maximum)
    next_count = np.count_nonzero(frame == frame.max(where=~is_maximum, initial=0))
    return is_maximum & (maximum_count >= _MIN_CLIPPED_PIXEL_COUNT + _MIN_PILE_UP_RATIO * next_count)


def find_saturated(readings: NDArray[Any], full_scale: float) -> NDArray[np.bool_]:
    """Return which values of raw readings are saturated.

    Parameters
    ----------
    readings
        `(count,)` for a bucket detector, `(count, channel)` for a spectrometer, `(count, row, column)` for a camera.
    full_scale
        The value at which the sensor is expected to clip. Camera frames are also checked for a lower clipping level.

    Returns
    -------
    numpy.ndarray
        A boolean mask with the shape of `readings`.
    """
    if readings.ndim < 3:
        return np.abs(readings) >= full_scale  # A meter's overload has either sign.
    is_saturated = np.empty(readings.shape, np.bool_)
    for frame, mask in zip(readings, is_saturated, strict=True):
        threshold = CAMERA_SATURATION_FRACTION * find_clipping_level(frame, full_scale)
        # Counts compare several times faster with an integer than with a float.
        np.greater_equal(frame, threshold if frame.dtype.kind == "f" else math.ceil(threshold), out=mask)
    return is_saturated


def level(lit: NDArray[Any], dark: NDArray[Any], is_hot: NDArray[np.bool_]) -> Level:
    counts = np.where(is_hot, 0, lit) if is_hot.any() else lit
    added = np.subtract(lit, dark, dtype=np.float32)
    added[is_hot] = 0
    return Level(float(counts.max()), float(added.max()), max(0.0, -float(added.min())))


def level_without_dark(spectrum: NDArray[Any]) -> Level:
    """For a spectrum of lines, in which most pixels are dark."""
    floor = float(np.median(spectrum))
    return Level(float(spectrum.max()), float(spectrum.max()) - floor, floor - float(np.quantile(spectrum, 0.002)))


def differ(first: ArrayLike, second: ArrayLike) -> bool:
    """Whether two sets of repeated readings have means that their scatter cannot explain."""
    scatter = np.sqrt(np.var(np.asarray(first), ddof=1) + np.var(np.asarray(second), ddof=1))
    return bool(abs(np.mean(np.asarray(first)) - np.mean(np.asarray(second))) > 3 * scatter)


def share_between(reading: NDArray[Any], off: NDArray[Any], on: NDArray[Any]) -> float:
    """Where a reading lies from `off` (0) to `on` (1). The pixels that change most count most."""
    change = np.subtract(on, off, dtype=np.float64).ravel()
    return float(change @ np.subtract(reading, off, dtype=np.float64).ravel() / (change @ change))


def settling_time(delays: ArrayLike, errors: ArrayLike, tolerance: float) -> float | None:
    """The first of the rising `delays` from which every error is within `tolerance`; None if the last is not."""
    holds_from_here = np.logical_and.accumulate(np.abs(np.asarray(errors))[::-1] <= tolerance)[::-1]
    return float(np.asarray(delays)[holds_from_here.argmax()]) if holds_from_here[-1] else None


def nonlinearity(stimuli: ArrayLike, responses: ArrayLike) -> float:
    """The largest departure from the best line through the origin, as a share of the largest response."""
    given, got = np.asarray(stimuli, np.float64), np.asarray(responses, np.float64)
    return float(np.abs(got - given * (given @ got) / (given @ given)).max() / np.abs(got).max())


def spectrum_noise(counts: NDArray[np.floating]) -> float:
    """The standard deviation, were it Gaussian, from the steps between neighbouring channels."""
    return float(1.05 * np.median(np.abs(np.diff(counts))))


def line_errors_nm(
    wavelengths_nm: NDArray[np.floating], counts: NDArray[np.floating], lines_nm: tuple[float, ...] = MERCURY_ARGON_NM
) -> dict[float, float]:
    """Measured less true wavelength, for each of the lines that shows as a peak in `counts` less their dark."""
    noise = spectrum_noise(counts)
    errors_nm = {}
    for line_nm in lines_nm:
        near = np.flatnonzero(np.abs(wavelengths_nm - line_nm) <= _LINE_SEARCH_NM)
        if len(near) < 3:
            continue
        floor = counts[near].min()
        heights, top = counts[near] - floor, counts[near].argmax()
        is_low = heights < heights[top] / 2
        # A line falls to half its height on both sides, and stands well above the light between the lines.
        if heights[top] > max(10 * noise, floor) and is_low[:top].any() and is_low[top:].any():
            core = slice(np.flatnonzero(is_low[:top])[-1] + 1, top + is_low[top:].argmax())
            centre_nm = np.average(wavelengths_nm[near][core], weights=heights[core] - 0.45 * heights[top])
            errors_nm[line_nm] = float(centre_nm - line_nm)
    return errors_nm


def peak_without_hot_pixels(frame: NDArray[Any]) -> float:
    """The highest level that a few pairs of neighbouring pixels reach. It needs no dark, and keeps thin streaks."""
    pairs = np.maximum(np.minimum(frame[1:, 1:], frame[1:, :-1]), np.minimum(frame[1:, 1:], frame[:-1, 1:])).ravel()
    return float(np.partition(pairs, -8)[-8])
