"""How workflows report progress and learn that they are cancelled."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from drivers.errors import CancelledError


@dataclass(frozen=True)
class Progress:
    stage: str
    done: int
    total: int
    curves: Mapping[str, float] = field(default_factory=dict)
    """While training: the latest point of each curve, by name."""


OnProgress = Callable[[Progress], None]


def reporter(stage: str, progress: OnProgress | None, cancel: threading.Event | None) -> Callable[[int, int], None]:
    """Make the `(done, total)` callback of one stage. It raises `CancelledError` once `cancel` is set."""

    def report(done: int, total: int) -> None:
        if cancel is not None and cancel.is_set():
            raise CancelledError("Cancelled.")
        if progress is not None:
            progress(Progress(stage, done, total))

    return report
