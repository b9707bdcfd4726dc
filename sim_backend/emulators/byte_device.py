"""A device that exchanges bytes, in the bench's time. It has no thread: its cable asks it to catch up."""

import math
from collections import deque
from dataclasses import dataclass
from typing import ClassVar

from sim_backend.bench import SimulatedBench


@dataclass
class _Transmission:
    start_s: float
    data: bytes
    is_held_up: bool
    sent: int = 0


class ByteDevice:
    """It knows the faults "unplug-<kind>" (silence), "late-reply", "lost-reply" and "garbled-reply"."""

    kind: ClassVar[str]
    late_s = 4.0
    """By how much a late reply is late."""

    def __init__(self, bench: SimulatedBench, baud_rate: int, bits_per_byte: int = 10) -> None:
        self.bench = bench
        self.baud_rate = baud_rate
        self._bits_per_byte = bits_per_byte
        self._incoming: deque[tuple[float, int]] = deque()
        self._outgoing: deque[_Transmission] = deque()

    def write(self, data: bytes) -> None:
        """Put bytes on the cable to the device."""
        if not self.bench.faults.is_unplugged(self.kind):
            start_s = max(self._now_s, self._incoming[-1][0] if self._incoming else 0.0)
            self._incoming.extend((start_s + (n + 1) * self._byte_s, byte) for n, byte in enumerate(data))

    def read(self) -> bytes:
        """Catch up with the clock, and return the bytes that have come from the device meanwhile."""
        self._work()
        while self._incoming and self._incoming[0][0] <= self._now_s:
            self._receive(self._incoming.popleft()[1])
        arrived = b""
        while self._outgoing and (first := self._outgoing[0]).start_s < self._now_s:
            due = math.floor((self._now_s - first.start_s) / self._byte_s)
            arrived, first.sent = arrived + first.data[first.sent : due], due
            if due < len(first.data):
                break
            self._outgoing.popleft()
        return b"" if self.kind in self.bench.faults.unplugged else arrived

    def _receive(self, byte: int) -> None:
        raise NotImplementedError

    def _work(self) -> None:
        """Do whatever has come due without a new byte."""

    def _reply(self, data: bytes, after_s: float = 0.0) -> None:
        faults = self.bench.faults
        if faults.strikes("garbled-reply"):
            middle = len(data) // 2
            data = data[:middle] + bytes([data[middle] ^ 0x80]) + data[middle + 1 :]
        if not faults.strikes("lost-reply"):
            is_late = faults.strikes("late-reply")
            self._transmit(data, after_s + is_late * self.late_s, is_held_up=is_late)

    def _transmit(self, data: bytes, after_s: float = 0.0, *, is_held_up: bool = False) -> None:
        last = self._outgoing[-1] if self._outgoing else None
        free_s = last.start_s + len(last.data) * self._byte_s if last else 0.0
        self._outgoing.append(_Transmission(max(self._now_s + after_s, free_s), data, is_held_up))

    def _drop_output(self) -> None:
        """A late reply is held up in an adapter, where a device clear does not reach it."""
        self._outgoing = deque(transmission for transmission in self._outgoing if transmission.is_held_up)

    @property
    def _now_s(self) -> float:
        return self.bench.clock.now_s()

    @property
    def _byte_s(self) -> float:
        return self._bits_per_byte / self.baud_rate


class TextDevice(ByteDevice):
    """Takes one command a line, and keeps them waiting while it is busy. `log` holds those that it has carried out."""

    def __init__(self, bench: SimulatedBench, baud_rate: int, bits_per_byte: int = 10) -> None:
        super().__init__(bench, baud_rate, bits_per_byte)
        self.log: deque[str] = deque(maxlen=1000)
        self._line = bytearray()
        self._waiting: deque[str] = deque()
        self._busy_until_s = 0.0

    def _receive(self, byte: int) -> None:
        if byte != ord("\n"):
            self._line.append(byte)
            return
        self._waiting.append(self._line.decode("ascii", "replace").strip().upper())
        self._line.clear()
        self._work()

    def _work(self) -> None:
        while self._waiting and not self._is_busy():
            self.log.append(line := self._waiting.popleft())
            header, _, argument = line.partition(" ")
            self._execute(header, argument)

    def _is_busy(self) -> bool:
        return self._now_s < self._busy_until_s

    def _execute(self, header: str, argument: str) -> None:
        raise NotImplementedError
