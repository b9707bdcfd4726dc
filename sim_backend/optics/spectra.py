"""Everything that depends on wavelength alone, from 350 to 1000 nm."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from sim_backend.optics import Array
from sim_backend.settings import SimulationSettings

RANGE_NM = (350.0, 1000.0)
_STEP_NM = 2.5
_LINE_SAMPLES = 65
_SECOND_RADIATION_CONSTANT_NM_K = 1.4388e7
# A grating passes a slice of the lamp, but the slice is focused onto the scene and the bare lamp is not.
_LINE_GAIN = 8.0
_MERCURY_ARGON_LINES_NM = {
    404.656: 0.45,
    407.783: 0.05,
    435.833: 0.9,
    546.074: 1.0,
    576.960: 0.2,
    579.066: 0.22,
    696.543: 0.2,
    706.722: 0.15,
    738.398: 0.2,
    750.387: 0.3,
    751.465: 0.2,
    763.511: 0.55,
    794.818: 0.2,
}


@dataclass(frozen=True)
class Light:
    """What falls on the scene. A monochromator's line is a triangle; a band-pass filter's has a flat top."""

    shape: Literal["lamp", "monochromator", "filter", "mercury-argon"] = "lamp"
    wavelength_nm: float = 0.0
    bandwidth_nm: float = 0.0


class Spectra:
    def __init__(self, settings: SimulationSettings) -> None:
        random = settings.random("spectra")
        self._temperature_k = random.uniform(2950, 3400) + settings.lamp_temperature_offset_k
        self._is_led = settings.lamp == "led"
        self._blaze_order_nm = 3935 * random.uniform(0.96, 1.04)
        self._blaze_ripple = random.uniform(0.05, 0.14)
        self._efficiency_peak_nm = random.uniform(480, 540)
        self._pass_band_nm = (random.uniform(386, 393), random.uniform(706, 713))
        self._has_filter = settings.band_pass_filter
        self._leakage = settings.leakage
        self._dial_error_nm = np.polynomial.Polynomial(random.normal(0, [0.4, 0.2]), domain=[400, 700])

    def lamp(self, wavelengths_nm: Array) -> Array:
        """Photons per nm from a halogen filament or a white LED, relative to 550 nm."""
        if self._is_led:
            return _compute_led_spectrum(wavelengths_nm) / _compute_led_spectrum(np.array(550.0))
        planck = np.expm1(_SECOND_RADIATION_CONSTANT_NM_K / self._temperature_k / np.append(wavelengths_nm, 550))
        return (550 / wavelengths_nm) ** 4 * planck[-1] / planck[:-1]

    def source(self, light: Light, wavelengths_nm: Array) -> Array:
        """Photons per nm, on the lamp's scale."""
        if light.shape == "lamp":
            return self.lamp(wavelengths_nm)
        if light.shape == "mercury-argon":
            lines = _MERCURY_ARGON_LINES_NM.items()
            return np.sum([8 * power * np.exp(-(((wavelengths_nm - nm) / 0.3) ** 2)) for nm, power in lines], axis=0)
        offset = np.abs(wavelengths_nm - self._true_centre_nm(light)) / light.bandwidth_nm
        profile = np.maximum(1 - offset, 0) if light.shape == "monochromator" else 0.5 ** ((2 * offset) ** 6)
        return _LINE_GAIN * profile * self.lamp(wavelengths_nm)

    def samples(self, light: Light) -> tuple[Array, Array]:
        """The wavelengths that carry light through the DMD and the filter, and the photons at each."""
        if light.bandwidth_nm:
            wavelengths_nm = self._true_centre_nm(light) + np.linspace(-1, 1, _LINE_SAMPLES) * light.bandwidth_nm
        else:
            step_nm = _STEP_NM if light.shape == "lamp" else 0.25
            wavelengths_nm = np.arange(RANGE_NM[0], RANGE_NM[1] + step_nm / 2, step_nm)
        photons = self.source(light, wavelengths_nm) * self.throughput(wavelengths_nm) * np.diff(wavelengths_nm[:2])
        matters = photons >= 1e-4 * photons.max()
        return wavelengths_nm[matters], photons[matters]

    def throughput(self, wavelengths_nm: Array) -> Array:
        """Lenses, the DMD as a blazed grating, and the band-pass filter."""
        lenses = 0.85 * _edge(wavelengths_nm - 368, 12)
        blaze = 1 + self._blaze_ripple * np.cos(2 * np.pi * self._blaze_order_nm / wavelengths_nm)
        if not self._has_filter:
            return lenses * blaze
        cut_on_nm, cut_off_nm = self._pass_band_nm
        return lenses * blaze * _edge(wavelengths_nm - cut_on_nm, 2) * _edge(cut_off_nm - wavelengths_nm, 2.5)

    def leakage(self, wavelengths_nm: Array) -> Array:
        """A closed mirror's share of the light: scatter, plus diffraction that grows with wavelength."""
        return self._leakage * (0.5 + 0.5 * wavelengths_nm / 550)

    def camera_efficiency(self, wavelengths_nm: Array) -> Array:
        offset_nm = wavelengths_nm - self._efficiency_peak_nm
        return 0.62 * np.exp(-((offset_nm / np.where(offset_nm < 0, 135, 205)) ** 2) / 2)

    def _true_centre_nm(self, light: Light) -> float:
        return light.wavelength_nm + float(self._dial_error_nm(light.wavelength_nm))


def _compute_led_spectrum(wavelengths_nm: Array) -> Array:
    """A blue emitter at 450 nm and its broad phosphor."""
    emitter = np.exp(-(((wavelengths_nm - 450) / 11) ** 2) / 2)
    phosphor = np.exp(-(((wavelengths_nm - 575) / np.where(wavelengths_nm < 575, 58, 72)) ** 2) / 2)
    return 0.9 * emitter + phosphor


def _edge(offset_nm: Array, width_nm: float) -> Array:
    return 0.5 + 0.5 * np.tanh(offset_nm / (2 * width_nm))
