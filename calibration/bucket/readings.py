"""A run's readings in the order in which they were taken, and taking the detector and the light out of them."""

from dataclasses import dataclass, replace

import numpy as np

from calibration.bucket.averages import Indices, estimate_robust_std, known_mean, means_by
from calibration.bucket.carry_over import CarryOver, estimate_carry_over
from calibration.bucket.illumination import Illumination, get_reference_tolerance, track_illumination
from calibration.bucket.lamp import select_unsaturated_channels
from calibration.bucket.outliers import find_outliers, summarize_patterns
from calibration.bucket.schedule import Schedule
from calibration.bucket.segments import NO_SEGMENT, LevelSamples, assign_segments, find_split_pairs, sample_levels
from calibration.model import Array, Mask
from calibration.model.spc import Pace, SpcModel
from calibration.patterns import Codes

_MIN_PAIR_COUNT = 6


@dataclass(frozen=True)
class Trace:
    readings: Array
    """`(frame, channel)`, less the dark. Those that are clipped hold the level at which they were."""
    is_clipped: Mask
    patterns: Indices
    """The one that each frame saw."""
    pace: Pace


@dataclass(frozen=True)
class StepReadings:
    """A run's readings, with the frames of each step averaged.

    Attributes
    ----------
    readings, is_clipped
        `(step, band)`. Clipped readings hold the level at which they were.
    dark_deviations
        `(dark, band)`: the darks less their mean, scaled to the noise of one step.
    """

    readings: Array
    is_clipped: Mask
    dark_deviations: Array
    schedule: Schedule


@dataclass(frozen=True)
class RunAnalysis:
    """What a run's references, pairs and monitor groups show. A *level* is a step's reading, summed over the bands.

    Attributes
    ----------
    raw_levels, levels
        Before any correction, and after that of the carry-over. NaN where saturated.
    noise, dark_noise
        Standard deviation of a level: with every cell open, and in the dark (0 with a single dark).
    signal
        The corrected level with every cell open.
    illumination
        Its gains are NaN at the steps that are dropped.
    inconsistent_fraction
        Of the all-on references, that disagree with the pairs of complements around them.
    all_on_spectra
        `(step, band)`: the usable all-on references, less the background.
    """

    schedule: Schedule
    raw_levels: Array
    levels: Array
    noise: float
    dark_noise: float
    signal: float
    carry_over: CarryOver
    samples: LevelSamples
    illumination: Illumination
    inconsistent_fraction: float
    all_on_spectra: Array

    @property
    def relative_noise(self) -> float:
        return self.noise / self.signal if self.signal > 0 else np.inf

    @property
    def is_dropped(self) -> Mask:
        """The steps of the apertures that a disturbance of the light made unusable."""
        return self.schedule.is_code & np.isnan(self.illumination.gains)


def average_steps(
    trace: Trace, darks: Array, model: SpcModel | None, binning: Array | None, averages: int, schedule: Schedule
) -> StepReadings:
    """Undo the detector of `model`, gather the channels into bands, and average each step's frames.

    Parameters
    ----------
    trace
        It is overwritten.
    darks
        `(dark, channel)`.
    binning
        `(channel, band)`, or None to keep the channels.
    averages
        Frames in a step.
    schedule
        With one entry for each frame.
    """
    light, is_clipped, darks = trace.readings, trace.is_clipped, darks - darks.mean(axis=0)
    if model is not None:
        model.linearity.undo(light)
    if binning is not None:
        is_clipped = np.stack([is_clipped[:, band > 0].any(axis=1) for band in binning.T], axis=1)
        light, darks = light @ binning, darks @ binning
    if model is not None:
        model.settling.undo(light, trace.pace)
    times_s = schedule.times_s
    if averages > 1:
        steps = np.arange(len(light)) // averages
        light, times_s = means_by(steps, light, steps[-1] + 1), np.bincount(steps, times_s) / np.bincount(steps)
        is_clipped = np.logical_or.reduceat(is_clipped, np.arange(0, len(steps), averages))
    has_pairs = schedule.has_pairs and schedule.code_count >= 2 * _MIN_PAIR_COUNT
    schedule = Schedule(schedule.patterns[::averages], times_s, schedule.code_count, has_pairs)
    return StepReadings(light, is_clipped, darks / np.sqrt(averages), schedule)


def analyze_steps(steps: StepReadings, codes: Codes) -> RunAnalysis:
    """Measure the noise, the carry-over and the illumination of a run of `codes`, and find its unusable steps."""
    schedule = steps.schedule
    summary = None if schedule.has_pairs else summarize_patterns(codes)
    is_summed, is_flash = _select_bands(steps)
    is_unknown = steps.is_clipped.any(axis=1, where=is_summed)
    levels = steps.readings.sum(axis=1, dtype=np.float64, where=is_summed)
    polarity = np.copysign(1, levels.mean())  # An inverting amplifier gives negative readings.
    levels *= polarity
    raw_levels = np.where(is_unknown, np.nan, levels)
    dark_levels = steps.dark_deviations.sum(axis=1, where=is_summed)
    dark_noise = float(dark_levels.std(ddof=1)) if len(dark_levels) > 1 else 0.0
    carry_over = estimate_carry_over(raw_levels, schedule, summary, dark_noise)
    carry_over.remove(levels[:, None])
    levels[is_unknown] = np.nan
    noise = _estimate_noise(levels, schedule, dark_noise)

    samples = sample_levels(levels, schedule, noise)
    segments = assign_segments(levels, schedule, samples, summary)
    segments[schedule.groups[is_flash[schedule.groups].any(axis=1)]] = NO_SEGMENT
    illumination = track_illumination(levels, schedule, samples, segments, noise)
    corrected = levels.copy()
    illumination.correct(corrected[:, None])
    all_on, inconsistent_fraction = corrected[schedule.is_all_on], 0.0
    if np.isfinite(all_on).any():
        signal = float(np.nanmedian(all_on))
    else:
        signal = float(2 * known_mean(corrected[schedule.is_code, None])[0])
    if summary is None:
        is_outlier = schedule.is_all_on & (np.abs(corrected - signal) > get_reference_tolerance(samples))
        inconsistent_fraction = is_outlier.sum() / max(np.isfinite(all_on).sum(), 1)
        if len(split_starts := find_split_pairs(samples)):
            sums = corrected[split_starts] + corrected[split_starts + 1]
            expected = np.nanmedian(corrected[samples.starts] + corrected[samples.starts + 1])
            is_verified = np.abs(sums - expected) <= np.median(samples.tolerances)
            is_outlier[split_starts[~is_verified, None] + np.arange(2)] = True
    else:
        is_outlier = find_outliers(corrected, schedule, summary, noise)
    illumination = replace(illumination, gains=np.where(is_outlier | is_flash, np.nan, illumination.gains))

    groups = schedule.groups[np.isfinite(illumination.gains[schedule.groups]).all(axis=1)]
    spectra = polarity * (steps.readings[groups[:, -1]] - steps.readings[groups[:, 2]])[:, is_summed]
    spectra = spectra[~is_unknown[groups[:, -1]]]
    return RunAnalysis(
        schedule,
        raw_levels,
        levels,
        noise,
        dark_noise,
        signal,
        carry_over,
        samples,
        illumination,
        inconsistent_fraction,
        spectra,
    )


def compute_pattern_light(steps: StepReadings, pattern_count: int, analysis: RunAnalysis | None) -> Array:
    """Return the mean reading `(pattern, band)` of each pattern, NaN where it is unknown. It overwrites `steps`.

    With an `analysis`, the readings are those of the open cells alone, under a steady lamp, on a fast detector.
    """
    light = steps.readings
    if analysis is not None:
        analysis.carry_over.remove(light)
    light[steps.is_clipped] = np.nan
    if analysis is not None:
        analysis.illumination.correct(light)
    return means_by(steps.schedule.patterns, light, pattern_count)


def leaked_light(light: Array, fills: Array, leakage: float) -> Array:
    """What closing every cell would give, judged from `(pattern, band)` and each pattern's share of open cells."""
    passed = np.where(np.isfinite(light), leakage + (1 - leakage) * fills[:, None], np.nan)
    return leakage * known_mean(light) / np.maximum(known_mean(passed), 1e-12)


def _select_bands(steps: StepReadings) -> tuple[Mask, Mask]:
    """Return the bands that add up to a level, and the steps at which a flash saturated those.

    No pattern is brighter than all-on, so where that is normally unsaturated, only a flash saturates.
    """
    schedule, is_clipped = steps.schedule, steps.is_clipped
    is_summed = is_clipped[schedule.is_all_on].sum(axis=0) < 0.2 * schedule.is_all_on.sum()
    if not is_summed.any():
        return select_unsaturated_channels(is_clipped), np.zeros(len(is_clipped), np.bool_)
    is_flash = np.asarray(is_clipped.any(axis=1, where=is_summed))
    pairs = schedule.pair_starts[:, None] + np.arange(2)
    is_flash[pairs] = is_flash[pairs].any(axis=1, keepdims=True)
    return is_summed, is_flash


def _estimate_noise(levels: Array, schedule: Schedule, dark_noise: float) -> float:
    """The larger of the noise in the darks and that in repeated all-on steps, or else in the sums of pairs."""
    changes = np.abs(np.diff(levels)[schedule.is_all_on[1:] & schedule.is_all_on[:-1]])
    if len(changes := changes[np.isfinite(changes)]):
        changes = changes[changes <= 8 * np.median(changes)]
        return max(dark_noise, float(np.sqrt(np.mean(changes**2) / 2)))
    if len(starts := schedule.pair_starts) >= _MIN_PAIR_COUNT:
        return max(dark_noise, estimate_robust_std(np.diff(levels[starts] + levels[starts + 1])) / 2)
    return dark_noise
