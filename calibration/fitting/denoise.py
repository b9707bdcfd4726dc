"""Estimating a map of gains from frames that each see it through noise."""

from collections.abc import Iterable

import cv2
import numpy as np

from calibration.fitting.darks import robust_std
from calibration.model import Array


def relative_change(frames: Iterable[tuple[Array, Array, Array]]) -> tuple[Array, Array]:
    """The share by which each point is brighter than predicted, and the inverse of that share's variance.

    A frame is its prediction, its residual and the inverse of its variance.
    """
    pull: Array = np.array(0, np.float32)
    information: Array = np.array(1, np.float32)
    for predicted, residual, weight in frames:
        pull, information = pull + weight * predicted * residual, information + weight * predicted**2
    return pull / information, information


def denoised(values: Array, information: Array) -> Array:
    """Keep of a noisy map what stands above its noise: single outliers, patches at each scale, and fine grain."""
    values, information = values.astype(np.float32), information.astype(np.float32)
    is_known = information > 0.3 * np.quantile(information[::2, ::2][information[::2, ::2] > 10], 0.7)

    def grain_variance(detail: Array) -> float:
        return max(robust_std(detail[is_known]) ** 2 - float(np.median(1 / information[is_known])), 0)

    detail = values - cv2.medianBlur(values, 5)
    grain = grain_variance(detail)
    is_outlier = detail**2 > 36 * (grain + 1 / information)
    weight = ~is_outlier / (grain + 1 / information)
    smooth = np.zeros_like(values)
    for width in (12, 5, 2, 1):
        total = cv2.GaussianBlur(weight, (0, 0), width) + 1e-3
        patch = cv2.GaussianBlur(weight * (values - smooth), (0, 0), width) / total
        power = cv2.GaussianBlur(patch**2 * total * np.float32(4 * np.pi * width**2), (0, 0), width)
        smooth += patch * np.maximum(1 - 3 / np.maximum(power, 1e-6), 0)
    grain = grain_variance(values - smooth)
    return np.where(is_outlier, values, smooth + (values - smooth) * grain / (grain + 1 / information))
