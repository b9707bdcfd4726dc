"""Real pyserial on a pseudo-terminal."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drivers import DeviceLostError, MissingLibraryError, OpenError
from drivers.ocean import OceanSerial
from drivers.ocean.over_serial import checksum
from sim_backend.emulators.ocean import OceanSerialEmulator
from tests.drivers.rigs import ocean_serial, serial_cable
from tests.drivers.simulation import host_of, small_bench

pytest.importorskip("serial")


@pytest.fixture
def device():
    return OceanSerialEmulator(small_bench())


def rig(device, **settings):
    return ocean_serial(device.bench, host_of(device.bench), device, **settings)


def test_the_checksum_of_the_manual():
    assert checksum([15, 23, 46, 98, 231, 509, 1023, 2432, 3245, 1984]) == 0x2586


def test_any_pixels_arrive_exactly_even_if_they_look_like_markers(device):
    @given(st.lists(st.sampled_from([0xFFFF, 0xFFFD, 0x0603, 0x0A0D]) | st.integers(0, 0xFFFF), min_size=1))
    def check(words):
        pixels = np.resize(np.array(words, np.uint16), 2048)
        device.unit.spectrum = lambda: pixels
        assert np.array_equal(spectrometer.read(), pixels)

    with rig(device, discard=0, first_pixel=0) as spectrometer, spectrometer:
        check()


@pytest.mark.parametrize(("left_at", "is_ascii", "wanted"), [(9600, True, 115200), (38400, False, 19200)])
def test_it_is_found_however_it_was_left(device, left_at, is_ascii, wanted):
    device.baud_rate, device.is_ascii = left_at, is_ascii
    device.words |= {"A": 5, "B": 3, "G": 1}
    with rig(device, baud_rate=wanted) as spectrometer, spectrometer:
        assert spectrometer.read().max() > 5_000
    assert (device.baud_rate, device.words) == (wanted, {"A": 1, "B": 0, "G": 0, "P": 0, "T": 0, "k": 1})


def test_the_rate_changes_without_the_first_ack(device):
    device.acknowledges_rate_change = False
    with rig(device) as spectrometer, spectrometer:
        assert device.baud_rate == 115200


def test_bytes_that_are_not_paced_fail_at_the_highest_rate(device):
    with rig(device, byte_gap_ms=0) as spectrometer, pytest.raises(OpenError, match="baud_rate"):
        spectrometer.open()


def test_it_is_set_up_again_after_a_dip_in_its_supply(device):
    with rig(device, checksum=False) as spectrometer, spectrometer:
        spectrometer.set_exposure(4.0)
        device.power_up()
        assert spectrometer.read().max() > 3_000
        assert (device.baud_rate, device.unit.exposure_us) == (115200, 4000)


def test_a_port_that_is_taken_or_vanishes_is_named(device):
    with serial_cable(device) as cable:
        first, second = (OceanSerial(OceanSerial.Settings(port=cable.port), host_of(device.bench)) for _ in range(2))
        with first:
            with pytest.raises(OpenError, match="in use"):
                second.open()
            cable.unplug()
            for _ in range(2):
                with pytest.raises(DeviceLostError, match=f"{cable.port}.*unplugged"):
                    first.read()


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "serial", None)
    with pytest.raises(MissingLibraryError, match="pip install pyserial"):
        OceanSerial(OceanSerial.Settings(port="COM3")).open()
