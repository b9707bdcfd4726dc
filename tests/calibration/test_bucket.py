import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibration.bucket.averages import means_by
from calibration.bucket.bands import band_weights
from calibration.bucket.decoding import decode_codes, decode_hadamard
from calibration.bucket.lamp import from_pairs, from_references
from calibration.bucket.schedule import Schedule, build_step_order
from calibration.errors import DataError
from calibration.fitting.spc_sweep import SpcSweep
from calibration.model.spc import Pace, Settling
from calibration.patterns import hadamard_patterns

SIZE = (16, 16)
PICTURE = np.add.outer(np.linspace(1, 2, 16), 1.0 * (np.arange(16) > 6))


def even_pace(count, period_ms, exposure_ms):
    nothing = np.zeros(count)
    return Pace(np.arange(count) * period_ms / 1000, nothing + exposure_ms, nothing, nothing > 0)


def quiet(done, total):
    pass


def test_settling_agrees_with_a_filter_stepped_finely():
    light = np.random.default_rng(0).random(12)
    state, states = 0.0, []
    for level in light.repeat(2500):  # Steps of 1 microsecond.
        state += (level - state) * -np.expm1(-0.001 / 0.8)
        states.append(state)
    expected = np.reshape(states, (12, 2500))[:, 400:2400].mean(axis=1)
    read = Settling(0.8, 0.4, 0).apply(light[:, None], even_pace(12, 2.5, 2))
    assert read[:, 0] == pytest.approx(expected, abs=5e-4)


@given(st.floats(0.001, 1), st.floats(-0.3, 0.5), st.integers(1, 40))
def test_settling_is_undone_exactly(time_constant_ms, delay_ms, count):
    settling, pace = Settling(time_constant_ms, delay_ms, 0), even_pace(count, 3, 2)
    light = np.random.default_rng(count).random((count, 3))
    readings = settling.apply(light, pace)
    settling.undo(readings, pace)
    assert readings == pytest.approx(light)


def test_a_pace_that_leaves_no_trace_of_the_pattern_is_refused():
    with pytest.raises(DataError, match="too slow for this pace"):
        Settling(50, 0, 0).undo(np.ones((9, 1)), even_pace(9, 1, 0.5))


@pytest.mark.parametrize("repeats", [1, 3])
def test_references_give_the_lamp_even_after_the_last_one(repeats):
    is_reference = (np.arange(230) % 20 == 0).repeat(repeats)
    times_s = np.linspace(0, 3, len(is_reference))
    lamp = 1 + 0.02 * np.sin(times_s)
    found = from_references(5 * lamp[:, None], times_s, is_reference).at(times_s)
    assert np.ptp(found / lamp) < 3e-4


def test_frames_near_a_lamp_failure_are_lost_and_the_rest_kept():
    times_s = np.arange(201.0)
    readings = np.where((times_s > 95) & (times_s < 125), 0.0, 4.0)[:, None]
    found = from_references(readings, times_s, times_s % 10 == 0).at(times_s)
    assert np.flatnonzero(np.isnan(found)).tolist() == list(range(91, 130))
    assert found[np.isfinite(found)] == pytest.approx(1)


def test_references_that_are_noise_correct_nothing():
    times_s = np.arange(400.0)
    readings = np.random.default_rng(0).normal(size=(400, 1))
    assert (from_references(readings, times_s, times_s % 10 == 0).at(times_s) == 1).all()


def test_pairs_give_the_lamp_without_references():
    times_s = np.linspace(0, 9, 400)
    shares = np.random.default_rng(0).uniform(0.48, 0.52, 200)
    lamp = 1 + 0.02 * np.sin(times_s)
    readings = (np.stack([shares, 1 - shares], axis=1).ravel() * lamp)[:, None]
    assert np.ptp(from_pairs(readings, times_s, np.arange(400), 200).at(times_s) / lamp) < 5e-4


@given(st.integers(1, 600), st.integers(1, 300))
def test_schedule_shows_each_pair_once_between_monitor_groups(pair_count, pairs_per_reference):
    order = build_step_order(2 * pair_count, 2 * pairs_per_reference)
    schedule = Schedule(order, np.arange(len(order), dtype=float), 2 * pair_count, has_pairs=True)
    assert order[schedule.is_code].tolist() == list(range(2 * pair_count))
    assert (order[schedule.pair_starts + 1] == order[schedule.pair_starts] + 1).all()
    assert schedule.groups[0, -1] + 1 == schedule.is_code.argmax()
    assert schedule.groups[-1, -1] == len(order) - 1
    assert (order[schedule.groups] - 2 * pair_count == [0, 1, 1, 2, 3, 4, 5, 6, 0, 0]).all()


def test_means_leave_out_what_is_not_known():
    means = means_by(np.array([0, 0, 2]), np.array([[1, np.nan], [3, 5], [np.nan, 7]]), 3)
    np.testing.assert_array_equal(means, [[2, 5], [np.nan, np.nan], [np.nan, 7]])


def test_bands_are_means_of_the_usable_channels():
    channels_nm = np.arange(380.25, 720, 0.5)
    spectrum, is_usable = channels_nm.copy(), np.ones(len(channels_nm), bool)
    spectrum[240], is_usable[240] = 1e6, False
    bands_nm = np.arange(400.0, 701, 10)
    assert spectrum @ band_weights(channels_nm, bands_nm, is_usable) == pytest.approx(bands_nm, abs=0.02)


@given(st.integers(1, 70), st.integers(1, 70))
def test_the_sweep_gives_each_blocks_light_at_any_size(rows, columns):
    sweep, field = SpcSweep((rows, columns)), np.random.default_rng(rows).random((rows, columns))
    light = np.array([field[sweep.pattern(number)].sum() for number in range(sweep.pairs.stop)])
    expected = np.add.reduceat(np.add.reduceat(field, sweep.edges[0][:-1]), sweep.edges[1][:-1], axis=1)
    np.testing.assert_allclose(sweep.block_sums(light[::2] - light[1::2]), expected, atol=1e-8)


@pytest.mark.parametrize("flipped_share", [0, 0.5])
@pytest.mark.parametrize("has_all_on", [True, False])
def test_an_error_in_the_total_leaves_no_mark_on_a_plain_hadamard_picture(flipped_share, has_all_on):
    random = np.random.default_rng(1)
    rows = random.permutation(np.arange(1, 256))
    signs = np.where(random.random(255) < flipped_share, -1, 1)
    readings = ((hadamard_patterns(rows, SIZE) == (signs > 0)[:, None, None]) * PICTURE).sum(axis=(1, 2))
    total = np.array([1.004 * PICTURE.sum() if has_all_on else np.nan])
    decoded = decode_hadamard(readings[:, None], rows, signs, SIZE, total, "auto", quiet)
    assert decoded.decoder == "hadamard"
    assert decoded.pictures[0] == pytest.approx(PICTURE, abs=0.1)  # Uncorrected, the first cell is off by 2.


@pytest.mark.parametrize(("decoder", "shots"), [("tv", 100), ("minimum-norm", 400)])
def test_codes_of_zero_and_one_decode_around_lost_readings(decoder, shots):
    codes = np.random.default_rng(2).integers(2, size=(shots, *SIZE)).astype(np.float32)
    readings = np.tensordot(codes, PICTURE)[:, None]
    readings[::17] = np.nan
    decoded = decode_codes(readings, codes, None, decoder, quiet)
    assert np.abs(decoded.pictures[0] - PICTURE).mean() < 0.05
    assert decoded.residual < 0.02
