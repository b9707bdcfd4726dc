"""Any spectrometer that seabreeze's Python backend knows, over USB.

seabreeze's own ways to find a device send a network multicast and reset every Ocean device on the computer. So pyusb
finds it, and it is handed to seabreeze's device class. That class is internal, which is why the version is pinned.
"""

import errno
import importlib
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from pydantic import Field

from drivers.errors import CancelledError, DeviceLostError, MissingLibraryError, OpenError
from drivers.ocean.spectrometer import LONGEST_EXPOSURE_MS, TRIES, Counts, OceanSpectrometer
from drivers.receiver import NoReplyError
from drivers.vendor_thread import VendorThread

_USB2000_PLUS = ("USB2000PLUS", "FLAMES")
"""One product ID, which seabreeze names by its FPGA's version. Only these are known to have the status reply below."""
_STATUS_REQUEST, _STATUS = b"\xfe", struct.Struct("<2xI8xBx")
_SYNC_BYTE = 0x69
_CONNECT_S = 20.0
_LIBRARY_TIMEOUT_S = 1.0


class OceanUsb(OceanSpectrometer):
    class Settings(OceanSpectrometer.Settings):
        serial: str | None = None
        usb_backend: str = Field(default="libusb1", pattern=r"^\w+$")

    settings: Settings
    _device: Any = None
    _serial: str | None = None

    @property
    def _name(self) -> str:
        return f"Ocean spectrometer {self._serial}" if self._serial else "Ocean spectrometer"

    def _connect(self) -> None:
        self._serial = self.settings.serial
        self._attach()
        self._call(self._describe)

    def _recover(self) -> None:
        # Closing resets the device, which is the one way to drop a late spectrum, or to end a hang.
        self._close()
        try:
            self._attach()
        except OpenError as error:
            raise DeviceLostError(f"The {self._name} stopped answering. {error}") from error
        self._send_exposure(round(1000 * self._exposure_ms))

    def _close(self) -> None:
        self._thread.finish()
        device, self._device = self._device, None
        if device is not None:
            # The first thread may hang in a read, which the reset ends.
            self._new_thread().finish(device.close)

    def _new_thread(self) -> VendorThread:
        return VendorThread(self.host, self.settings.timeout_s, "seabreeze did not return")

    def _send_exposure(self, exposure_us: int) -> int:
        def send() -> int:
            feature.set_integration_time_micros(exposure_us)
            if device.model in _USB2000_PLUS:
                return _status(device)[0]
            return exposure_us // feature._integration_time_base * feature._integration_time_base

        device, feature = self._device, self._feature
        return self._call(send)

    def _acquire(self) -> Counts:
        takes_s = (self._running_ms + self._exposure_ms) / 1000
        spectrum = self._call(self._feature.get_intensities, takes_s)
        self._running_ms = self._exposure_ms
        return spectrum

    def _call[Result](self, function: Callable[[], Result], takes_s: float = 0.0) -> Result:
        try:
            return self._thread.call(function, extra_s=takes_s)
        except CancelledError, MissingLibraryError, OpenError:
            raise
        except Exception as error:  # seabreeze lets pyusb's errors, ValueError and RuntimeError through
            raise NoReplyError(f"{type(error).__name__}: {error}") from error

    def _attach(self) -> None:
        self._thread = self._new_thread()
        self._device = device = self._call(self._find, _CONNECT_S)
        self._serial = device.serial_number
        self._feature = feature = device.f.spectrometer
        if device.model in _USB2000_PLUS:
            _check_sync_byte(feature)
            if not self._call(lambda: _status(device))[1]:
                raise OpenError(f"The {self._name} is on a USB 1 port, where seabreeze misreads it. Use a faster one.")
        # Until a time has been set, seabreeze waits eleven minutes for a spectrum.
        self._running_ms = self._send_exposure(feature.get_integration_time_micros_limits()[0]) / 1000
        self._prime()
        self._call(lambda: self._set_trigger_mode(self.settings.trigger_mode))

    def _prime(self) -> None:
        """Some units fail their first two reads, and one that another process holds gives no data at all."""
        feature, raw = self._feature, self._device.f.raw_usb_bus_access
        takes_s = 2 * self._running_ms / 1000 + _LIBRARY_TIMEOUT_S
        for failures in range(TRIES):
            with suppress(NoReplyError):
                self._call(feature.get_intensities, takes_s)
                # A read that timed out may yet have been answered, and would put every later spectrum one behind.
                with suppress(NoReplyError):
                    for _ in range(failures):
                        self._call(lambda: raw.raw_usb_read("secondary_in", feature._spectrum_raw_length), takes_s)
                return
        raise OpenError(
            f"The {self._name} gives no spectra. It is probably in use: close other programs, or replug it."
        )

    def _set_trigger_mode(self, mode: int) -> None:
        if mode not in self._feature._trigger_modes:
            offered = ", ".join(str(int(offered)) for offered in sorted(self._feature._trigger_modes))
            raise OpenError(
                f"seabreeze's backend pyseabreeze has no trigger_mode = {mode} for the {self._device.model}. "
                f"Choose from {offered}; its numbers need not be those of the manual."
            )
        self._feature.set_trigger_mode(mode)

    def _describe(self) -> None:
        device, feature = self._device, self._feature
        self._identity = f"{device.model} {device.serial_number}"
        self._highest_count = feature.get_maximum_intensity()
        shortest_us, past_longest_us = feature.get_integration_time_micros_limits()
        self._shortest_ms, self._longest_ms = shortest_us / 1000, min((past_longest_us - 1) / 1000, LONGEST_EXPOSURE_MS)
        # Blank slots raise ValueError, and some models have no coefficients or refuse to give them.
        wavelengths_nm, nonlinearity = np.zeros(feature._spectrum_length), []
        with suppress(ValueError):
            wavelengths_nm = feature.get_wavelengths()
        if stored := device.f.nonlinearity_coefficients:
            with suppress(ValueError, importlib.import_module("seabreeze.pyseabreeze").SeaBreezeError):
                nonlinearity = stored.get_nonlinearity_coefficients()
        self._calibrate(wavelengths_nm, nonlinearity)

    def _find(self) -> Any:
        problems = []
        for usb_device in _ocean_devices(self.settings.usb_backend):
            try:
                device = _opened(usb_device)
            except Exception as error:  # pyusb's and seabreeze's share no base
                problems.append(_why_not(error))
                continue
            if self._serial in (None, device.serial_number):
                return device
            problems.append(f"the one plugged in is {device.serial_number}. Check `serial`")
            device.close()
        causes = "; ".join(problems) or "none is plugged in. Check the USB cable and, on Windows, the WinUSB driver"
        raise OpenError(f"Cannot open the {self._name}: {causes}.")


def _ocean_devices(backend_name: str) -> list[Any]:
    try:
        import usb.core
        from seabreeze.pyseabreeze.transport import USBTransport
    except ImportError as error:
        raise MissingLibraryError(
            "An Ocean spectrometer on USB needs seabreeze and pyusb. Run: pip install seabreeze==2.11.0 pyusb"
        ) from error
    backend = None
    with suppress(ImportError):
        module = importlib.import_module(f"usb.backend.{backend_name}")
        backend = module.get_backend()
        if backend is None:  # pyusb searches only for a system library, which Windows does not have.
            backend = module.get_backend(find_library=importlib.import_module("libusb_package").find_library)
    if backend is None:
        raise MissingLibraryError(
            f"pyusb cannot load its backend '{backend_name}', which the Ocean spectrometer needs. Install libusb "
            "with: pip install libusb-package"
        )
    devices = usb.core.find(find_all=True, backend=backend)
    return [device for device in devices if (device.idVendor, device.idProduct) in USBTransport.vendor_product_ids]


def _opened(usb_device: Any) -> Any:
    import usb.util
    from seabreeze.pyseabreeze import SeaBreezeDevice
    from seabreeze.pyseabreeze.transport import USBTransportHandle

    class Handle(USBTransportHandle):
        def __del__(self) -> None:
            """seabreeze's resets the device whenever it is collected, even if it has been opened anew."""

    device = SeaBreezeDevice(Handle(usb_device))
    try:
        device.open()
    except BaseException:
        # Closing would reset the device, under the feet of any other program that uses it.
        usb.util.dispose_resources(usb_device)
        raise
    return device


def _why_not(error: Exception) -> str:
    code = getattr(error, "errno", None)
    if code == errno.EACCES:
        return (
            "there is no permission to use it. On Linux, add a udev rule for vendor 2457 and replug it; on Windows, "
            "close the program that holds it"
        )
    if code == errno.EBUSY or type(error).__name__ == "USBTransportDeviceInUse":
        return "it is in use. Close the other program, or the other Python process"
    return f"it did not start ({error}). Unplug it and plug it in again"


def _status(device: Any) -> tuple[int, int]:
    """The exposure in microseconds, and whether the port is a high-speed one."""
    raw = device.f.raw_usb_bus_access
    raw.raw_usb_write(_STATUS_REQUEST, "primary_out")
    return _STATUS.unpack(raw.raw_usb_read("primary_in", _STATUS.size))


def _check_sync_byte(feature: Any) -> None:
    """pyseabreeze hands over a spectrum that has slipped against its packets as if it were good."""
    unchecked = feature._get_spectrum_raw

    def checked() -> Any:
        if (raw := unchecked())[-1] != _SYNC_BYTE:
            raise ValueError("the spectrum does not end in its sync byte")
        return raw

    feature._get_spectrum_raw = checked
