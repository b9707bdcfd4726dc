"""From light to numbers: the camera's chip, the spectrometer's line sensor and the amplified photodiode."""

import math

import numpy as np
from numpy.typing import NDArray

from sim_backend.optics import Array, Size, dust_shadows
from sim_backend.settings import SimulationSettings


class CameraChip:
    """A 14-bit CCD like the Sony ICX285."""

    full_scale = 2**14 - 1
    electrons_per_count = 1.1
    _read_noise_electrons = 6.0

    def __init__(self, settings: SimulationSettings, shape: Size) -> None:
        random = settings.random("camera")
        specks = dust_shadows(shape, count=3, depth=0.05, radius=5, random=random)
        self.pixel_gain = (specks * random.normal(1, 0.006, shape)).astype(np.float32)
        self._bias_counts = (random.normal(120, 1.0, shape) + random.normal(0, 0.8, shape[1])).astype(np.float32)
        is_hot = random.random(shape) < 2e-4
        dark = random.lognormal(np.where(is_hot, 1.0, -5.5), np.where(is_hot, 1.2, 0.3))
        self._dark_electrons_per_ms = dark.astype(np.float32)
        self._gamma = settings.camera_gamma
        shortfall = settings.camera_clipping_spread * settings.random("camera clipping").random(shape, np.float32)
        self._clipping_level = settings.camera_clipping_level * (1 - shortfall)
        self._noise = settings.random("camera noise")

    def expose(self, electrons_per_ms: Array | float, exposure_ms: float) -> NDArray[np.uint16]:
        expected = (electrons_per_ms * self.pixel_gain + self._dark_electrons_per_ms) * np.float32(exposure_ms)
        # Shot noise is drawn as a Gaussian: where the counts are too few for that, the read noise hides it.
        deviation = np.sqrt(np.maximum(expected, 0) + self._read_noise_electrons**2)
        electrons = expected + deviation * self._noise.standard_normal(expected.shape, np.float32)
        level = np.clip(
            (electrons / self.electrons_per_count + self._bias_counts) / self.full_scale, 0, self._clipping_level
        )
        return np.rint(level**self._gamma * self.full_scale).astype(np.uint16)


class LineSensor:
    """The grating and 2048-pixel CCD of a spectrometer like the USB2000+."""

    full_scale = 65535
    resolution_nm = 1.4
    wavelength_coefficients = (339.6, 0.3772, -1.52e-5, -2.1e-9)
    nonlinearity = (1.0, -4e-7, -6e-12)
    """Measured over true counts, as a polynomial in the measured counts above the dark."""
    _masked_pixels = 21
    _dark_counts = 1500.0
    _counts_per_electron = 1.05

    def __init__(self, settings: SimulationSettings) -> None:
        random = settings.random("spectrometer")
        self.wavelengths_nm = np.polynomial.polynomial.polyval(np.arange(2048.0), self.wavelength_coefficients)
        self.true_wavelengths_nm = self.wavelengths_nm - settings.spectrometer_error_nm
        blaze = np.exp(-(np.log(self.wavelengths_nm / random.uniform(480, 540)) ** 2) / (2 * 0.27**2))
        fringes = 1 + 0.05 * np.sin(self.wavelengths_nm / 6.5 + random.uniform(0, 2 * np.pi))
        self._electrons_per_photon = 2500 * blaze * fringes * random.normal(1, 0.004, 2048)
        self._electrons_per_photon[: self._masked_pixels] = 0
        self._dark_electrons_per_ms = random.lognormal(-2, 0.4, 2048)
        self._measured = np.linspace(0, self.full_scale, 256)
        self._true = self._measured / np.polynomial.polynomial.polyval(self._measured, self.nonlinearity)
        self._noise = settings.random("spectrometer noise")

    def expose(self, photons: Array | float, exposure_ms: float) -> NDArray[np.uint16]:
        expected = (photons * self._electrons_per_photon + self._dark_electrons_per_ms) * exposure_ms
        true = self._noise.poisson(np.minimum(expected, 2 * self.full_scale)) * self._counts_per_electron
        counts = np.interp(true, self._true, self._measured) + self._noise.normal(self._dark_counts, 15, true.shape)
        return np.rint(np.minimum(counts, self.full_scale)).astype(np.uint16)


class Photodiode:
    """A silicon photodiode whose amplifier has an offset, a limited bandwidth and a soft knee."""

    full_scale_v = 10.0

    def __init__(self, settings: SimulationSettings) -> None:
        self._offset_v = settings.random("photodiode").uniform(0.01, 0.04)
        self._time_constant_s = settings.detector_time_constant_ms / 1000
        self._nonlinearity = settings.detector_nonlinearity
        self._noise = settings.random("photodiode noise")
        self._changed_s, self._from_v, self._towards_v = 0.0, 0.0, 0.0

    @staticmethod
    def efficiency(wavelengths_nm: Array) -> Array:
        return 0.85 * np.tanh((wavelengths_nm - 250) / 220) * np.tanh((1120 - wavelengths_nm) / 110)

    def illuminate(self, level_v: float, at_s: float) -> None:
        self._from_v = self._towards_v + self._unsettled_v(at_s)
        self._changed_s, self._towards_v = at_s, level_v

    def integrate(self, start_s: float, integration_ms: float, lamp_level: float, background_v: float = 0.0) -> float:
        duration_s = integration_ms / 1000
        decayed_v = self._unsettled_v(start_s) - self._unsettled_v(start_s + duration_s)
        mean_v = (self._towards_v + decayed_v * self._time_constant_s / duration_s) * lamp_level
        mean_v = min(max(mean_v + background_v, 0.0), 1.5 * self.full_scale_v)
        noise_v = math.sqrt((4e-4**2 + 2e-4**2 * mean_v) / integration_ms)
        volts = self._offset_v + mean_v * (1 - self._nonlinearity * mean_v / self.full_scale_v)
        return min(volts + noise_v * self._noise.standard_normal(), self.full_scale_v)

    def _unsettled_v(self, at_s: float) -> float:
        return (self._from_v - self._towards_v) * math.exp(min(self._changed_s - at_s, 0) / self._time_constant_s)
