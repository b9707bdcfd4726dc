"""The face of the DMD: from a commanded pattern to the open share of each cell."""

import cv2
import numpy as np

from drivers import Mirrors, UnsupportedError
from sim_backend.optics import Array, Size
from sim_backend.settings import SimulationSettings

_PARKED_OPENNESS = 0.08


class MirrorArray:
    """A field stop lets light fall on the aperture's cells alone."""

    def __init__(
        self, settings: SimulationSettings, size: Size, cell_mirrors: int, offset_mirrors: Size | None
    ) -> None:
        self._size = size
        lit = np.array(size) * cell_mirrors
        first = (settings.dmd_shape - lit) // 2 if offset_mirrors is None else np.array(offset_mirrors)
        if (first < 0).any() or (first + lit > settings.dmd_shape).any():
            rows, columns = settings.dmd_shape
            raise UnsupportedError(
                f"The aperture's {lit[0]}x{lit[1]} mirrors do not fit the simulated DMD's {rows}x{columns}. "
                "Choose a smaller size, cell_mirrors or offset_mirrors under [aperture]."
            )
        self._lit = (slice(first[0], first[0] + lit[0]), slice(first[1], first[1] + lit[1]))
        random = settings.random("mirrors")
        self._stuck = np.nonzero(random.random(lit) < settings.stuck_mirror_fraction)
        self._stuck_states = random.random(len(self._stuck[0])) < 0.5
        self._cell_mirrors = cell_mirrors
        self.parked = np.full(size, _PARKED_OPENNESS, np.float32)

    def openness(self, mirrors: Mirrors) -> Array:
        return self._per_cell(mirrors[self._lit].astype(np.float32))

    def openness_of_cells(self, aperture: Array) -> Array:
        return self._per_cell(aperture.astype(np.float32).repeat(self._cell_mirrors, 0).repeat(self._cell_mirrors, 1))

    def _per_cell(self, states: Array) -> Array:
        states[self._stuck] = self._stuck_states
        return cv2.resize(states, self._size[::-1], interpolation=cv2.INTER_AREA).astype(np.float32, copy=False)
