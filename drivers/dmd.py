"""The digital micromirror device."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, JsonValue

from drivers.errors import UnsupportedError
from drivers.instrument import Instrument, command

Mirrors = NDArray[np.bool_]
"""One boolean for each mirror, `(row, column)`; true sends light to the sensor."""


class Dmd(Instrument):
    """Holds one pattern (`show`), or plays a loaded sequence with one trigger pulse a pattern (`load`, `play`)."""

    kind = "dmd"

    class Settings(Instrument.Settings):
        settle_ms: float = Field(default=1.0, ge=0, le=10_000)

    settings: Settings

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """Rows and columns of mirrors."""

    @property
    def sequence_limit(self) -> int:
        """The most patterns that `load` takes; 0 if the device cannot play sequences."""
        return 0

    @command
    def show(self, mirrors: Mirrors) -> None:
        """Return once the pattern is on the mirrors and has settled. It stays until the next call."""
        self._show(self._checked(mirrors))
        self.host.wait(self.settings.settle_ms / 1000)

    @command
    def load(self, patterns: Iterable[Mirrors], count: int) -> None:
        """Store `count` patterns in the device. They are drawn one at a time, so a generator keeps memory flat."""
        if not 0 < count <= self.sequence_limit:
            raise UnsupportedError(
                f"The DMD holds up to {self.sequence_limit} patterns in a sequence, not {count}. Use shorter blocks."
            )
        self._load(self._each_checked(patterns, count), count)

    @command
    def play(self, picture_time_ms: float) -> float:
        """Start one pass through the loaded patterns, and return the time between pulses without waiting.

        Each pattern stays on the mirrors for at least `picture_time_ms` from its pulse. The sequence stays loaded,
        and can be played again (from its start, even while it runs) until the next `load`, `show` or `park`.
        """
        return self._play(picture_time_ms)

    @command
    def confirm(self) -> None:
        """Raise unless the device has kept up what was last shown or played. Ask after a reading, before filing it."""
        self._confirm()

    @command
    def park(self) -> None:
        """Stop any sequence and rest the mirrors. Parked is not dark. The next `show` or `load` wakes them."""
        self._park()

    def make_safe(self) -> None:
        self.park()

    def snapshot(self) -> dict[str, JsonValue]:
        return super().snapshot() | {"shape": list(self.shape), "settle_ms": self.settings.settle_ms}

    @abstractmethod
    def _show(self, mirrors: Mirrors) -> None:
        """Return only once the device has switched to the pattern."""

    @abstractmethod
    def _park(self) -> None: ...

    def _confirm(self) -> None:
        """A device that can drop its pattern by itself, as after a dip in its supply, checks that it has not."""

    def _load(self, patterns: Iterator[Mirrors], count: int) -> None:
        raise NotImplementedError

    def _play(self, picture_time_ms: float) -> float:
        raise UnsupportedError("This DMD cannot play sequences. Show its patterns one at a time.")

    def _checked(self, mirrors: Mirrors) -> Mirrors:
        # Devices read one bit of each byte, so 0/1 integers or grey values would turn into wrong patterns silently.
        if mirrors.dtype != np.bool_ or mirrors.shape != self.shape:
            raise UnsupportedError(
                f"The DMD takes booleans of shape {self.shape}, not {mirrors.dtype} of shape {mirrors.shape}."
            )
        return np.ascontiguousarray(mirrors)

    def _each_checked(self, patterns: Iterable[Mirrors], count: int) -> Iterator[Mirrors]:
        for _, mirrors in zip(range(count), patterns, strict=True):
            self.host.raise_if_cancelled()
            yield self._checked(mirrors)
