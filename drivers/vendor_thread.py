"""Calls into a vendor's library, which may block for ever, made so that they can be cancelled and timed out."""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from drivers.errors import DeviceLostError
from drivers.host import Host

_LOOK_UP_S = 0.02
_PATIENCE_BEHIND_HANG_S = 1.0


class VendorThread:
    """Runs one call at a time. It is a daemon, unlike an executor's thread, so a hung call lets the program end.

    Its deadlines are in real time, on a simulated bench too: a blocked call moves no other clock.
    """

    def __init__(self, host: Host, timeout_s: float, failure: str) -> None:
        self._host = host
        self._timeout_s = timeout_s
        self._failure = failure
        self._abandoned: Future[Any] | None = None
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="vendor library", daemon=True).start()

    def call[Result](self, function: Callable[..., Result], *arguments: object, extra_s: float = 0.0) -> Result:
        """Raise `DeviceLostError(failure)` past the deadline. The arguments live until the call has really ended."""
        self._host.raise_if_cancelled()
        deadline_s = time.monotonic() + self._patience_s() + extra_s
        outcome: Future[Result] = Future()
        try:
            self._jobs.put((outcome, lambda: function(*arguments)))
            while not wait([outcome], _LOOK_UP_S).done:
                self._host.raise_if_cancelled()
                if time.monotonic() > deadline_s:
                    raise DeviceLostError(self._failure)
        except BaseException:
            # A call that is still queued behind a hung one must not reach the device later.
            if not outcome.cancel():
                self._abandoned = outcome
            raise
        return outcome.result()

    def finish(self, release: Callable[[], object] = lambda: None) -> None:
        """Run `release` as the last call, cancelled or not. Behind a hung call it runs once that call returns."""
        outcome: Future[object] = Future()
        self._jobs.put((outcome, release))
        self._jobs.put(None)
        if wait([outcome], self._patience_s()).done:
            outcome.result()

    def _patience_s(self) -> float:
        is_behind_hang = self._abandoned is not None and not self._abandoned.done()
        return min(self._timeout_s, _PATIENCE_BEHIND_HANG_S) if is_behind_hang else self._timeout_s

    def _serve(self) -> None:
        for outcome, function in iter(self._jobs.get, None):
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(function())
                except Exception as error:
                    outcome.set_exception(error)
