"""The DLPC900's commands and replies, as USB HID reports."""

import struct
from collections.abc import Callable
from enum import IntEnum
from typing import Any

from drivers.errors import DeviceLostError, InstrumentError, MissingLibraryError, OpenError
from drivers.host import Host
from drivers.vendor_thread import VendorThread

_VENDOR_ID, _PRODUCT_ID = 0x0451, 0xC900
_REPORT_BYTES = 64
_READ, _REPLY_WANTED, _FAILED = 0x80, 0x40, 0x20
_READ_WAIT_MS = 10
_RECONNECT = "Check its USB cable and power, then open it again."
_ERRORS = {
    2: "device failure",
    3: "unknown command",
    5: "wrong mode",
    6: "bad parameter",
    8: "out of memory",
    9: "bad compression",
    10: "bad bit position",
    12: "bad dark time",
    13: "bad delay",
    14: "bad exposure",
    15: "bad pattern number",
    16: "bad pattern definition",
    17: "bad image address",
    255: "internal error",
}


class Command(IntEnum):
    ERROR_CODE = 0x0100
    POWER_MODE = 0x0200
    IDLE_MODE = 0x0201
    DMD_TYPE = 0x0206
    PARK = 0x0609
    HARDWARE_STATUS = 0x1A0A
    MAIN_STATUS = 0x1A0C
    DISPLAY_MODE = 0x1A1B
    TRIGGER_OUT_1 = 0x1A1D
    RUN_CONTROL = 0x1A24
    BEGIN_PRIMARY_IMAGE = 0x1A2A
    PRIMARY_IMAGE_DATA = 0x1A2B
    BEGIN_SECONDARY_IMAGE = 0x1A2C
    SECONDARY_IMAGE_DATA = 0x1A2D
    LUT_CONFIGURATION = 0x1A31
    LUT_ENTRY = 0x1A34
    LEAST_EXPOSURES = 0x1A42


def import_hid() -> Any:
    try:
        import hid
    except ImportError as error:
        raise MissingLibraryError(
            f"The DLPC900 driver needs hidapi ({error}). Install it with: pip install hidapi"
        ) from error
    if not hasattr(hid, "device"):
        raise MissingLibraryError(
            "The DLPC900 driver needs hidapi, and the package hid has taken its module's name. "
            "Run: pip uninstall hid, then: pip install hidapi"
        )
    return hid


def request_reports(flags: int, sequence: int, command: int, data: bytes) -> list[bytes]:
    """Cut a request into reports. hidapi wants a report id, 0, in front of each."""
    request = struct.pack("<BBHH", flags, sequence, 2 + len(data), command) + data
    pieces = (request[start : start + _REPORT_BYTES] for start in range(0, len(request), _REPORT_BYTES))
    return [b"\0" + piece.ljust(_REPORT_BYTES, b"\0") for piece in pieces]


class Link:
    """`hid` is hidapi's module. A request goes out whole or not at all, also when the work is cancelled."""

    def __init__(self, hid: Any, host: Host, timeout_s: float) -> None:
        self._hid = hid
        self._host = host
        self._timeout_s = timeout_s
        self._silence = f"The DLPC900 has not answered for {timeout_s:g} s. {_RECONNECT}"
        self._thread = VendorThread(host, timeout_s, self._silence)
        self._device = hid.device()
        self._sequence = 0

    def open(self, index: int | None) -> str:
        """Return the board's serial number."""
        # Each board has a second interface, for debugging.
        found = self._thread.call(self._hid.enumerate, _VENDOR_ID, _PRODUCT_ID)
        boards = sorted((each for each in found if each["interface_number"] <= 0), key=lambda each: each["path"])
        if not boards:
            raise OpenError("No DLPC900 is connected. Check its USB cable and power.")
        if (index is None and len(boards) > 1) or (index or 0) >= len(boards):
            raise OpenError(f"{len(boards)} DLPC900 boards were found. Set `board` under [dmd], counting from 0.")
        board = boards[index or 0]
        try:
            self._thread.call(self._device.open_path, board["path"])
        except OSError as error:
            raise OpenError(
                "The DLPC900 cannot be opened. Close TI's GUI; on Linux, add a udev rule for the USB id 0451:c900."
            ) from error
        return board["serial_number"] or ""

    def close(self) -> None:
        self._thread.finish(self._device.close)

    def read(self, command: Command) -> bytes:
        return self._checked(command, self._exchange(_READ | _REPLY_WANTED, command, b""))

    def write(self, command: Command, data: bytes) -> None:
        """Return once the controller has accepted the command."""
        self._checked(command, self._exchange(_REPLY_WANTED, command, data))

    def write_unanswered(self, command: Command, data: bytes) -> None:
        """For image data, where a reply to each piece would slow the upload. Follow it with `check`."""
        self._send(0, command, data)

    def check(self, command: Command) -> None:
        """Raise if the controller holds an error from `command`, the last one sent."""
        code = self._exchange(_READ | _REPLY_WANTED, Command.ERROR_CODE, b"")[4]
        if code:
            raise _refusal(command, _ERRORS.get(code, f"error {code}"))

    def _checked(self, command: Command, reply: bytes) -> bytes:
        flags, _, length = struct.unpack_from("<BBH", reply)
        if flags & _FAILED:
            self.check(command)
            raise _refusal(command, "no reason given")
        return reply[4 : 4 + length]

    def _exchange(self, flags: int, command: Command, data: bytes) -> bytes:
        self._send(flags, command, data)
        deadline_s = self._host.clock.now_s() + self._timeout_s
        while self._host.clock.now_s() <= deadline_s:
            # A reply with another sequence byte is a late one, to a request that was given up.
            reply = bytes(self._usb(self._device.read, _REPORT_BYTES, _READ_WAIT_MS))
            if len(reply) > 4 and reply[1] == self._sequence:
                return reply
        raise DeviceLostError(self._silence)

    def _send(self, flags: int, command: Command, data: bytes) -> None:
        def write_all(reports: list[bytes]) -> None:
            for report in reports:
                if self._device.write(report) < 0:
                    raise OSError("write error")

        self._sequence = (self._sequence + 1) % 256
        self._usb(write_all, request_reports(flags, self._sequence, command, data))

    def _usb[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        try:
            return self._thread.call(function, *arguments)
        except OSError as error:
            raise DeviceLostError(f"The DLPC900 was unplugged or switched off ({error}). {_RECONNECT}") from error


def _refusal(command: Command, reason: str) -> InstrumentError:
    return InstrumentError(
        f"The DLPC900 refused the command {command.name} ({command:#06x}): {reason}. "
        "Switch it off and on; if that does not help, update its firmware."
    )
