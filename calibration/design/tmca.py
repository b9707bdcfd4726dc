"""Time-multiplexed coded apertures (Vargas, Martel, Wetzstein and Arguello, ICCV 2021), on any CASSI."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from calibration.design.assembly import Assembly
from calibration.design.cassi import CalibratedSystem, TextbookSystem
from calibration.design.element import Aperture
from calibration.design.recipe import MAX_CODE_CELLS, Recipe
from calibration.design.rig import Noise
from calibration.design.system import System, saved_tensor
from calibration.errors import DataError
from calibration.model.cassi import CassiModel
from calibration.sensing.gated import Gated, shutter_gates
from calibration.sensing.operator import WHOLE, Operator, Window

_UNDECIDED = 0.25


class Tmca(System):
    """One exposure is cut into time slots. Each has its own aperture, and each pixel is open in some of them."""

    class Settings(TextbookSystem.Settings):
        slots: int = Field(default=4, ge=1, le=64)
        shutter_open: float = Field(default=0.5, gt=0, lt=1)
        """The share of the pixels that a learned shutter opens in each slot."""
        pitch_um: float = Field(default=13.68, gt=0)
        """Of a cell, and of a shutter's pixel. It is only recorded."""

    settings: Settings
    training_keys = ("patch", "slots", "shutter_open", "pitch_um")

    def __init__(self, recipe: Recipe, settings: Settings, model: CassiModel | None = None) -> None:
        super().__init__(recipe, settings)
        self.require_passive_levels()
        if recipe.shots > 1 and recipe.regularizers.shot_count:
            raise DataError("shot_count drops the time slots of a single exposure. Set shots=1, or leave it out.")
        slots = recipe.model_copy(update={"shots": recipe.shots * settings.slots})
        if slots.shots * recipe.size[0] * recipe.size[1] > MAX_CODE_CELLS:
            raise DataError(f"The apertures are past the limit of {MAX_CODE_CELLS:,} cells. Lower size or slots.")
        self._cassi = TextbookSystem(slots, settings) if model is None else CalibratedSystem(slots, settings, model)
        self.wavelengths_nm, self._is_captured_by_slot = self._cassi.wavelengths_nm, model is not None
        self._open = self._cassi.operator(torch.ones(1, *self._cassi.code_shape[1:]))

    @classmethod
    def calibrated(cls, recipe: Recipe, settings: Settings, model: object) -> System:
        return (
            cls(recipe, settings, model)
            if isinstance(model, CassiModel)
            else super().calibrated(recipe, settings, model)
        )

    def operator(self, code: tuple[Tensor, Tensor], window: Window = WHOLE) -> Operator:
        apertures, shutter = code
        frames = self._cassi.operator(apertures)
        whole = Gated(frames, shutter_gates(self._by_shot(shutter), frames.measurement_shape[1:]))
        return whole if window == WHOLE else whole.cropped(window)

    def window(self, random: np.random.Generator) -> Window:
        return self._cassi.window(random)

    @cached_property
    def noise(self) -> Noise:
        """A bench with no such shutter takes a whole exposure for each slot, and their mean is that much quieter."""
        one, frames = self._cassi.noise, self.settings.slots if self._is_captured_by_slot else 1
        return replace(one, read_variance=one.read_variance / frames, variance_per_unit=one.variance_per_unit / frames)

    def element(self, random: np.random.Generator) -> Assembly:
        apertures, slots = self._cassi.element(random), self.settings.slots
        assert isinstance(apertures, Aperture)
        _, rows, columns = self._open.measurement_shape
        tiles = zip(apertures.kernel.shape[-2:], self.recipe.size, (rows, columns), strict=True)
        period = [frame if tile >= scene else tile for tile, scene, frame in tiles]
        # A frame is smooth along the dispersion, so pixels that take the slots in turn lose little of any.
        across, along = np.indices(period)[:: 1 if np.diff(np.abs(self._open.dispersion)) >= 0 else -1]
        turns = (along + across * (slots // 2)) % slots == np.arange(len(apertures.kernel))[:, None, None] % slots
        is_learned = slots > 1 and not apertures.is_fixed
        own = {
            "levels": (0, 1),
            "transmittance": self.settings.shutter_open if is_learned else None,
            "symmetric": False,
        }
        settings = self.recipe.aperture.model_copy(update=own)
        weights = self.recipe.regularizers.model_copy(update={"powers": None, "shot_count": 0})
        shutter = Aperture(torch.from_numpy(abs(turns - _UNDECIDED)).float(), (rows, columns), settings, weights)
        if not is_learned:
            shutter.snap()
        return Assembly(apertures=apertures, shutter=shutter)

    def exported(self, code: tuple[Tensor, Tensor]) -> dict[str, NDArray[Any]]:
        apertures, shutter = code
        middle = tuple(slice(side // 2, side // 2 + 1) for side in self.recipe.size)
        psfs = self._open.cropped((middle[0], middle[1]))(torch.eye(self._open.cube_shape[0])[..., None, None])
        return self._cassi.exported(apertures) | {
            "shutter": self._by_shot(shutter).cpu().numpy().astype(np.uint8),
            "psfs": psfs[:, 0].numpy(),
        }

    def imported(self, arrays: dict[str, NDArray[Any]]) -> tuple[Tensor, Tensor]:
        return self._cassi.imported(arrays), saved_tensor(arrays, "shutter").flatten(0, -3)

    def counts(self, kept: int) -> dict[str, float]:
        return {"shots": self.recipe.shots, "slots": kept // self.recipe.shots}

    def dimensions(self) -> dict[str, Any]:
        return {
            "pitch_um": self.settings.pitch_um,
            "psf_axes": "band,row,column",
            "psf_pitch_um": self.settings.pitch_um,
        }

    def _by_shot(self, shutter: Tensor) -> Tensor:
        return shutter.unflatten(0, (self.recipe.shots, -1))
