"""The whole fit of a single-pixel camera, from a sweep's readings of the white target to a model."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter

from calibration.bucket.averages import known_mean, means_by
from calibration.bucket.bands import has_light
from calibration.bucket.lamp import from_references
from calibration.bucket.readings import Trace
from calibration.errors import DataError, PoorFitError
from calibration.fitting.spc_detector import fit_detector
from calibration.fitting.spc_sweep import SpcSweep
from calibration.model import Array
from calibration.model.spc import SpcModel

MOST_MODEL_ERROR = 0.1
MOST_NOISE_ERROR = 0.25

_MOST_CLIPPED = 0.005
_FIELD_SMOOTHING_BLOCKS = 1.5
_NOT_FOLLOWING = "The readings hardly follow the patterns. Shield the sensor from other light, and check the DMD."


@dataclass(frozen=True)
class SpcFit:
    model: SpcModel
    frames: int
    """Exposures used, darks included."""
    held_out_error: float
    """On random patterns that the fit never saw, relative to how much such patterns differ from half the light.

    It is about the relative error of one cell: the half of the light that every pattern passes counts for nothing.
    """
    noise_error: float
    """What the noise of those readings alone would give."""
    held_out_measured: Array
    """Open less closed cells' light for each held-out pattern, as a share of the white target's."""
    held_out_predicted: Array
    lamp_times_s: Array
    lamp_levels: Array
    """At those times, relative to its mean."""


@dataclass(frozen=True)
class SensorFacts:
    """What the model keeps of the sensor that took the sweep. `SpcModel` explains them."""

    offset: Array
    exposure_ms: float | None
    wavelengths_nm: Array | None
    summed_region: NDArray[np.int64] | None


def fit_spc(sweep: SpcSweep, trace: Trace, ladder_frames: int, darks: int, sensor: SensorFacts) -> SpcFit:
    """`trace` holds `ladder_frames` frames of ladders, and then the sweep's field schedule."""
    ladders, rest = slice(ladder_frames), slice(ladder_frames, None)
    patterns, pace, light = trace.patterns[rest], trace.pace[rest], trace.readings[rest].astype(np.float64)
    is_on, is_off = patterns == sweep.all_on, patterns == sweep.all_off
    is_off[: is_on.argmax()] = False  # These let the detector come to rest after the ladders.
    _require_signal(trace, light[is_on].sum(axis=1), light[is_off].sum(axis=1))
    raw_white = light[is_on].mean(axis=0)
    is_lit = has_light(raw_white)
    linearity, settling = fit_detector(
        Trace(trace.readings[ladders, is_lit], trace.is_clipped[ladders], trace.patterns[ladders], trace.pace[ladders]),
        sweep,
        float(raw_white.max()),
    )
    linearity.undo(light)
    try:
        settling.undo(light, pace)
    except DataError as error:
        raise PoorFitError(f"{error} A sensor that hands over old readings looks the same.") from error
    light[trace.is_clipped[rest].any(axis=1)] = np.nan
    lamp = from_references(light[:, is_lit], pace.times_s, is_on).at(pace.times_s)
    if np.isnan(lamp).any():
        raise PoorFitError("The light went out during the sweep. Check the lamp, and keep the white target in view.")
    light /= lamp[:, None]

    closed = known_mean(light[is_off])
    white = known_mean(light[is_on]) - closed
    if not white[is_lit].sum() > closed[is_lit].sum():
        raise PoorFitError(_NOT_FOLLOWING)
    shares = (light - closed)[:, is_lit].sum(axis=1, keepdims=True) / white[is_lit].sum()
    means = means_by(patterns, shares, sweep.all_off + 1)[:, 0]
    is_held_out = (patterns >= sweep.held_out.start) & (patterns < sweep.held_out.stop)
    repeats = int(np.count_nonzero(patterns == sweep.held_out.start))
    noise = float(np.sqrt(np.nanmean((shares[:, 0] - means[patterns])[is_held_out] ** 2) * repeats / (repeats - 1)))
    field = _field(sweep, means[sweep.pairs], 2 * noise / np.sqrt(repeats))

    measured = 2 * means[sweep.held_out] - 1
    predicted = np.array([2 * field[pattern].sum() / field.size - 1 for pattern in sweep.held_out_patterns])
    usual = float(np.linalg.norm(field) / field.size)
    held_out_error = float(np.sqrt(np.nanmean((measured - predicted) ** 2)) / usual)
    # Twice a reading, less the reference that it is held against.
    noise_error = float(np.sqrt(5 / repeats) * noise / usual)
    _require_trust(held_out_error, noise_error)

    leakage = float(closed[is_lit].sum() / (closed + white)[is_lit].sum())
    model = SpcModel(field, white, max(leakage, 0), linearity=linearity, settling=settling, noise=noise, **vars(sensor))
    frames = len(trace.patterns) + darks
    return SpcFit(model, frames, held_out_error, noise_error, measured, predicted, pace.times_s[is_on], lamp[is_on])


def _field(sweep: SpcSweep, pair_shares: Array, difference_noise: float) -> Array:
    down, across = sweep.edges
    cells = np.outer(np.diff(down), np.diff(across))
    spectrum = np.nan_to_num(pair_shares[::2] - pair_shares[1::2])
    blocks = _denoised(sweep.block_sums(spectrum) / cells, difference_noise / np.sqrt(spectrum.size) / cells)
    field = np.maximum(_spread(_spread(blocks * cells, down).T, across).T, 0)
    if not field.any():
        raise PoorFitError(_NOT_FOLLOWING)
    return (field / field.mean()).astype(np.float32)


def _denoised(blocks: Array, noise: Array) -> Array:
    """Keep detail, such as a speck of dust, only as far as it stands out of the noise."""
    margin = int(4 * _FIELD_SMOOTHING_BLOCKS)
    padded = np.pad(blocks, margin, "reflect", reflect_type="odd")
    smooth = gaussian_filter(padded, _FIELD_SMOOTHING_BLOCKS)[margin:-margin, margin:-margin]
    detail = blocks - smooth
    energy = np.maximum(gaussian_filter(detail**2, 1.0), 1e-300)
    return smooth + detail * np.clip(1 - 1.5 * noise**2 / energy, 0, 1)


def _spread(sums: Array, edges: NDArray[np.intp]) -> Array:
    """Share each block's light smoothly among its rows, so that its sum stays."""
    running = np.concatenate([np.zeros_like(sums[:1]), sums.cumsum(axis=0)])
    return np.diff(CubicSpline(edges, running)(np.arange(edges[-1] + 1)), axis=0)


def _require_signal(trace: Trace, all_on: Array, all_off: Array) -> None:
    if (clipped := trace.is_clipped.any(axis=1)).mean() > _MOST_CLIPPED:
        raise PoorFitError(
            f"The sensor saturated in {clipped.sum()} of the sweep's {clipped.size} readings. "
            "Dim the lamp, lower the gain, or let the lamp warm up."
        )
    # Third differences leave the noise of the all-off readings, without the tail of a slow detector.
    if not all_on.mean() > 3 * np.median(np.abs(np.diff(all_off, 3))):
        raise PoorFitError(
            "No light reaches the sensor through the open cells. Check the lamp, the shutter and the white target."
        )


def _require_trust(held_out_error: float, noise_error: float) -> None:
    if not noise_error <= MOST_NOISE_ERROR:
        raise PoorFitError(
            f"The readings are too noisy: repeats of a pattern differ by {noise_error:.0%} of what tells patterns "
            "apart. Use more light or a steadier lamp, or raise [acquisition] averages."
        )
    if not held_out_error <= np.hypot(MOST_MODEL_ERROR, 1.5 * noise_error):
        raise PoorFitError(
            f"The model misses patterns kept out of the fit by {held_out_error:.0%}, where noise explains "
            f"{noise_error:.0%}. Most likely the target is not plain white, it or the lamp moved during the sweep, "
            "or readings belong to the pattern before."
        )
