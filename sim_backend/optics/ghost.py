"""A ghost: light that is reflected twice in the relay, and forms a second image beside the first."""

import cv2
import numpy as np

from sim_backend.optics import Array, Size
from sim_backend.optics.geometry import Lens
from sim_backend.optics.stage import disc
from sim_backend.settings import SimulationSettings


class Ghost:
    def __init__(self, settings: SimulationSettings, size: Size, lens: Lens) -> None:
        random = settings.random("ghost")
        heading, distance_cells = random.uniform(0, 2 * np.pi), random.uniform(1, 1.6) * max(0.06 * max(size), 7)
        shift_px = lens.pixels_per_cell * distance_cells * np.array([np.sin(heading), np.cos(heading)])
        magnification = random.uniform(1.02, 1.05)
        top, left = shift_px + (1 - magnification) * lens.to_pixels(np.zeros(2))
        self._to_ghost = np.array([[magnification, 0, left], [0, magnification, top]])
        self._spot = disc(random.uniform(1.5, 2.5) * lens.pixels_per_cell) / magnification**2
        self._share = settings.ghost

    def added_to(self, image: Array) -> Array:
        """The ghost's light is taken from the image."""
        moved = cv2.warpAffine(image, self._to_ghost, image.shape[::-1], flags=cv2.INTER_LINEAR)
        return (1 - self._share) * image + self._share * cv2.filter2D(moved, -1, self._spot)
