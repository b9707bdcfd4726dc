"""The three kinds that measure light. Acquisition treats them alike: only the shape of a reading differs."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from drivers.errors import InstrumentError, ReadingLostError, UnsupportedError
from drivers.instrument import Instrument, command

Reading = NDArray[Any]


class Sensor(Instrument):
    """Takes one reading on demand (`read`), or one for each trigger pulse (`arm`, `read_block`)."""

    buffers_triggers = False
    """Whether a pulse that comes during a reading is served late instead of being dropped."""
    _armed_count = 0

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of one reading."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32)

    @property
    @abstractmethod
    def full_scale(self) -> float:
        """A value at or above this is saturated."""

    @property
    def exposure_ms(self) -> float | None:
        """The exposure in force, as read back; None if the device does not tell."""
        return None

    @property
    def exposure_range_ms(self) -> tuple[float, float] | None:
        """The shortest and longest exposure; None if it cannot be set."""
        return None

    @command
    def set_exposure(self, exposure_ms: float) -> float:
        """Return the exposure that the device took, which it may have rounded."""
        if self.exposure_range_ms is None:
            raise UnsupportedError(f"The {self.kind} has no exposure control. Leave the exposure unset.")
        shortest, longest = self.exposure_range_ms
        if not shortest <= exposure_ms <= longest:
            raise UnsupportedError(
                f"The {self.kind} cannot expose for {exposure_ms:g} ms. Choose {shortest:g} to {longest:g} ms."
            )
        return self._set_exposure(float(exposure_ms))

    def set_nearest_exposure(self, exposure_ms: float) -> float | None:
        """Come as close as the device can, which may be not at all, and return the exposure in force."""
        if self.exposure_range_ms is None:
            return self.exposure_ms
        shortest, longest = self.exposure_range_ms
        return self.set_exposure(min(max(exposure_ms, shortest), longest))

    @command
    def read(self) -> Reading:
        """Return a reading whose whole exposure began after this call, in an array that the caller owns.

        Raises `ReadingLostError` where another try may succeed.
        """
        self.host.raise_if_cancelled()
        return self._checked(np.asarray(self._read())[None])[0, ...]

    @property
    def block_limit(self) -> int:
        """The most readings that `arm` takes; 0 if no trigger cable comes from the DMD."""
        return 0

    @property
    def trigger_period_ms(self) -> float:
        """How long a pattern must stay from its pulse: for delay, exposure, and getting ready for the next pulse."""
        return self.exposure_ms or 0.0

    @command
    def arm(self, count: int) -> None:
        """Forget earlier readings, and take one on each of the next `count` trigger pulses."""
        if not 0 < count <= self.block_limit:
            raise UnsupportedError(
                f"The {self.kind} takes up to {self.block_limit} triggered readings in a block, not {count}. "
                "Use shorter blocks, or read one at a time."
            )
        self._arm(count)
        self._armed_count = count

    @command
    def read_block(self, timeout_s: float) -> Reading:
        """Wait for the armed readings, `(count, *shape)`, and disarm.

        After a missed pulse nobody can tell which reading belongs to which pattern, so the block comes whole or
        raises `ReadingLostError`.
        """
        count = self._armed_count
        if not count:
            raise InstrumentError(f"The {self.kind} is not armed. Call arm() before the sequence plays.")
        try:
            block = np.asarray(self._read_block(count, timeout_s))
        finally:
            self.disarm()
        if len(block) != count:
            raise ReadingLostError(
                f"The {self.kind} took {len(block)} readings for {count} trigger pulses. Check the trigger cable."
            )
        return self._checked(block)

    def disarm(self) -> None:
        """Go back to readings on demand. Harmless when not armed."""
        if self._armed_count:
            self._armed_count = 0
            self._disarm()

    def make_safe(self) -> None:
        self.disarm()

    def snapshot(self) -> dict[str, JsonValue]:
        readout: dict[str, JsonValue] = {"shape": list(self.shape), "full_scale": self.full_scale}
        return super().snapshot() | readout | {"exposure_ms": self.exposure_ms}

    def _checked(self, readings: Reading) -> Reading:
        """A wrong shape would be broadcast into the run, and one NaN in a dark would spread to every frame."""
        if readings.shape[1:] != self.shape:
            raise InstrumentError(
                f"The {self.kind} announces readings of shape {self.shape} and gives {readings.shape[1:]}. "
                "Close any program that changes its settings and open it again, or mend the driver."
            )
        if readings.dtype.kind == "f" and not np.isfinite(readings).all():
            readings = np.where(np.isinf(readings), self.full_scale, readings)  # An overload.
            if not np.isfinite(readings).all():
                raise ReadingLostError(
                    f"The {self.kind} gave values that are not numbers. Check its cable, or switch it off and on."
                )
        return readings.astype(self.dtype, copy=False)

    @abstractmethod
    def _read(self) -> Reading | float: ...

    def _set_exposure(self, exposure_ms: float) -> float:
        raise NotImplementedError

    def _arm(self, count: int) -> None:
        raise NotImplementedError

    def _read_block(self, count: int, timeout_s: float) -> Reading:
        """Return the readings that came before the deadline, however few."""
        raise NotImplementedError

    def _disarm(self) -> None:
        raise NotImplementedError


class Camera(Sensor):
    """A reading is a monochrome frame of linear counts, `(row, column)`."""

    kind = "camera"

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint16)


class Spectrometer(Sensor):
    """A reading is one count for each wavelength. The counts hold the dark level and the unit's own response."""

    kind = "spectrometer"

    @property
    @abstractmethod
    def wavelengths_nm(self) -> NDArray[np.float64]:
        """Rising, one for each value of a reading."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.wavelengths_nm.shape

    def linearise(self, counts: NDArray[np.floating]) -> NDArray[np.floating]:
        """Undo the detector's non-linearity, on counts less the dark, with the coefficients stored in the unit."""
        return counts / np.polynomial.polynomial.polyval(counts, self.nonlinearity)

    @property
    def nonlinearity(self) -> tuple[float, ...]:
        """The polynomial, constant first, that gives measured over true counts."""
        return (1.0,)

    def snapshot(self) -> dict[str, JsonValue]:
        return super().snapshot() | {"nonlinearity": list(self.nonlinearity)}


class BucketDetector(Sensor):
    """A reading is one number, in `unit`. It is a mean over the exposure, so it does not grow with it."""

    kind = "detector"
    unit = "V"

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float64)

    def snapshot(self) -> dict[str, JsonValue]:
        return super().snapshot() | {"unit": self.unit}
