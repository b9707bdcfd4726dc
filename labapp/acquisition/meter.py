"""A sensor as acquisition uses it: readings that are retried, cropped, checked for saturation and summed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibration.photometry import find_saturated, hot_pixels
from drivers import Reading, ReadingLostError, Sensor
from labapp.bench import Bench
from labapp.bench.config import AcquisitionSettings
from labapp.errors import LabappError

Region = tuple[int, int, int, int]


def read(sensor: Sensor, retries: int = 5) -> tuple[Reading, bool]:
    """A reading, and whether it took more than one try."""
    for attempt in range(retries + 1):
        try:
            return sensor.read(), attempt > 0
        except ReadingLostError as error:
            lost = error
    raise ReadingLostError(f"The {sensor.kind} lost {retries + 1} readings in a row. {lost}") from lost


class Meter:
    """`region` is top, left, rows and columns of a camera that stands in for a bucket detector."""

    def __init__(self, sensor: Sensor, retries: int = 5, region: Region | None = None) -> None:
        self.sensor = sensor
        self.retries = retries
        self.region = region
        self._window: tuple[Any, ...] = (...,)
        self.full_scale = sensor.full_scale  # Frames are checked on another thread, which must not use the sensor.
        """`auto_expose` lowers it if the camera clips earlier than its driver states."""
        self._hot = np.empty(0, np.intp)
        if region is not None:
            top, left, rows, columns = region
            if top + rows > sensor.shape[0] or left + columns > sensor.shape[1]:
                raise LabappError(
                    f"[acquisition] camera_region = {list(region)} reaches past the camera's {sensor.shape[0]}x"
                    f"{sensor.shape[1]} pixels. Give top, left, rows and columns inside them."
                )
            self._window = (..., slice(top, top + rows), slice(left, left + columns))

    @classmethod
    def on(cls, bench: Bench, settings: AcquisitionSettings) -> Meter:
        sensor = bench.sensor(settings.sensor)
        if bench.config.system == "cassi" or sensor.kind != "camera":
            return cls(sensor, settings.retries)
        return cls(sensor, settings.retries, settings.camera_region or (0, 0, sensor.shape[0], sensor.shape[1]))

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.sensor.shape if self.region is None else ()

    @property
    def stored_dtype(self) -> np.dtype[Any]:
        return self.sensor.dtype if self.region is None else np.dtype(np.float64)

    def read(self) -> tuple[Reading, bool]:
        reading, retried = read(self.sensor, self.retries)
        return reading[self._window], retried

    def read_block(self, timeout_s: float) -> Reading:
        return self.sensor.read_block(timeout_s)[self._window]

    def stored(self, readings: Reading) -> Reading:
        """What a run keeps of these readings."""
        if self.region is None:
            return readings
        # A row of 16-bit counts cannot overflow 32 bits, and numpy adds those several times faster than 64.
        rows: Reading = readings.sum(axis=-1, dtype=np.uint32 if readings.dtype.kind == "u" else np.float64)
        return rows.sum(axis=-1, dtype=np.float64)

    def learn_hot_pixels(self, dark: Reading) -> None:
        """They saturate whatever the light, so they are no reason to flag a frame."""
        self._hot = np.flatnonzero(hot_pixels(dark, self.full_scale))

    def saturated(self, readings: Reading) -> NDArray[np.bool_]:
        """For each of `readings`, `(count, ...)`."""
        clipped = find_saturated(readings, self.full_scale).reshape(len(readings), -1)
        clipped[:, self._hot] = False
        return np.asarray(clipped.any(axis=1))
