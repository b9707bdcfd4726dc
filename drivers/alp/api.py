"""The C interface of the ALP library: signatures, constants and return codes."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from typing import Any

from drivers.errors import DeviceLostError, InstrumentError, MissingLibraryError, OpenError, UnsupportedError
from drivers.host import Host
from drivers.vendor_thread import VendorThread


class Alp(IntEnum):
    """Named as in `alp.h`, less the prefix."""

    DEFAULT = 0
    DEVICE_NUMBER = 2000
    VERSION = 2001
    AVAIL_MEMORY = 2003
    SYNCH_POLARITY = 2004
    TRIGGER_EDGE = 2005
    LEVEL_HIGH = 2006
    LEVEL_LOW = 2007
    EDGE_FALLING = 2008
    EDGE_RISING = 2009
    USB_CONNECTION = 2016
    DEV_DMDTYPE = 2021
    DEV_DISPLAY_HEIGHT = 2057
    DEV_DISPLAY_WIDTH = 2058
    DEV_DMD_MODE = 2064
    DMD_RESUME = 0
    DMD_POWER_FLOAT = 1
    BIN_MODE = 2104
    BIN_UNINTERRUPTED = 2106
    DATA_FORMAT = 2110
    DATA_MSB_ALIGN = 0
    DATA_BINARY_TOPDOWN = 2
    PICTURE_TIME = 2203
    MIN_PICTURE_TIME = 2211
    PROJ_MODE = 2300
    MASTER = 2301
    SLAVE = 2302
    PROJ_STATE = 2400
    PROJ_ACTIVE = 1200


# The library's `long` has 4 bytes; `ctypes.c_long` has 8 on 64-bit Linux.
_LONG, _ID, _POINTER = ctypes.c_int32, ctypes.c_uint32, ctypes.c_void_p
_SIGNATURES: dict[str, list[Any]] = {
    "DevAlloc": [_LONG, _LONG, _POINTER],
    "DevControl": [_ID, _LONG, _LONG],
    "DevInquire": [_ID, _LONG, _POINTER],
    "DevHalt": [_ID],
    "DevFree": [_ID],
    "SeqAlloc": [_ID, _LONG, _LONG, _POINTER],
    "SeqControl": [_ID, _ID, _LONG, _LONG],
    "SeqInquire": [_ID, _ID, _LONG, _POINTER],
    "SeqTiming": [_ID, _ID, *[_LONG] * 5],
    "SeqPut": [_ID, _ID, _LONG, _LONG, _POINTER],
    "SeqFree": [_ID, _ID],
    "ProjControl": [_ID, _LONG, _LONG],
    "ProjInquire": [_ID, _LONG, _POINTER],
    "ProjStart": [_ID, _ID],
    "ProjStartCont": [_ID, _ID],
}
# Nobody knows whether a call that ended in a USB error took effect, and these must not take effect twice.
_UNREPEATABLE = {"DevAlloc", "SeqAlloc", "ProjStart"}
_USB_ERRORS = {1011, 1012}

_RECONNECT = "Check its USB cable and power, then open it again."
_REINSTALL = "Install the ALP version that came with the board, then switch it off and on."
POWER_DIP = "released its mirrors by itself, most likely after a dip in its supply. Check its power."
_ERRORS: dict[int, tuple[type[InstrumentError], str]] = {
    1001: (OpenError, "was not found. Check its USB cable and power, and `serial` and `version` under [dmd]."),
    1003: (DeviceLostError, f"is no longer known to its library. {_RECONNECT}"),
    1004: (OpenError, "is in use. Close the other program that holds it."),
    1005: (UnsupportedError, "refused a value. Check the settings under [dmd]."),
    1007: (UnsupportedError, "has no room for this sequence. Use shorter blocks."),
    1010: (OpenError, "did not start. Switch it off and on."),
    1011: (DeviceLostError, f"does not answer over USB. {_RECONNECT}"),
    1012: (DeviceLostError, f"was unplugged. {_RECONNECT}"),
    1013: (DeviceLostError, f"lost its power, and with it its patterns. {_RECONNECT}"),
    1014: (OpenError, f"has a loader that does not suit the library. {_REINSTALL}"),
    1018: (DeviceLostError, POWER_DIP),
    1019: (OpenError, f"has a USB driver that does not suit the library. {_REINSTALL}"),
    1020: (OpenError, "could not start its memory. Switch it off and on, and check that the module is seated."),
    1021: (OpenError, f"has a configuration that does not suit the library. {_REINSTALL}"),
}


class AlpDevice:
    """One allocated board. Functions are named without `Alp`, and take their arguments after the device's id."""

    def __init__(self, library: Any, host: Host, timeout_s: float) -> None:
        self._functions = {name: _bind(library, name) for name in _SIGNATURES}
        self._id: int | None = None
        silence = f"The ALP DMD has not answered for {timeout_s:g} s. {_RECONNECT}"
        self._thread = VendorThread(host, timeout_s, silence)
        self._halting_thread = VendorThread(host, timeout_s, silence)

    def allocate(self, serial: int) -> None:
        def allocate() -> None:
            self._id = self._ask("DevAlloc", serial, Alp.DEFAULT)

        self._thread.call(allocate, extra_s=20)  # The library first sends the board's FPGA its configuration.

    def do(self, name: str, *arguments: object) -> None:
        self._thread.call(self._do, name, self._id, *arguments)

    def ask(self, name: str, *arguments: int) -> int:
        """Call a function whose last argument receives a number."""
        return self._thread.call(self._ask, name, self._id, *arguments)

    def halt(self) -> None:
        """Stop the projection at once. From a thread of its own, because this is also what ends a hung upload."""
        self._halting_thread.call(self._do, "DevHalt", self._id)

    def release(self, sequences: list[int]) -> None:
        """Free everything, carrying on past errors: an unplugged board fails most of these steps."""

        def release() -> None:
            if self._id is not None:
                frees = [("SeqFree", sequence) for sequence in sequences]
                float_mirrors = ("DevControl", Alp.DEV_DMD_MODE, Alp.DMD_POWER_FLOAT)
                for name, *arguments in [("DevHalt",), *frees, float_mirrors, ("DevFree",)]:
                    with suppress(InstrumentError):
                        self._do(str(name), self._id, *arguments)

        self._halting_thread.finish()
        self._thread.finish(release)

    def _ask(self, name: str, *arguments: object) -> int:
        answer = ctypes.c_uint64()  # Room for a Linux library whose `long` has 8 bytes after all.
        self._do(name, *arguments, ctypes.byref(answer))
        return answer.value & 0xFFFFFFFF

    def _do(self, name: str, *arguments: object) -> None:
        code = self._functions[name](*arguments)
        if code in _USB_ERRORS and self._reconnect() and name not in _UNREPEATABLE:
            code = self._functions[name](*arguments)
        if code:
            error, cause = _ERRORS.get(code, (InstrumentError, "failed. Switch it off and on."))
            raise error(f"The ALP DMD {cause} (Alp{name} answered {code}.)")

    def _reconnect(self) -> bool:
        return self._id is not None and self._functions["DevControl"](self._id, Alp.USB_CONNECTION, Alp.DEFAULT) == 0


def _bind(library: Any, name: str) -> Callable[..., int]:
    try:
        function = getattr(library, f"Alp{name}")
    except AttributeError as error:
        raise MissingLibraryError(
            f"The ALP library has no function Alp{name}. Set `library` under [dmd] to the file of ViALUX's "
            "high-speed API; the basic API is another library."
        ) from error
    function.argtypes, function.restype = _SIGNATURES[name], _LONG
    return function
