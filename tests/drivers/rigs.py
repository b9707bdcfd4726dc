"""Each real spectrometer, source and detector, unopened, over its emulator. `emulator` replaces the usual one."""

import importlib
import os
from contextlib import contextmanager
from unittest import mock

import pytest

from drivers.cornerstone import Cornerstone
from drivers.manual_source import ManualSource
from drivers.multimeter import ScpiMultimeter
from drivers.ocean import OceanSerial, OceanUsb
from drivers.pm100d import Pm100d
from sim_backend.emulators.cornerstone import CornerstoneEmulator
from sim_backend.emulators.meters import MultimeterEmulator, Pm100dEmulator
from sim_backend.emulators.ocean import OceanSerialEmulator
from sim_backend.emulators.serial_cable import SerialCable

USB_BITS_PER_S = 10_000_000


def serial_cable(emulator):
    if os.name != "posix":
        pytest.skip("needs pseudo-terminals")
    return SerialCable(emulator)


@contextmanager
def usb_tmc_cable(emulator):
    """PyVISA-py takes whichever backend pyusb prefers, and looks for one when it is imported."""
    from sim_backend.emulators.usb_bus import UsbBus
    from sim_backend.emulators.usb_tmc import UsbTmcCable

    cable = UsbTmcCable(emulator)
    with mock.patch("usb.backend.libusb1.get_backend", return_value=UsbBus(cable)):
        importlib.import_module("pyvisa_py.usb")
        yield cable


@contextmanager
def _over_visa(driver, cable, host, settings):
    pytest.importorskip("pyvisa")
    with cable as plugged:
        yield driver(driver.Settings(resource=plugged.resource, visa_library="@py", **settings), host)


@contextmanager
def ocean_usb(bench, host, emulator=None, **settings):
    pytest.importorskip("seabreeze")
    from sim_backend.emulators.ocean_usb import OceanUsbEmulator
    from sim_backend.emulators.usb_bus import UsbBus

    with UsbBus(emulator or OceanUsbEmulator(bench)) as bus:
        yield OceanUsb(OceanUsb.Settings(usb_backend=bus.name, **settings), host)


@contextmanager
def ocean_serial(bench, host, emulator=None, **settings):
    pytest.importorskip("serial")
    with serial_cable(emulator or OceanSerialEmulator(bench)) as cable:
        yield OceanSerial(OceanSerial.Settings(port=cable.port, **settings), host)


def cornerstone(bench, host, emulator=None, **settings):
    emulator = emulator or CornerstoneEmulator(bench, settings.get("model", "260"))
    return _over_visa(Cornerstone, serial_cable(emulator), host, settings)


@contextmanager
def manual_source(bench, host, **settings):
    yield ManualSource(ManualSource.Settings(**{"lines_nm": (450, 550, 650)} | settings), host)


def multimeter_34401a(bench, host, emulator=None, **settings):
    cable = serial_cable(emulator or MultimeterEmulator(bench))
    return _over_visa(ScpiMultimeter, cable, host, {"triggered": True} | settings)


def multimeter_34465a(bench, host, emulator=None, **settings):
    pytest.importorskip("usb")
    cable = usb_tmc_cable(emulator or MultimeterEmulator(bench, "34465A", USB_BITS_PER_S))
    return _over_visa(ScpiMultimeter, cable, host, {"triggered": True} | settings)


def pm100d(bench, host, emulator=None, **settings):
    return _over_visa(Pm100d, serial_cable(emulator or Pm100dEmulator(bench)), host, settings)


def pm100d_on_usb(bench, host, **settings):
    pytest.importorskip("usb")
    return _over_visa(Pm100d, usb_tmc_cable(Pm100dEmulator(bench, USB_BITS_PER_S)), host, settings)
