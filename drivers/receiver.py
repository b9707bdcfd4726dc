"""The bytes that come from a device, cut into the pieces that its protocol asks for."""

from collections.abc import Callable

from drivers.host import Host

_SHORTEST_POLL_S, _LONGEST_POLL_S = 0.001, 0.02
_POLL_SHARE = 0.02
"""Of the time waited so far, so that a long wait costs few looks and is prolonged by little."""


class NoReplyError(Exception):
    """A reply was late, or not what the protocol allows. The driver must get back in step before it asks again."""


class Receiver:
    """`fetch(seconds_left)` returns the bytes that have arrived, if any."""

    def __init__(self, host: Host, fetch: Callable[[float], bytes]) -> None:
        self._host, self._fetch = host, fetch
        self._buffer = bytearray()
        self.allow(0.0)

    def allow(self, seconds: float) -> None:
        """Set one deadline for all that is taken from now on, so that a device that babbles meets it too."""
        self._started_s = self._host.clock.now_s()
        self._deadline_s = self._started_s + seconds
        self._is_overdue = False

    def take(self, count: int) -> bytes:
        while len(self._buffer) < count:
            self._receive()
        taken = bytes(self._buffer[:count])
        del self._buffer[:count]
        return taken

    def take_through(self, ending: bytes) -> bytes:
        while (start := self._buffer.find(ending)) < 0:
            self._receive()
        return self.take(start + len(ending))

    def take_until_quiet(self, quiet_s: float) -> bytes:
        """Take at least one byte, and all that follow it without a pause of `quiet_s`."""
        first, count = self.take(1), -1
        while count < len(self._buffer):
            count = len(self._buffer)
            self._host.wait(quiet_s)
            self._buffer += self._fetch(0)
            if count < len(self._buffer) and self._host.clock.now_s() > self._deadline_s:
                raise NoReplyError("it never stops sending")
        return first + self.take(count)

    def forget(self) -> None:
        self._buffer.clear()

    def _receive(self) -> None:
        if self._is_overdue:
            raise NoReplyError("no reply came in time")
        # A reply that came while this process was held up is still good, so one last look follows the deadline.
        left_s = self._deadline_s - self._host.clock.now_s()
        self._is_overdue = left_s < 0
        if arrived := self._fetch(left_s):
            self._buffer += arrived
        else:
            waited_s = self._host.clock.now_s() - self._started_s
            self._host.wait(min(max(_POLL_SHARE * waited_s, _SHORTEST_POLL_S), _LONGEST_POLL_S))
