"""The whole light path, free of noise and time: what each sensor receives for a scene, a light and an aperture."""

from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np
from scipy.ndimage import gaussian_filter1d

from sim_backend.optics import Array, Size
from sim_backend.optics.detectors import LineSensor, Photodiode
from sim_backend.optics.spectra import Light, Spectra
from sim_backend.optics.stage import Objective
from sim_backend.scenes import Scene
from sim_backend.settings import SimulationSettings

if TYPE_CHECKING:
    from sim_backend.optics.relay import Relay

# These put a white target under the lamp, with every mirror on, near full scale: the camera in 20 ms.
_CAMERA_SCALE = 5.0
_PHOTODIODE_V = 0.04
_PROBE_RADIUS_CELLS = 2.5


class LightPath:
    def __init__(self, settings: SimulationSettings, size: Size, *, is_cassi: bool, line_sensor: LineSensor) -> None:
        self.spectra = Spectra(settings)
        self.objective = Objective(settings, size)
        self._settings, self._size, self._is_cassi, self._line_sensor = settings, size, is_cassi, line_sensor
        # The transport is worked out once for each scene and light, so that a new aperture costs little.
        self._on_dmd = lru_cache(2)(self.objective.image)
        self._photodiode_weights = lru_cache(2)(self._weigh_cells)
        self._spectrometer_weights = lru_cache(2)(self._weigh_bands)

    @cached_property
    def relay(self) -> Relay:
        """Built on first use: a single-pixel bench seldom has a camera, and need not wait for the compiler."""
        from sim_backend.optics.relay import Relay

        return Relay(self._settings, self._size, self.spectra, has_prism=self._is_cassi)

    def to_camera(self, scene: Scene, rays: tuple[Array, Array], openness: Array, drift_cells: Array) -> Array:
        """Electrons per ms on each pixel, for `rays`: wavelengths, and the photons that pass the optics at each."""
        wavelengths_nm, photons = rays
        return self.relay.render(self._on_dmd(scene), openness, wavelengths_nm, _CAMERA_SCALE * photons, drift_cells)

    def to_photodiode(self, scene: Scene, light: Light, openness: Array) -> float:
        """Volts from an ideal amplifier."""
        all_closed_v, volts_per_cell = self._photodiode_weights(scene, light)
        return all_closed_v + float(volts_per_cell @ openness.ravel())

    def to_spectrometer(self, scene: Scene, light: Light, openness: Array, probe_cell: Size) -> Array:
        """Photons on each pixel. A CASSI's probe looks at a spot of the scene; an SPC's collects the DMD's light."""
        weights = self._spectrometer_weights(scene, light)
        if self._is_cassi:
            reach = int(_PROBE_RADIUS_CELLS)
            around = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1).T
            cells = probe_cell + around[np.hypot(*around.T) <= _PROBE_RADIUS_CELLS]
            rows, columns = cells[((cells >= 0) & (cells < self._size)).all(axis=1)].T
            return weights @ scene.reflectance[:, rows, columns].mean(axis=1)
        leakage = self.spectra.leakage(scene.wavelengths_nm)
        spectra = self._on_dmd(scene).reflectance.reshape(len(leakage), -1)
        return weights @ (leakage * spectra.mean(axis=1) + (1 - leakage) * (spectra @ openness.ravel()) / openness.size)

    def _weigh_cells(self, scene: Scene, light: Light) -> tuple[float, Array]:
        wavelengths_nm, photons = self.spectra.samples(light)
        volts = _PHOTODIODE_V * photons * Photodiode.efficiency(wavelengths_nm) / np.prod(self._size)
        leakage = self.spectra.leakage(wavelengths_nm)
        per_band = np.stack([volts * leakage, volts * (1 - leakage)]) @ scene.band_shares(wavelengths_nm)
        spectra = self._on_dmd(scene).reflectance.reshape(per_band.shape[1], -1)
        closed, opened = (per_band.astype(np.float32) @ spectra).astype(np.float64)
        return float(closed.sum()), opened

    def _weigh_bands(self, scene: Scene, light: Light) -> Array:
        step_nm = 0.1
        fine_nm = np.arange(300, 1100, step_nm)
        photons = self.spectra.source(light, fine_nm) * (1 if self._is_cassi else self.spectra.throughput(fine_nm))
        resolved = gaussian_filter1d(photons, self._line_sensor.resolution_nm / 2.355 / step_nm)
        pixels_nm = self._line_sensor.true_wavelengths_nm
        return np.interp(pixels_nm, fine_nm, resolved)[:, None] * scene.band_shares(pixels_nm)
