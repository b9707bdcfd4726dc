"""What the application lends to its instruments: time, cancellation and a way to ask the operator."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from drivers.errors import CancelledError, DeviceLostError, UnsupportedError

_CANCEL_LATENCY_S = 0.02


class Clock:
    """Real time. A simulated bench swaps in a clock that never has to wait."""

    def now_s(self) -> float:
        return time.perf_counter()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


@dataclass(frozen=True)
class Prompt:
    """A step that needs a person. `text` is for them; the other fields let a simulated stage do the same."""

    text: str
    step: Literal[
        "white-target",
        "scene",
        "next-scene",
        "aim-probe",
        "line-lamp",
        "select-light",
        "block-light",
        "unblock-light",
        "filter",
    ]
    wavelength_nm: float | None = None
    bandwidth_nm: float | None = None
    cell: tuple[int, int] | None = None
    index: int = 0
    """Of the next scene in its collection, from 0."""
    label: int | None = None
    transmission: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    """Of the filter to put in: wavelengths in nm, and the share that passes at each. None takes the filter out."""


def _nobody_to_ask(prompt: Prompt) -> None:
    raise UnsupportedError(f"This step needs the operator ({prompt.text}) Open the bench with ask=<a function>.")


@dataclass
class Host:
    """Shared by the instruments of one bench. Drivers wait only through it, so that every wait can be cancelled."""

    clock: Clock = field(default_factory=Clock)
    ask: Callable[[Prompt], None] = _nobody_to_ask
    cancel: threading.Event = field(default_factory=threading.Event)
    _is_shielded: bool = field(default=False, init=False, repr=False)

    def raise_if_cancelled(self) -> None:
        if self.cancel.is_set() and not self._is_shielded:
            raise CancelledError("Cancelled.")

    @contextmanager
    def shielded(self) -> Iterator[None]:
        """Waits inside the block keep their deadlines but ignore `cancel`, so that a device can be left safe."""
        was_shielded, self._is_shielded = self._is_shielded, True
        try:
            yield
        finally:
            self._is_shielded = was_shielded

    def wait(self, seconds: float) -> None:
        deadline_s = self.clock.now_s() + seconds
        while (left_s := deadline_s - self.clock.now_s()) > 1e-9:
            self.raise_if_cancelled()
            self.clock.sleep(min(left_s, _CANCEL_LATENCY_S))

    def wait_until(self, ready: Callable[[], bool], timeout_s: float, failure: str, poll_s: float = 0.001) -> None:
        """Poll `ready`; past the deadline, raise `DeviceLostError(failure)`."""
        deadline_s = self.clock.now_s() + timeout_s
        while not ready():
            if self.clock.now_s() > deadline_s:
                raise DeviceLostError(failure)
            self.wait(poll_s)
