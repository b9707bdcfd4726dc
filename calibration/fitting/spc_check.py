"""Whether a single-pixel camera still is as its model says, from ten readings of the white target."""

from dataclasses import dataclass, replace

import numpy as np

from calibration.bucket.bands import has_light
from calibration.bucket.readings import Trace
from calibration.model import Array, Size
from calibration.model.spc import SpcModel
from calibration.patterns import Patterns

MOST_SHAPE_CHANGE = 0.01
"""Of the field, or of the spectrum, as a root mean square; noise is allowed for on top."""
MOST_BRIGHTNESS_CHANGE = 0.025

_MIN_SIGNAL_RATIO = 0.1
_REFIT_REPEAT_COUNT = 31
_SPECTRUM_PARTS = 8


@dataclass(frozen=True)
class SpcCheck:
    ok: bool
    error: float
    """The relative change of the field's coarse shape or of the white spectrum, whichever is larger."""
    brightness: float
    """Relative to the calibration's. Reflectances are off by this factor."""
    message: str
    refitted: SpcModel | None = None
    """With today's lamp, if the readings were those of `create_refit_patterns` and nothing else has changed."""


def check_patterns(size: Size) -> Patterns:
    """All-off, all-on, and with their complements: the top, the left, two quarters and the middle."""
    down, across = np.meshgrid(*((np.arange(side) + 0.5) / side - 0.5 for side in size), indexing="ij")
    halves = [down < 0, across < 0, (down < 0) == (across < 0), np.hypot(down, across) < 0.4]
    return np.array([each for half in [np.zeros(size, np.bool_), *halves] for each in (half, ~half)])


def create_refit_patterns(size: Size) -> Patterns:
    """Return `check_patterns`, then enough all-off and all-on patterns to average the lamp's spectrum."""
    patterns = check_patterns(size)
    return np.concatenate([patterns, np.tile(patterns[:2], (_REFIT_REPEAT_COUNT, 1, 1))])


def judge(model: SpcModel, trace: Trace) -> SpcCheck:
    """`trace` holds one reading of each of `check_patterns`, or of `create_refit_patterns`."""
    is_lit, patterns = has_light(model.white), check_patterns(model.size)
    if trace.is_clipped[:, is_lit].any():
        remedy = "lower the amplifier's gain and calibrate again" if model.exposure_ms is None else "give --update FILE"
        return SpcCheck(False, 1.0, np.inf, f"The white target now saturates the sensor. Dim the lamp, or {remedy}.")
    light = trace.readings.astype(np.float64)
    model.linearity.undo(light)
    model.settling.undo(light, trace.pace)
    uniform = np.delete(light, np.s_[2 : len(patterns)], axis=0)
    white = (uniform[1::2] - uniform[::2]).mean(axis=0) * (model.white != 0)
    halves = (light[2 : len(patterns)] - light[0])[:, is_lit].sum(axis=1)
    exposure_ms = model.exposure_ms and float(trace.pace.exposures_ms[0])
    signal_ratio = float(white[is_lit].sum() / model.white[is_lit].sum())
    brightness = float(white[is_lit].sum() / model.white_at(exposure_ms)[is_lit].sum())
    if not signal_ratio > _MIN_SIGNAL_RATIO:
        return SpcCheck(False, 1.0, brightness, "Hardly any light arrives. Check the lamp and the white target.")

    noise = model.noise / min(signal_ratio, np.sqrt(signal_ratio))  # Read noise if dimmer, shot noise if brighter.
    expected = np.array([model.field[pattern].sum() for pattern in patterns[2:]])
    field_change = float(np.linalg.norm(_contrasts(halves) - _contrasts(expected)))
    spectrum_change = _spectrum_change(white[is_lit], model.white[is_lit])
    error, allowed = max(field_change, spectrum_change), MOST_SHAPE_CHANGE + 6 * noise
    if not field_change <= allowed:
        return SpcCheck(
            False, error, brightness, f"The illumination has changed by {field_change:.1%}. Calibrate again."
        )
    changes = []
    if not spectrum_change <= allowed:
        changes.append(f"The lamp's spectrum has changed by {spectrum_change:.1%}.")
    if abs(brightness - 1) > MOST_BRIGHTNESS_CHANGE + 4 * noise:
        changes.append(f"The white target reads {brightness:.0%} of what it did.")
    holds = f"The calibration holds: a change of {error:.1%}, with the white target at {brightness:.0%}."
    message = " ".join(changes) or holds
    if len(light) > len(patterns):
        refitted = replace(model, white=white, noise=float(noise), exposure_ms=exposure_ms)
        return SpcCheck(True, error, brightness, message, refitted)
    remedy = " Let the lamp warm up, or refit it with --update FILE; no new sweep is needed." if changes else ""
    return SpcCheck(not changes, error, brightness, message + remedy)


def _contrasts(halves: Array) -> Array:
    return (halves[::2] - halves[1::2]) / (halves[::2] + halves[1::2])


def _spectrum_change(now: Array, before: Array) -> float:
    """In parts of equal light, so that the faint ends of the spectrum bring no more noise than the rest."""
    parts = (_SPECTRUM_PARTS * (before.cumsum() - before) / before.sum()).astype(np.intp)
    sums_now, sums_before = (np.bincount(parts, each)[np.unique(parts)] / each.sum() for each in (now, before))
    return float(np.sqrt(np.mean((sums_now / sums_before - 1) ** 2)))
