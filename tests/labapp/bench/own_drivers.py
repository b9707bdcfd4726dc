"""A lab's own drivers, which import nothing of the simulation."""

from pathlib import Path

import numpy as np

import drivers


class _Plain(drivers.Instrument):
    identity = "home-made"

    def _open(self):
        pass

    def _close(self):
        pass


class Dmd(_Plain, drivers.Dmd):
    shape, mirrors = (40, 60), None

    def _show(self, mirrors):
        self.mirrors = mirrors

    def _park(self):
        self.mirrors = None


class Camera(_Plain, drivers.Camera):
    """It has no exposure control."""

    shape, full_scale = (6, 8), 255

    class Settings(drivers.Camera.Settings):
        producer: Path | None = None
        serial: str = ""

    def _read(self):
        return np.full(self.shape, 7)
