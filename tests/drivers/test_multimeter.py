"""Real PyVISA-py: the 34401A on a pseudo-terminal, the 34465A on emulated USB. Brackets hold PyVISA's issues."""

import numpy as np
import pytest

import labapp
from drivers import InstrumentError, OpenError, ReadingLostError
from sim_backend.emulators.meters import MultimeterEmulator
from tests.drivers import rigs
from tests.drivers.emulated_bench import emulated_bench
from tests.drivers.simulation import host_of, small_bench


class Meter:
    def __init__(self, model):
        self.bench = small_bench()
        is_old = model == "34401A"
        self.emulator = MultimeterEmulator(self.bench, model, 9600 if is_old else rigs.USB_BITS_PER_S)
        rig = rigs.multimeter_34401a if is_old else rigs.multimeter_34465a
        self.rig = lambda **settings: rig(self.bench, host_of(self.bench), self.emulator, **settings)

    def block(self, driver, lit):
        on, off = np.ones((16, 16), bool), np.zeros((16, 16), bool)
        driver.arm(len(lit))
        self.bench.play((on if is_lit else off for is_lit in lit), driver.trigger_period_ms)
        return driver.read_block(len(lit) * driver.trigger_period_ms / 1000 + 0.1)


@pytest.fixture(params=["34401A", "34465A"])
def meter(request):
    return Meter(request.param)


def test_it_is_set_to_a_fixed_range_without_zeroing_and_leaves_no_error(meter):
    with meter.rig(range_v=3, delay_ms=2.5) as driver, driver:
        assert (driver.full_scale, driver.exposure_ms, driver.set_exposure(5)) == (10, 20, 4)
        assert 1 < driver.read() < 10
    state = meter.emulator.state
    assert (state["VOLT:DC:NPLC"], state["TRIG:DEL"], state["ZERO:AUTO"]) == ("0.2", "0.0025", "ONCE")
    assert not meter.emulator.errors


def test_remote_mode_is_asked_for_on_a_serial_port_alone(meter):
    with meter.rig() as driver, driver:
        assert ("SYST:REM" in meter.emulator.log) == driver.settings.resource.startswith("ASRL")


def test_without_a_trigger_cable_it_offers_no_blocks(meter):
    with meter.rig(triggered=False) as driver, driver:
        assert driver.block_limit == 0


@pytest.mark.parametrize("sign", [1, -1])
def test_an_overload_of_either_sign_reads_as_full_scale(meter, sign):
    meter.bench.read_photodiode = lambda *_: sign * 5.0
    with meter.rig(range_v=1) as driver, driver:
        assert driver.read() == 1.0
        assert meter.block(driver, [1, 1]).tolist() == [1.0, 1.0]


def test_an_amplifier_that_clips_below_the_range_sets_the_full_scale(meter):
    with meter.rig(saturation_v=0.5) as driver, driver:
        assert driver.read() == driver.full_scale == 0.5


def test_a_refused_setting_is_reported_with_the_meters_own_words(meter):
    with meter.rig() as driver, driver:
        del meter.emulator.state["TRIG:COUN"]
        with pytest.raises(InstrumentError, match=r"refused.*-113.*Undefined header"):
            driver.arm(4)


def test_it_says_how_many_triggers_arrived(meter):
    """[601]"""
    with meter.rig() as driver, driver:
        meter.bench.faults.inject("lost-trigger", after=3, times=2)
        with pytest.raises(ReadingLostError, match=r"saw 18 of 20 trigger pulses.*cable"):
            meter.block(driver, [1] * 20)


def compute_mixing_error(volts, is_lit):
    """Return the largest deviation of a reading from its own pattern's level, as a fraction of the on-off contrast."""
    on_v, off_v = volts[:2]
    return np.abs((volts - off_v) / (on_v - off_v) - is_lit).max()


def test_emulator_buffers_an_early_trigger_and_mixes_in_the_next_pattern(meter):
    is_lit = np.arange(32) % 2 == 0
    with meter.rig() as driver, driver:
        driver.arm(32)
        meter.emulator.rearm_ms = 1.0
        meter.bench.play((np.full((16, 16), is_on) for is_on in is_lit), 21.63)
        assert compute_mixing_error(driver.read_block(1), is_lit) == pytest.approx(0.52, abs=0.03)


@pytest.mark.parametrize("rearm_ms", [0.7, 1, 2.3, 3.5, 30])
def test_dead_time_is_measured_so_that_no_reading_mixes_two_patterns(meter, rearm_ms):
    meter.emulator.rearm_ms = rearm_ms
    is_lit = np.arange(64) % 2 == 0
    with meter.rig() as driver, driver:
        assert compute_mixing_error(meter.block(driver, is_lit), is_lit) < 0.02
        assert driver.trigger_period_ms < 1.25 * meter.emulator.reading_ms


@pytest.mark.parametrize("external_rearm_ms", [4, 8, 20])
def test_any_short_block_lengthens_the_period_enough_for_the_next(meter, external_rearm_ms):
    meter.emulator.external_rearm_ms = external_rearm_ms
    is_lit = np.arange(128) % 2 == 0
    with meter.rig() as driver, driver:
        with pytest.raises(ReadingLostError, match=r"of 128.*set rearm_ms"):
            meter.block(driver, is_lit)
        assert compute_mixing_error(meter.block(driver, is_lit), is_lit) < 0.02


def test_a_faulty_cable_lengthens_the_period_only_up_to_a_limit(meter):
    with meter.rig() as driver, driver:
        for _ in range(6):
            meter.bench.faults.inject("lost-trigger", times=5)
            with pytest.raises(ReadingLostError):
                meter.block(driver, [1] * 10)
        assert driver.trigger_period_ms < 80


@pytest.mark.parametrize("fault", ["late-reply", "lost-reply", "garbled-reply"])
def test_a_block_whose_readings_go_astray_never_answers_the_next(meter, fault):
    lit = np.arange(9) % 4 == 0
    with meter.rig() as driver, driver:
        meter.emulator.late_s = 5.0
        hand_over = meter.emulator._hand_over

        def astray(*arguments):
            meter.bench.faults.inject(fault)
            meter.emulator._hand_over = hand_over
            hand_over(*arguments)

        if fault == "garbled-reply" and "34465A" in driver.identity:
            pytest.skip("USB checks its own packets")
        meter.emulator._hand_over = astray
        with pytest.raises(ReadingLostError, match="late or garbled"):
            meter.block(driver, lit)
        assert np.array_equal(meter.block(driver, ~lit) > 1, ~lit)


def test_closing_disarms_it(meter):
    with meter.rig() as driver, driver:
        driver.arm(5)
        assert meter.emulator.is_armed
    assert not meter.emulator.is_armed


def test_a_full_memory_crosses_a_slow_port_in_time():
    meter, lit = Meter("34401A"), np.random.default_rng(0).random(512) < 0.5
    with meter.rig() as driver, driver:
        driver.set_exposure(0.4)
        assert driver.block_limit == 512
        assert np.array_equal(meter.block(driver, lit) > 1, lit)


def test_a_long_block_is_fetched_in_batches():
    """[497]"""
    meter, lit = Meter("34465A"), np.random.default_rng(0).random(10_500) < 0.5
    meter.bench.faults.rates["long-fetch"] = 1.0
    with meter.rig() as driver, driver:
        driver.set_exposure(0.4)
        assert np.array_equal(meter.block(driver, lit) > 1, lit)


def test_another_model_is_refused_by_name(meter):
    meter.emulator.identity = "KEITHLEY INSTRUMENTS INC.,MODEL 2000,1,A20"
    with meter.rig() as driver, pytest.raises(OpenError, match=r"is a MODEL 2000.*knows the 34401A"):
        driver.open()


@pytest.mark.parametrize(("external_rearm_ms", "failed_checks"), [(0, []), (3.28, ["triggers"])])
def test_doctor_finds_a_lag_that_builds_up_without_losing_a_pulse(external_rearm_ms, failed_checks):
    def create_rig(simulation, host):
        emulator = MultimeterEmulator(simulation)
        emulator.external_rearm_ms = external_rearm_ms
        return rigs.multimeter_34401a(simulation, host, emulator)

    tables = {"simulation": {"dmd_shape": (128, 128)}, "dmd": {"sequence_limit": 128}}
    with emulated_bench("sim-spc", (16, 16), [create_rig], **tables) as bench:
        diagnosis = labapp.doctor(bench)
    assert diagnosis.failed == failed_checks
    assert ("falls behind" in diagnosis.checks["triggers"].detail) == bool(failed_checks)
