"""The USB2000+ over RS-232. Words are 16 bits, high byte first."""

import struct
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from pydantic import Field

from drivers.errors import DeviceLostError, MissingLibraryError, OpenError
from drivers.ocean.spectrometer import TRIES, Counts, OceanSpectrometer
from drivers.receiver import NoReplyError, Receiver

_STX, _ACK = b"\x02", b"\x06"
_PROMPT = b"\n\r> "
_BAUD_CODES = {9600: 2, 19200: 3, 38400: 4, 115200: 6}
_PIXELS = 2048
_HEADER = struct.Struct(">HH8xH")
"""Start word, size flag and pixel mode. Sources differ on the four words between, so they are not checked."""
_FRAME_BYTES = 4115
_QUIET_S = 0.1
_PROBE_S = 0.5


class OceanSerial(OceanSpectrometer):
    class Settings(OceanSpectrometer.Settings):
        port: str = Field(min_length=1)
        baud_rate: Literal[9600, 19200, 38400, 115200] = 115200
        byte_gap_ms: float = Field(default=2.0, ge=0, le=100)
        checksum: bool = True

    settings: Settings
    _port: Any = None

    @property
    def _name(self) -> str:
        return f"Ocean spectrometer on {self.settings.port}"

    def _connect(self) -> None:
        try:
            import serial
        except ImportError as error:
            raise MissingLibraryError(f"The {self._name} needs pyserial. Run: pip install pyserial") from error
        try:
            self._port = serial.Serial(self.settings.port, timeout=0, write_timeout=_PROBE_S, exclusive=True)
        except (OSError, ValueError) as error:
            raise OpenError(
                f"Cannot open the {self._name} ({error}). Check `port`, your permission to use it (on Linux, the "
                "group dialout), and that it is not in use."
            ) from error
        self._receiver = Receiver(self.host, self._fetch)
        self._running_ms = 0.0
        self._find_device()
        if self.settings.wavelength_coefficients:
            self._identity = f"USB2000+ on {self.settings.port}"
            self._calibrate(np.zeros(_PIXELS), ())
        else:
            self._read_calibration()
        self._set_up()

    def _recover(self) -> None:
        # Replies come in order, so nothing is under way once the version has come and the line is quiet.
        self._receiver.allow(self._spectrum_s)
        with suppress(NoReplyError):
            self._send(b"v")
            while not self._receiver.take_until_quiet(_QUIET_S).endswith(self._version_reply):
                pass
        # It may also have lost its power for a moment, and with it the baud rate and every setting.
        self._find_device()
        self._set_up()
        self._send_exposure(round(1000 * self._exposure_ms))

    def _close(self) -> None:
        port, self._port = self._port, None
        if port is not None:
            port.close()

    def _send_exposure(self, exposure_us: int) -> int:
        self._command(b"i" + struct.pack(">I", exposure_us))
        self._command(b"?i")
        return int.from_bytes(self._receiver.take(4))

    def _acquire(self) -> Counts:
        self._send(b"S")
        self._receiver.allow(self._spectrum_s)
        if self._receiver.take(1) != _STX or _HEADER.unpack(self._receiver.take(_HEADER.size)) != (0xFFFF, 0, 0):
            raise NoReplyError("the reply is not a plain spectrum")
        # A pixel can equal either marker, so the frame is read by its length.
        words = np.frombuffer(self._receiver.take(2 * (_PIXELS + 1 + self.settings.checksum)), ">u2")
        if words[_PIXELS] != 0xFFFD:
            raise NoReplyError("the spectrum lacks its end mark")
        if self.settings.checksum and words[-1] != checksum(words[:_PIXELS]):
            raise NoReplyError("the checksum is wrong; if it always is, set checksum = false")
        self._running_ms = self._exposure_ms
        return words[:_PIXELS].astype(np.float64)

    @property
    def _spectrum_s(self) -> float:
        exposures_s = (self._running_ms + self._exposure_ms) / 1000
        return exposures_s + 10 * _FRAME_BYTES / self._port.baudrate + self.settings.timeout_s

    def _find_device(self) -> None:
        """Leave it in binary mode, at whichever rate it was left."""
        for baud_rate in 2 * list(dict.fromkeys([self.settings.baud_rate, *_BAUD_CODES])):
            self._set_port_rate(baud_rate)
            with suppress(NoReplyError):
                self._enter_binary_mode()
                return
        raise DeviceLostError(
            f"The {self._name} does not answer at any baud rate. It is probably unplugged or has no power: "
            "check its cable and supply."
        )

    def _enter_binary_mode(self) -> None:
        # Units answer this with an ACK, an echo or a prompt, in some order. The version confirms it.
        self._send(b"bB")
        self._receiver.allow(_PROBE_S)
        self._receiver.take_until_quiet(_QUIET_S)
        self._send(b"v")
        self._receiver.allow(_PROBE_S)
        reply = self._receiver.take_until_quiet(_QUIET_S)
        if len(reply) != 3 or not reply.startswith(_ACK):
            raise NoReplyError("it does not tell its version")
        self._version_reply = reply

    def _set_up(self) -> None:
        for _ in range(TRIES):
            if self._port.baudrate != self.settings.baud_rate:
                self._change_rate()
        if self._port.baudrate != self.settings.baud_rate:
            raise OpenError(
                f"The {self._name} does not take baud_rate = {self.settings.baud_rate}. Choose a lower one."
            )
        # One scan, no smoothing, no compression, every pixel.
        for letter, word in {b"A": 1, b"B": 0, b"G": 0, b"P": 0, b"k": self.settings.checksum}.items():
            self._command(letter + struct.pack(">H", word))
        try:
            self._command(b"T" + struct.pack(">H", self.settings.trigger_mode))
        except _RefusedError:
            mode = self.settings.trigger_mode
            raise OpenError(f"The {self._name} refuses trigger_mode = {mode} over RS-232. Choose 0 to 4.") from None

    def _change_rate(self) -> None:
        request = b"K" + struct.pack(">H", _BAUD_CODES[self.settings.baud_rate])
        # Some units change their rate without the first ACK.
        with suppress(NoReplyError):
            self._command(request, _PROBE_S)
        self.host.wait(_QUIET_S)
        self._set_port_rate(self.settings.baud_rate)
        with suppress(NoReplyError):
            self._command(request, _PROBE_S)
        self._find_device()

    def _read_calibration(self) -> None:
        # The layout of a slot is known only in ASCII mode.
        try:
            self._send(b"aA")
            self._receiver.allow(self.settings.timeout_s)
            self._receiver.take_until_quiet(_QUIET_S)
            self._identity = f"USB2000+ {self._slot(0)}"
            wavelength_coefficients = [self._number(slot) for slot in range(1, 5)]
            nonlinearity = [self._number(6 + power) for power in range(min(int(self._number(14)), 7) + 1)]
        except NoReplyError as error:
            raise OpenError(
                f"The {self._name} does not give its stored calibration ({error}). Give wavelength_coefficients, "
                "constant first, from its calibration sheet."
            ) from error
        self._enter_binary_mode()
        pixels = np.arange(float(_PIXELS))
        self._calibrate(np.polynomial.polynomial.polyval(pixels, wavelength_coefficients), nonlinearity)

    def _slot(self, slot: int) -> str:
        self._send(b"?x%d\n" % slot)
        self._receiver.allow(self.settings.timeout_s)
        _, ack, text = self._receiver.take_through(_PROMPT).partition(_ACK)
        if not ack:
            raise NoReplyError(f"it refuses slot {slot}")
        return text.removesuffix(_PROMPT).partition(b"\0")[0].decode("ascii", "ignore").strip()

    def _number(self, slot: int) -> float:
        try:
            return float(self._slot(slot))
        except ValueError:  # a blank slot
            return 0.0

    def _command(self, request: bytes, timeout_s: float | None = None) -> None:
        self._send(request)
        self._receiver.allow(timeout_s or self.settings.timeout_s)
        if self._receiver.take(1) != _ACK:
            raise _RefusedError(f"it refuses the command {chr(request[0])}")

    def _send(self, request: bytes) -> None:
        # At high rates its input buffer holds a single byte.
        for byte in request:
            try:
                self._port.write(bytes([byte]))
            except OSError as error:
                raise self._gone(error) from error
            self.host.wait(self.settings.byte_gap_ms / 1000)

    def _fetch(self, _left_s: float) -> bytes:
        try:
            return self._port.read(_FRAME_BYTES)
        except OSError as error:
            raise self._gone(error) from error

    def _set_port_rate(self, baud_rate: int) -> None:
        try:
            self._port.baudrate = baud_rate
        except OSError as error:
            raise self._gone(error) from error
        self._fetch(0)
        self._receiver.forget()

    def _gone(self, error: OSError) -> DeviceLostError:
        return DeviceLostError(f"The {self._name} is gone ({error}). Its USB adapter is probably unplugged.")


class _RefusedError(NoReplyError):
    """The device answered, but not with an ACK."""


def checksum(pixels: Any) -> int:
    return int(np.sum(pixels, dtype=np.uint64)) % 65536
