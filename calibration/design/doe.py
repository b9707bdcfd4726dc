"""A diffractive element as a camera's only lens, with or without a colour-coded aperture on the sensor."""

import math
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from calibration.design.assembly import Assembly
from calibration.design.bands import Bands, Curves, band_curves
from calibration.design.element import Element
from calibration.design.heights import DEFOCUS, Heights, zernikes
from calibration.design.recipe import Recipe, Sides
from calibration.design.system import System, saved_tensor
from calibration.errors import DataError
from calibration.model import Array
from calibration.sensing.diffraction import Propagation, disc, spread_of_field
from calibration.sensing.gated import Gated
from calibration.sensing.operator import WHOLE, Operator, Window
from calibration.sensing.spectral_blur import SpectralBlur
from calibration.training.windows import random_window

_RGB_NM = np.array([[605, 45], [535, 42], [460, 36]])
"""The peak and the standard deviation of a usual colour sensor's channels."""
_FRAUNHOFER_NM = {"F": 486.13, "d": 587.56, "C": 656.27}
_FIRST_ERROR_WAVES = 0.01
_LEAST_CELLS_A_ZONE = 2
_MOST_PSF_SIDE = 513
_MOST_PIXELS = 1 << 27
_MOSAIC_PERIOD = 8


class DoeSystem(System):
    class Settings(Bands):
        heights: Literal["learned", "fresnel"] = "learned"
        cells: int = Field(default=128, ge=8, le=1024)
        pitch_um: float = Field(default=7.5, ge=0.5, le=1000)
        height_levels: int = Field(default=16, ge=2, le=1024)
        radial_order: int = Field(default=6, ge=2, le=20)
        height_rate: float = Field(default=0.005, gt=0, le=1)
        """The learning rate of the Zernike coefficients, in waves."""
        focal_mm: float = Field(default=25, ge=0.1, le=10_000)
        design_nm: float = Field(default=550, ge=100, le=20_000)
        index: float = Field(default=1.4585, gt=1, le=5)
        abbe: float = Field(default=67.8, ge=1)
        """With `index`, those of fused silica."""
        pixel_um: float = Field(default=15, ge=0.5, le=1000)
        sensor: Literal["rgb", "grey"] | Annotated[Curves, Field(min_length=1, max_length=16)] = "rgb"
        patch: Sides = (64, 64)

    settings: Settings
    wavelengths_nm: Array
    training_keys = ("patch", "heights", "height_levels", "radial_order", "height_rate", "design_nm")

    def __init__(self, recipe: Recipe, settings: Settings) -> None:
        super().__init__(recipe, settings)
        self.require_passive_levels()
        self.wavelengths_nm, self.filters = (
            settings.wavelengths_for(recipe.size),
            settings.filter_curves(settings.bands),
        )
        if self.filters is None and recipe.aperture.method != "learned":
            raise DataError("There is no aperture without filters. Set filters=3, or choose the lens with heights.")
        width_um, focal_um = settings.cells * settings.pitch_um, 1e3 * settings.focal_mm
        self._rim_waves = width_um**2 / (8 * focal_um * settings.design_nm / 1e3)
        if (zone_cells := settings.cells / (4 * self._rim_waves)) < _LEAST_CELLS_A_ZONE:
            raise DataError(
                f"The lens's outermost zone would be {zone_cells:.1f} cells wide, and needs {_LEAST_CELLS_A_ZONE}. "
                "Lower pitch_um or cells, or raise focal_mm."
            )
        # Light that the element fails to bend goes straight on, so the spread functions are as wide as the element.
        airy_um = 1.22 * float(self.wavelengths_nm.max()) / 1e3 * focal_um / width_um
        if (side := 2 * math.ceil(max(width_um / 2, 4 * airy_um) / settings.pixel_um) + 1) > _MOST_PSF_SIDE:
            raise DataError(f"The blur is {side} pixels wide, past the limit of {_MOST_PSF_SIDE}. Raise pixel_um.")
        self._frame = (recipe.size[0] + side - 1, recipe.size[1] + side - 1)
        frames = recipe.shots * len(self.responses)
        # Decoders relate each frame to each other at every frequency, and keep that for each of their stages.
        planes = max(16 * frames**2, recipe.shots * settings.bands, frames * self.code_shape[1])
        if planes * self._frame[0] * self._frame[1] > _MOST_PIXELS:
            raise DataError(f"The frames are past the limit of {_MOST_PIXELS:,} pixels. Lower size, shots or bands.")
        propagation = Propagation(1e-6 * width_um, settings.cells, 1e-6 * focal_um, 1e-6 * settings.pixel_um, side)
        self._waves = propagation.waves(1e-9 * self.wavelengths_nm, 1e6 / focal_um)
        inside = disc(settings.cells)
        self._amplitude = torch.from_numpy(np.sqrt(inside / inside.mean()))
        self._wave_um = settings.design_nm / 1e3 / (float(self._index(settings.design_nm)) - 1)

    def psfs(self, heights_um: Tensor) -> Tensor:
        """`(shot, band, row, column)` of a distant point, as shares of the light that enters the element."""
        delays = 2e3 * np.pi * (self._index(self.wavelengths_nm) - 1) / self.wavelengths_nm
        phase = heights_um[:, None] * torch.from_numpy(delays).to(heights_um)[:, None, None]
        amplitude = self._amplitude.to(phase)
        return spread_of_field(torch.complex(amplitude * phase.cos(), amplitude * phase.sin()), self._waves)

    def operator(self, code: tuple[Tensor, ...], window: Window = WHOLE) -> Operator:
        heights_um, *mosaic = code
        whole: Operator
        if self.filters is None:
            whole = SpectralBlur(self.psfs(heights_um), self.responses, self.recipe.size)
        else:
            tinted = (self.responses[:, None] * self.filters).flatten(0, 1)
            gates = mosaic[0].repeat_interleave(len(self.responses), 0)
            whole = Gated(SpectralBlur(self.psfs(heights_um), tinted, self.recipe.size), gates)
        return whole if window == WHOLE else whole.cropped(window)

    @cached_property
    def responses(self) -> Tensor:
        """`(channel, band)`, such that a white scene reads 1 in the strongest channel."""
        sensor, (peaks_nm, widths_nm) = self.settings.sensor, _RGB_NM.T[..., None]
        if sensor == "rgb":
            curves = torch.from_numpy(np.exp(-0.5 * ((self.wavelengths_nm - peaks_nm) / widths_nm) ** 2)).float()
        else:
            curves = (
                torch.ones(1, self.settings.bands)
                if sensor == "grey"
                else band_curves(sensor, self.settings.bands, "sensor")
            )
        if not (white := curves.sum(1).max()) > 0.1:
            raise DataError("[system] The sensor is blind to these bands. Give its curves, or set sensor=grey.")
        return curves / white

    def white_level(self) -> float:
        return 1.0

    def window(self, random: np.random.Generator) -> Window:
        return random_window(random, self.recipe.size, self.settings.patch)

    @property
    def code_shape(self) -> tuple[int, ...]:
        return self.recipe.shots, 0 if self.filters is None else len(self.filters), *self._frame

    def natural_kernel(self) -> tuple[int, int]:
        return _MOSAIC_PERIOD, _MOSAIC_PERIOD

    def element(self, random: np.random.Generator) -> Assembly:
        settings = self.settings
        terms = zernikes(settings.cells, settings.radial_order)
        start = np.zeros((self.recipe.shots, len(terms)), np.float32)
        start[:, DEFOCUS] = -self._rim_waves / (2 * np.sqrt(3))
        if settings.heights == "learned":  # A round lens has no slope towards one that is not round.
            start += random.normal(0, _FIRST_ERROR_WAVES, start.shape)
        heights = Heights(torch.from_numpy(start), terms, self._wave_um, settings.height_levels, settings.height_rate)
        if settings.heights == "fresnel":
            heights.snap()
        mosaic: dict[str, Element] = {} if self.filters is None else {"apertures": super().element(random)}
        return Assembly(heights=heights, **mosaic)

    def exported(self, code: tuple[Tensor, ...]) -> dict[str, NDArray[Any]]:
        heights_um, *mosaic = (each.cpu() for each in code)
        arrays = {"heights_um": heights_um.numpy(), "psfs": self.psfs(heights_um).numpy()}
        if self.filters is None:
            return arrays
        return arrays | super().exported(mosaic[0]) | {"filters": np.vstack([self.wavelengths_nm, self.filters])}

    def imported(self, arrays: dict[str, NDArray[Any]]) -> tuple[Tensor, ...]:
        heights_um = saved_tensor(arrays, "heights_um", (self.settings.cells, self.settings.cells))
        return (heights_um,) if self.filters is None else (heights_um, super().imported(arrays))

    def dimensions(self) -> dict[str, Any]:
        settings = self.settings
        return settings.model_dump(include={"pitch_um", "focal_mm", "design_nm", "index", "abbe", "height_levels"}) | {
            "diameter_mm": settings.cells * settings.pitch_um / 1e3,
            "step_um": self._wave_um / settings.height_levels,
            "psf_axes": "shot,band,row,column",
            "psf_pitch_um": settings.pixel_um,
            **({} if self.filters is None else {"aperture_pitch_um": settings.pixel_um}),
        }

    def _index(self, wavelengths_nm: Array | float) -> Array:
        """By Cauchy's formula."""
        blue, yellow, red = (1 / line_nm**2 for line_nm in _FRAUNHOFER_NM.values())
        slope = (self.settings.index - 1) / self.settings.abbe / (blue - red)
        return self.settings.index + slope * (1 / np.square(wavelengths_nm) - yellow)
