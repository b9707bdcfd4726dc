import numpy as np
import pytest

import labapp
from drivers import DeviceLostError, ReadingLostError
from labapp.formats.run_layout import Flag, Role
from tests.labapp.acquisition.benches import steady_bench

NOISE_V = 0.003
"""Ten times a reading's noise, and a tenth of what tells two random patterns apart."""


def spc_run(path, prepare=lambda bench: None, apertures="random:300", **tables):
    with steady_bench("sim-spc", **tables) as bench:
        prepare(bench)
        return labapp.capture(bench, apertures, path, exposure_ms=2)


@pytest.fixture(scope="module")
def stepped(tmp_path_factory):
    return spc_run(tmp_path_factory.mktemp("spc") / "run.h5", detector={"block_limit": 0})


def test_blocks_read_what_stepping_reads_at_the_detectors_own_rate(tmp_path, stepped):
    run = spc_run(tmp_path / "run.h5", dmd={"sequence_limit": 100})
    assert stepped.aperture_readings().std() > 10 * NOISE_V
    np.testing.assert_allclose(run.pattern_readings(), stepped.pattern_readings(), atol=NOISE_V)
    assert np.median(np.diff(run.log["time_s"])) == pytest.approx(0.0025)
    assert np.median(np.diff(stepped.log["time_s"])) == pytest.approx(0.0035)
    assert run.has(Flag.TRIGGERED).all()
    assert not stepped.has(Flag.TRIGGERED).any()


@pytest.mark.parametrize(
    ("fault", "rate", "block_limit"),
    [("lost-trigger", 0.004, 512), ("lost-trigger", 0.1, 512), ("lost-reading", 0.03, 64), ("lost-reading", 0.1, 0)],
)
def test_no_reading_is_filed_under_the_wrong_pattern(tmp_path, stepped, fault, rate, block_limit):
    def prepare(bench):
        bench.simulation.faults.rates[fault] = rate

    run = spc_run(tmp_path / "run.h5", prepare, detector={"block_limit": block_limit})
    np.testing.assert_allclose(run.pattern_readings(), stepped.pattern_readings(), atol=NOISE_V)
    assert 0 < run.describe()["retried_frames"] <= run.frames_done


def test_a_pass_that_was_given_up_early_cannot_trigger_the_next(tmp_path, stepped):
    def prepare(bench):
        read_block, play = bench.detector._read_block, bench.dmd.play

        def give_up_once(count, timeout_s):
            bench.detector._read_block = read_block
            raise ReadingLostError("An incomplete reading.")

        bench.detector._read_block = give_up_once
        bench.dmd.play = lambda picture_time_ms: bench.host.wait(0.02) or play(picture_time_ms)

    run = spc_run(tmp_path / "run.h5", prepare)
    np.testing.assert_allclose(run.pattern_readings(), stepped.pattern_readings(), atol=NOISE_V)


def test_a_missing_trigger_cable_is_named(tmp_path):
    with pytest.raises(ReadingLostError, match=r"Check the trigger cable.*stepped in software"):
        spc_run(tmp_path / "run.h5", lambda bench: bench.simulation.faults.rates.update({"lost-trigger": 1}))


def test_lost_frames_are_retried_a_bounded_number_of_times_and_flagged(tmp_path):
    with steady_bench(acquisition={"retries": 2, "darks": 1, "exposure_ms": 20}) as bench:
        bench.simulation.faults.inject("lost-reading", after=2, times=2)
        bench.simulation.faults.inject("lost-reading", after=6, times=3)
        with pytest.raises(ReadingLostError, match="camera lost 3 readings in a row"):
            labapp.capture(bench, "random:5", tmp_path / "run.h5")
    assert labapp.read_run(tmp_path / "run.h5").log["flags"].tolist() == [0, Flag.RETRIED, 0]


def test_references_frame_the_run_and_never_split_a_pair(tmp_path):
    run = spc_run(tmp_path / "run.h5", apertures="hadamard:5", acquisition={"reference_every": 5})
    on, off = 10, 11
    group = [on, off, off, *range(12, 17), on, on]
    assert run.log["pattern"].tolist() == [off, *[on] * 5, *group, 0, 1, 2, 3, on, 4, 5, 6, 7, on, 8, 9, *group]
    assert run.pattern_roles[9:].tolist() == [Role.CODE, Role.ALL_ON, Role.ALL_OFF, *[Role.PROBE] * 5]
    assert run.patterns()[on:].mean(axis=(1, 2)) == pytest.approx([1, 0, *[0.5] * 5], abs=0.1)


@pytest.mark.parametrize(
    ("apertures", "sensor", "exposure_ms", "averages", "patterns"),
    [
        ("random:70", "detector", 2, 1, 64),
        ("random:70", "detector", 40, 2, 12),
        ("random:70", "spectrometer", 40, 1, 12),  # It discards a spectrum before each that it hands over.
        ("random:70", "detector", 2000, 1, 4),
        ("hadamard:35", "detector", 2000, 1, 64),
    ],
)
def test_references_come_once_a_second_within_bounds(tmp_path, apertures, sensor, exposure_ms, averages, patterns):
    with steady_bench("sim-spc") as bench:
        options = {"sensor": sensor, "exposure_ms": exposure_ms, "averages": averages}
        run = labapp.capture(bench, apertures, tmp_path / "run.h5", **options)
    roles = run.frame_roles()[::averages]
    assert (roles[np.argmax(roles == Role.CODE) :] == Role.ALL_ON).argmax() == patterns


@pytest.mark.parametrize("block_limit", [0, 8])
def test_no_frame_is_filed_once_the_dmd_has_dropped_its_pattern(tmp_path, block_limit):
    def prepare(bench):
        confirmations = iter(range(16 + 2))  # The darks, and two frames or blocks.

        def confirm():
            if next(confirmations, None) is None:
                raise DeviceLostError("Its supply dipped.")

        bench.dmd._confirm = confirm

    with pytest.raises(DeviceLostError):
        spc_run(tmp_path / "run.h5", prepare, detector={"block_limit": block_limit})
    assert labapp.read_run(tmp_path / "run.h5").frames_done == 2 * (block_limit or 1)


def test_references_track_the_lamp(tmp_path):
    run = spc_run(tmp_path / "run.h5", apertures=np.ones((2000, 16, 16), bool), simulation={"lamp_drift": 0.02})
    is_reference = run.frame_roles() == Role.ALL_ON
    lamp = np.interp(run.pattern_times_s(), run.log["time_s"][is_reference], run.frame_readings()[is_reference])
    assert run.aperture_readings().std() / run.aperture_readings().mean() > 0.003
    assert run.combine(run.pattern_readings() / lamp).std() < 0.0005
