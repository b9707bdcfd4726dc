"""The coded-depth camera of Bacca, Gelvez and Arguello (2021): an ordinary lens with a mask in its pupil."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from calibration.design.element import Aperture
from calibration.design.recipe import Recipe, Sides
from calibration.design.system import System
from calibration.errors import DataError
from calibration.sensing.defocus import LayeredDefocus
from calibration.sensing.diffraction import Propagation, coherences, disc, spread_of_mask
from calibration.sensing.operator import WHOLE, Window, window_shape
from calibration.table import Table
from calibration.training.windows import random_window

_RGB_NM = np.array([605.0, 535.0, 460.0])
_LEAK = 1e-3
"""Of a closed cell, as chrome has it. The amplitude is a root, whose slope at 0 would be infinite."""
_LEAST_CELLS_ACROSS = 32
"""A coarser mask is split up, to follow the pupil's rim."""
_MOST_PSF_SIDE = 257
_MOST_LAYER_PIXELS = 1 << 25


class Pupil(Aperture):
    """A square mask in a round pupil. Its transmittance is that of the part that light reaches."""

    def code(self, values: Tensor) -> Tensor:
        return super().code(values) * (self._inside.to(values) > 0)

    def passed(self, values: Tensor) -> Tensor:
        inside = self._inside.to(values)
        return self.code(values) * inside / inside.mean()

    @cached_property
    def _inside(self) -> Tensor:
        return torch.from_numpy(disc(self._size[0]))


class CodedDepth(System):
    class Settings(Table):
        focal_mm: float = Field(default=50, ge=1, le=400)
        f_number: float = Field(default=1.8, ge=0.7, le=128)
        focus_m: float = Field(default=2, ge=0.5, le=1e4)
        sensor_width_mm: float = Field(default=36, ge=0.001, le=200)
        """Which the columns of `size` fill."""
        planes: int = Field(default=15, ge=2, le=64)
        cells: int = Field(default=11, ge=1, le=64)
        """Across the pupil."""
        patch: Sides = (64, 64)

    settings: Settings
    aperture_kind = Pupil
    has_depth = True

    def __init__(self, recipe: Recipe, settings: Settings) -> None:
        super().__init__(recipe, settings)
        self.require_passive_levels()
        if recipe.regularizers.shot_count:
            raise DataError("A segmenter is built for its number of shots. Leave out shot_count, and set shots.")
        if recipe.shots * settings.planes * recipe.size[0] * recipe.size[1] > _MOST_LAYER_PIXELS:
            raise DataError(f"The planes are past the limit of {_MOST_LAYER_PIXELS:,} pixels. Lower size or planes.")
        self.depths_m = 8 - 3 * np.log(np.linspace(0.9, 11, settings.planes))
        focal_m, self.pixel_m = settings.focal_mm / 1e3, settings.sensor_width_mm / 1e3 / recipe.size[1]
        self._diameter_m, image_m = focal_m / settings.f_number, 1 / (1 / focal_m - 1 / settings.focus_m)
        defocus_per_m = 1 / self.depths_m - 1 / settings.focus_m
        # The widest blur circle, and around it the main lobes of what one cell diffracts.
        fringes_m = 2e-9 * _RGB_NM.max() * image_m * settings.cells / self._diameter_m
        reach_m = self._diameter_m * image_m * abs(defocus_per_m).max() / 2 + fringes_m
        if (side := 2 * math.ceil(reach_m / self.pixel_m) + 1) > _MOST_PSF_SIDE:
            raise DataError(
                f"The blur is {side} pixels wide, past the limit of {_MOST_PSF_SIDE}. Lower size, or raise f_number."
            )
        self._split = math.ceil(_LEAST_CELLS_ACROSS / settings.cells)
        propagation = Propagation(self._diameter_m, settings.cells * self._split, image_m, self.pixel_m, side)
        self._pairs = coherences(propagation.waves(1e-9 * _RGB_NM, defocus_per_m[:, None])).to(torch.complex64)
        inside = disc(propagation.cells)
        self._inside = torch.from_numpy(inside / inside.mean())

    def psfs(self, masks: Tensor) -> Tensor:
        """`(shot, plane, colour, row, column)`, as shares of the light that a clear pupil passes."""
        fine = masks.clamp(0, 1).repeat_interleave(self._split, 1).repeat_interleave(self._split, 2)
        amplitude = (_LEAK + (1 - _LEAK) * fine).sqrt() * self._inside.to(masks).sqrt()
        return spread_of_mask(amplitude[:, None, None], self._pairs)

    def operator(self, code: Tensor, window: Window = WHOLE) -> LayeredDefocus:
        return LayeredDefocus(self.psfs(code), self.depths_m, window_shape(window, self.recipe.size))

    def window(self, random: np.random.Generator) -> Window:
        return random_window(random, self.recipe.size, self.settings.patch)

    def white_level(self) -> float:
        return 1.0

    @property
    def code_shape(self) -> tuple[int, ...]:
        return self.recipe.shots, self.settings.cells, self.settings.cells

    def exported(self, code: Tensor) -> dict[str, NDArray[Any]]:
        return super().exported(code) | {"psfs": self.psfs(code.cpu()).numpy()}

    def dimensions(self) -> dict[str, Any]:
        return self.settings.model_dump(include={"focal_mm", "f_number", "focus_m"}) | {
            "pitch_um": 1e6 * self._diameter_m / self.settings.cells,
            "diameter_mm": 1e3 * self._diameter_m,
            "psf_axes": "shot,plane,colour,row,column",
            "psf_pitch_um": 1e6 * self.pixel_m,
            "depths_m": self.depths_m.tolist(),
            "wavelengths_nm": _RGB_NM.tolist(),
        }
