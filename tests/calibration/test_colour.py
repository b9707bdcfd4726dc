import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from calibration.colour import observer, true_colour
from calibration.errors import DataError

EVEN_NM = np.arange(400.0, 701, 10)


def pixel(spectrum, wavelengths_nm, peak=1.0):
    return true_colour(np.reshape(spectrum, (-1, 1, 1)), wavelengths_nm, peak)[0, 0].astype(int)


def test_the_observer_follows_the_cie_table():
    table = [[0.3362, 0.0380, 1.7721], [0.0049, 0.3230, 0.2720], [0.4334, 0.9950, 0.0087], [1.0622, 0.6310, 0.0008]]
    assert_allclose(observer(np.array([450.0, 500, 550, 600])).T, table, atol=0.025)


@pytest.mark.parametrize("wavelengths_nm", [EVEN_NM, np.geomspace(450, 650, 28), [550], [600, 610], [900, 1000]])
def test_a_flat_spectrum_is_neutral_grey(wavelengths_nm):
    assert pixel(np.full(len(wavelengths_nm), 0.18), wavelengths_nm).tolist() == [118, 118, 118]


@pytest.mark.parametrize(("centre_nm", "channel"), [(630, 0), (535, 1), (450, 2)])
def test_colours_do_not_depend_on_the_sampling(centre_nm, channel):
    def render(wavelengths_nm):
        return pixel(0.2 + 0.6 * np.exp(-(((wavelengths_nm - centre_nm) / 40) ** 2)), wavelengths_nm)

    assert render(EVEN_NM).argmax() == channel
    assert_allclose(render(np.geomspace(1000, 380, 200)), render(EVEN_NM), atol=2)


def test_unknown_and_invisible_wavelengths_are_spread_over_the_visible():
    ramp = np.linspace(0, 1, 31)
    assert_array_equal(pixel(ramp, None), pixel(ramp, np.linspace(450, 650, len(ramp))))
    assert_array_equal(pixel(ramp, EVEN_NM + 600), pixel(ramp, None))


def test_a_hot_pixel_or_nan_does_not_darken_the_picture():
    cube = np.full((31, 32, 32), 7.0)
    cube[:, 0, 0], cube[3, 0, 1] = 1e6, np.nan
    picture = true_colour(cube, EVEN_NM)
    assert (picture[5, 5].tolist(), picture[0, 1].tolist()) == ([255] * 3, [0] * 3)
    assert not true_colour(np.zeros((3, 2, 2))).any()


def test_wavelengths_must_match_the_bands():
    with pytest.raises(DataError, match="3 bands but 31 wavelengths"):
        true_colour(np.ones((3, 2, 2)), EVEN_NM)
