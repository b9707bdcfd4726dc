"""The window's end of a worker process.

Processes, and not threads: a fit, an import or a vendor's library can hold Python's lock for seconds, or crash.
"""

import atexit
import multiprocessing
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from PySide6.QtCore import QObject, Signal

from labapp.gui.backstage.serving import serve
from labapp.gui.calls import Call
from labapp.gui.messages import Failure, Place, Step

PROCESSES: Any = multiprocessing.get_context("spawn")
"""A process with Qt's threads cannot be forked safely."""

_DIED = Failure(
    "died", "The work ended abruptly, as it does when memory runs out. Close other programs, and try again."
)
_BENCH_DIED = Failure(
    "lost",
    "The bench's process ended abruptly, as it does when a driver crashes. Finished frames are kept. Check the shutter "
    "and the DMD by hand, or reconnect.",
)


def ignore(_: Any) -> None:
    pass


@dataclass(eq=False)
class Job:
    target: str
    """`module:function` in `backstage`. It takes a `Task`, then `arguments`."""
    arguments: dict[str, Any] = field(default_factory=dict)
    title: str | None = None
    """None for a quick one that the user need not see."""
    on_done: Callable[[Any], None] = ignore
    on_item: Callable[[Any], None] = ignore
    on_step: Callable[[Step], None] = ignore
    on_failure: Callable[[Failure], None] = ignore
    on_choice: Callable[[str], object] | None = None
    """It tries again with the one of a failure's `choices` that the user picks."""
    call: Call | None = None
    step: Step | None = None
    question: str | None = None
    is_cancelled: bool = False
    _pace: tuple[float, int] | None = None

    @property
    def is_live(self) -> bool:
        """It goes on until it is cancelled, keeps nothing, and gives way to any other work."""
        return self.call is not None and self.call.is_live

    def advance(self, step: Step) -> None:
        if self._pace is None or self.step is None or step.stage != self.step.stage or step.done < self.step.done:
            self._pace = time.monotonic(), step.done
        self.step = step
        self.on_step(step)

    def answered(self) -> None:
        self.question = self._pace = None  # The operator's time says nothing of the bench's.

    def seconds_left(self) -> float | None:
        """Of the present stage."""
        if self.step is None or self._pace is None or self.step.done <= self._pace[1]:
            return None
        return (
            (time.monotonic() - self._pace[0]) * (self.step.total - self.step.done) / (self.step.done - self._pace[1])
        )


class Worker(QObject):
    """It starts with its first job, and again after a crash."""

    changed = Signal()
    advanced = Signal()
    troubled = Signal(object)
    died = Signal()
    _received = Signal(str, object)

    def __init__(self, place: Place) -> None:
        super().__init__()
        self.place = place
        self.jobs: list[Job] = []
        """The running one, then those that wait."""
        self.process: BaseProcess | None = None
        self._running: Job | None = None
        self._is_ending = False
        self._newest: deque[Any] = deque(maxlen=1)
        self._received.connect(self._handle)

    def submit(self, job: Job) -> None:
        self.jobs.append(job)
        self._go_on()

    def cancel(self, job: Job) -> None:
        job.is_cancelled, job.question = True, None
        if job is self._running:
            self.tell("cancel")
        elif job in self.jobs:
            self.jobs.remove(job)
        self.changed.emit()

    def tell(self, kind: str, payload: Any = None) -> None:
        if self.process is not None:
            with suppress(OSError):  # Its death is on its way here.
                self._connection.send((kind, payload))

    def end(self) -> None:
        """Once the jobs are through."""
        self._is_ending = True
        self._go_on()

    def _dismiss(self) -> None:
        """Have it cancel its job, leave the bench safe and end."""
        if self.process is not None:
            with suppress(OSError):
                self._connection.send(None)

    def _go_on(self) -> None:
        if self._running is None and self.jobs:
            if self.process is None:
                self._start()
            self._running = self.jobs[0]
            self.tell("job", (self._running.target, self._running.arguments))
        elif self._is_ending and not self.jobs:
            self._dismiss()
        self.changed.emit()

    def _start(self) -> None:
        self._connection, theirs = PROCESSES.Pipe()
        self.process = process = PROCESSES.Process(target=serve, args=(theirs, self.place), name=f"labapp {self.place}")
        process.start()
        theirs.close()
        atexit.register(self._dismiss)  # However Python ends, it waits for its children.
        threading.Thread(target=self._listen, args=(self._connection, process), daemon=True).start()

    def _listen(self, connection: Connection, process: BaseProcess) -> None:
        with suppress(EOFError, OSError):
            while True:
                kind, payload = connection.recv()
                if kind == "item":  # Slow drawing must build no backlog.
                    self._newest.append(payload)
                self._received.emit(kind, None if kind == "item" else payload)
        process.join()
        self._received.emit("gone", None)

    def _handle(self, kind: str, payload: Any) -> None:
        job = self._running
        if kind == "gone":
            atexit.unregister(self._dismiss)
            self._connection.close()
            self.process = None
            if not self._is_ending:
                self.died.emit()
            self._finish("failed", _BENCH_DIED if self.place == "bench" else _DIED)
        elif kind == "trouble":
            self.troubled.emit(payload)
        elif kind in ("done", "failed"):
            self._finish(kind, payload)
        elif kind == "item" and self._newest and job is not None:
            job.on_item(self._newest.pop())
        elif kind == "step" and job is not None:
            job.advance(payload)
            self.advanced.emit()
        elif kind == "question" and job is not None and not job.is_cancelled:
            job.question = payload
            self.changed.emit()

    def _finish(self, kind: str, payload: Any) -> None:
        job, self._running = self._running, None
        try:
            if job is not None:
                self.jobs.remove(job)
                (job.on_done if kind == "done" else job.on_failure)(payload)
        finally:
            self._go_on()
