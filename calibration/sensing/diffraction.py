"""Point spread functions by Fresnel diffraction, for a pupil of square cells. Lengths are in metres.

Each cell's integral is exact, so a defocus of thousands of waves needs no finer pupil than a sharp focus does.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.special import fresnel
from torch import Tensor
from torch.nn.functional import avg_pool2d

from calibration.errors import DataError

_LEAST_DEFOCUS_WAVES = 0.002
"""Fresnel's integrals are singular in focus. This much changes no value by a ten-thousandth."""
_MOST_VALUES = 1 << 26


@dataclass(frozen=True)
class Propagation:
    """From a pupil of `cells` by `cells` to `pixels` by `pixels` of a sensor, as seen in the upright picture."""

    width_m: float
    cells: int
    distance_m: float
    pixel_m: float
    pixels: int

    def waves(self, wavelengths_m: ArrayLike, defocus_per_m: ArrayLike) -> Tensor:
        """`(..., pixel, sample, cell)`: what each cell sends to points across each pixel, along one axis.

        `defocus_per_m` is 1/object + 1/image - 1/focal length. The two arguments broadcast to the leading axes.
        """
        wavelength, defocus = (each[..., None, None] for each in np.broadcast_arrays(wavelengths_m, defocus_per_m))
        # The finest fringes are as wide as wavelength * distance / width. Samples closer than that sum to the light.
        samples = math.ceil(1.25 * self.pixel_m * self.width_m / (wavelength.min() * self.distance_m))
        _require_room(wavelength.size * self.pixels * samples * self.cells)
        spacing, count = self.pixel_m / samples, self.pixels * samples
        positions = ((count - 1) / 2 - np.arange(count))[:, None] * spacing
        edges = np.linspace(-0.5, 0.5, self.cells + 1) * self.width_m
        sign = np.where(defocus < 0, -1, 1)
        strength = np.maximum(abs(defocus), 8 * _LEAST_DEFOCUS_WAVES * wavelength / self.width_m**2)
        through = positions / (self.distance_m * sign * strength)
        sines, cosines = fresnel(np.sqrt(2 * strength / wavelength) * (edges - through))
        waves = np.diff(cosines + 1j * sign * sines) * np.sqrt(spacing / (2 * strength * self.distance_m))
        return torch.from_numpy(waves / np.sqrt(self.width_m)).unflatten(-2, (self.pixels, samples))


def spread_of_field(field: Tensor, waves: Tensor) -> Tensor:
    """`(..., pixel, pixel)` from a complex `field (..., cell, cell)`. The whole light is the mean of |field|^2."""
    samples, flat = waves.shape[-2], waves.flatten(-3, -2).to(field)
    _require_room(math.prod(field.shape[:-2]) * max(flat.shape[-2:]) ** 2)
    arrived = flat @ field @ flat.mT
    intensity = arrived.real.square() + arrived.imag.square()
    return avg_pool2d(intensity.flatten(0, -3), samples, divisor_override=1).unflatten(0, intensity.shape[:-2])


def coherences(waves: Tensor) -> Tensor:
    """`(..., pixel, cell, cell)`: how each two cells interfere, summed over each pixel."""
    _require_room(math.prod(waves.shape[:-2]) * waves.shape[-1] ** 2)
    return waves.mT @ waves.conj()


def spread_of_mask(amplitude: Tensor, pairs: Tensor) -> Tensor:
    """As `spread_of_field` for a real `amplitude`, from `coherences`. Its cost does not grow with the samples."""
    mask = amplitude[..., None, :, :]
    real, imaginary = (
        (mask.mT @ part @ mask).flatten(-2) @ part.flatten(-2).mT
        for part in (pairs.real.to(amplitude), pairs.imag.to(amplitude))
    )
    return real - imaginary


def _require_room(values: int) -> None:
    if values > _MOST_VALUES:
        raise DataError(
            f"The diffraction takes {values:,} values, past the limit of {_MOST_VALUES:,}. "
            "Take a smaller pupil, or fewer cells, planes, bands or shots."
        )


def disc(cells: int) -> NDArray[np.float32]:
    """The share of each cell of a square that lies within its inscribed circle."""
    fine = 16 * max(1, 32 // cells)
    across = np.square(np.linspace(-1, 1, 2 * cells * fine + 1, dtype=np.float32)[1::2])
    return (across[:, None] + across < 1).reshape(cells, fine, cells, fine).mean(axis=(1, 3), dtype=np.float32)
