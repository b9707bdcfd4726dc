"""The USB2000+ spectrometer, and its RS-232 port."""

import struct
from collections import deque

import numpy as np
from numpy.typing import NDArray

from sim_backend.bench import SimulatedBench
from sim_backend.emulators.byte_device import ByteDevice

_STX, _ACK, _NAK = b"\x02", b"\x06", b"\x15"
_PROMPT = b"\n\r> "
_BAUD_RATES = {0: 2400, 1: 4800, 2: 9600, 3: 19200, 4: 38400, 6: 115200}
_WORD_LIMITS = {"A": 5000, "B": 15, "G": 1, "P": 4, "T": 4, "k": 1}
_REQUEST_BYTES = {"a": 2, "b": 2, "?": 2, "K": 3, "i": 5} | dict.fromkeys(_WORD_LIMITS, 3)


class Usb2000Plus:
    """It runs freely, so each request gets the spectrum that began at the request before; at "stale-reading", the one
    before that. `afterglow` is the share of each spectrum that stays for the next.
    """

    afterglow = 0.0

    def __init__(self, bench: SimulatedBench, serial: str = "USB2+H00001") -> None:
        self.bench = bench
        sensor = bench.line_sensor
        numbers = dict(enumerate(sensor.wavelength_coefficients, 1)) | dict(enumerate(sensor.nonlinearity, 6))
        self.slots = {0: serial, 14: str(len(sensor.nonlinearity) - 1)}
        self.slots |= {slot: f"{number:.6e}" for slot, number in numbers.items()}
        self._spectra: deque[NDArray[np.uint16]] = deque([np.zeros(2048, np.uint16)] * 3, maxlen=3)
        self.reset()

    def reset(self) -> None:
        self.exposure_us, self.trigger_mode = 10_000, 0

    def set_exposure(self, exposure_us: int) -> bool:
        if is_valid := 1000 <= exposure_us <= 65_000_000:
            self.exposure_us = exposure_us
        return is_valid

    @property
    def waits_for_pulse(self) -> bool:
        """No cable leads to its trigger input."""
        return self.trigger_mode >= 2

    def spectrum(self) -> NDArray[np.uint16]:
        counts = self.bench.expose_spectrometer(self.exposure_us / 1000)
        if self.afterglow:
            glow = self.afterglow * (self._spectra[-1] - float(self._spectra[-1][:21].mean()))
            counts = np.clip(counts + glow, 0, 65535).astype(np.uint16)
        self._spectra.append(counts)
        return self._spectra[0 if self.bench.faults.strikes("stale-reading") else 1]


class OceanSerialEmulator(ByteDevice):
    """At "lost-reading" a frame breaks off. At 115200 baud, a byte that follows hard on another is lost."""

    kind = "spectrometer"
    acknowledges_rate_change = True

    def __init__(self, bench: SimulatedBench) -> None:
        super().__init__(bench, 9600)
        self.unit = Usb2000Plus(bench)
        self.power_up()

    def power_up(self) -> None:
        self.unit.reset()
        self.baud_rate, self.is_ascii = 9600, False
        self.words = dict.fromkeys(_WORD_LIMITS, 0) | {"A": 1}
        self._request = bytearray()
        self._old_rate: int | None = None
        self._new_rate: tuple[float, int] | None = None

    def write(self, data: bytes) -> None:
        super().write(data[:1] if self.baud_rate == 115200 else data)

    def _work(self) -> None:
        if self._new_rate and self._now_s >= self._new_rate[0]:
            self._old_rate, self.baud_rate, self._new_rate = self.baud_rate, self._new_rate[1], None

    def _receive(self, byte: int) -> None:
        self._request.append(byte)
        request = bytes(self._request)
        if self.is_ascii:
            self._transmit(request[-1:])
            if request == b"bB" or request.endswith(b"\n"):
                self._request.clear()
                self._obey_ascii(request)
        elif len(request) == _REQUEST_BYTES.get(chr(request[0]), 1):
            self._request.clear()
            self._obey(chr(request[0]), request[1:])

    def _obey_ascii(self, request: bytes) -> None:
        if request == b"bB":
            self.is_ascii = False
            self._transmit(_ACK + _PROMPT)
        elif request.startswith(b"?x") and request[2:-1].isdigit():
            self._transmit(b"\r" + _ACK + self.unit.slots.get(int(request[2:]), "").encode() + b" " + _PROMPT)
        else:
            self._transmit(_NAK + _PROMPT)

    def _obey(self, letter: str, data: bytes) -> None:
        number = int.from_bytes(data)
        old_rate, self._old_rate = self._old_rate, None
        match letter:
            case "K" if _BAUD_RATES.get(number) == self.baud_rate:
                self._transmit(_ACK)
            case _ if old_rate:  # a change of rate that is not confirmed is undone
                self.baud_rate = old_rate
            case "K" if number in _BAUD_RATES:
                self._new_rate = (self._now_s + 0.05, _BAUD_RATES[number])
                self._transmit(_ACK * self.acknowledges_rate_change)
            case "a" | "b" if data == letter.upper().encode():
                self.is_ascii = letter == "a"
                self._transmit(_ACK)
            case "v":
                self._transmit(_ACK + struct.pack(">H", 3001))
            case "i" if self.unit.set_exposure(number):
                self._transmit(_ACK)
            case "?" if data == b"i":
                self._transmit(_ACK + struct.pack(">I", self.unit.exposure_us))
            case "S":
                self._send_spectrum()
            case _ if number <= _WORD_LIMITS.get(letter, -1):
                self.words[letter] = number
                self.unit.trigger_mode = self.words["T"]
                self._transmit(_ACK)
            case _:
                self._transmit(_NAK)

    def _send_spectrum(self) -> None:
        if self.unit.waits_for_pulse:
            return
        pixels = self.unit.spectrum()
        header = struct.pack(
            ">7H", 0xFFFF, self.words["A"] > 1, self.words["A"], self.unit.exposure_us // 1000, 0, 0, 0
        )
        ending = struct.pack(">2H", 0xFFFD, sum(pixels.tolist()) & 0xFFFF)[: 4 if self.words["k"] else 2]
        frame = _STX + header + pixels.astype(">u2").tobytes() + ending
        self._reply(frame[:1000] if self.bench.faults.strikes("lost-reading") else frame, self.unit.exposure_us / 1e6)
