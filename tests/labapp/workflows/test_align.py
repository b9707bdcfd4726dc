import numpy as np
import pytest

import labapp
from calibration.alignment import TEST_PATTERNS, find_placement, named_pattern


def sight(bench, **view):
    sights = []
    labapp.watch(bench, sights.append, readings=1, **view)
    return sights[0]


@pytest.mark.parametrize(("rotation_deg", "pixels_per_cell", "expected_deg"), [(3, 1.2, 3), (250, 2.0, -20)])
def test_rotation_and_scale_are_read_off_the_checkerboard(rotation_deg, pixels_per_cell, expected_deg):
    optics = {"rotation_deg": rotation_deg, "pixels_per_cell": pixels_per_cell, "mirrored": rotation_deg > 90}
    with labapp.simulated_bench(size=(48, 56), seed=4, simulation=optics) as bench:
        seen = sight(bench, focus="dmd", wavelength_nm=550)
        middle_px = bench.simulation.truth.pixels(np.array([23.5, 27.5]), 550)
    assert seen.placement.rotation_deg == pytest.approx(expected_deg, abs=0.4)
    assert seen.placement.pixels_per_cell == pytest.approx(pixels_per_cell, rel=0.015)
    assert seen.placement.spots_px[0] == pytest.approx(middle_px, abs=2)
    assert 0.6 < seen.peak_share < 0.9


def test_each_focusing_step_follows_its_own_lens(cassi_bench):
    def sharpness(step, **defocus):
        labapp.disturb(cassi_bench, **{"defocus_cells": 0, "scene_defocus_cells": 0} | defocus)
        return sight(cassi_bench, focus=step, wavelength_nm=550).sharpness

    labapp.disturb(cassi_bench, scene="resolution-target")
    sharp, soft = sharpness("scene"), sharpness("scene", scene_defocus_cells=0.5)
    assert (soft < 0.9 * sharp).all()
    steps = [sharpness("dmd", defocus_cells=cells) for cells in (0, 0.3, 1, 2)]
    assert (np.diff(steps, axis=0) < -0.02).all()
    assert sharpness("dmd", scene_defocus_cells=2) == pytest.approx(steps[0], abs=0.01)


def test_a_single_pixel_camera_is_focused_through_its_mirrors():
    with labapp.simulated_bench("sim-spc", (32, 32), scene="resolution-target") as bench:
        sharp = sight(bench, focus="scene")
        labapp.disturb(bench, scene_defocus_cells=1)
        assert sight(bench, focus="scene").sharpness.mean() < 0.8 * sharp.sharpness.mean()
        assert sharp.spectrum[1].max() < bench.spectrometer.full_scale
        with pytest.raises(labapp.LabappError, match="needs a camera"):
            sight(bench, focus="dmd")


def test_a_view_that_cannot_be_measured_says_why_and_goes_on(cassi_bench):
    assert sight(cassi_bench, exposure_ms=2000).saturated_share > 0.05
    assert cassi_bench.simulation.is_parked
    with labapp.simulated_bench(size=(48, 56), simulation={"brightness": 0}) as dark:
        seen = sight(dark)
        assert "Turn the focus" in sight(dark, focus="dmd", exposure_ms=10).trouble
    assert "No light" in seen.trouble
    assert seen.exposure_ms == 10


def test_noise_and_darkness_are_no_checkerboard():
    noise = np.random.default_rng(0).normal(size=(200, 240)).astype(np.float32)
    assert find_placement(noise, (48, 56)) is None
    assert find_placement(0 * noise, (48, 56)) is None


def test_the_patterns_differ():
    assert len({named_pattern(name, (48, 56)).tobytes() for name in TEST_PATTERNS}) == len(TEST_PATTERNS)


def test_a_camera_alone_finds_its_exposure():
    with labapp.simulated_bench(size=(48, 56), dmd=None) as bench:
        bench.simulation.set_mirrors(np.ones((768, 1024), bool))
        bench.camera.set_exposure(1)
        assert sight(bench).peak_share == pytest.approx(0.75, abs=0.03)
