"""The CASSI systems: the textbook's, a calibrated bench, and any bench at all."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from calibration.design.any_bench import any_rig
from calibration.design.bands import Bands
from calibration.design.baselines import streaked_apertures
from calibration.design.recipe import Recipe, Sides
from calibration.design.rig import Noise, Rig
from calibration.design.system import System
from calibration.model import Array
from calibration.model.cassi import CassiModel
from calibration.model.cell_grid import noise_gain
from calibration.model.kernels import calibrated_sensing
from calibration.sensing import ColourCoded, Operator, TextbookCassi
from calibration.sensing.operator import WHOLE, Window
from calibration.training.windows import patch_shape, random_window

_LEAST_PERIOD = 16


class TextbookSystem(System):
    class Settings(Bands):
        step: int = Field(default=1, ge=-8, le=8)
        patch: Sides = (32, 96)
        """Across and along the dispersion."""

    settings: Settings
    wavelengths_nm: Array

    def __init__(self, recipe: Recipe, settings: Settings) -> None:
        super().__init__(recipe, settings)
        self.wavelengths_nm = settings.wavelengths_for(recipe.size)
        self._dispersion = np.array([0, settings.step * (settings.bands - 1)])

    @classmethod
    def calibrated(cls, recipe: Recipe, settings: Settings, model: object) -> System:
        if cls is TextbookSystem and isinstance(model, CassiModel):
            return CalibratedSystem(recipe, settings, model)
        return super().calibrated(recipe, settings, model)

    @cached_property
    def filters(self) -> Tensor | None:
        """`(filter, band)`."""
        return self.settings.filter_curves(len(self.wavelengths_nm))

    @property
    def code_shape(self) -> tuple[int, ...]:
        return self.recipe.shots, *([] if self.filters is None else [len(self.filters)]), *self.recipe.size

    def operator(self, code: Tensor, window: Window = WHOLE) -> Operator:
        whole = (
            ColourCoded(list(map(self._uncoloured, code.unbind(1))), self.filters)
            if self.filters is not None
            else self._uncoloured(code)
        )
        return whole if window == WHOLE else whole.cropped(window)

    def _uncoloured(self, apertures: Tensor) -> Operator:
        return TextbookCassi(apertures, len(self.wavelengths_nm), self.settings.step)

    def natural_kernel(self) -> tuple[int, int]:
        """A period shorter than the spectrum would give several bands the same code."""
        rows, columns = (max(_LEAST_PERIOD, 8 * (abs(int(cells)) // 8 + 1)) for cells in self._dispersion)
        return rows, columns

    def first_guess(self, random: np.random.Generator, shape: tuple[int, ...], share: float) -> Array:
        return (share + streaked_apertures(random, shape, share, self._dispersion / len(self.wavelengths_nm))) / 2

    def window(self, random: np.random.Generator) -> Window:
        return random_window(random, self.recipe.size, patch_shape(self.settings.patch, self._dispersion))

    @cached_property
    def noise(self) -> Noise:
        one = self._exposure_noise()
        # Each filter, and each half of a signed code, is an exposure of its own.
        exposures = (1 if self.filters is None else len(self.filters)) * (1 + (self.recipe.aperture.levels[0] < 0))
        return replace(one, read_variance=exposures * one.read_variance)

    def _exposure_noise(self) -> Noise:
        return super().noise

    def exported(self, code: Tensor) -> dict[str, NDArray[Any]]:
        if self.filters is None:
            return super().exported(code)
        # All the shots of one filter come together, so that each filter is put in once.
        filters = np.vstack([self.wavelengths_nm, self.filters.numpy()])
        return super().exported(code.transpose(0, 1)) | {"filters": filters}

    def imported(self, arrays: dict[str, NDArray[Any]]) -> Tensor:
        code = super().imported(arrays)
        return code if self.filters is None else code.reshape(len(self.filters), -1, *code.shape[2:]).transpose(0, 1)


class CalibratedSystem(TextbookSystem):
    """The fitted operator with the camera's own noise. `recipe.size` must be the bench's."""

    def __init__(self, recipe: Recipe, settings: TextbookSystem.Settings, model: CassiModel) -> None:
        super().__init__(recipe, settings)
        self._model, self.sensing = model, calibrated_sensing(model)
        self.wavelengths_nm, self._dispersion = model.bands_nm, self.sensing.offsets[-1] - self.sensing.offsets[0]

    def _uncoloured(self, apertures: Tensor) -> Operator:
        return self.sensing.operator(apertures)

    def _exposure_noise(self) -> Noise:
        """At one exposure for all apertures, at which a white scene fills the sensor through a half-open one."""
        sensor, vignetting = self._model.sensor, float(np.mean(self.sensing.grid.gain))
        counts_per_unit = (sensor.full_scale - float(sensor.bias_counts.mean())) / (0.5 * self.white_level())
        kept = (noise_gain(self._model.optics.pixels_per_cell) / counts_per_unit) ** 2
        return Noise(None, sensor.read_variance * kept, sensor.variance_per_count * counts_per_unit * kept / vignetting)


class AnyBench(TextbookSystem):
    """A new bench, aperture and noise level at every step. Whole scenes are scored on the textbook system."""

    def rig(self, code: Tensor, actual: Tensor | None = None, random: np.random.Generator | None = None) -> Rig:
        return super().rig(code) if random is None else any_rig(random, int(np.prod(self.settings.patch)))
