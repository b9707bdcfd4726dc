"""A camera that clips below the maximum of its pixel format."""

import numpy as np
import pytest

import labapp
from labapp.acquisition.recorder import start_sweep
from labapp.acquisition.sweep import MOST_TRIES, Exposer
from labapp.formats.run_layout import Flag
from tests.labapp.acquisition.benches import steady_bench

FULL_SCALE = 16_383
THREE_COUNTS_EARLY = 1 - 3 / FULL_SCALE


def open_clipping_bench(level, spread=0.0, brightness=5.0, template="sim-cassi", **tables):
    simulation = {"camera_clipping_level": level, "camera_clipping_spread": spread, "brightness": brightness}
    return steady_bench(template, simulation=simulation, **tables)


@pytest.mark.parametrize("brightness", [0.3, 30])
@pytest.mark.parametrize(("level", "spread"), [(THREE_COUNTS_EARLY, 0), (0.9, 0), (0.75, 0.03), (0.25, 0)])
def test_automatic_exposure_stays_below_the_clipping_level(tmp_path, level, spread, brightness):
    with open_clipping_bench(level, spread, brightness) as bench:
        run = labapp.capture(bench, np.ones((16, 16)), tmp_path / "run.h5")
    assert 0.65 < run.raw_frames().max() / (level * FULL_SCALE) < 0.85
    assert run.header.full_scale == pytest.approx(level * FULL_SCALE, rel=0.02)
    assert run.describe()["saturated_frames"] == 0


@pytest.mark.parametrize(("level", "spread"), [(THREE_COUNTS_EARLY, 0), (1, 0.015), (0.6, 0)])
def test_clipped_pixels_are_flagged_at_a_fixed_exposure(tmp_path, level, spread):
    with open_clipping_bench(level, spread) as bench:
        run = labapp.capture(bench, [np.ones((16, 16)), np.zeros((16, 16))], tmp_path / "run.h5", exposure_ms=40)
    assert run.has(Flag.SATURATED).tolist() == [True, False]
    is_clipped, is_flagged = run.raw_frames() >= level * (1 - spread) * FULL_SCALE - 1, run.aperture_saturation()
    assert is_flagged[is_clipped].all()
    assert 100 < is_clipped.sum() <= is_flagged.sum() < 1.2 * is_clipped.sum()


def test_camera_used_as_a_bucket_detector_flags_clipped_sums(tmp_path):
    tables = {"camera": {"driver": "sim"}, "acquisition": {"sensor": "camera"}}
    with open_clipping_bench(0.8, template="sim-spc", **tables) as bench:
        run = labapp.capture(bench, np.ones((16, 16)), tmp_path / "run.h5", exposure_ms=200)
    assert run.aperture_saturation().all()


@pytest.mark.parametrize(("level", "brightness"), [(0.9, 30), (0.6, 30), (0.6, 0.5)])
def test_sweep_keeps_no_clipped_frame(tmp_path, level, brightness):
    with open_clipping_bench(level, brightness=brightness) as bench:
        patterns = np.ones((2, 16, 16), bool)
        with start_sweep(bench, patterns, tmp_path / "sweep.h5", frames=2 * MOST_TRIES, darks=1) as recorder:
            exposer = Exposer(recorder)
            bench.light_scene()
            exposer.first_frame(0, None)
            exposer.take_frame(1, None)
    run = labapp.read_run(tmp_path / "sweep.h5")
    for pattern in range(2):
        assert 0.25 < run.raw_frames()[run.log["pattern"] == pattern][-1].max() / (level * FULL_SCALE) < 0.98


@pytest.mark.parametrize("level", [THREE_COUNTS_EARLY, 0.7])
def test_doctor_passes_linearity_and_reports_a_low_clipping_level(level):
    with open_clipping_bench(level) as bench:
        diagnosis = labapp.doctor(bench)
    assert diagnosis.ok
    assert ("clips at 11468" in diagnosis.checks["light"].detail) == (level == 0.7)


def test_gamma_is_not_taken_for_clipping(tmp_path):
    with steady_bench(simulation={"camera_gamma": 0.45, "brightness": 0.05}) as bench:
        assert labapp.capture(bench, np.ones((16, 16)), tmp_path / "run.h5").header.full_scale == FULL_SCALE
