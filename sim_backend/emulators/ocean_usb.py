"""The USB side of the USB2000+ spectrometer. Everything is little-endian."""

import errno
import struct
import threading
from collections import deque
from typing import ClassVar

import usb.core

from sim_backend.bench import SimulatedBench
from sim_backend.emulators.ocean import Usb2000Plus
from sim_backend.emulators.usb_bus import UsbDevice

_REPLIES, _SPECTRA = 0x81, 0x82
_TRANSFER_S = 0.001


class OceanUsbEmulator(UsbDevice):
    """Its faults are "lost-reading" (a short frame), "garbled-reply" (a slipped one), "late-reply", "lost-reply",
    "usb-error", and "hang" (a read that blocks in real time until the device is reset).
    """

    kind = "spectrometer"
    ids = (0x2457, 0x101E)
    endpoints: ClassVar = {0x01: 64, _REPLIES: 64, _SPECTRA: 512, 0x86: 512}
    late_s = 1.5
    fpga_major = 2
    saturation_level = 0
    is_high_speed = True

    def __init__(self, bench: SimulatedBench, serial: str = "USB2+H00001") -> None:
        super().__init__(bench)
        self.unit = Usb2000Plus(bench, serial)
        self.is_hanging = threading.Event()
        self._was_reset = threading.Event()
        self._queues: dict[int, deque[tuple[float, bytes]]] = {_REPLIES: deque(), _SPECTRA: deque()}

    def reset(self) -> None:
        super().reset()
        self.unit.reset()
        for queue in self._queues.values():
            queue.clear()
        self._was_reset.set()

    def write(self, data: bytes) -> None:
        unit, number = self.unit, int.from_bytes(data[1:], "little")
        match data[0]:
            case 0x01:
                unit.reset()
            case 0x02:
                unit.set_exposure(number)
            case 0x05 if number == 17:
                self._answer(data + struct.pack("<4xH9x", self.saturation_level))
            case 0x05:
                self._answer(data + unit.slots.get(number, "").encode().ljust(15, b"\0"))
            case 0x09 if not unit.waits_for_pulse:
                self._queue_spectrum()
            case 0x0A:
                unit.trigger_mode = number
            case 0x6B:
                self._answer(struct.pack("<BH", number, self.fpga_major << 12))
            case 0xFE:
                speed = 0x80 * self.is_high_speed
                self._answer(struct.pack("<HIxB6xBx", 2048, unit.exposure_us, unit.trigger_mode, speed))

    def read(self, endpoint: int, size: int, timeout_s: float) -> bytes:
        clock, faults, queue = self.bench.clock, self.bench.faults, self._queues[endpoint]
        if endpoint == _SPECTRA and faults.strikes("hang"):
            self._was_reset.clear()
            self.is_hanging.set()
            self._was_reset.wait()
            raise usb.core.USBError("No such device", errno=errno.ENODEV)
        if not queue or queue[0][0] > clock.now_s() + timeout_s:
            clock.sleep(timeout_s)
            raise self._timed_out()
        ready_s, data = queue.popleft()
        clock.sleep(max(ready_s - clock.now_s(), 0.0))
        if len(data) > size or (endpoint == _SPECTRA and faults.strikes("usb-error")):
            raise usb.core.USBError("Overflow", errno=errno.EOVERFLOW)
        return data

    def _answer(self, data: bytes) -> None:
        self._queues[_REPLIES].append((0.0, data))

    def _queue_spectrum(self) -> None:
        faults = self.bench.faults
        frame = self.unit.spectrum().clip(0, self.saturation_level or None).astype("<u2").tobytes() + b"\x69"
        if faults.strikes("garbled-reply"):
            frame = frame[-513:] + frame[:-513]
        if faults.strikes("lost-reading"):
            frame = frame[:1024]
        takes_s = self.unit.exposure_us / 1e6 + _TRANSFER_S + self.late_s * faults.strikes("late-reply")
        if not faults.strikes("lost-reply"):
            self._queues[_SPECTRA].append((self.bench.clock.now_s() + takes_s, frame))
