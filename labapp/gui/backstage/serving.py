"""A worker process: it runs one job at a time, and listens for the window meanwhile."""

import os
import pkgutil
import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from labapp.gui.messages import Failure, Place, Step

if TYPE_CHECKING:
    from labapp.progress import Progress

at_exit = ExitStack()
"""It is unwound when the worker ends, also if that is because the window died."""

_PROGRESS_PERIOD_S = 0.1
_NICENESS = {"compute": 5, "training": 10}
_BELOW_NORMAL_PRIORITY_CLASS = 0x4000


class Task:
    """A running job's line to the window."""

    def __init__(self, send: Callable[[str, Any], None]) -> None:
        self.cancel, self.answered = threading.Event(), threading.Event()
        self.steering: deque[dict[str, Any]] = deque(maxlen=1)
        self._send = send
        self._stage, self._due_s = "", 0.0
        self._points: list[dict[str, float]] = []

    def progress(self, progress: Progress) -> None:
        """Ten a second, each with the mean of the curves' points since the last."""
        self._points.append(dict(progress.curves))
        if progress.stage != self._stage or progress.done == progress.total or time.monotonic() >= self._due_s:
            columns = {name: [each[name] for each in self._points if name in each] for name in progress.curves}
            means = {name: sum(values) / len(values) for name, values in columns.items()}
            self._send("step", Step(progress.stage, int(progress.done), int(progress.total), means))
            self._stage, self._due_s, self._points = progress.stage, time.monotonic() + _PROGRESS_PERIOD_S, []

    def stream(self, item: Any) -> None:
        """The window sees only the newest."""
        self._send("item", item)

    def steered(self) -> dict[str, Any] | None:
        return self.steering.pop() if self.steering else None

    def ask(self, text: str) -> None:
        from drivers import CancelledError

        self.answered.clear()
        self._send("question", text)
        while not self.answered.wait(0.02):
            if self.cancel.is_set():
                raise CancelledError("Cancelled.")


def serve(connection: Connection, place: Place) -> None:
    _give_way(place)
    lock, jobs = threading.Lock(), SimpleQueue[tuple[Task, str, dict[str, Any]] | None]()

    def send(kind: str, payload: Any) -> None:
        with lock, suppress(OSError):  # If the window is gone, the listener ends the work.
            connection.send((kind, payload))

    task = Task(send)

    def end(*_: object) -> None:
        task.cancel.set()
        jobs.put(None)

    def listen() -> None:
        nonlocal task
        with suppress(EOFError, OSError):
            for kind, payload in iter(connection.recv, None):
                if kind == "job":
                    task = Task(send)
                    jobs.put((task, payload[0], payload[1]))
                elif kind == "steer":
                    task.steering.append(payload)
                elif kind == "aside":
                    outcome, result = _outcome(task, *payload)
                    if outcome == "failed":
                        send("trouble", result)
                else:
                    (task.cancel if kind == "cancel" else task.answered).set()
        end()

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The window hears the same Ctrl-C, and closes in good order.
    signal.signal(signal.SIGTERM, end)
    threading.Thread(target=listen, daemon=True).start()
    with at_exit:
        for job in iter(jobs.get, None):
            send(*_outcome(*job))


def _outcome(task: Task, target: str, arguments: dict[str, Any]) -> tuple[str, Any]:
    try:
        return "done", pkgutil.resolve_name(f"{__package__}.{target}")(task, **arguments)
    except Exception as error:
        return "failed", _failure(error)


def _failure(error: Exception) -> Failure:
    from drivers import CancelledError, DeviceLostError
    from labapp.cli.console import explain

    notes = getattr(error, "__notes__", [])
    try:
        text = " ".join([explain(error)[0], *notes])
    except Exception:
        text = f"labapp has a fault of its own ({type(error).__name__}: {error}). Copy the details, and report them."
        return Failure("fault", " ".join([text, *notes]), "".join(traceback.format_exception(error)))
    if isinstance(error, CancelledError | DeviceLostError):
        return Failure("cancelled" if isinstance(error, CancelledError) else "lost", text)
    return Failure("refused", text, choices=tuple(getattr(error, "choices", ())))


def _give_way(place: Place) -> None:
    """Arithmetic yields to the bench and the window, and training leaves them a core."""
    if place == "training":
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.process_cpu_count() or 1) - 1)))
    if place not in _NICENESS:
        return
    if sys.platform == "win32":
        import ctypes

        ctypes.windll.kernel32.SetPriorityClass(ctypes.c_void_p(-1), _BELOW_NORMAL_PRIORITY_CLASS)
    else:
        os.nice(_NICENESS[place])
