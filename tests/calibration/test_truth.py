import numpy as np
import pytest

from calibration.model.kernels import calibrated_sensing
from calibration.truth.inversion import over_white
from calibration.truth.slits import SlitScan


def test_a_dead_cell_takes_its_neighbours_spectrum_and_spoils_none():
    gain = np.full((5, 9, 9), 0.9)
    gain[:, 4, 4] = np.linspace(-0.3, 0.2, 5)
    assert over_white(0.4 * gain, gain) == pytest.approx(np.full(gain.shape, 0.4), rel=1e-4)


def test_slits_open_each_cell_once_and_their_light_falls_where_it_is_expected(calibration):
    sensing = calibrated_sensing(calibration.cassi)
    scan = SlitScan(sensing)
    all_off, *slits = scan.patterns()
    assert not all_off.any()
    assert (np.sum(slits, axis=0) == 1).all()
    dashes = scan.dashes()[0]
    closed, opened = sensing.operator(np.array([all_off, dashes]))(np.ones((31, *scan.size), np.float32)).numpy()
    is_lit = scan.is_lit(dashes)
    assert is_lit.mean() < 0.4
    assert np.abs(opened - closed)[~is_lit].sum() < 0.002 * (opened - closed).sum()
