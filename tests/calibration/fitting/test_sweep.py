import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibration.errors import DataError
from calibration.fitting.darks import find_full_scale
from calibration.fitting.lines import SHAPE_GUESS, as_seen, measured_line, unweighted
from calibration.fitting.sweep import Exposure, Line, assign_roles, choose_lines, plan_sweep

BANDS_NM = np.arange(400, 701, 10.0)


def planned(size):
    steps = plan_sweep(size, choose_lines(BANDS_NM), is_tunable=True)
    lights = [step.light if step.light == "white" else Line(step.light, 5) for step in steps]
    lit = [Exposure(light, step.pattern, np.zeros((1, 1)), 1) for light, step in zip(lights, steps, strict=True)]
    return [*lit, Exposure("dark", np.zeros(size, bool), np.zeros((1, 1)), 1)]


@given(st.integers(24, 150), st.integers(24, 150), st.randoms())
def test_roles_do_not_depend_on_the_order(rows, columns, random):
    exposures = planned((rows, columns))
    locator, held_out = exposures[3], exposures[-3:-1]
    random.shuffle(exposures)
    roles = assign_roles(exposures)
    assert (roles.locator, set(roles.held_out), len(roles.dots)) == (locator, set(held_out), 6)
    assert [len(frames) for frames in roles.fitted.values()] == [3] * 8
    assert held_out[0].line not in roles.fitted


def test_a_missing_part_is_named():
    with pytest.raises(DataError, match="no frame with the source off"):
        assign_roles(planned((32, 32))[:-1])


def test_of_many_filters_eight_well_spread_ones_are_used():
    chosen = choose_lines(BANDS_NM, list(range(380, 801, 20)))
    assert (len(chosen), chosen[0], chosen[-1]) == (8, 400, 700)
    assert np.diff(chosen).max() <= 60


@pytest.mark.parametrize(
    ("filters_nm", "message"),
    [([450, 500, 550, 650], "5 or more"), ([500, 550, 600, 650, 700], "more than 60 nm past")],
)
def test_too_few_filters_are_refused(filters_nm, message):
    with pytest.raises(DataError, match=message):
        choose_lines(BANDS_NM, filters_nm)


def test_the_spectrometer_corrects_the_dial_whatever_its_own_response():
    wavelengths_nm = np.arange(380, 720, 0.35)
    lamp = 1000 * np.exp((wavelengths_nm - 400) / 60)
    counts = lamp * np.maximum(1 - np.abs(wavelengths_nm - 451.3) / 8, 0)
    line = measured_line(Line(450, 5), wavelengths_nm, counts, lamp)
    seen = as_seen(line, 0 * SHAPE_GUESS, unweighted)
    assert (seen.centre_nm, seen.spread_nm) == pytest.approx((451.3, 8 / np.sqrt(6)), abs=0.01)


@pytest.mark.parametrize(
    ("top", "count", "expected"),
    [(4095, 1, 4095), (65520, 30, 65520), (900, 1, 65535), (1842, 99, 65535), (405, 99, 405)],
)
def test_full_scale_is_told_from_the_frames(top, count, expected):
    frame = np.arange(400.0).reshape(20, 20)
    frame.ravel()[:count] = top
    assert find_full_scale([frame]) == expected
