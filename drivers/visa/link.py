"""A VISA connection on which a late reply never answers the next query."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from drivers.errors import InstrumentError, OpenError, ReadingLostError
from drivers.host import Host
from drivers.receiver import NoReplyError, Receiver
from drivers.visa.session import VisaSession
from drivers.visa.settings import Dialect, VisaSettings

_TRIES = 3
_BITS_PER_BYTE = 11


class VisaLink:
    """Replies come in order. So after a timeout or a cancellation it sends a marker query, and drops everything up
    to the marker's reply. Two markers take turns, so a late reply to one is never taken for the next.
    """

    def __init__(self, settings: VisaSettings, host: Host, dialect: Dialect) -> None:
        self._settings, self._host, self._dialect = settings, host, dialect
        self._session = VisaSession(settings, host, dialect)
        self.name = self._session.name
        self._receiver = Receiver(host, self._session.fetch)
        self._is_in_step = False
        self._markers = list(dialect.markers)
        self._busy_until_s = 0.0

    def close(self) -> None:
        self._session.close()

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        """A failure inside the block closes the link, and counts as a failure to open."""
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, InstrumentError):
                raise OpenError(str(error)) from error
            raise

    def send(self, *commands: str) -> None:
        """Return once commands that have no reply have crossed the cable."""
        text = self._session.write(*commands)
        self._host.wait(self.transfer_s(len(text)))

    def ask[Result](self, *commands: str, parse: Callable[[str], Result], takes_s: float = 0.0) -> Result:
        """Send commands, of which the last has a reply. If it is late or garbled, send them all again."""
        for _ in range(_TRIES):
            try:
                return self.ask_once(*commands, parse=parse, takes_s=takes_s)
            except NoReplyError as error:
                failure = error
                self.get_in_step()
        raise ReadingLostError(
            f"The {self.name} is there, but failed to answer {commands[-1]} {_TRIES} times in a row ({failure}). "
            "Check its cable, or raise timeout_s."
        ) from failure

    def ask_once[Result](self, *commands: str, parse: Callable[[str], Result], takes_s: float = 0.0) -> Result:
        """Like `ask`, but raises `NoReplyError`."""
        self._begin(commands, takes_s)
        # Some devices echo what they are sent, and the last marker may have been sent more than once.
        while (line := self._line()) in commands or re.fullmatch(self._markers[1].reply, line):
            pass
        try:
            reply = parse(line)
        except ValueError as error:
            raise NoReplyError(f"it said {line[:40]!r}") from error
        self._is_in_step = True
        return reply

    def ask_block(self, query: str, size: int, takes_s: float) -> bytes:
        """Ask once for a binary block of `size` bytes, whose header is `#`, a digit count, and the size."""
        self._begin((query,), takes_s + self.transfer_s(size))
        lead = re.fullmatch(rb"#([1-9])", self._receiver.take(2))
        if lead is None or self._receiver.take(int(lead[1])).lstrip(b"0") != b"%d" % size:
            raise NoReplyError("the block of readings has the wrong size")
        block = self._receiver.take(size)
        if self._line():
            raise NoReplyError("the block of readings is too long")
        self._is_in_step = True
        return block

    def abort(self, *commands: str) -> None:
        """End what the device is busy with, by a device clear and these commands."""
        self._is_in_step = False
        self._session.clear(self._busy_s)
        self.send(*commands)
        self._busy_until_s = 0.0

    def get_in_step(self) -> str:
        """Return the marker's reply. On a new connection, that is the dialect's first marker."""
        self._is_in_step = False
        self._session.clear(self._busy_s)
        marker = self._markers[0]
        for _ in range(_TRIES):
            self._session.write(*self._dialect.serial_greeting * self._session.is_serial, marker.query)
            self._receiver.allow(self._busy_s + self._settings.timeout_s)
            with suppress(NoReplyError):
                while not re.fullmatch(marker.reply, line := self._line()):
                    pass
                self._markers.reverse()
                self._is_in_step = True
                return line
            # Half a line, left by a device that was cut off, would spoil the next.
            self._receiver.forget()
        raise self._session.lost("does not answer")

    def transfer_s(self, byte_count: int) -> float:
        return byte_count * _BITS_PER_BYTE / self._settings.baud_rate if self._session.is_serial else 0.0

    @property
    def _busy_s(self) -> float:
        """How much longer the device may work on a query whose reply nobody waits for."""
        return max(self._busy_until_s - self._host.clock.now_s(), 0.0)

    def _begin(self, commands: tuple[str, ...], takes_s: float) -> None:
        if not self._is_in_step:
            self.get_in_step()
        self._is_in_step = False
        self._busy_until_s = self._host.clock.now_s() + takes_s
        text = self._session.write(*commands)
        self._receiver.allow(takes_s + self.transfer_s(len(text)) + self._settings.timeout_s)

    def _line(self) -> str:
        return self._receiver.take_through(b"\n").decode("ascii", "replace").strip()
