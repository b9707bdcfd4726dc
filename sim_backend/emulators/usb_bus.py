"""A pyusb backend whose devices are emulators. Nothing reaches libusb or a real bus."""

import errno
import sys
from array import array
from types import ModuleType
from typing import Any, ClassVar, Self

import usb.backend
import usb.core

from sim_backend.bench import SimulatedBench


class UsbDevice:
    """One interface of bulk endpoints. It works on the thread of the call, in the bench's time."""

    kind: ClassVar[str]
    ids: ClassVar[tuple[int, int]]
    endpoints: ClassVar[dict[int, int]]
    """The packet size at each address."""
    interface_class: ClassVar[tuple[int, int]] = (0xFF, 0)

    def __init__(self, bench: SimulatedBench) -> None:
        self.bench = bench
        self.refusal: int | None = None
        """The errno with which it refuses to be used: EACCES without permission, EBUSY in another program's hands."""
        self.is_open = False
        self.resets = 0

    def write(self, data: bytes) -> None:
        raise NotImplementedError

    def read(self, endpoint: int, size: int, timeout_s: float) -> bytes:
        raise NotImplementedError

    def control(self, request: int, value: int) -> bytes:
        raise usb.core.USBError("Pipe error", errno=errno.EPIPE)

    def reset(self) -> None:
        self.resets += 1

    def _timed_out(self) -> Exception:
        return usb.core.USBTimeoutError("Operation timed out", errno=errno.ETIMEDOUT)


class _Descriptor:
    """A field that is not given is zero."""

    def __init__(self, **fields: Any) -> None:
        self.__dict__.update(fields)

    def __getattr__(self, name: str) -> int:
        return 0


class UsbBus(usb.backend.IBackend):  # type: ignore[misc]
    """Inside its `with` block, pyusb finds it as the backend `name`."""

    def __init__(self, *devices: UsbDevice) -> None:
        super().__init__()
        self.devices = devices
        self.name = f"emulated{id(self)}"

    def __enter__(self) -> Self:
        module = sys.modules[f"usb.backend.{self.name}"] = ModuleType(self.name)
        module.__dict__["get_backend"] = lambda: self
        return self

    def __exit__(self, *exception: object) -> None:
        del sys.modules[f"usb.backend.{self.name}"]

    def enumerate_devices(self) -> list[UsbDevice]:
        return [device for device in self.devices if device.kind not in device.bench.faults.unplugged]

    def get_device_descriptor(self, device: UsbDevice) -> _Descriptor:
        vendor, product = device.ids
        return _Descriptor(idVendor=vendor, idProduct=product, bNumConfigurations=1, iSerialNumber=1, port_numbers=None)

    def get_configuration_descriptor(self, device: UsbDevice, configuration: int) -> _Descriptor:
        return _Descriptor(bNumInterfaces=1, bConfigurationValue=1)

    def get_interface_descriptor(self, device: UsbDevice, interface: int, alternate: int, _: int) -> _Descriptor:
        if interface or alternate:
            raise IndexError(alternate)
        major, minor = device.interface_class
        return _Descriptor(bNumEndpoints=len(device.endpoints), bInterfaceClass=major, bInterfaceSubClass=minor)

    def get_endpoint_descriptor(self, device: UsbDevice, index: int, *_: int) -> _Descriptor:
        address, size = list(device.endpoints.items())[index]
        return _Descriptor(bEndpointAddress=address, wMaxPacketSize=size, bmAttributes=2)

    def open_device(self, device: UsbDevice) -> UsbDevice:
        if device.refusal == errno.EACCES:
            raise usb.core.USBError("Access denied (insufficient permissions)", errno=errno.EACCES)
        device.is_open = True
        return device

    def close_device(self, device: UsbDevice) -> None:
        device.is_open = False

    def reset_device(self, device: UsbDevice) -> None:
        device.reset()

    def set_configuration(self, device: UsbDevice, _: int) -> None:
        if device.refusal == errno.EBUSY:
            raise usb.core.USBError("Resource busy", errno=errno.EBUSY)

    def get_configuration(self, device: UsbDevice) -> int:
        return 1

    def claim_interface(self, *_: object) -> None:
        pass

    release_interface = set_interface_altsetting = claim_interface

    def is_kernel_driver_active(self, device: UsbDevice, interface: int) -> bool:
        return False

    def bulk_write(self, device: UsbDevice, endpoint: int, interface: int, data: array[int], timeout_ms: int) -> int:
        if device.bench.faults.is_unplugged(device.kind):
            raise usb.core.USBError("No such device (it may have been disconnected)", errno=errno.ENODEV)
        device.write(data.tobytes())
        return len(data)

    def bulk_read(self, device: UsbDevice, endpoint: int, interface: int, into: array[int], timeout_ms: int) -> int:
        return _fill(into, device.read(endpoint, len(into), timeout_ms / 1000))

    def ctrl_transfer(self, device: UsbDevice, _: int, request: int, value: int, __: int, into: Any, ___: int) -> int:
        return _fill(into, device.control(request, value)[: len(into)])


def _fill(into: array[int], data: bytes) -> int:
    into[: len(data)] = array("B", data)
    return len(data)
