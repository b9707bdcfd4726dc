"""Following the lamp through a run, by readings that would all be equal if it were steady."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline

from calibration.bucket.averages import Indices, means_by
from calibration.model import Array, Mask

LAMP_OUT_FRACTION = 0.5
"""Under this share of its highest level a lamp has not drifted but failed, and the readings are lost."""
_PAIRS_IN_A_SAMPLE = 3


@dataclass(frozen=True)
class LampSamples:
    times_s: Array
    levels: Array

    @property
    def is_lit(self) -> Mask:
        return self.levels > LAMP_OUT_FRACTION * self.levels.max(initial=0)

    @property
    def mean_level(self) -> float:
        """The level that `at` is relative to; 0 without light."""
        return float(self.levels[self.is_lit].sum() / max(int(self.is_lit.sum()), 1))

    def at(self, times_s: Array) -> Array:
        """The lamp relative to its mean; NaN while it was out. Too few or too noisy samples give a steady one."""
        is_lit = self.is_lit
        lit_s, lit = self.times_s[is_lit], self.levels[is_lit]
        if len(lit) < 2 or lit.mean() <= 5 * np.median(np.abs(np.diff(self.levels))):
            return np.ones(len(times_s))
        spline = CubicSpline(lit_s, lit / lit.mean(), bc_type="natural")
        inside_s, reach_s = np.clip(times_s, lit_s[0], lit_s[-1]), np.median(np.diff(lit_s))
        lamp = spline(inside_s) + spline(inside_s, 1) * np.clip(times_s - inside_s, -reach_s, reach_s)
        return np.where(np.interp(times_s, self.times_s, ~is_lit) > 0, np.nan, lamp)


def from_references(readings: Array, times_s: Array, is_reference: Mask) -> LampSamples:
    """From the all-on frames among `(frame, channel)`."""
    levels = _totals(readings[is_reference])
    frames, levels = np.flatnonzero(is_reference)[np.isfinite(levels)], levels[np.isfinite(levels)]
    gaps = np.diff(frames)
    if not (gaps > 1).any():
        return LampSamples(np.empty(0), np.empty(0))
    # References that follow each other closely are averaged, or their noise would pass for a steep slope.
    groups = np.append(0, np.cumsum(gaps > max(1, np.quantile(gaps[gaps > 1], 0.8, method="higher") / 4)))
    return LampSamples(*means_by(groups, np.stack([times_s[frames], levels], axis=1), groups[-1] + 1).T)


def from_pairs(readings: Array, times_s: Array, patterns: Indices, pairs: int) -> LampSamples:
    """For a run whose first `2 * pairs` patterns are complements, two by two: each pair adds up to all-on."""
    each = means_by(patterns, np.stack([times_s, _totals(readings)], axis=1), max(2 * pairs, patterns.max() + 1))
    sums = each[: 2 * pairs].reshape(pairs, 2, 2).mean(axis=1)
    sums = sums[np.isfinite(sums[:, 1])]
    whole = len(sums) - len(sums) % _PAIRS_IN_A_SAMPLE
    # The median passes over a very unequal pair, which an uncalibrated detector bends more than the others.
    return LampSamples(*np.median(sums[:whole].reshape(-1, _PAIRS_IN_A_SAMPLE, 2), axis=1).T)


def select_unsaturated_channels(is_clipped: Mask) -> Mask:
    """Return the channels of `(frame, channel)` that are never clipped; all of them if there are none."""
    is_unsaturated = ~is_clipped.any(axis=0)
    return np.asarray(is_unsaturated | ~is_unsaturated.any())


def _totals(readings: Array) -> Array:
    """Summed over the channels that are never saturated; if there are none, NaN in the frames where any is."""
    return readings.sum(axis=1, dtype=np.float64, where=select_unsaturated_channels(np.isnan(readings)))
