"""The single-pixel systems: the textbook's, and a calibrated bench. A reading is the sum of code times picture."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

from calibration.design.recipe import Recipe
from calibration.design.rig import Noise, Rig
from calibration.design.system import System
from calibration.model import Array
from calibration.model.spc import SpcModel
from calibration.patterns import hadamard_codes
from calibration.sensing import Operator, SinglePixel
from calibration.sensing.operator import WHOLE, Window
from calibration.table import Table

_USUAL_BLUR_CELLS = 0.4
"""Of an objective in focus. A calibration cannot measure it, since a white target looks the same at any blur."""
_MODEL_SNR_DB = 60.0
"""However quiet the detector, a decoder must not lean on the model more closely than this."""
_LOST_SHARES = (0, 0, 0, 0.05)
"""Now and then a decoder has to do without some readings, as it must when they saturate or are held back."""


@dataclass(frozen=True)
class _BucketRig(Rig):
    all_on: Operator | None = None
    """For signed codes, each of which is the difference of two exposures that add up to this."""
    all_off_std: float = 0.0
    """A run takes the light of closed cells off every reading, which leaves the noise of that one reference in all."""

    def _readings(self, scenes: Tensor) -> Tensor:
        clean = (self.actual or self.operator)(scenes)
        if self.all_on is None:
            return self.noise.added_to(clean) - self.all_off_std * torch.randn_like(clean[:, :1])
        total = self.all_on(scenes)
        return self.noise.added_to((total + clean) / 2) - self.noise.added_to((total - clean) / 2)


class SpcSystem(System):
    class Settings(Table):
        blur_cells: float | None = Field(None, ge=0, le=16)
        """The objective's, as a Gaussian's standard deviation. The decoder is not told, and learns to undo it."""

    settings: Settings
    _field: Array | None = None
    _usual_blur_cells = 0.0
    _all_off_std = 0.0

    @classmethod
    def calibrated(cls, recipe: Recipe, settings: Settings, model: object) -> System:
        if cls is SpcSystem and isinstance(model, SpcModel):
            return CalibratedSpc(recipe, settings, model)
        return super().calibrated(recipe, settings, model)

    def operator(self, code: Tensor, window: Window = WHOLE) -> SinglePixel:
        return SinglePixel(code, field=self._field)

    def rig(self, code: Tensor, actual: Tensor | None = None, random: np.random.Generator | None = None) -> Rig:
        is_signed = self.recipe.aperture.levels[0] < 0
        return _BucketRig(
            self.operator(code),
            noise=self.noise,
            actual=self._through_objective(code if actual is None else actual),
            lost_share=0 if random is None else random.choice(_LOST_SHARES),
            all_on=self._through_objective(torch.ones_like(code[:1])) if is_signed else None,
            all_off_std=self._all_off_std,
        )

    def first_guess(self, random: np.random.Generator, shape: tuple[int, ...], share: float) -> Array:
        """The coarsest cosines, where pictures have their energy. From noise, learning takes many times as long."""
        shots, rows, columns = shape
        down, across = np.indices((rows, columns)).reshape(2, -1)
        chosen = np.resize(np.hypot(down / rows, across / columns).argsort(kind="stable"), shots)
        waves = _cosines(down[chosen], rows)[:, :, None] * _cosines(across[chosen], columns)[:, None]
        waves += 0.05 * random.standard_normal(shape, np.float32)
        return (share + (waves > np.quantile(waves, 1 - share, axis=(1, 2), keepdims=True))) / 2

    def hadamard(self, random: np.random.Generator) -> Array:
        """The coarsest rows. Sides that are no powers of two sample the rows of the next that are."""
        rows, columns = self.recipe.size
        whole = (1 << (rows - 1).bit_length(), 1 << (columns - 1).bit_length())
        down, across = (
            (2 * np.arange(n) + 1) * side // (2 * n) for n, side in zip((rows, columns), whole, strict=True)
        )
        return hadamard_codes(whole, self.recipe.shots).apertures()[:, down[:, None], across].clip(0, 1)

    def _through_objective(self, code: Tensor) -> Operator:
        """Blurring the few codes gives the same readings as blurring each scene."""
        lit = self.operator(code)
        if self._blurs is None:
            return lit
        down, across = (each.to(code) for each in self._blurs)
        return SinglePixel(down.T @ lit.apertures @ across)

    @cached_property
    def _blurs(self) -> list[Tensor] | None:
        cells = self._usual_blur_cells if self.settings.blur_cells is None else self.settings.blur_cells
        return [torch.from_numpy(gaussian_filter1d(np.eye(n), cells, 0)) for n in self.recipe.size] if cells else None


class CalibratedSpc(SpcSystem):
    """The fitted field with the detector's own noise. `recipe.size` must be the bench's."""

    _usual_blur_cells = _USUAL_BLUR_CELLS

    def __init__(self, recipe: Recipe, settings: SpcSystem.Settings, model: SpcModel) -> None:
        super().__init__(recipe, settings)
        self._field, self._all_off_std = model.field, model.noise * model.field.size

    @cached_property
    def noise(self) -> Noise:
        return Noise(_MODEL_SNR_DB, self._all_off_std**2)


def _cosines(orders: NDArray[np.integer], length: int) -> Array:
    return np.cos(np.pi * np.outer(orders, np.arange(length) + 0.5) / length).astype(np.float32)
