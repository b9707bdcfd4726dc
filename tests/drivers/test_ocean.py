"""What the two cables of the Ocean spectrometer share. Numbers in brackets are python-seabreeze's issues."""

import numpy as np
import pytest

from drivers import OpenError, ReadingLostError
from sim_backend.emulators.ocean import OceanSerialEmulator
from tests.drivers import rigs
from tests.drivers.simulation import host_of, small_bench

pytest.importorskip("seabreeze")
from sim_backend.emulators.ocean_usb import OceanUsbEmulator


class Ocean:
    def __init__(self, rig, emulator_class):
        self.bench = small_bench()
        self.emulator = emulator_class(self.bench)
        self.unit = self.emulator.unit
        self.rig = lambda **settings: rig(self.bench, host_of(self.bench), self.emulator, **settings)

    def light_left_after_blocking(self, **settings):
        with self.rig(**settings) as spectrometer, spectrometer:
            lit = [spectrometer.read() for _ in range(3)][-1]
            self.bench.set_shutter(is_open=False)
            first, *_, dark = (spectrometer.read() for _ in range(6))
        return (first - dark).mean() / (lit - dark).mean()


@pytest.fixture(
    params=[(rigs.ocean_usb, OceanUsbEmulator), (rigs.ocean_serial, OceanSerialEmulator)], ids=["usb", "serial"]
)
def ocean(request):
    return Ocean(*request.param)


def test_the_stored_calibration_is_used_without_the_blind_pixels(ocean):
    with ocean.rig() as spectrometer, spectrometer:
        assert spectrometer.wavelengths_nm == pytest.approx(ocean.bench.line_sensor.wavelengths_nm[21:])
        assert spectrometer.nonlinearity == ocean.bench.line_sensor.nonlinearity
        assert spectrometer.identity.endswith("USB2+H00001")
        assert spectrometer.exposure_range_ms == (1, 65_000)
        assert spectrometer.set_exposure(12.3456) == 12.346 == ocean.unit.exposure_us / 1000


def test_old_spectra_are_discarded(ocean):
    """[177, 110]"""
    assert ocean.light_left_after_blocking(discard=0) == pytest.approx(1, abs=0.01)
    ocean.bench.set_shutter(is_open=True)
    ocean.bench.faults.rates["stale-reading"] = 1.0
    assert ocean.light_left_after_blocking() == pytest.approx(0, abs=0.001)


def test_a_dark_is_not_taken_while_the_sensor_still_glows(ocean):
    """[298]"""
    ocean.unit.afterglow = 0.4
    assert ocean.light_left_after_blocking(fade_tolerance=1) > 0.1
    ocean.bench.set_shutter(is_open=True)
    assert ocean.light_left_after_blocking() < 0.005


def test_a_trigger_mode_that_is_refused_is_named_with_its_backend(ocean):
    """[126, 200]"""
    with ocean.rig(trigger_mode=5) as spectrometer, pytest.raises(OpenError) as refusal:
        spectrometer.open()
    assert refusal.match("trigger_mode = 5")
    assert refusal.match("pyseabreeze|RS-232")


def test_a_trigger_that_never_comes_ends_at_the_deadline(ocean):
    with ocean.rig(trigger_mode=4) as spectrometer, spectrometer, pytest.raises(ReadingLostError, match="for a pulse"):
        spectrometer.read()


@pytest.mark.parametrize("order", ["", "0"])
def test_a_unit_that_was_never_linearised_opens_and_is_left_alone(ocean, order):
    ocean.unit.slots |= {14: order, 6: "0"}
    with ocean.rig() as spectrometer, spectrometer:
        assert spectrometer.linearise(np.array([30_000.0])) == 30_000


def test_blank_wavelengths_are_refused_until_the_bench_file_gives_them(ocean):
    ocean.unit.slots |= dict.fromkeys(range(1, 5), "")
    with ocean.rig() as spectrometer, pytest.raises(OpenError, match="wavelength_coefficients"):
        spectrometer.open()
    with ocean.rig(wavelength_coefficients=(300, 0.25), first_pixel=0) as spectrometer, spectrometer:
        assert spectrometer.wavelengths_nm[[0, -1]].tolist() == [300, 811.75]


def test_the_exposure_survives_a_recovery(ocean):
    with ocean.rig() as spectrometer, spectrometer:
        spectrometer.set_exposure(4.0)
        before = spectrometer.read()
        ocean.bench.faults.inject("lost-reply")
        assert spectrometer.read().mean() == pytest.approx(before.mean(), rel=0.01)
        assert ocean.unit.exposure_us == 4000
