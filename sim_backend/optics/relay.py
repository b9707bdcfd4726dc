"""Renders the light that leaves the DMD onto the camera's pixels.

Every cell, at every wavelength, is put as a point on a grid several times finer than the cells. The cell's area, the
lens's blur and the pixel's area are then applied exactly, as transfer functions, and the grid is read at each pixel.
"""

from functools import cached_property

import cv2
import numpy as np
from scipy import fft

from sim_backend.optics import Array, Size, field_grid, splines
from sim_backend.optics.blur import transfer_functions
from sim_backend.optics.geometry import Lens, Prism
from sim_backend.optics.ghost import Ghost
from sim_backend.optics.spectra import RANGE_NM, Spectra
from sim_backend.scenes import Scene
from sim_backend.settings import SimulationSettings

_MARGIN_CELLS = 12
_STRAY_GRID = 32
_ROWS_AT_ONCE = 32


class Relay:
    def __init__(self, settings: SimulationSettings, size: Size, spectra: Spectra, *, has_prism: bool) -> None:
        self.prism = Prism(settings, size, is_present=has_prism)
        self.lens = Lens(settings, size, self.prism)
        self._ghost = Ghost(settings, size, self.lens) if settings.ghost else None
        self._settings, self._spectra = settings, spectra
        random = settings.random("relay")

        field = field_grid(size)
        positions = field * np.hypot(*size) / 2
        field_defocus = field @ random.normal(0, 0.25, 2) + random.uniform(0.3, 0.7) * (field**2).sum(axis=-1)
        self._cells = np.dstack([positions, self.prism.along(positions), field_defocus]).swapaxes(1, 2).copy()
        self._colour_defocus = random.uniform(0.2, 0.5)

        # A line's wings reach a little past the range that a source can be tuned over.
        ends = np.array([self.prism.disperse(positions, nm) for nm in (RANGE_NM[0] - 10, RANGE_NM[1] + 60)])
        margin = _MARGIN_CELLS + settings.defocus_cells
        self._centre_cells = margin - ends.min(axis=(0, 1, 2))
        self._extent_cells = np.ptp(ends, axis=(0, 1, 2)) + 2 * margin
        self._aim()

    def knock(self, shift_cells: Array, turn_deg: float) -> None:
        self.lens.knock(shift_cells, turn_deg)
        self._aim()

    def render(self, scene: Scene, openness: Array, wavelengths_nm: Array, photons: Array, drift_cells: Array) -> Array:
        """Electrons on each pixel, where a white, open cell would give a pixel `photons` times the efficiency."""
        rays = np.column_stack(
            [
                self.prism.shift_cells(wavelengths_nm),
                1 + self.prism.colour(wavelengths_nm),
                self._colour_defocus * (((wavelengths_nm - 540) / 150) ** 2 - 0.3),
                photons * self._spectra.camera_efficiency(wavelengths_nm),
                self._spectra.leakage(wavelengths_nm),
                scene.band_position(wavelengths_nm),
            ]
        )[wavelengths_nm >= RANGE_NM[0] - 10]
        # Many wavelengths average the grid's own errors away. A narrow line needs a finer grid for the same 0.05 %.
        grid = self._broadband_grid if np.ptp(wavelengths_nm) > 100 else self._narrowband_grid
        grid.layers.fill(0)
        splines.spread(grid.layers, grid.steps, self._centre_cells, self._cells, scene.reflectance, openness, rays)
        image = splines.sample(grid.blurred(), grid.steps, self._pixel_positions, self._centre_cells - drift_cells)
        image = np.maximum(image.reshape(self.lens.camera_shape), 0) * self._pixel_light
        if self._ghost is not None:
            image = self._ghost.added_to(image)
        return image + self._stray_light(image)

    @cached_property
    def _broadband_grid(self) -> _FineGrid:
        return _FineGrid(self._settings, self._extent_cells, 4, self.lens.pixel_axes())

    @cached_property
    def _narrowband_grid(self) -> _FineGrid:
        return _FineGrid(self._settings, self._extent_cells, 6, self.lens.pixel_axes())

    def _aim(self) -> None:
        positions = self.lens.to_cells(np.moveaxis(np.indices(self.lens.camera_shape), 0, -1).astype(float))
        self._pixel_positions = positions.reshape(-1, 2)
        down, across = (np.gradient(positions, axis=axis) for axis in (0, 1))
        area = np.abs(down[..., 0] * across[..., 1] - down[..., 1] * across[..., 0]) * self.lens.pixels_per_cell**2
        self._pixel_light = (area * self.lens.vignetting(positions, self._settings.vignetting / 2)).astype(np.float32)

    def _stray_light(self, image: Array) -> Array:
        """A wide halo from scatter in the lens, and an even veil from the housing."""
        rows, columns = image.shape
        coarse = cv2.resize(image, (_STRAY_GRID, _STRAY_GRID), interpolation=cv2.INTER_AREA)
        halo = cv2.GaussianBlur(coarse, (0, 0), 0.1 * _STRAY_GRID, borderType=cv2.BORDER_CONSTANT)
        stray = self._settings.stray_light * (0.5 * halo + 0.5 * float(coarse.mean()))
        return cv2.resize(stray.astype(np.float32), (columns, rows), interpolation=cv2.INTER_CUBIC).astype(np.float32)


class _FineGrid:
    """`steps` samples to a cell. The sharp layer is the real part of `layers`, and the soft one the imaginary."""

    def __init__(self, settings: SimulationSettings, extent_cells: Array, steps: int, pixel_axes: Array) -> None:
        self.steps = steps
        rows, columns = (fft.next_fast_len(int(side * steps), real=True) for side in extent_cells)
        self.layers = np.zeros((rows, columns), np.complex64)
        down = fft.fftfreq(rows, 1 / steps).astype(np.float32)[:, None]
        across = fft.rfftfreq(columns, 1 / steps).astype(np.float32)
        self._sharp, self._soft = np.empty((2, rows, len(across)), np.complex64)
        # A few rows at a time stay in the processor's cache.
        for part in (slice(top, top + _ROWS_AT_ONCE) for top in range(0, rows, _ROWS_AT_ONCE)):
            down_splines, across_splines = (
                np.sinc(each / steps) ** (2 * splines.ORDER + 2) for each in (down[part], across)
            )
            unblur = steps**2 / (down_splines * across_splines)
            sharp, soft = transfer_functions(settings, down[part], across, pixel_axes)
            self._sharp[part], self._soft[part] = sharp * unblur, soft * unblur

    def blurred(self) -> Array:
        spectrum, soft = fft.rfft2(self.layers.real), fft.rfft2(self.layers.imag)
        spectrum *= self._sharp
        soft *= self._soft
        spectrum += soft
        del soft
        # irfft2 would copy the spectrum first.
        return fft.irfft(fft.ifft(spectrum, axis=0, overwrite_x=True), self.layers.shape[1])
