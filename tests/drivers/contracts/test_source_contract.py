"""What every light source guarantees."""

import math

import pytest

from drivers import UnsupportedError
from drivers.manual_source import ManualSource

KINDS = ("source",)


@pytest.fixture
def source(rig):
    return rig.instrument


def some_lines_nm(source):
    if source.fixed_lines:
        return [line.wavelength_nm for line in source.fixed_lines]
    return [source.range_nm[0], source.range_nm[1], sum(source.range_nm) / 2]


def test_tuning_reports_a_line_near_the_one_asked_for(source):
    for wavelength_nm in some_lines_nm(source):
        line = source.tune(wavelength_nm)
        assert line.wavelength_nm == pytest.approx(wavelength_nm, abs=1)
        assert 0 < line.bandwidth_nm < wavelength_nm
        assert source.fixed_lines is None or line in source.fixed_lines


def test_the_light_holds_when_a_call_returns(simulation, source):
    for wavelength_nm in some_lines_nm(source):
        line = source.tune(wavelength_nm)
        assert simulation.light.wavelength_nm == pytest.approx(line.wavelength_nm, abs=0.001)
        assert simulation.light.bandwidth_nm == line.bandwidth_nm
    source.use_lamp()
    assert simulation.light.shape == "lamp"
    line = source.tune(wavelength_nm)
    assert simulation.light.wavelength_nm == pytest.approx(line.wavelength_nm, abs=0.001)


def test_a_wavelength_that_it_cannot_give_is_refused(source):
    shortest_nm, longest_nm = source.range_nm
    between_lines_nm = [source.fixed_lines[0].wavelength_nm + 0.01] if source.fixed_lines else []
    for wavelength_nm in (shortest_nm - 1, longest_nm + 1, math.nan, *between_lines_nm):
        with pytest.raises(UnsupportedError, match="Choose"):
            source.tune(wavelength_nm)


@pytest.mark.parametrize("is_open", [True, False])
def test_the_shutter_ends_as_it_was(simulation, source, is_open):
    wavelength_nm = some_lines_nm(source)[-1]
    source.open_shutter() if is_open else source.close_shutter()
    assert simulation.is_shutter_open == is_open
    for change in 2 * [lambda: source.tune(wavelength_nm), source.use_lamp]:
        change()
        assert simulation.is_shutter_open == is_open


def test_the_shutter_works_on_the_lamp_and_on_a_line(simulation, source):
    for select in (source.use_lamp, lambda: source.tune(source.range_nm[0])):
        select()
        for move in (source.open_shutter, source.open_shutter, source.close_shutter, source.close_shutter):
            move()
            assert simulation.is_shutter_open == (move == source.open_shutter)


def test_making_safe_shuts_off_a_line_after_a_cancellation(simulation, source):
    if isinstance(source, ManualSource):
        pytest.skip("only the operator can block it")
    source.tune(source.range_nm[0])
    source.open_shutter()
    source.host.cancel.set()
    source.make_safe()
    assert not simulation.is_shutter_open
    source.host.cancel.clear()
    source.tune(source.range_nm[1])
    assert not simulation.is_shutter_open
