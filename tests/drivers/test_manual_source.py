import pytest
from pydantic import ValidationError

from drivers import CancelledError, Host, Line
from drivers.manual_source import ManualSource

SETTINGS = ManualSource.Settings(lines_nm=(633, 450), bandwidth_nm=(1, 20))


def test_the_operator_is_asked_only_when_something_must_change():
    prompts = []
    with ManualSource(SETTINGS, Host(ask=prompts.append)) as source:
        assert source.fixed_lines == (Line(450, 20), Line(633, 1))
        for step in (lambda: source.tune(633), source.open_shutter, source.close_shutter, source.use_lamp):
            step()
            step()
            source.make_safe()
    assert [(prompt.step, prompt.wavelength_nm, prompt.bandwidth_nm) for prompt in prompts] == [
        ("select-light", 633, 1),
        ("unblock-light", None, None),
        ("block-light", None, None),
        ("select-light", None, None),
    ]
    assert "633 nm" in prompts[0].text
    assert "Keep the light blocked" in prompts[-1].text


def test_after_a_cancelled_question_nothing_is_taken_for_granted():
    def cancel(_prompt):
        raise CancelledError

    prompts = []
    with ManualSource(SETTINGS, Host(ask=prompts.append)) as source:
        for step, undo in [(source.use_lamp, lambda: source.tune(450)), (source.close_shutter, source.open_shutter)]:
            step()
            source.host.ask = cancel
            with pytest.raises(CancelledError):
                undo()
            source.host.ask = prompts.append
            step()
    assert [prompt.step for prompt in prompts] == ["select-light"] * 2 + ["block-light"] * 2


@pytest.mark.parametrize(
    ("lines_nm", "widths_nm", "cause"), [((450, 450), 5, "twice"), ((450, 550), (5, 5, 5), "each")]
)
def test_lines_that_do_not_add_up_are_refused(lines_nm, widths_nm, cause):
    with pytest.raises(ValidationError, match=cause):
        ManualSource.Settings(lines_nm=lines_nm, bandwidth_nm=widths_nm)
