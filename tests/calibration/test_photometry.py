import numpy as np
import pytest

from calibration import photometry


@pytest.mark.parametrize(("full_scale", "counts_per_electron"), [(255, 1 / 120), (4095, 0.2), (16_383, 1.0)])
def test_clipping_level_is_found_in_clipped_frames_only(full_scale, counts_per_electron):
    rng = np.random.default_rng(full_scale)
    for trial in range(200):
        # Uniform fields have the sharpest histograms, and so are the hardest to tell from clipped ones.
        texture = rng.uniform(0.2 if trial % 2 else 1, 1, (32, 32))
        electrons = rng.poisson(texture * rng.uniform(0.01, 0.9) * full_scale / counts_per_electron)
        frame = np.rint(electrons * counts_per_electron).astype(np.uint16)
        assert photometry.find_clipping_level(frame, full_scale) == full_scale
        if trial % 2 and (level := int(np.quantile(frame, 0.8))) > 0.3 * full_scale:
            assert photometry.find_clipping_level(np.minimum(frame, level), full_scale) == level


def test_hot_pixels_are_found_at_edges_and_in_pairs_and_left_out_of_the_level():
    dark = np.full((4, 8), 100, np.uint16)
    dark[0, 0] = dark[1, 7] = dark[2, 3] = dark[2, 4] = 4095
    is_hot = photometry.hot_pixels(dark, 4095)
    np.testing.assert_array_equal(is_hot, dark > 100)
    lit = np.minimum(dark + 700, 4095)
    lit[3, 3] = 97
    assert photometry.level(lit, dark, is_hot) == photometry.Level(peak=800, signal=700, noise=3)


def test_noise_alone_is_not_light():
    random = np.random.default_rng(0)
    first, second = random.normal(100, 6, (2, 200, 200))
    nowhere = np.zeros(first.shape, bool)
    assert not photometry.level(first, second, nowhere).has_light
    assert photometry.level(first + 60, second, nowhere).has_light
    assert not photometry.differ(first[0, :5], second[0, :5])
    assert photometry.differ(first[0, :5] - 60, second[0, :5])


def test_a_blend_lies_at_its_share():
    off, on = np.array([10, 10, 12], np.uint16), np.array([110, 10, 52], np.uint16)
    assert photometry.share_between(0.7 * off + 0.3 * on, off, on) == pytest.approx(0.3)


def test_settling_waits_for_ringing_to_end():
    assert photometry.settling_time([0, 1, 2, 5, 10], [0.5, 0.001, -0.04, 0.002, 0], 0.01) == 5
    assert photometry.settling_time([0, 1], [0, 0.5], 0.01) is None


def test_nonlinearity_is_the_departure_from_proportion():
    assert photometry.nonlinearity([1, 2, 4], [3, 6, 12]) == pytest.approx(0)
    assert photometry.nonlinearity([1, 2], [2, 2]) == pytest.approx(0.4)


@pytest.mark.parametrize("error_nm", [0, 0.13, -2.6])
def test_lines_are_placed_to_a_tenth_of_a_pixel(error_nm):
    wavelengths_nm = np.arange(380, 720, 0.38)
    lines_nm = np.array(photometry.MERCURY_ARGON_NM[:4])
    counts = 5000 * np.exp(-(((wavelengths_nm[:, None] - lines_nm - error_nm) / 0.8) ** 2)).sum(axis=1)
    counts += np.random.default_rng(0).normal(0, 15, counts.shape)
    found = photometry.line_errors_nm(wavelengths_nm, counts)
    assert found == pytest.approx(dict.fromkeys(lines_nm, error_nm), abs=0.04)


def test_a_continuum_has_no_lines():
    wavelengths_nm = np.arange(380, 800, 0.38)
    assert not photometry.line_errors_nm(wavelengths_nm, 20_000 + 1000 * np.sin(wavelengths_nm))
