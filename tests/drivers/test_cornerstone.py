"""Real PyVISA-py on a pseudo-terminal."""

import numpy as np
import pytest
from pydantic import ValidationError

from drivers import CancelledError, DeviceLostError, InstrumentError, OpenError, UnsupportedError
from drivers.cornerstone import Cornerstone
from sim_backend.emulators.cornerstone import CornerstoneEmulator
from tests.drivers.rigs import cornerstone
from tests.drivers.simulation import cancel_after, host_of, small_bench

FILTERS = [{"position": 3, "range_nm": (620, 1200)}, {"position": 2, "range_nm": (360, 620)}]


@pytest.fixture
def device():
    return CornerstoneEmulator(small_bench())


def rig(device, prompts=None, **settings):
    return cornerstone(device.bench, host_of(device.bench, prompts), device, **settings)


@pytest.mark.parametrize(("echoes", "is_handshaking"), [(True, True), (False, True), (False, False)])
def test_it_opens_shut_however_it_was_left_and_reports_the_motor_step(device, echoes, is_handshaking):
    device.echoes, device.is_handshaking = echoes, is_handshaking
    with rig(device, grating=2, port=1) as source, source:
        assert not device.bench.is_shutter_open
        assert source.tune(546.074).wavelength_nm == 546.059
        assert (source.identity, source.snapshot()["grating"]) == ("Cornerstone 260,SN0001,V04.40", 2)
        assert device.grating == 2


def test_each_wavelength_gets_its_order_sorting_filter(device):
    with rig(device, filters=FILTERS, lamp_filter=1) as source, source:
        assert source.range_nm == (360, 1200)
        for wavelength_nm, position in [(400, 2), (620, 2), (621, 3), (500, 2)]:
            source.tune(wavelength_nm)
            assert device.filter == position == source.snapshot()["filter"]
        source.use_lamp()
        assert (device.filter, device.bench.light.shape) == (1, "lamp")


def test_a_part_that_is_already_there_is_no_error(device):
    device.filter = 2
    with rig(device, filters=FILTERS, grating=1) as source, source:
        assert source.tune(500).wavelength_nm == pytest.approx(500, abs=0.03)


def test_second_order_light_is_refused(device):
    with rig(device) as source, source, pytest.raises(UnsupportedError, match="360 to 720"):
        source.tune(800)
    with pytest.raises(ValidationError, match="second order"):
        Cornerstone.Settings(resource="x", range_nm=(350, 1000))
    with pytest.raises(ValidationError, match="ends at 620 nm"):
        Cornerstone.Settings(resource="x", filters=[FILTERS[1], {"position": 3, "range_nm": (650, 900)}])


@pytest.mark.parametrize("model", ["260", "260B"])
def test_a_refused_move_is_not_passed_over_in_silence(model):
    device = CornerstoneEmulator(small_bench(), model)
    with rig(device, model=model, filters=FILTERS) as source, source:
        with pytest.raises(InstrumentError, match=r"refused GOWAVE 1100.*does not reach"):
            source.tune(1100)
        device.has_wheel = False
        with pytest.raises(InstrumentError, match=r"refused FILTER 2.*lacks that accessory"):
            source.tune(500)


def test_a_missing_grating_is_refused_on_opening(device):
    with rig(device, grating=3) as source, pytest.raises(OpenError, match="refused GRAT 3"):
        source.open()


def test_a_drive_that_stops_short_is_noticed(device):
    with rig(device) as source, source:
        device.bench.faults.inject("stuck-drive")
        with pytest.raises(DeviceLostError, match="did not reach 700 nm"):
            source.tune(700)


def test_the_shutter_is_not_worked_faster_than_it_may_be(device):
    with rig(device, settle_ms=0) as source, source:
        device.shutter_times_s.clear()
        for _ in range(3):
            source.open_shutter()
            source.close_shutter()
    opened_s, closed_s = np.reshape(device.shutter_times_s, (3, 2)).T
    assert min(closed_s - opened_s) >= 0.2
    assert min(np.diff(opened_s)) >= 2


def test_a_cancelled_move_is_aborted_and_the_shutter_closed(device):
    with rig(device) as source, source:
        source.open_shutter()
        cancel_after(source.host, 0.3)
        with pytest.raises(CancelledError):
            source.use_lamp()
        source.make_safe()
        assert "ABORT" in device.log
        assert not device.bench.is_shutter_open


@pytest.mark.parametrize("fault", ["late-reply", "lost-reply", "garbled-reply"])
@pytest.mark.parametrize("position", [0, 1])
def test_a_reply_that_goes_astray_does_not_become_the_next_wavelength(device, fault, position):
    with rig(device) as source, source:
        device.bench.faults.inject(fault, after=position)
        assert [source.tune(nm).wavelength_nm for nm in (450, 650)] == pytest.approx([450, 650], abs=0.03)


def test_a_separate_lamp_is_blocked_by_the_operator_and_lines_by_the_shutter(device):
    prompts = []
    with rig(device, prompts, lamp="operator") as source, source:
        source.tune(500)
        prompts.clear()
        source.open_shutter()
        source.tune(600)
        assert not prompts
        source.use_lamp()
        source.use_lamp()
        assert not device.is_shutter_open
        source.close_shutter()
    assert [prompt.step for prompt in prompts] == ["select-light", "unblock-light", "block-light"]
