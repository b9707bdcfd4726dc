"""The lamp's level and the background light at every step of a run."""

from dataclasses import dataclass

import numpy as np

from calibration.bucket.averages import known_mean
from calibration.bucket.lamp import LAMP_OUT_FRACTION, from_pairs, from_references
from calibration.bucket.schedule import Schedule, Steps
from calibration.bucket.segments import NO_SEGMENT, LevelSamples, find_long_segments
from calibration.model import Array, Mask
from calibration.patterns import chunked

_MAX_UNEXPLAINED_JUMP = 0.02
"""A segment without an all-off step cannot tell lamp from room light. Up to this jump, it is taken for the lamp."""
_MAX_WANDER = 0.05
"""A lamp that changes by more is normalized to its level at the start of the run, and not to its mean."""
_REFERENCE_TOLERANCE = 0.01


@dataclass(frozen=True)
class Background:
    """The light that reaches the sensor with every cell closed, over `steps`.

    It is interpolated between the all-off steps `sources` if it `varies`, and is otherwise their mean.
    """

    steps: Steps
    sources: Steps
    varies: bool

    def subtract(self, readings: Array, all_off: Array) -> None:
        """Correct `readings` `(step, band)` in place. `all_off` holds the uncorrected readings of the `sources`."""
        mean = np.nan_to_num(known_mean(all_off))
        for part in chunked(len(self.steps), readings.shape[1]):
            steps = self.steps[part]
            if self.varies:
                position = np.interp(steps, self.sources, np.arange(len(self.sources)))
                lower = np.minimum(position.astype(np.intp), len(self.sources) - 2)
                readings[steps] -= all_off[lower] + (position - lower)[:, None] * (all_off[lower + 1] - all_off[lower])
            else:
                readings[steps] -= mean


@dataclass(frozen=True)
class Illumination:
    """The light during a run.

    Attributes
    ----------
    gains
        The lamp's relative level at each step; NaN where the step is unusable.
    backgrounds
        One for each usable segment.
    is_lamp_out
        The steps at which the light had fallen below `LAMP_OUT_FRACTION` of its level.
    """

    gains: Array
    backgrounds: tuple[Background, ...]
    is_lamp_out: Mask

    def correct(self, readings: Array) -> None:
        """Subtract the background from `readings` `(step, band)` and divide them by the lamp's level, in place."""
        all_off = [readings[background.sources] for background in self.backgrounds]
        for background, source_readings in zip(self.backgrounds, all_off, strict=True):
            background.subtract(readings, source_readings)
        readings /= self.gains[:, None]


def track_illumination(
    levels: Array, schedule: Schedule, samples: LevelSamples, segments: Steps, noise: float
) -> Illumination:
    """Follow the lamp and the background through each of the `segments`.

    Parameters
    ----------
    levels
        The reading of each step, summed over the bands.
    noise
        Standard deviation of a level.
    """
    segments = np.where(_find_disturbed_groups(levels, schedule, samples), NO_SEGMENT, segments)
    long_segments = find_long_segments(segments)
    is_source = schedule.is_background & np.isfinite(levels)
    gains, segment_levels = np.full(len(levels), np.nan), []
    backgrounds: list[Background] = []
    previous_sources, previous_value = np.flatnonzero(is_source)[:1], np.nan
    sample_ends = samples.starts + samples.length - 1
    for segment in long_segments:
        steps = np.flatnonzero(segments == segment)
        values = samples.values[(segments[samples.starts] == segment) & (segments[sample_ends] == segment)]
        if len(sources := steps[is_source[steps]]) or not backgrounds:
            sources = sources if len(sources) else previous_sources
            is_explained = True
        else:
            sources = previous_sources[-1:]
            is_explained = len(values) > 0 and abs(values[0] - previous_value) < _MAX_UNEXPLAINED_JUMP * previous_value
        background = Background(steps, sources, len(sources) > 1 and float(np.ptp(levels[sources])) > 8 * noise)
        net_levels = levels[:, None].copy()
        background.subtract(net_levels, net_levels[sources])
        lamp = _follow_lamp(net_levels[steps], schedule, steps)
        segment_levels.append(np.nanmedian(lamp))
        if is_explained:
            gains[steps], previous_sources = lamp, sources
            previous_value = values[-1] if len(values) else np.nan
            backgrounds.append(background)

    is_lit = np.array(segment_levels) >= LAMP_OUT_FRACTION * max(segment_levels)
    is_lamp_out = np.isin(segments, long_segments[~is_lit])
    for background in backgrounds:
        is_lamp_out[background.steps] |= np.isnan(gains[background.steps])
    gains[is_lamp_out] = np.nan
    if lit_steps := [background.steps for background in backgrounds if np.isfinite(gains[background.steps]).any()]:
        first_gains = gains[lit_steps[0]][np.isfinite(gains[lit_steps[0]])]
        is_steady = np.ptp(first_gains) < _MAX_WANDER * first_gains.mean() + 8 * noise
        gains /= first_gains.mean() if is_steady else first_gains[0]
    return Illumination(gains, tuple(backgrounds), is_lamp_out)


def get_reference_tolerance(samples: LevelSamples) -> float:
    """Return how far an all-on reference may lie from the level that the `samples` give for its time."""
    if len(samples.values) < 2:
        return np.inf
    return float(_REFERENCE_TOLERANCE * np.median(np.abs(samples.values)) + np.median(samples.tolerances))


def _follow_lamp(levels: Array, schedule: Schedule, steps: Steps) -> Array:
    """The lamp's level, in the units of `levels` `(step, 1)`, at the `steps` of one segment."""
    times_s = schedule.times_s[steps]
    if schedule.has_pairs:
        lamp = from_pairs(levels, times_s, schedule.patterns[steps], schedule.code_count // 2)
    else:
        lamp = from_references(levels, times_s, schedule.is_all_on[steps])
    scale = lamp.mean_level if len(lamp.levels) else float(known_mean(levels[schedule.is_all_on[steps]])[0])
    # Without light or references there is nothing to follow, and the gain must still be positive.
    return lamp.at(times_s) * (scale if scale > 0 else np.finfo(np.float32).tiny)


def _find_disturbed_groups(levels: Array, schedule: Schedule, samples: LevelSamples) -> Mask:
    """The steps of monitor groups that disagree with the pairs around them, which do not see a flash on a group."""
    is_disturbed = np.zeros(len(levels), np.bool_)
    if schedule.has_pairs and len(samples.values) > 1 and len(groups := schedule.groups):
        all_on = groups[:, [0, -2, -1]]
        mismatch = levels[all_on] + levels[groups[:, 2:3]] - np.interp(all_on, samples.starts, samples.values)
        if np.isfinite(mismatch).any():
            is_outlier = np.abs(mismatch - np.nanmedian(mismatch)) > get_reference_tolerance(samples)
            is_disturbed[groups[is_outlier.any(axis=1)]] = True
    return is_disturbed
