"""The USB Test and Measurement Class, as a cable between an emulated device and PyVISA-py."""

import struct
from typing import ClassVar

from sim_backend.emulators.byte_device import ByteDevice
from sim_backend.emulators.usb_bus import UsbDevice

_HEADER = struct.Struct("<BBBxIB3x")
_COMMAND, _REQUEST = 1, 2
_GET_DESCRIPTOR = 6
_FRAME_S = 0.001
_SERIAL = "EMULATED"


class UsbTmcCable(UsbDevice):
    """Each transfer takes one frame of the bus."""

    kind = "detector"
    ids = (0x2A8D, 0x0101)
    endpoints: ClassVar = {0x01: 512, 0x82: 512}
    interface_class = (0xFE, 3)
    resource = f"USB0::0x2A8D::0x0101::{_SERIAL}::INSTR"

    def __init__(self, device: ByteDevice) -> None:
        super().__init__(device.bench)
        self.device = device
        self._reply = b""
        self._tag = self._wanted = 0

    def write(self, data: bytes) -> None:
        message, self._tag, _, size, _ = _HEADER.unpack_from(data)
        if message == _COMMAND:
            self.device.write(data[_HEADER.size :][:size])
            self._pass_a_frame()
        else:
            self._wanted = size

    def read(self, endpoint: int, size: int, timeout_s: float) -> bytes:
        deadline_s = self.bench.clock.now_s() + timeout_s
        while self._pass_a_frame() or not self._reply:
            if self.bench.clock.now_s() > deadline_s and not self._reply:
                raise self._timed_out()
        data, self._reply = self._reply[: self._wanted], self._reply[self._wanted :]
        return _HEADER.pack(_REQUEST, self._tag, ~self._tag & 0xFF, len(data), not self._reply) + data

    def control(self, request: int, value: int) -> bytes:
        if request == _GET_DESCRIPTOR:
            text = _SERIAL.encode("utf-16-le") if value & 0xFF else b"\x09\x04"  # the serial number, or its language
            return bytes([2 + len(text), 3]) + text
        # It has no optional capabilities, and no transfer to abort.
        return b"\x80" + bytes(23)

    def _pass_a_frame(self) -> bytes:
        self.bench.clock.sleep(_FRAME_S)
        self._reply += (arrived := self.device.read())
        return arrived
