"""From an aperture and a spectrum to the camera's counts."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from calibration.model import Array, Size, spot
from calibration.model.optics import Optics
from calibration.model.rays import Rays
from calibration.model.sensor import SensorModel
from calibration.model.stray import StrayLight


@dataclass(frozen=True)
class Cells:
    """The share of light that each cell passes. Dust, uneven light and stuck mirrors are all in these two maps."""

    opened: Array
    closed: Array

    def transmittance(self, apertures: np.ndarray) -> Array:
        return self.closed + (self.opened - self.closed) * apertures


@dataclass(frozen=True)
class Motion:
    """The image's shift along the aperture's rows and columns, and its turn about the middle of all that is lit."""

    shift_cells: Array
    turn_deg: float

    def farthest_cells(self, size: Size) -> float:
        """How far the corner that moves most does."""
        corners = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]) * size / 2
        turned = np.radians(self.turn_deg) * corners[:, ::-1] * [-1, 1]
        return float(np.hypot(*(self.shift_cells + turned).T).max())


@dataclass(frozen=True)
class Imager:
    sensor: SensorModel
    optics: Optics
    stray: StrayLight
    cells: Cells

    @property
    def size(self) -> Size:
        return self.cells.opened.shape[0], self.cells.opened.shape[1]

    @property
    def camera_shape(self) -> Size:
        return self.sensor.is_bad.shape[0], self.sensor.is_bad.shape[1]

    @cached_property
    def lit_pixels(self) -> Array:
        return self.optics.in_field(self.camera_shape)

    def moved(self, motion: Motion) -> Self:
        return replace(self, optics=self.optics.moved(motion.shift_cells, motion.turn_deg, self.optics.centre_px))

    def direct_light(self, transmittances: Array, rays: Rays) -> Array:
        """`(shot, row, column)`, before stray light and pixel gain. An ideal open cell gives the rays' weights."""
        pixels = self.lit_pixels
        frames = np.zeros((len(transmittances), *self.camera_shape), np.float32)
        rows, columns = pixels.astype(np.intp).T
        patterns = spot.padded(transmittances)
        frames[:, rows, columns] = self.optics.render(patterns, pixels, rays.wavelengths_nm, rays.weights[None])[0]
        return frames

    def frames(self, transmittances: Array, rays: Rays) -> Array:
        """Counts above the dark."""
        frames = self.direct_light(transmittances, rays)
        for frame in frames:
            frame[:] = self.stray.added_to(frame) * self.sensor.pixel_gain
        return frames

    def corrected(self, signal: Array) -> Array:
        """The direct light in a frame less its dark: `frames`, undone."""
        return self.stray.remove_from(self.sensor.flattened(signal))
