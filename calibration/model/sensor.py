"""The camera's own part in a frame: dark, pixel gain, bad pixels and noise."""

from dataclasses import dataclass

import cv2
import numpy as np

from calibration.model import Array, Mask


@dataclass(frozen=True)
class SensorModel:
    bias_counts: Array
    dark_counts_per_ms: Array
    pixel_gain: Array
    is_bad: Mask
    full_scale: float
    read_variance: float
    variance_per_count: float

    def dark(self, exposure_ms: float) -> Array:
        return self.bias_counts + self.dark_counts_per_ms * np.float32(exposure_ms)

    def is_usable(self, frame: np.ndarray) -> Mask:
        """Of a raw frame: neither saturated, bad nor NaN."""
        return (frame < self.full_scale) & ~self.is_bad

    def variance(self, signal: Array) -> Array:
        return self.read_variance + self.variance_per_count * np.maximum(signal, 0)

    def flattened(self, signal: Array) -> Array:
        """A frame less its dark, with the pixel gain divided out. Bad and NaN pixels take their neighbours' median."""
        is_unknown = self.is_bad | ~np.isfinite(signal)
        flat = np.divide(signal, self.pixel_gain, dtype=np.float32, order="C")
        flat[is_unknown] = 0
        flat[is_unknown] = cv2.medianBlur(flat, 3)[is_unknown]
        return flat
