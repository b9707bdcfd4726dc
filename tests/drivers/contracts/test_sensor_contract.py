"""What every camera, spectrometer and bucket detector guarantees."""

import math
from contextlib import suppress

import numpy as np
import pytest

from drivers import CancelledError, InstrumentError, ReadingLostError, UnsupportedError
from tests.drivers.simulation import cancel_after

KINDS = ("camera", "spectrometer", "detector")
LIT = np.array([1, 0, 0, 1, 1, 0, 1, 0, 1, 1, 1, 0], bool)
"""No shift of this sequence equals it."""


@pytest.fixture
def sensor(rig):
    return rig.instrument


@pytest.fixture
def adjustable(sensor):
    if sensor.exposure_range_ms is None:
        pytest.skip("has no exposure control")
    exposure_ms = sensor.exposure_ms
    yield sensor
    sensor.set_exposure(exposure_ms)


@pytest.fixture
def brightness(read_with):
    """Turns a reading into 0 for darkness, and 1 for the lamp with every mirror on."""
    dark, lit = (read_with(is_lit).mean() for is_lit in (False, True))
    assert lit > 1.2 * dark
    return lambda reading: (reading.mean() - dark) / (lit - dark)


@pytest.fixture
def read_with(sensor, simulation):
    def read(is_lit):
        simulation.set_shutter(is_open=bool(is_lit))
        sensor.host.wait(0.002)
        return sensor.read()

    return read


@pytest.fixture
def play_block(sensor, wired_dmd):
    def play(lit=LIT):
        wired_dmd.load((np.full(wired_dmd.shape, is_lit) for is_lit in lit), len(lit))
        sensor.arm(len(lit))
        return sensor.read_block(len(lit) * wired_dmd.play(sensor.trigger_period_ms) / 1000 + 1)

    return play


def test_a_reading_has_the_stated_form_and_belongs_to_the_caller(sensor):
    first = sensor.read()
    assert (first.shape, first.dtype) == (sensor.shape, sensor.dtype)
    assert np.isfinite(first).all()
    assert 0 < sensor.full_scale < math.inf
    first[...] = 7
    second = sensor.read()
    assert (first == 7).all()
    assert not np.shares_memory(first, second)


def test_the_exposure_is_read_back(adjustable):
    shortest_ms, longest_ms = adjustable.exposure_range_ms
    for asked_ms in (shortest_ms, longest_ms, np.clip(20.0, shortest_ms, longest_ms)):
        taken_ms = adjustable.set_exposure(asked_ms)
        assert taken_ms == adjustable.exposure_ms == adjustable.snapshot()["exposure_ms"]
        assert taken_ms == pytest.approx(asked_ms, rel=0.2)
        assert adjustable.trigger_period_ms >= taken_ms


def test_an_impossible_exposure_is_refused_and_changes_nothing(sensor):
    shortest_ms, longest_ms = sensor.exposure_range_ms or (1.0, 1.0)
    before_ms = sensor.exposure_ms
    for exposure_ms in (0.99 * shortest_ms - 1e-9, 1.01 * longest_ms, math.nan):
        with pytest.raises(UnsupportedError):
            sensor.set_exposure(exposure_ms)
    assert sensor.exposure_ms == before_ms


def test_a_reading_holds_only_light_from_after_the_call(read_with, brightness):
    assert [brightness(read_with(is_lit)) for is_lit in LIT] == pytest.approx(LIT * 1.0, abs=0.02)


def test_the_first_reading_after_a_new_exposure_has_that_exposure(read_with, adjustable):
    def signal(exposure_ms):
        taken_ms = adjustable.set_exposure(exposure_ms)
        counts = read_with(True).mean() - read_with(False).mean()
        return counts if adjustable.kind == "detector" else counts / taken_ms

    assert signal(4.0) == pytest.approx(signal(20.0), rel=0.03)


def test_too_much_light_reads_as_full_scale(simulation, sensor):
    assert sensor.read().mean() < sensor.full_scale
    simulation.settings = simulation.settings.model_copy(update={"brightness": 1000.0})
    assert sensor.full_scale <= sensor.read().max() < 2 * sensor.full_scale


@pytest.mark.parametrize("fault", ["lost-reading", "late-reply", "lost-reply", "garbled-reply"])
def test_a_fault_never_hands_over_an_earlier_reading(simulation, read_with, brightness, fault):
    faults = simulation.faults
    faults.inject(fault)
    with suppress(ReadingLostError):
        assert brightness(read_with(False)) == pytest.approx(0, abs=0.02)
    if not faults.struck[fault]:
        pytest.skip(f"knows no {fault}")
    assert [brightness(read_with(is_lit)) for is_lit in LIT[:4]] == pytest.approx(LIT[:4] * 1.0, abs=0.02)


def test_nothing_is_read_after_a_cancellation(sensor):
    sensor.host.cancel.set()
    with pytest.raises(CancelledError):
        sensor.read()


def test_a_cancelled_reading_never_answers_the_next(read_with, adjustable, brightness):
    usual_ms, host = adjustable.exposure_ms, adjustable.host
    adjustable.set_exposure(2000.0)
    cancel_after(host, 0.1)
    # A library that blocks may finish the reading first.
    with suppress(CancelledError):
        adjustable.read()
    assert host.cancel.is_set()
    host.cancel.clear()
    adjustable.set_exposure(usual_ms)
    assert brightness(read_with(False)) == pytest.approx(0, abs=0.02)


def test_a_block_past_the_limit_or_without_arming_is_refused(sensor):
    for count in (0, sensor.block_limit + 1):
        with pytest.raises(UnsupportedError):
            sensor.arm(count)
    sensor.disarm()
    with pytest.raises(InstrumentError, match="not armed"):
        sensor.read_block(0.1)


def test_a_block_has_one_reading_for_each_pulse(play_block, sensor):
    block = play_block()
    assert (block.shape, block.dtype) == ((len(LIT), *sensor.shape), sensor.dtype)
    assert sensor.read().shape == sensor.shape


def test_each_reading_of_a_block_saw_its_own_pattern(play_block, brightness):
    for lit in (LIT, ~LIT):
        assert [brightness(reading) for reading in play_block(lit)] == pytest.approx(lit * 1.0, abs=0.02)


def test_a_block_without_pulses_is_lost_and_the_sensor_works_on(wired_dmd, sensor):
    wired_dmd.park()
    sensor.arm(3)
    with pytest.raises(ReadingLostError, match=r"\b0\b"):
        sensor.read_block(0.2)
    assert sensor.read().shape == sensor.shape


@pytest.mark.parametrize("fault", ["lost-trigger", "lost-reading"])
@pytest.mark.parametrize("position", [0, 5, len(LIT) - 1])
def test_a_missed_pulse_loses_the_whole_block_and_the_repeat_is_right(
    simulation, play_block, sensor, brightness, fault, position
):
    simulation.faults.inject(fault, after=position)
    with pytest.raises(ReadingLostError):
        play_block()
    sensor.host.wait(len(LIT) * sensor.trigger_period_ms / 1000)
    assert [brightness(reading) for reading in play_block()] == pytest.approx(LIT * 1.0, abs=0.02)


def test_arming_again_forgets_earlier_readings(wired_dmd, play_block, sensor, brightness):
    wired_dmd.load([np.zeros(wired_dmd.shape, bool)] * 2, 2)
    sensor.arm(5)
    sensor.host.wait(3 * wired_dmd.play(sensor.trigger_period_ms) / 1000)
    assert [brightness(reading) for reading in play_block()] == pytest.approx(LIT * 1.0, abs=0.02)


def test_a_cancelled_block_leaves_the_sensor_disarmed(wired_dmd, sensor):
    wired_dmd.park()
    sensor.arm(3)
    sensor.host.cancel.set()
    with pytest.raises(CancelledError):
        sensor.read_block(60.0)
    sensor.host.cancel.clear()
    assert sensor.read().shape == sensor.shape


def test_a_reading_has_the_form_of_its_kind(sensor):
    match sensor.kind:
        case "camera":
            assert len(sensor.shape) == 2
            assert sensor.dtype in (np.uint8, np.uint16)
            assert sensor.read().max() <= sensor.full_scale <= 65535
        case "spectrometer":
            assert sensor.wavelengths_nm.shape == sensor.shape
            assert (np.diff(sensor.wavelengths_nm, prepend=0) > 0).all()
            counts = np.linspace(0.01, 0.8, 20) * sensor.full_scale
            assert sensor.linearise(counts) == pytest.approx(counts, rel=0.3)
        case "detector":
            assert (sensor.shape, sensor.snapshot()["unit"]) == ((), sensor.unit)
