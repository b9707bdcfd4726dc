"""Measuring, from a run itself, how much of each reading is left over from the pattern before, and removing it."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_banded

from calibration.bucket.averages import estimate_robust_std
from calibration.bucket.outliers import PatternSummary
from calibration.bucket.schedule import Schedule
from calibration.model import Array
from calibration.patterns import chunked

MAX_CORRECTABLE = 0.1
"""Above this, the pattern before the last matters too, and only a calibration's time constant can undo it."""
_MAX_STANDARD_ERROR = 0.003
_MIN_SAMPLE_COUNT = 3


@dataclass(frozen=True)
class CarryOver:
    """The detector's memory of the previous pattern.

    Attributes
    ----------
    fraction
        Of a reading, that comes from the pattern before; 0 unless it stands out of the noise.
    standard_error
        Of `fraction`.
    variation
        How much the fraction differs between monitor groups, beyond their noise.
    """

    fraction: float = 0.0
    standard_error: float = 0.0
    variation: float = 0.0

    @property
    def limit(self) -> float:
        """The largest `fraction` that `remove` corrects. An imprecise estimate corrects nothing."""
        return MAX_CORRECTABLE if self.standard_error <= _MAX_STANDARD_ERROR else 0.0

    @property
    def is_corrected(self) -> bool:
        return 0 < abs(self.fraction) <= self.limit

    def remove(self, readings: Array) -> None:
        """Invert `reading[k] = (1 - fraction) * light[k] + fraction * light[k - 1]` in place, for `(step, band)`."""
        if self.is_corrected:
            diagonals = np.outer([1 - self.fraction, self.fraction], np.ones(len(readings)))
            for part in chunked(readings.shape[1], len(readings)):
                readings[:, part] = solve_banded((1, 0), diagonals, readings[:, part], check_finite=False)


def estimate_carry_over(levels: Array, schedule: Schedule, summary: PatternSummary | None, noise: float) -> CarryOver:
    """Estimate the carry-over from the steps that follow all-on references.

    Parameters
    ----------
    levels
        The reading of each step, summed over the bands.
    summary
        Of the apertures' patterns, unless they are pairs of complements.
    noise
        Standard deviation of a level in the dark. Repeated all-on steps would count a slow rise as noise.
    """
    all_on, first_off, second_off = levels[schedule.groups[:, :3]].T
    if not noise and len(second_off) > 1:  # A single dark gives no estimate.
        repeats = np.diff(levels[schedule.groups[:, -2:]])[:, 0]
        noise = np.sqrt(2) * max(estimate_robust_std(second_off), estimate_robust_std(repeats))
    if len(second_off) > 3:  # Room light adds its own.
        noise = max(noise, estimate_robust_std(np.diff(second_off)) / np.sqrt(2))
    if (is_lit := all_on - second_off > 10 * noise).any():
        steps = (all_on - second_off)[is_lit]
        fractions, errors = (first_off - second_off)[is_lit] / steps, np.sqrt(2) * noise / steps
        # The second extremes, since a flash that starts or ends between the all-off steps corrupts a group.
        rank = int(len(steps) > 3)
        variation = np.sort(fractions - 4 * errors)[-1 - rank] - np.sort(fractions + 4 * errors)[rank]
        return _summarize_fractions(fractions, float(np.median(errors)), max(float(variation), 0.0))

    # Without monitor groups, the reading after a reference is compared with its neighbours.
    references = np.flatnonzero(schedule.is_all_on)
    references = references[(references >= 4) & (references < len(levels) - 4)]
    references = references[schedule.is_code[references[:, None] + np.delete(np.arange(-4, 5), 4)].all(axis=1)]
    if len(references) < _MIN_SAMPLE_COUNT or (summary is not None and not summary.are_random):
        return CarryOver()
    if summary is None:
        before, first, second = (levels[references + offset] + levels[references + offset + 1] for offset in (-2, 1, 3))
        excess, error = first - 0.4 * before - 0.6 * second, 2 * noise
    else:
        fills = summary.get_step_fills(schedule)
        expected = (levels / fills)[references[:, None] - np.arange(1, 5)].mean(axis=1) * fills[references + 1]
        excess = levels[references + 1] - expected
        error = 1.1 * estimate_robust_std(np.diff(levels / fills)) / np.sqrt(2) * np.nanmean(fills)
    step = float(np.median(levels[references] - levels[references - 1]))
    return _summarize_fractions(excess / step, error / step, 0.0) if step > noise else CarryOver()


def _summarize_fractions(fractions: Array, error: float, variation: float) -> CarryOver:
    fractions = fractions[np.isfinite(fractions)]
    if not len(fractions):
        return CarryOver()
    fraction, standard_error = float(np.median(fractions)), 1.25 * error / len(fractions) ** 0.5
    if len(fractions) >= _MIN_SAMPLE_COUNT:
        # A slow detector spreads the estimates too, so the scatter is capped: it must not hide a large fraction.
        scatter = min(1.25 * estimate_robust_std(fractions) / len(fractions) ** 0.5, MAX_CORRECTABLE / 4)
        standard_error = max(standard_error, scatter)
    return CarryOver(fraction if abs(fraction) > 4 * standard_error else 0.0, standard_error, variation)
