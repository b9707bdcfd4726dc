"""The scene as it reaches the DMD: unevenly lit, blurred by the objective, and shadowed by dust and a field stop."""

import cv2
import numpy as np

from sim_backend.optics import Array, Size, dust_shadows, field_grid
from sim_backend.scenes import Scene
from sim_backend.settings import SimulationSettings


class Objective:
    def __init__(self, settings: SimulationSettings, size: Size) -> None:
        random = settings.random("objective")
        self._squared_field = ((field_grid(size) - random.normal(0, 0.15, 2)) ** 2).sum(axis=-1)
        specks = dust_shadows(size, count=4, depth=0.15, radius=1.6, random=random)
        self.illumination = (specks * np.exp(-settings.vignetting * self._squared_field)).astype(np.float32)
        if settings.field_stop != "none":
            self.illumination *= _render_field_stop(settings, size)
        self._sharp = disc(0.55 + settings.scene_defocus_cells)
        self._soft = disc(1.0 + settings.scene_defocus_cells)

    def image(self, scene: Scene) -> Scene:
        imaged = np.empty(scene.reflectance.shape, np.float32)
        for index, (band, wavelength_nm) in enumerate(zip(scene.reflectance, scene.wavelengths_nm, strict=True)):
            softness = np.minimum(0.3 * self._squared_field + 0.2 * ((wavelength_nm - 550) / 150) ** 2, 1)
            sharp, soft = (cv2.filter2D(band, -1, spot) for spot in (self._sharp, self._soft))
            imaged[index] = self.illumination * (sharp + softness * (soft - sharp))
        return Scene(imaged, scene.wavelengths_nm)


def _render_field_stop(settings: SimulationSettings, size: Size) -> Array:
    """The fraction of each cell's area inside the stop, blurred by the stop's distance from the image plane."""
    margin, oversampling = int(4 * settings.field_stop_blur_cells) + 1, 4
    rows, columns = (
        (np.arange((side + 2 * margin) * oversampling, dtype=np.float32) + 0.5) / oversampling
        - margin
        - side / 2
        - offset
        for side, offset in zip(size, settings.field_stop_offset_cells, strict=True)
    )
    if settings.field_stop == "round":
        distance = np.hypot(rows[:, None], columns)
    else:
        axis_count = 2 if settings.field_stop == "square" else 3
        angles = settings.random("field stop").uniform(0, np.pi) + np.pi * np.arange(axis_count) / axis_count
        distance = np.max([np.abs(rows[:, None] * np.sin(angle) + columns * np.cos(angle)) for angle in angles], axis=0)
    is_open = (distance < (settings.field_stop_radius_cells or min(size) / 2)).astype(np.float32)
    coverage = cv2.resize(is_open, None, fx=1 / oversampling, fy=1 / oversampling, interpolation=cv2.INTER_AREA)
    if settings.field_stop_blur_cells:
        coverage = cv2.GaussianBlur(coverage, (0, 0), settings.field_stop_blur_cells)
    return np.asarray(coverage[margin:-margin, margin:-margin], np.float32)


def disc(radius: float) -> Array:
    """The share of a disc's area in each cell or pixel."""
    side, fine = 2 * int(radius + 0.5) + 1, 16
    offsets = (np.arange(side * fine) + 0.5) / fine - side / 2
    areas = (np.hypot(offsets[:, None], offsets) < radius).reshape(side, fine, side, fine).sum(axis=(1, 3))
    return areas / areas.sum()
