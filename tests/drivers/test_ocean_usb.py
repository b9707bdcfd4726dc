"""Real seabreeze on an emulated USB device. Numbers in brackets are python-seabreeze's issues."""

import errno
import gc
import socket
import sys
import threading
from pathlib import Path

import pytest

from drivers import CancelledError, MissingLibraryError, OpenError
from drivers.ocean import OceanUsb
from tests.drivers.rigs import ocean_usb
from tests.drivers.simulation import host_of, small_bench

pytest.importorskip("seabreeze")
from sim_backend.emulators.ocean_usb import OceanUsbEmulator
from sim_backend.emulators.usb_bus import UsbBus


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    """[294] Every test here shows that the device opens with no socket at all."""
    attempts = []

    def refuse(_socket, *arguments, **_options):
        attempts.append(arguments)
        raise OSError("no network")

    monkeypatch.setattr(socket.socket, "__init__", refuse)
    yield
    assert not attempts


@pytest.fixture
def device():
    return OceanUsbEmulator(small_bench())


def rig(device, **settings):
    return ocean_usb(device.bench, host_of(device.bench), device, **settings)


@pytest.mark.parametrize(("fpga_major", "model"), [(2, "USB2000PLUS"), (3, "FLAMES")])
def test_both_models_of_the_product_id_work_and_are_released(device, fpga_major, model):
    device.fpga_major = fpga_major
    with rig(device) as spectrometer, spectrometer:
        assert spectrometer.identity == f"{model} USB2+H00001"
        assert spectrometer.read().max() > 5_000
    assert not device.is_open


def test_a_clipped_pixel_counts_as_saturated_after_seabreeze_has_scaled_it(device):
    device.saturation_level = 6_001
    with rig(device) as spectrometer, spectrometer:
        assert spectrometer.full_scale < spectrometer.read().max() == pytest.approx(65535)


def test_a_unit_that_needs_three_reads_works(device):
    """[174] First a USBError, then a ValueError, then data."""
    faults = device.bench.faults
    with rig(device) as spectrometer:
        faults.inject("usb-error")
        faults.inject("lost-reading", after=1)
        with spectrometer:
            assert faults.struck["usb-error"] == faults.struck["lost-reading"] == 1
            assert spectrometer.read().max() > 5_000


def test_a_late_first_spectrum_does_not_put_the_rest_behind(device):
    device.bench.faults.inject("late-reply")
    with rig(device, discard=1, fade_tolerance=1) as spectrometer, spectrometer:
        spectrometer.read()
        device.bench.set_shutter(is_open=False)
        assert spectrometer.read().max() < 2_000


@pytest.mark.parametrize(
    ("refusal", "cause"), [(errno.EACCES, "no permission.*udev rule"), (errno.EBUSY, "in use")], ids=["22, 78", "92"]
)
def test_a_device_that_cannot_be_had_says_why_and_is_not_reset(device, refusal, cause):
    device.refusal = refusal
    with rig(device) as spectrometer, pytest.raises(OpenError, match=cause):
        spectrometer.open()
    gc.collect()
    assert (device.resets, device.is_open) == (0, False)


def test_an_absent_device_is_told_from_a_forbidden_one(device):
    """[22, 78]"""
    device.bench.faults.unplugged.add("spectrometer")
    with rig(device) as spectrometer, pytest.raises(OpenError, match="none is plugged in"):
        spectrometer.open()


def test_a_device_that_is_listed_but_gives_no_data_is_said_to_be_in_use(device):
    """[92]"""
    device.bench.faults.rates["lost-reply"] = 1.0
    with rig(device) as spectrometer, pytest.raises(OpenError, match="in use"):
        spectrometer.open()
    assert not device.is_open


def test_a_hang_is_ended_by_reopening():
    """[108]"""
    device = OceanUsbEmulator(small_bench(real_time=True))
    with rig(device, timeout_s=1.0) as spectrometer, spectrometer:
        device.bench.faults.inject("hang")
        assert spectrometer.read().max() > 5_000
        assert device.is_hanging.is_set()


def test_cancelling_and_closing_work_while_the_library_hangs(device):
    with rig(device) as spectrometer, spectrometer:
        device.bench.faults.inject("hang")
        threading.Thread(target=lambda: device.is_hanging.wait() and spectrometer.host.cancel.set()).start()
        with pytest.raises(CancelledError):
            spectrometer.read()
    assert (device.resets, device.is_open) == (1, False)


def test_a_usb_1_port_is_refused(device):
    device.is_high_speed = False
    with rig(device) as spectrometer, pytest.warns(UserWarning, match="USB1"), pytest.raises(OpenError, match="USB 1"):
        spectrometer.open()


def test_the_serial_number_chooses_among_devices(device):
    second = OceanUsbEmulator(device.bench, "USB2+H00002")
    with UsbBus(device, second) as bus:
        with OceanUsb(OceanUsb.Settings(usb_backend=bus.name, serial="USB2+H00002"), host_of(device.bench)) as chosen:
            assert (chosen.identity, device.is_open) == ("USB2000PLUS USB2+H00002", False)
        with pytest.raises(OpenError, match=r"H00001.*H00002.*Check `serial`"):
            OceanUsb(OceanUsb.Settings(usb_backend=bus.name, serial="X"), host_of(device.bench)).open()


def test_packaged_libusb_is_used_without_a_system_library(monkeypatch):
    pytest.importorskip("libusb_package")
    libraries = []

    def get_backend(find_library=None):
        if find_library is None:
            return None
        libraries.append(Path(find_library("libusb-1.0")))
        return UsbBus()

    monkeypatch.setattr("usb.backend.libusb1.get_backend", get_backend)
    with pytest.raises(OpenError, match="none is plugged in"):
        OceanUsb(OceanUsb.Settings()).open()
    assert libraries[0].is_file()


def test_what_is_missing_is_named(monkeypatch):
    spectrometer = OceanUsb(OceanUsb.Settings(usb_backend="absent"))
    with pytest.raises(MissingLibraryError, match="Install libusb"):
        spectrometer.open()
    monkeypatch.setitem(sys.modules, "seabreeze.pyseabreeze.transport", None)
    with pytest.raises(MissingLibraryError, match="pip install seabreeze"):
        spectrometer.open()
