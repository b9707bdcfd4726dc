"""Readings that a flash or a dip of the light corrupted between two references."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import binary_propagation

from calibration.bucket.bursts import compute_features, find_prediction_bursts, find_scatter_bursts
from calibration.bucket.schedule import Schedule
from calibration.model import Array, Mask
from calibration.patterns import Codes, recognise_hadamard

_SAMPLE_COUNT = 32
_MIN_RANDOM_CELLS = 64
_MAX_IRREGULAR_PEAK = 0.12
"""Of a pattern's power, at one frequency. Stripes, as in a Fourier basis, have more."""
_MAX_FEATURE_PATTERNS = 16_384
_MIN_DEVIATION = 0.01


@dataclass(frozen=True)
class PatternSummary:
    """What the apertures' patterns say about the readings to expect.

    Attributes
    ----------
    fills
        The fraction of open cells in each of the apertures' patterns.
    are_random
        Whether the patterns that are about half open resemble white noise. Their readings then scatter like a
        Gaussian variable whatever the scene, so an outlier is a fault. That of a structured pattern may be the scene.
    features
        Only for patterns that are irregular but not white, like learned ones, whose readings predict each other.
    """

    fills: Array
    are_random: bool
    features: Array | None = None

    def get_step_fills(self, schedule: Schedule) -> Array:
        """Return the fill of each step; NaN for references and for patterns that are nearly closed."""
        fills = self.fills[np.where(schedule.is_code, schedule.patterns, 0)]
        return np.where(schedule.is_code & (fills > 0.05), fills, np.nan)


def summarize_patterns(codes: Codes) -> PatternSummary:
    """Return the fills of all patterns, and test an evenly spaced sample of them for a flat power spectrum."""
    stride = max(1, codes.count * len(codes.weights) // _SAMPLE_COUNT) | 1
    fills: list[Array] = []
    samples = []
    for chunk in codes.chunks():
        samples.append(chunk[-sum(len(part) for part in fills) % stride :: stride].copy())
        fills.append(np.count_nonzero(chunk, axis=(1, 2)) / chunk[0].size)
    sample = np.concatenate(samples)
    sample = sample[_is_half_open(sample.mean(axis=(1, 2)))]
    cell_count = codes.size[0] * codes.size[1]
    all_fills = np.concatenate(fills)
    if len(sample) < _SAMPLE_COUNT / 2 or cell_count < _MIN_RANDOM_CELLS or recognise_hadamard(sample)[1].any():
        return PatternSummary(all_fills, are_random=False)
    power = np.abs(np.fft.fft2(sample - sample.mean(axis=(1, 2), keepdims=True))) ** 2
    peak_fractions = power.max(axis=(1, 2)) / power.sum(axis=(1, 2))
    # The highest of n exponential variables is about log(n) times their mean.
    if (peak_fractions * cell_count < 2 * (np.log(cell_count) + 5)).all():
        return PatternSummary(all_fills, are_random=True)
    if np.median(peak_fractions) > _MAX_IRREGULAR_PEAK or len(all_fills) > _MAX_FEATURE_PATTERNS:
        return PatternSummary(all_fills, are_random=False)
    return PatternSummary(all_fills, False, np.concatenate([compute_features(chunk) for chunk in codes.chunks()]))


def find_outliers(levels: Array, schedule: Schedule, summary: PatternSummary, noise: float) -> Mask:
    """Return the steps whose reading no scene can explain.

    Parameters
    ----------
    levels
        The reading of each step, corrected for the lamp and the background; NaN where it is unknown.
    noise
        Standard deviation of a level.
    """
    fills = summary.get_step_fills(schedule)
    per_fill = levels / fills
    is_outlier = np.zeros(len(levels), np.bool_)
    if np.isfinite(all_on := levels[schedule.is_all_on]).any() and np.isfinite(per_fill).any():
        exceeds_all_on = schedule.is_code & (levels > 1.05 * np.nanmedian(all_on) + 8 * noise)
        is_bright = (per_fill > 1.3 * np.nanmedian(per_fill)) & (summary.features is None)
        is_outlier = binary_propagation(exceeds_all_on, mask=exceeds_all_on | is_bright)
    is_tested = _is_half_open(fills) if summary.are_random else np.abs(fills - 0.5) < 0.4
    steps = np.flatnonzero(is_tested & np.isfinite(levels) & ~is_outlier)
    if summary.are_random and len(steps) >= _SAMPLE_COUNT:
        median = np.median(per_fill[steps])
        deviations = (per_fill[steps] - median) * np.sqrt(fills[steps] / (1 - fills[steps]))
        is_outlier[steps] = find_scatter_bursts(deviations, _MIN_DEVIATION * abs(median))
    elif summary.features is not None and len(steps) >= _SAMPLE_COUNT:
        features, min_deviation = summary.features[schedule.patterns[steps]], _MIN_DEVIATION * abs(levels[steps].mean())
        is_outlier[steps] = find_prediction_bursts(levels[steps], features, noise, float(min_deviation))
    return is_outlier


def _is_half_open(fills: Array) -> Mask:
    return np.abs(fills - 0.5) < 0.2
