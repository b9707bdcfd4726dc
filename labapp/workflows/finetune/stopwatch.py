"""Keeping the whole of a fine-tuning within its minutes, and hearing a cancellation while it does not train."""

import threading
import time
from collections.abc import Iterable, Iterator

from labapp.errors import LabappError
from labapp.progress import reporter


class Stopwatch:
    def __init__(self, minutes: float, cancel: threading.Event | None) -> None:
        self._started_s, self._minutes = time.monotonic(), minutes
        self._hear_cancel = reporter("", None, cancel)
        self._is_preparing = True

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started_s

    def check(self) -> None:
        """Raise if the work is cancelled, or if preparing has used up the time. What is trained is always finished."""
        self._hear_cancel(0, 1)
        if self._is_preparing and self.seconds > 60 * self._minutes:
            raise self._no_time("Give more with --minutes, or fewer scenes.")

    def each[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        """With a `check` before each."""
        for item in items:
            self.check()
            yield item

    def left_for_training_s(self, finishing_s: float) -> float:
        """It ends the preparation."""
        self._is_preparing, needed_s = False, self.seconds + finishing_s
        if needed_s >= 60 * self._minutes:
            raise self._no_time(f"Give more than {1.1 * needed_s / 60:.2f} with --minutes.")
        return 60 * self._minutes - needed_s

    def _no_time(self, remedy: str) -> LabappError:
        return LabappError(f"{self._minutes:g} minutes leave no time to train. {remedy}")
