"""The sensor's dark, hot pixels and noise, from frames alone, before any optics are known."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from calibration.errors import DataError
from calibration.fitting.sweep import Exposure, Roles
from calibration.model import Array
from calibration.model.sensor import SensorModel
from calibration.photometry import find_clipping_level

_QUANTISATION_VARIANCE = 1 / 12


def robust_std(values: Array) -> float:
    """Of values that centre on zero."""
    return 1.4826 * float(np.median(np.abs(values)))


def fit_sensor(roles: Roles, full_scale: float) -> SensorModel:
    """Everything but the pixel gain, which needs the optics."""
    darks = np.array([dark.frame for dark in roles.darks], np.float32)
    exposures_ms = np.array([dark.exposure_ms for dark in roles.darks], np.float32)
    centred_ms = exposures_ms - exposures_ms.mean()
    per_ms = np.zeros(darks.shape[1:], np.float32)
    if exposures_ms.max() > 1.5 * exposures_ms.min():
        per_ms = np.tensordot(centred_ms / (centred_ms @ centred_ms), darks, 1)
    longest = darks[exposures_ms.argmax()]
    excess = longest - np.nanmedian(longest[::3, ::3])
    is_bad = ~(excess < max(10 * robust_std(np.nan_to_num(excess[::3, ::3])), 0.002 * full_scale))
    bias = darks.mean(axis=0) - per_ms * exposures_ms.mean()
    sensor = SensorModel(np.nan_to_num(bias), np.nan_to_num(per_ms), np.ones_like(bias), is_bad, full_scale, 0, 0)
    read_variance, variance_per_count = _fit_noise(sensor, roles)
    return replace(sensor, read_variance=read_variance, variance_per_count=variance_per_count)


def find_full_scale(frames: Sequence[np.ndarray], otherwise: float = 2**16 - 1) -> float:
    """For frames that do not say: their highest value, if it is the top of 8 to 16 bits or a clipping level."""
    top = max(float(np.nanmax(frame, initial=0)) for frame in frames)
    tops_of_bits = 2.0 ** np.arange(8, 17, 2) - 1
    is_piled_up = sum(np.count_nonzero(frame == top) for frame in frames) >= 8
    if top in tops_of_bits or (is_piled_up and np.any((top > 0.97 * tops_of_bits) & (top < tops_of_bits))):
        return top
    format_maximum = tops_of_bits[tops_of_bits >= top].min(initial=2**16 - 1)
    for frame in frames:
        # Without values just below the pile-up, it is more likely a noise-free flat area.
        if find_clipping_level(np.nan_to_num(frame), format_maximum) == top and np.any(
            (frame > 0.97 * top) & (frame < top)
        ):
            return top
    return max(otherwise, 1.01 * top)


def signal(sensor: SensorModel, exposure: Exposure) -> Array:
    return exposure.frame.astype(np.float32) - sensor.dark(exposure.exposure_ms)


def is_usable(sensor: SensorModel, exposure: Exposure) -> np.ndarray:
    return sensor.is_usable(exposure.frame)


def _fit_noise(sensor: SensorModel, roles: Roles) -> tuple[float, float]:
    """Two halves add up to the whole, whatever the optics and the pixel gains: what is left over is noise."""
    levels, leftovers = [], []
    for exposures in roles.fitted.values():
        if len(exposures) >= 3 and exposures[2].pattern.all():
            exposures = exposures[:3]
            step = 1 + exposures[0].frame.size // 50_000
            usable = np.all([is_usable(sensor, exposure).ravel()[::step] for exposure in exposures], axis=0)
            first, second, whole = (signal(sensor, exposure).ravel()[::step][usable] for exposure in exposures)
            scales = np.append(np.linalg.lstsq(np.column_stack([first, second]), whole)[0], -1)
            levels.append(scales**2 @ [first, second, whole] / (scales @ scales))
            leftovers.append(scales @ [first, second, whole] / np.linalg.norm(scales))
    if not levels:
        raise DataError("No wavelength of the sweep has all three of its frames. Take every frame of the plan.")
    level, leftover = np.concatenate(levels), np.concatenate(leftovers)
    # Most pixels are unlit, so the bins are even in the root of the level and not in the count of pixels.
    bins = np.rint(20 * np.sqrt(np.maximum(level, 0) / max(level.max(), 1)))
    groups = [bins == each for each in np.unique(bins) if (bins == each).sum() >= 50]
    means = np.array([max(level[group].mean(), 0) for group in groups])
    variances = np.array([robust_std(leftover[group]) ** 2 for group in groups]) + _QUANTISATION_VARIANCE
    read_variance, per_count = nnls(np.column_stack([1 / variances, means / variances]), np.ones(len(groups)))[0]
    return max(float(read_variance), _QUANTISATION_VARIANCE), float(per_count)
