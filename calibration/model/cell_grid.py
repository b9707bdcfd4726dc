"""Reading camera frames at one point for each cell, which turns the prism's work into shifts and small kernels."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates, spline_filter

from calibration.model import Array, Mask, Size
from calibration.model.imager import Imager


@dataclass(frozen=True)
class Snapshots:
    """Direct light on the cell grid, in counts per ms: `(shot, row, column)`."""

    values: Array
    is_usable: Mask
    noise_std: Array

    @property
    def masked_values(self) -> NDArray[np.float32]:
        """`values`, with NaN at the unusable points."""
        return np.where(self.is_usable, self.values, np.nan).astype(np.float32, copy=False)


@dataclass(frozen=True)
class FilteredFrame:
    """A camera frame that is ready to be sampled at any points."""

    spline_coefficients: Array
    invalid_percent: NDArray[np.uint8]
    """How much of each pixel's value comes from saturated, bad or NaN pixels."""


def averaging_kernel(pixels_per_cell: float) -> Array:
    """A 1-D Gaussian that makes a pixel as wide as a cell, so that the light between the points is not wasted.

    Its least width turns down the finest detail, which coarse pixels alias and no kernel can predict.
    """
    width_px = max(0.3 * np.sqrt(max(pixels_per_cell**2 - 1, 0)), 0.55)
    return cv2.getGaussianKernel(2 * int(3 * width_px + 1) + 1, width_px).ravel().astype(np.float32)


def noise_gain(pixels_per_cell: float) -> float:
    """The share of a pixel's noise that is left in a point of the grid."""
    return float(np.sum(averaging_kernel(pixels_per_cell) ** 2))


def reading_transfer(pixel_axes: Array, pixels_per_cell: float, down: Array, across: Array) -> Array:
    """`(down, across)`: what `CellGrid` does to these frequencies, in cycles per cell."""
    taps = averaging_kernel(pixels_per_cell)
    transfer = np.ones((len(down), len(across)))
    for step in pixel_axes:
        per_pixel = step[0] * down[:, None] + step[1] * across
        averaging = np.cos(2 * np.pi * per_pixel[..., None] * (np.arange(len(taps)) - len(taps) // 2)) @ taps
        cubic_spline = 3 * np.sinc(per_pixel) ** 4 / (2 + np.cos(2 * np.pi * per_pixel))
        transfer *= averaging * cubic_spline
    return transfer


@dataclass(frozen=True)
class CellGrid:
    imager: Imager
    pixels: Array
    """`(2, row, column)`: where each point lies on the sensor."""
    gain: Array
    """`(row, column)`: the vignetting, which is divided out of the frames to keep the kernels nearly constant."""

    @property
    def shape(self) -> Size:
        return self.gain.shape[0], self.gain.shape[1]

    def read(self, signals: Array, is_saturated: Mask, exposure_ms: float, averages: int = 1) -> Snapshots:
        """`signals` is `(shot, row, column)` in counts above the dark. NaN pixels are left out, like saturated ones."""
        return self.sample(map(self.filter_frame, signals, is_saturated, strict=True), exposure_ms, averages)

    def filter_frame(self, signal: Array, is_saturated: Mask) -> FilteredFrame:
        """Do the part of `read` that does not depend on where the points lie, for one frame."""
        direct = self._averaged(self.imager.corrected(signal))
        is_unknown = self.imager.sensor.is_bad | is_saturated | ~np.isfinite(signal)
        invalid_percent = np.rint(100 * self._averaged(is_unknown)).astype(np.uint8)
        return FilteredFrame(spline_filter(direct, output=np.float32, mode="nearest"), invalid_percent)

    def sample(self, frames: Iterable[FilteredFrame], exposure_ms: float, averages: int = 1) -> Snapshots:
        """Do the rest of `read`."""
        sensor, left = self.imager.sensor, noise_gain(self.imager.optics.pixels_per_cell)
        values, is_usable, noise_std = [], [], []
        for frame in frames:
            direct = map_coordinates(frame.spline_coefficients, self.pixels, mode="nearest", prefilter=False)
            invalid_percent = map_coordinates(
                frame.invalid_percent, self.pixels, np.float32, order=1, mode="grid-constant", cval=100
            )
            values.append(direct / (self.gain * exposure_ms))
            is_usable.append(invalid_percent < 8)
            noise_std.append(np.sqrt(sensor.variance(direct) / averages) * left / (self.gain * exposure_ms))
        return Snapshots(np.array(values, np.float32), np.array(is_usable), np.array(noise_std, np.float32))

    def displace(self, displacement_cells: Array) -> CellGrid:
        """Return the grid for an image that has moved by `displacement_cells` `(2, row, column)` on the sensor."""
        to_pixels = np.linalg.inv(self.imager.optics.pixel_axes).T
        return replace(self, pixels=self.pixels + np.tensordot(to_pixels, displacement_cells, 1))

    def _averaged(self, frame: NDArray[Any]) -> Array:
        taps = averaging_kernel(self.imager.optics.pixels_per_cell)
        return cv2.sepFilter2D(frame.astype(np.float32), -1, taps, taps).astype(np.float32, copy=False)
