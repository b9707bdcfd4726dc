"""What no instrument can tell. Only tests, benchmarks and the demo's final score may ask."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from sim_backend.optics import Array
from sim_backend.optics.spectra import Light

if TYPE_CHECKING:
    from sim_backend.bench import SimulatedBench


class Truth:
    def __init__(self, bench: SimulatedBench) -> None:
        self._bench = bench

    def reflectance(self, wavelengths_nm: ArrayLike) -> Array:
        """The scene (never the white target that stands in for it), `(band, row, column)`."""
        scene = self._bench._subject
        return np.tensordot(scene.band_shares(wavelengths_nm).astype(np.float32), scene.reflectance, 1)

    def openness(self) -> Array:
        """The open share of each cell, as the mirrors stand now."""
        return self._bench._openness

    def bucket_picture(self) -> Array:
        """The scene's reflectance, weighted over wavelength as the lamp, optics and photodiode weight it."""
        wavelengths_nm, photons = self._bench.path.spectra.samples(Light())
        weights = photons * self._bench._photodiode.efficiency(wavelengths_nm)
        return np.tensordot(weights / weights.sum(), self.reflectance(wavelengths_nm), 1)

    def frame(self, aperture: Array, wavelength_nm: float | None = None) -> Array:
        """Counts per ms, free of noise and dark: of the scene under the lamp, or of a white target under 1 nm of it."""
        bench, spectra = self._bench, self._bench.path.spectra
        if wavelength_nm is None:
            scene, rays = bench._subject, spectra.samples(Light())
        else:
            line_nm = np.array([float(wavelength_nm)])
            scene, rays = bench._white_target, (line_nm, spectra.lamp(line_nm) * spectra.throughput(line_nm))
        image = bench.path.to_camera(scene, rays, bench.mirrors.openness_of_cells(aperture), bench._drift_cells())
        return image * bench.settings.brightness * bench.camera_chip.pixel_gain / bench.camera_chip.electrons_per_count

    def pixels(self, cells: Array, wavelength_nm: float) -> Array:
        """Where on the sensor the light of `cells` `(..., 2)` is centred."""
        relay = self._bench.path.relay
        dispersed = relay.prism.disperse(cells - (np.array(self._bench.size) - 1) / 2, wavelength_nm)
        return relay.lens.to_pixels(dispersed + self._bench._drift_cells())

    def response(self, wavelengths_nm: Array) -> Array:
        """Lamp times throughput times the camera's efficiency, per nm."""
        spectra = self._bench.path.spectra
        return (
            spectra.lamp(wavelengths_nm)
            * spectra.throughput(wavelengths_nm)
            * spectra.camera_efficiency(wavelengths_nm)
        )
