"""What every DMD guarantees."""

import numpy as np
import pytest

from drivers import CancelledError, InstrumentError, UnsupportedError

KINDS = ("dmd",)


def random_patterns(dmd, count, seed=0):
    """Only the middle is lit, as under a small aperture."""
    patterns = np.zeros((count, *dmd.shape), bool)
    top, left = (np.array(dmd.shape) - 16) // 2
    patterns[:, top : top + 16, left : left + 16] = np.random.default_rng(seed).random((count, 16, 16)) < 0.5
    return patterns


def is_shown(simulation, pattern):
    simulation.catch_up()
    return np.array_equal(simulation.truth.openness(), simulation.mirrors.openness(pattern))


@pytest.fixture
def player(rig):
    return rig.instrument if rig.instrument.sequence_limit else pytest.skip("plays no sequences")


@pytest.fixture
def pulses(simulation):
    """The time of each pulse, and what was on the mirrors then."""
    seen = []
    simulation.trigger_inputs.append(lambda at_s: seen.append((at_s, simulation.truth.openness())))
    return seen


def assert_played(simulation, pulses, patterns):
    simulation.catch_up()
    assert np.array_equal([shown for _, shown in pulses], [simulation.mirrors.openness(each) for each in patterns])


def test_a_pattern_is_up_when_show_returns_and_stays(rig, simulation):
    for pattern in random_patterns(rig.instrument, 3):
        rig.instrument.show(pattern)
        assert is_shown(simulation, pattern)
    rig.instrument.host.wait(3.0)
    assert is_shown(simulation, pattern)


def test_any_memory_layout_gives_the_same_mirrors(rig, simulation):
    pattern = random_patterns(rig.instrument, 1)[0]
    rig.instrument.show(np.asfortranarray(pattern))
    assert is_shown(simulation, pattern)


def test_anything_but_booleans_of_its_shape_is_refused(rig):
    rows, columns = rig.instrument.shape
    for wrong in (np.ones((rows, columns), np.uint8), np.ones((rows, columns + 1), bool)):
        with pytest.raises(UnsupportedError, match="booleans of shape"):
            rig.instrument.show(wrong)


def test_parking_rests_the_mirrors_until_the_next_pattern(rig, simulation):
    dmd = rig.instrument
    pattern = random_patterns(dmd, 1)[0]
    for rest in (dmd.park, dmd.make_safe, dmd.close):
        dmd.show(pattern)
        assert is_shown(simulation, pattern)
        rest()
        assert simulation.is_parked


def test_a_sequence_past_the_limit_is_refused_before_any_pattern_is_drawn(rig):
    never_drawn = (pytest.fail("a pattern was drawn") for _ in range(1))
    for count in (0, rig.instrument.sequence_limit + 1):
        with pytest.raises(UnsupportedError):
            rig.instrument.load(never_drawn, count)


def test_the_picture_time_is_never_shorter_than_asked(player):
    player.load(random_patterns(player, 2), 2)
    for asked_ms in (0.001, 1.0004, 20.0):
        assert asked_ms <= player.play(asked_ms) <= asked_ms + 2


def test_a_sequence_gives_one_pulse_for_each_pattern_in_order(simulation, player, pulses):
    patterns = random_patterns(player, 5)
    player.load(iter(patterns), 5)
    player.host.wait(0.01)
    simulation.catch_up()
    pulses.clear()
    period_ms = player.play(4.0)
    player.host.wait(20 * period_ms / 1000)
    assert_played(simulation, pulses, patterns)
    assert np.diff([at_s for at_s, _ in pulses]) == pytest.approx(period_ms / 1000)


def test_a_sequence_plays_again_from_its_start_even_while_it_runs(simulation, player, pulses):
    patterns = random_patterns(player, 4)
    player.load(patterns, 4)
    period_s = player.play(200.0) / 1000
    player.host.wait(1.5 * period_s)
    player.play(200.0)
    player.host.wait(6 * period_s)
    simulation.catch_up()
    assert_played(simulation, pulses[-6:], patterns[[0, 1, 0, 1, 2, 3]])


def test_showing_a_pattern_ends_the_sequence(simulation, player):
    patterns = random_patterns(player, 4)
    player.load(patterns[:3], 3)
    player.play(200.0)
    player.show(patterns[3])
    player.host.wait(1.0)
    assert is_shown(simulation, patterns[3])


def test_nothing_plays_once_the_sequence_is_gone(player):
    patterns = random_patterns(player, 2)
    for forget in (player.park, lambda: player.show(patterns[0])):
        player.load(patterns, 2)
        forget()
        with pytest.raises(InstrumentError):
            player.play(1.0)


def test_a_cancelled_load_leaves_nothing_to_play_and_the_dmd_usable(player):
    def cancelling(patterns):
        for pattern in patterns:
            yield pattern
            player.host.cancel.set()

    patterns = random_patterns(player, 3)
    player.load(patterns[:2], 2)
    with pytest.raises(CancelledError):
        player.load(cancelling(patterns), 3)
    player.host.cancel.clear()
    with pytest.raises(InstrumentError):
        player.play(1.0)
    player.load(patterns, 3)
    assert player.play(1.0) >= 1.0
