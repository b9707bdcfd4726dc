"""Time that passes only when somebody waits."""

from collections.abc import Callable

from drivers import Clock


class VirtualClock(Clock):
    def __init__(self) -> None:
        self._now_s = 0.0
        self.watchers: list[Callable[[], None]] = []
        """Called before and after time moves. An emulator works here, so that no deadline can outrun it."""

    def now_s(self) -> float:
        return self._now_s

    def sleep(self, seconds: float) -> None:
        for watch in self.watchers:
            watch()
        self._now_s += seconds
        for watch in self.watchers:
            watch()
