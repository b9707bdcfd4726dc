"""What the camera driver needs from the software below it. Only plain values cross this line.

GenICam's own objects crash the interpreter when they are touched after closing, so none is ever handed out.
"""

from dataclasses import dataclass
from typing import Literal, Protocol

Value = bool | int | float | str


@dataclass(frozen=True)
class Feature:
    """A node of the camera as it is now. A command has no value, and only an enumeration has choices."""

    value: Value | None = None
    is_writable: bool = True
    minimum: float = 0
    maximum: float = 0
    step: float | None = None
    choices: tuple[str, ...] = ()


@dataclass(frozen=True)
class RawFrame:
    """A copy of a buffer. None stands for what the producer does not tell."""

    data: bytes = b""
    is_complete: bool = True
    pixel_format: str | None = None
    rows: int | None = None
    columns: int | None = None
    line_padding: int = 0
    byte_order: Literal["little", "big"] | None = None


class Link(Protocol):
    """One camera. All calls come from one thread, and raise `DeviceLostError` once the camera is gone."""

    def open(self) -> str:
        """Return the camera's maker, model and serial number."""

    def close(self) -> None:
        """Never raises, and is harmless after an `open` that failed."""

    def abort(self) -> None:
        """End a call that hangs. Unlike the others, it comes from another thread. Harmless after `close`."""

    def describe(self, name: str) -> Feature | None:
        """None if the camera has no such node, or none in its present state."""

    def write(self, name: str, value: Value) -> None: ...

    def execute(self, name: str) -> None: ...

    def start(self, buffers: int) -> None:
        """Start acquiring into empty buffers."""

    def stop(self) -> None:
        """Stop acquiring and drop every frame, also one on its way. Harmless when stopped."""

    def poll(self, wait_ms: int) -> RawFrame | None:
        """The oldest frame that has arrived, or does within `wait_ms`."""
