import numpy as np
import pytest

from calibration.fitting.dispersion import find_line_outlier

LINES_NM = np.array([412.0, 437, 464, 496, 533, 575, 626, 688])


@pytest.mark.parametrize(("index", "error_nm"), [(7, -20), (7, 30), (0, 10), (0, -20), (3, 5), (6, 10)])
def test_a_mistyped_line_is_identified(calibration, index, error_nm):
    nominal_nm = LINES_NM + error_nm * (np.arange(len(LINES_NM)) == index)
    outlier = find_line_outlier(calibration.cassi.optics, nominal_nm, LINES_NM)
    assert outlier.z_score > 5
    assert (outlier.index, outlier.predicted_nm) == (index, pytest.approx(LINES_NM[index], abs=3))


def test_small_dial_errors_are_no_outliers(calibration):
    rng = np.random.default_rng(0)
    for _ in range(20):
        true_nm = LINES_NM + rng.normal(0, 0.5, len(LINES_NM))
        assert find_line_outlier(calibration.cassi.optics, LINES_NM, true_nm).z_score < 5
