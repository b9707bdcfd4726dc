"""The quality gate of a single-pixel run: tests on its references, pairs and probe patterns."""

import numpy as np

from calibration.bucket.lamp import LAMP_OUT_FRACTION
from calibration.bucket.readings import RunAnalysis
from calibration.quality.assessment import Assessment, QualityTest

_MIN_SIGNAL_TO_NOISE = 10.0
_MAX_DROPPED_FRACTION = 0.08
"""Losing more of the readings costs over 1 dB."""
_MAX_CARRY_OVER_VARIATION = 0.005
_MAX_INCONSISTENT_FRACTION = 0.25
_MAX_INITIAL_CHANGE = 0.025
_MAX_SPECTRUM_CHANGE = 0.01
_SPECTRUM_PART_COUNT = 4


def assess_run(analysis: RunAnalysis, cell_count: int) -> Assessment:
    """Test the readings of a run, before any decoder sees them.

    Parameters
    ----------
    analysis
        Of the run.
    cell_count
        Number of cells in an aperture.
    """
    motion, spectrum = _test_motion(analysis, cell_count), _test_lamp_spectrum(analysis)
    # Either change shows a little in the other's test. That of the lamp's spectrum hardly moves the probes.
    is_lamp = spectrum and motion and spectrum[0].value > 4 * motion[0].value
    # Likewise, a lag is a carry-over of the whole reading, and a slow detector makes references look late.
    timing = [_test_alignment(analysis), *_test_carry_over(analysis)]
    tests = (
        *(timing[1:] + timing[:1] if 0 < analysis.carry_over.fraction < 0.95 else timing),
        _test_signal(analysis),
        _test_lamp_out(analysis),
        *_test_initial_level(analysis),
        *(spectrum + motion if is_lamp else motion + spectrum),
        *_test_disturbances(analysis),
    )
    return Assessment(tests, _describe_corrections(analysis, has_motion_test=bool(motion)))


def _test_signal(analysis: RunAnalysis) -> QualityTest:
    ratio = max(analysis.signal, 0) / max(analysis.noise, 1e-6 * abs(analysis.signal), 1e-300)
    return QualityTest.at_least(
        "signal_to_noise",
        ratio,
        _MIN_SIGNAL_TO_NOISE,
        f"The readings hold no light: opening every cell adds {np.nan_to_num(ratio):.1f} times the noise, and at "
        f"least {_MIN_SIGNAL_TO_NOISE:g} is required. Check the lamp and the shutter.",
    )


def _test_alignment(analysis: RunAnalysis) -> QualityTest:
    """No pattern is brighter than all-on, so a lone brighter reading just after a reference is that reference's."""
    levels, is_all_on = analysis.raw_levels, analysis.schedule.is_all_on
    references = np.flatnonzero(is_all_on[:-4])
    references = references[references > analysis.schedule.is_code.argmax()]  # Earlier ones rise from the dark.
    # A late reference reads like the patterns around it. One that is followed by a flash does not.
    neighbours = np.clip(references[:, None] + np.arange(-16, 17), 0, len(levels) - 1)
    references = references[levels[references] < 1.5 * np.median(np.nan_to_num(levels)[neighbours], axis=1)]
    noise = analysis.dark_noise or analysis.noise  # A lag would make repeated all-on steps look noisy.
    later = references[:, None] + np.arange(1, 4)
    is_peak = levels[later] > 1.15 * np.maximum(levels[references, None], levels[later + 1]) + 8 * noise
    count = int((is_peak & ~is_all_on[later]).any(axis=1).sum())
    return QualityTest.at_most(
        "late_references",
        count,
        0,
        f"The readings lag their patterns: {count} all-on references were read late. The sensor took a spurious "
        "trigger or returns buffered readings. Check the trigger cable with 'labapp doctor', and capture again.",
    )


def _test_carry_over(analysis: RunAnalysis) -> list[QualityTest]:
    carry_over = analysis.carry_over
    fraction = abs(carry_over.fraction)
    cause = "The detector is too slow" if carry_over.fraction >= 0 else "The detector is faster than its calibration"
    return [
        QualityTest.at_most(
            "carry_over",
            fraction,
            carry_over.limit,
            f"{cause}: about {min(fraction, 1):.0%} of a reading depends on the pattern before. Lengthen the exposure "
            "or the DMD's settle_ms, widen the amplifier's bandwidth, or calibrate at its present setting.",
        ),
        QualityTest.at_most(
            "carry_over_variation",
            carry_over.variation,
            _MAX_CARRY_OVER_VARIATION,
            f"The detector's speed changed during the run: its carry-over varies by {carry_over.variation:.1%} of a "
            "reading. Leave the amplifier's gain and bandwidth unchanged, and capture again.",
        ),
    ]


def _test_lamp_out(analysis: RunAnalysis) -> QualityTest:
    fraction = analysis.illumination.is_lamp_out[analysis.schedule.is_code].mean()
    return QualityTest.at_most(
        "lamp_out_fraction",
        fraction,
        _MAX_DROPPED_FRACTION,
        f"The lamp was out, or below {LAMP_OUT_FRACTION:.0%} of its highest level, for {fraction:.0%} of the "
        "readings. Check the lamp and the shutter, and capture again.",
    )


def _test_initial_level(analysis: RunAnalysis) -> list[QualityTest]:
    """The start of a run sets its scale. A flash on it and an early failure of the lamp look alike."""
    steps = np.flatnonzero(analysis.schedule.is_all_on[: analysis.schedule.is_code.argmax()])[:5]
    levels = analysis.levels[steps] - analysis.levels[0]
    if np.isfinite(analysis.illumination.gains[steps]).any() or not np.isfinite(levels).any():
        return []
    initial_level = float(np.nanmedian(levels))
    ratio = analysis.signal / initial_level if initial_level > 0 else np.inf
    failure = (
        f"The light changed to {min(ratio, 100):.0%} of its level within the first readings, so the scale of the run "
        "is unknown. Check the lamp, and capture again."
    )
    threshold = _MAX_INITIAL_CHANGE + 6 * analysis.relative_noise
    return [QualityTest.at_most("initial_level_change", abs(ratio - 1), threshold, failure)]


def _test_disturbances(analysis: RunAnalysis) -> list[QualityTest]:
    fraction = analysis.is_dropped.sum() / analysis.schedule.is_code.sum()
    remedy = "Shield the sensor from room light, steady the lamp, and capture again."
    return [
        QualityTest.at_most(
            "dropped_fraction",
            fraction,
            _MAX_DROPPED_FRACTION,
            f"The light changed during the run, and {fraction:.0%} of the readings cannot be corrected for it (at "
            f"most {_MAX_DROPPED_FRACTION:.0%} may be dropped). {remedy}",
        ),
        QualityTest.at_most(
            "inconsistent_references",
            analysis.inconsistent_fraction,
            _MAX_INCONSISTENT_FRACTION,
            f"The background light changed during the run: {analysis.inconsistent_fraction:.0%} of the all-on "
            f"references disagree with the sums of complementary patterns. {remedy}",
        ),
    ]


def _test_motion(analysis: RunAnalysis, cell_count: int) -> list[QualityTest]:
    """Each probe pattern's fraction of the all-on level is the same in every monitor group, whatever the light."""
    groups = analysis.schedule.groups
    levels = analysis.levels[groups[np.isfinite(analysis.levels[groups]).all(axis=1)]]
    levels = levels - levels[:, 2:3]
    before, after = levels[:, :1], levels[:, -2:].mean(axis=1, keepdims=True)
    drift = (groups.shape[1] - 2) * analysis.samples.drift_per_step
    # A group in the dark, or one in which the light jumped, says nothing about the scene.
    is_lit = np.minimum(before, after) > max(0.3 * analysis.signal, 0)
    is_usable = is_lit & (np.abs(after - before) <= 8 * analysis.noise + min(9 * drift, 0.05 * analysis.signal))
    if is_usable.sum() < 2:
        return []
    all_on = (before + (after - before) * np.arange(groups.shape[1])[3:-2] / (groups.shape[1] - 1.5))[is_usable[:, 0]]
    change = np.ptp(levels[is_usable[:, 0], 3:-2] / all_on, axis=0).max()
    threshold = (
        max(0.01 / np.sqrt(cell_count), 3e-4)
        + ((7 + np.log(len(all_on)) / 2) * analysis.noise + drift / 4) / all_on.min()
        + 0.01 * np.ptp(all_on) / all_on.max()  # An uncalibrated detector bends each level differently.
    )
    failure = (
        f"The scene moved or changed during the run: a repeated pattern's reading changed by {change:.2%} of the "
        f"all-on level, and noise explains {threshold:.2%}. Fix the scene in place, shield it from flashes, "
        "and capture again."
    )
    return [QualityTest.at_most("scene_change", change, float(threshold), failure)]


def _test_lamp_spectrum(analysis: RunAnalysis) -> list[QualityTest]:
    """The lamp is followed by the sum of the bands, so their proportions must stay. Parts hold equal light."""
    spectra = analysis.all_on_spectra
    if min(spectra.shape) < 2 or not spectra.sum(axis=1).min() > 0:
        return []
    mean = np.maximum(spectra.mean(axis=0), 0)
    parts = np.minimum(_SPECTRUM_PART_COUNT * (mean.cumsum() - mean / 2) // mean.sum(), _SPECTRUM_PART_COUNT - 1)
    fractions = spectra @ (parts[:, None] == np.arange(_SPECTRUM_PART_COUNT)) / spectra.sum(axis=1, keepdims=True)
    change = _SPECTRUM_PART_COUNT * np.ptp(fractions, axis=0).max()
    threshold = _MAX_SPECTRUM_CHANGE + 25 * analysis.noise / spectra.sum(axis=1).min()
    failure = (
        f"The lamp's spectrum changed by {change:.1%} during the run, and noise explains {threshold:.1%}. "
        "Let the lamp warm up, leave its power unchanged, and capture again."
    )
    return [QualityTest.at_most("lamp_spectrum_change", change, float(threshold), failure)]


def _describe_corrections(analysis: RunAnalysis, has_motion_test: bool) -> tuple[str, ...]:
    corrections, gains = [], analysis.illumination.gains
    if abs(analysis.carry_over.fraction) >= 0.002 and analysis.carry_over.is_corrected:
        corrections.append(f"Removed a carry-over of {analysis.carry_over.fraction:.1%} between successive readings.")
    if np.isfinite(gains).any() and np.nanmax(np.abs(gains - 1)) > 0.05:
        corrections.append(
            f"Corrected the lamp's level, which ranged from {np.nanmin(gains):.0%} to {np.nanmax(gains):.0%} of "
            "that at the start of the run."
        )
    backgrounds = analysis.levels[analysis.schedule.is_background & np.isfinite(analysis.levels * gains)]
    if len(backgrounds) and 0 < analysis.signal < 200 * (np.ptp(backgrounds) - 8 * analysis.noise):
        change = np.ptp(backgrounds) / analysis.signal
        corrections.append(f"Subtracted background light, which changed by {change:.1%} of the all-on level.")
    if dropped_count := int(analysis.is_dropped.sum()):
        corrections.append(
            f"Dropped {dropped_count} of {analysis.schedule.is_code.sum()} readings, which were taken while the light "
            "was disturbed."
        )
    if not has_motion_test:
        corrections.append("Assumed a static scene: the run has no usable repeats of the probe patterns.")
    return tuple(corrections)
