"""Splitting a run wherever the light jumps: the lamp's level steps, room light comes on, or a flash starts or ends."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import distance_transform_edt
from scipy.special import softmax

from calibration.bucket.averages import estimate_robust_std
from calibration.bucket.outliers import PatternSummary
from calibration.bucket.schedule import Schedule, Steps
from calibration.model import Array, Mask

NO_SEGMENT = -1
_MIN_SEGMENT_STEPS = 32
_MIN_PAIR_JUMP, _MIN_REFERENCE_JUMP, _MAX_DRIFT = 0.003, 0.01, 0.08
"""Fractions of the level. Between two samples, a smaller change is never a jump, and one above the last always is."""
_MAX_NONLINEARITY = 0.1
"""How far an uncalibrated detector may bend the sum of a pair of which one pattern has all the light."""


@dataclass(frozen=True)
class LevelSamples:
    """Readings that would all be equal under steady light: sums of pairs of complements, or all-on references.

    Attributes
    ----------
    starts
        The first step of each sample.
    length
        Steps in a sample.
    values
        The level of each sample.
    tolerances
        The largest change from each sample to the next that drift and noise explain.
    drift_per_step
        The typical change of the level, in the units of `values`.
    """

    starts: Steps
    length: int
    values: Array
    tolerances: Array
    drift_per_step: float

    @property
    def is_jump(self) -> Mask:
        return np.abs(np.diff(self.values)) > self.tolerances


def sample_levels(levels: Array, schedule: Schedule, noise: float) -> LevelSamples:
    """Return the samples of the light among `levels` `(step,)`, whose standard deviation is `noise`."""
    length = 2 if schedule.has_pairs else 1
    starts = schedule.pair_starts if schedule.has_pairs else np.flatnonzero(schedule.is_all_on)
    members = levels[starts[:, None] + np.arange(length)]
    is_known = np.isfinite(members).all(axis=1)
    starts, members = starts[is_known], members[is_known]
    values, gaps = members.sum(axis=1), np.diff(starts)
    rates = (np.abs(np.diff(values)) / gaps)[gaps > 1]
    drift_per_step = float(np.median(rates)) if len(rates) else 0.0
    scales = np.maximum(np.abs(values[1:]), np.abs(values[:-1]))
    min_jump = _MIN_PAIR_JUMP if schedule.has_pairs else _MIN_REFERENCE_JUMP
    tolerances = np.clip(9 * drift_per_step * gaps, min_jump * scales, _MAX_DRIFT * scales)
    tolerances += 6 * np.sqrt(2 * length) * noise
    if schedule.has_pairs:
        bends = _MAX_NONLINEARITY * np.diff(members)[:, 0] ** 2 / np.maximum(np.abs(members).sum(axis=1), 1e-300)
        tolerances += np.maximum(bends[1:], bends[:-1])
    return LevelSamples(starts, length, values, tolerances, drift_per_step)


def assign_segments(levels: Array, schedule: Schedule, samples: LevelSamples, summary: PatternSummary | None) -> Steps:
    """Return each step's segment, counted from 0, or `NO_SEGMENT` where it may lie on either side of a jump."""
    jumps = np.flatnonzero(samples.is_jump)
    segments = np.searchsorted(samples.starts[jumps + 1], np.arange(len(levels)), "right")
    per_fill = np.full(len(levels), np.nan) if summary is None else levels / summary.get_step_fills(schedule)
    scatter = estimate_robust_std(np.diff(per_fill)) / np.sqrt(2)
    for segment, jump in enumerate(jumps):
        between = slice(samples.starts[jump] + samples.length, samples.starts[jump + 1])
        before, after = samples.values[jump : jump + 2]
        if not np.isfinite(per_fill[between]).any():
            segments[between] = NO_SEGMENT
            continue
        # The posterior of the jump's position, for readings with Laplace scatter about the level of their side.
        evidence = np.nan_to_num(np.abs(per_fill[between] - after) - np.abs(per_fill[between] - before))
        log_likelihood = np.append(0, evidence.cumsum()) * np.sqrt(2) / max(scatter, 1e-3 * abs(after - before))
        probability_after = softmax(log_likelihood).cumsum()[:-1]
        # A jump that is far smaller than the scatter of the readings costs less than dropping them would.
        is_ambiguous = (np.abs(probability_after - 0.5) < 0.48) & (abs(after - before) > 0.2 * scatter)
        segments[between] = np.where(is_ambiguous, NO_SEGMENT, segment + (probability_after > 0.5))
    # A jump inside a pair gives that pair a segment of its own. Each member joins its other neighbour instead.
    split_starts = find_split_pairs(samples)
    segments[split_starts] -= 1
    segments[split_starts + 1] += 1
    return _merge_short_segments(segments, samples)


def find_long_segments(segments: Steps) -> Steps:
    """Return the segments that are too long to be a flash or a dip, or else the longest."""
    step_counts = np.bincount(segments[segments != NO_SEGMENT], minlength=1)
    return np.flatnonzero(step_counts >= min(_MIN_SEGMENT_STEPS, int(step_counts.max())))


def _merge_short_segments(segments: Steps, samples: LevelSamples) -> Steps:
    """Join each short segment to the nearest long one if their levels agree, as after a flash near a run's end."""
    sample_segments = np.append(0, samples.is_jump.cumsum())
    is_long = np.isin(sample_segments, find_long_segments(segments))
    if is_long.all() or not is_long.any():
        return segments
    nearest = distance_transform_edt(~is_long, return_distances=False, return_indices=True)[0]
    agrees = np.abs(samples.values - samples.values[nearest]) <= np.median(samples.tolerances)
    labels = np.append(np.arange(sample_segments[-1] + 1), NO_SEGMENT)  # Indexed by NO_SEGMENT, too.
    labels[sample_segments[agrees]] = sample_segments[nearest[agrees]]
    return labels[segments]


def find_split_pairs(samples: LevelSamples) -> Steps:
    """Return the first step of each pair with a jump on both sides. Its sum must be verified after the correction."""
    return samples.starts[1:-1][samples.is_jump[:-1] & samples.is_jump[1:] & (samples.length == 2)]
