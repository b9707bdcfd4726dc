"""A DLPC900 behind hidapi: it turns USB reports back into commands, images and mirrors.

Its faults are "unplug-dmd", "dlpc900-late-reply" (it comes only with the next one) and "dlpc900-hang" (a write blocks
until `unblocked` is set).
"""

import math
import struct
import threading
from collections import deque
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from drivers import Mirrors
from sim_backend.bench import SimulatedBench
from sim_backend.emulators.dlpc900_image import decode_image, pattern_of

_TYPE_CODES = {(768, 1024): 5, (1080, 1920): 1, (1600, 2560): 2}
_REPORT_S = 0.001
_LEAST_EXPOSURE_US = 105
_UNKNOWN_COMMAND, _WRONG_MODE, _BAD_PARAMETER, _BAD_COMPRESSION = 3, 5, 6, 9
_BAD_EXPOSURE, _BAD_PATTERN_NUMBER, _BAD_DEFINITION, _BAD_IMAGE = 14, 15, 16, 17
_STANDBY, _IDLE, _PARK, _LED_POWER, _MODE, _TRIGGER_OUT = 0x0200, 0x0201, 0x0609, 0x1100, 0x1A1B, 0x1A1D


class _RefusalError(Exception):
    """Carries the error code."""


@dataclass(frozen=True)
class Entry:
    exposure_us: int
    dark_us: int
    clears: bool
    image: int
    position: int


class Dlpc900Board:
    """Stands in for hidapi's module and its device. The bench sees the middle of the smallest chip that covers it."""

    def __init__(self, bench: SimulatedBench) -> None:
        self.bench = bench
        rows, columns = bench.settings.dmd_shape
        self.shape = next(shape for shape in _TYPE_CODES if shape[0] >= rows and shape[1] >= columns)
        top, left = (self.shape[0] - rows) // 2, (self.shape[1] - columns) // 2
        self._seen = np.s_[top : top + rows, left : left + columns]
        self.registers = {
            _STANDBY: b"\0",
            _IDLE: b"\0",
            _PARK: b"\0",
            _MODE: b"\0",
            _TRIGGER_OUT: bytes(5),
            _LED_POWER: b"\xff\x01" * 3,
            0x0206: bytes([_TYPE_CODES[self.shape]]),
            0x1A0A: b"\x01",
            0x1A42: struct.pack("<8H", _LEAST_EXPOSURE_US, 304, 394, 823, 1215, 1487, 1998, 4046),
        }
        self.table: dict[int, Entry] = {}
        self.commands: deque[int] = deque(maxlen=10_000)
        self.is_open = False
        self.is_hanging, self.unblocked = threading.Event(), threading.Event()
        self._controllers = 2 if self.shape[1] == 2560 else 1
        self._request = b""
        self._replies: deque[bytes] = deque()
        self._late: list[bytes] = []
        self._error = 0
        self._configuration: tuple[int, int] | None = None
        self._images: dict[tuple[int, int], NDArray[np.uint8]] = {}
        self._uploads: dict[int, tuple[int, int, bytearray]] = {}
        self._start_s = self._end_s = -math.inf

    @property
    def mirrors(self) -> Mirrors | None:
        """The pattern at this moment; None in a dark time, and when no sequence runs."""
        if not self._is_running():
            return None
        entries = self._entries()
        period_us = entries[0].exposure_us + entries[0].dark_us
        number, within_us = divmod((self.bench.clock.now_s() - self._start_s) * 1e6, period_us)
        entry = entries[int(number) % len(entries)]
        return None if entry.clears and within_us >= entry.exposure_us else self._pattern(entry)

    def park_by_itself(self) -> None:
        self.registers[_PARK] = b"\x01"
        self._stop()

    def enumerate(self, vendor_id: int, product_id: int) -> list[dict[str, Any]]:
        if (vendor_id, product_id) != (0x0451, 0xC900) or self.bench.faults.is_unplugged("dmd"):
            return []
        return [{"path": b"1-2:1.%d" % n, "interface_number": n, "serial_number": "LCR2"} for n in (1, 0)]

    def device(self) -> Self:
        return self

    def open_path(self, path: bytes) -> None:
        if self.is_open or path != b"1-2:1.0":
            raise OSError("open failed")
        self.is_open, self._request = True, b""

    def close(self) -> None:
        self.is_open = False

    def write(self, report: bytes) -> int:
        if self.bench.faults.strikes("dlpc900-hang"):
            self.is_hanging.set()
            self.unblocked.wait()
        if self.bench.faults.is_unplugged("dmd") or not self.is_open or len(report) != 65 or report[0] != 0:
            return -1
        self.bench.clock.sleep(_REPORT_S)
        self._request += report[1:]
        flags, sequence, length, command = struct.unpack_from("<BBHH", self._request)
        if len(self._request) >= 4 + length:
            data, self._request = self._request[6 : 4 + length], b""
            self._serve(flags, sequence, command, data)
        return len(report)

    def read(self, max_length: int, timeout_ms: int) -> list[int]:
        if self.bench.faults.is_unplugged("dmd"):
            raise OSError("read error")
        self.bench.clock.sleep(_REPORT_S if self._replies else timeout_ms / 1000)
        return list(self._replies.popleft()[:max_length]) if self._replies else []

    def _serve(self, flags: int, sequence: int, command: int, data: bytes) -> None:
        self.commands.append(command)
        answer, error = b"", 0
        try:
            _require(6 + len(data) <= 512, _BAD_PARAMETER)
            answer = self._answer(command) if flags & 0x80 else self._obey(command, data)
        except _RefusalError as refusal:
            error = refusal.args[0]
        self._error = error
        if flags & 0x40:
            reply = struct.pack("<BBH", flags | 0x20 * bool(error), sequence, len(answer)) + answer
            self._late.append(reply.ljust(64, b"\0"))
            if not self.bench.faults.strikes("dlpc900-late-reply"):
                self._replies.extend(self._late)
                self._late.clear()

    def _answer(self, command: int) -> bytes:
        status = self.registers[_PARK][0] | self._is_running() << 1
        answers = self.registers | {0x0100: bytes([self._error]), 0x1A0C: bytes([status])}
        _require(command in answers, _UNKNOWN_COMMAND)
        return answers[command]

    def _obey(self, command: int, data: bytes) -> bytes:
        _require(command == _STANDBY or self.registers[_STANDBY] == b"\0", _WRONG_MODE)
        if command in self.registers:
            _require(len(data) == len(self.registers[command]), _BAD_PARAMETER)
            _require(command not in (_MODE, _PARK, _TRIGGER_OUT) or not self._is_running(), _WRONG_MODE)
            self.registers[command] = data
            if command in (_PARK, _STANDBY) and data == b"\x01":
                self.park_by_itself()
            return b""
        _require(self.registers[_MODE] == b"\x03" and (command == 0x1A24 or not self._is_running()), _WRONG_MODE)
        match command:
            case 0x1A24 if data == b"\x02":
                self._start()
            case 0x1A24:
                self._stop()
            case 0x1A34:
                self._define(data)
            case 0x1A31:
                self._configure(*struct.unpack("<HI", data))
            case 0x1A2A | 0x1A2C:
                self._begin_image((command - 0x1A2A) // 2, *struct.unpack("<HI", data))
            case 0x1A2B | 0x1A2D:
                self._take_image_data((command - 0x1A2B) // 2, data)
            case _:
                raise _RefusalError(_UNKNOWN_COMMAND)
        return b""

    def _define(self, data: bytes) -> None:
        _require(len(data) == 12 and data[5] & 0b1000_1110 == 0, _BAD_DEFINITION)
        index, exposure_us, dark_us, place = (
            int.from_bytes(data[at:end], "little") for at, end in ((0, 2), (2, 5), (6, 9), (10, 12))
        )
        _require(index < 400, _BAD_PATTERN_NUMBER)
        _require(exposure_us >= _LEAST_EXPOSURE_US, _BAD_EXPOSURE)
        entry, old = Entry(exposure_us, dark_us, bool(data[5] & 1), place & 0x7FF, place >> 11), self.table.get(index)
        if old is None or (old.image, old.position) != (entry.image, entry.position):
            self._images.clear()
        self.table[index], self._configuration = entry, None

    def _configure(self, count: int, to_show: int) -> None:
        _require(count > 0 and all(index in self.table for index in range(count)), _BAD_PATTERN_NUMBER)
        if count != len(self.table):
            self.table, self._images = {index: self.table[index] for index in range(count)}, {}
        self._configuration = count, to_show

    def _begin_image(self, controller: int, index: int, size: int) -> None:
        _require(self._configuration is not None, _BAD_DEFINITION)
        _require(index < 18 and controller < self._controllers, _BAD_IMAGE)
        # An image overwrites the memory of those below it, which is why the highest goes first.
        self._images = {key: image for key, image in self._images.items() if key[0] != controller or key[1] > index}
        self._uploads[controller] = index, size, bytearray()

    def _take_image_data(self, controller: int, data: bytes) -> None:
        _require(controller in self._uploads, _BAD_IMAGE)
        _require(int.from_bytes(data[:2], "little") == len(data) - 2, _BAD_PARAMETER)
        index, size, received = self._uploads[controller]
        received += data[2:]
        if len(received) >= size:
            del self._uploads[controller]
            try:
                image = decode_image(bytes(received))
            except ValueError as error:
                raise _RefusalError(_BAD_COMPRESSION) from error
            _require(image.shape[1:] == (self.shape[0], self.shape[1] // self._controllers), _BAD_IMAGE)
            self._images[controller, index] = image

    def _start(self) -> None:
        _require(self.registers[_PARK] == self.registers[_IDLE] == b"\0", _WRONG_MODE)
        if self._configuration is None:
            raise _RefusalError(_BAD_DEFINITION)
        entries, (count, to_show) = self._entries(), self._configuration
        needed = {(controller, entry.image) for entry in entries for controller in range(self._controllers)}
        _require(needed <= self._images.keys(), _BAD_IMAGE)
        period_us = entries[0].exposure_us + entries[0].dark_us
        self._start_s = self.bench.clock.now_s()
        self._end_s = self._start_s + to_show * period_us / 1e6 if to_show else math.inf
        pulse_ends_early = struct.unpack("<Bhh", self.registers[_TRIGGER_OUT])[2] < 0
        if to_show and (entries[0].dark_us or pulse_ends_early):
            patterns = (self._pattern(entries[number % count])[self._seen] for number in range(to_show))
            self.bench.play(patterns, period_us / 1000)
        else:
            self.bench.set_mirrors(self._pattern(entries[0])[self._seen])

    def _stop(self) -> None:
        self._end_s = -math.inf
        is_parked = self.registers[_PARK] != b"\0"
        self.bench.set_mirrors(None if is_parked else np.zeros(self.bench.settings.dmd_shape, bool))

    def _is_running(self) -> bool:
        is_running = self.bench.clock.now_s() < self._end_s
        if not is_running:
            self.bench.catch_up()  # Its patterns are drawn late, from images that the next command may replace.
        return is_running

    def _entries(self) -> list[Entry]:
        return [self.table[index] for index in range(len(self.table))]

    def _pattern(self, entry: Entry) -> Mirrors:
        halves = (self._images[controller, entry.image] for controller in range(self._controllers))
        return np.hstack([pattern_of(half, entry.position) for half in halves])


def _require(condition: bool, code: int) -> None:
    if not condition:
        raise _RefusalError(code)
