import inspect
import shutil
from annotationlib import Format
from functools import wraps
from pathlib import Path

import pytest

import labapp
from benchmarks.other_optics import OtherOptics
from drivers import Instrument
from labapp.bench.templates import TEMPLATES
from labapp.formats.readings import as_regions
from labapp.workflows import calibrate, demo
from tests.conftest import CASSI
from tests.docs.givens import Givens, bench_text


@pytest.fixture(scope="session")
def givens(calibration, tmp_path_factory):
    """By system."""
    texts = {"cassi": bench_text(**CASSI), "spc": bench_text("sim-spc", (16, 16), scene="digit")}
    made = {system: Givens(tmp_path_factory.mktemp(system), text) for system, text in texts.items()}
    shutil.copy(calibration.path, made["cassi"].folder / "calibration.h5")
    return made


def _within_the_small_bench(given):
    """The regions, which have to fit the template's own size."""
    regions = as_regions(given.arguments.get("regions") or (), TEMPLATES["sim-cassi"])
    return [f"{rows.start // 4 + 2},{columns.start // 4 + 2}" for rows, columns in regions]


@pytest.fixture
def small_and_simulated(calibration, givens, monkeypatch):
    """Trainings and collections shrink, and each template gives way to a small twin, whose fit is known already."""
    cassi_text = givens["cassi"].bench_text

    def changing(name):
        def patch(change):
            function = getattr(labapp, name)

            @wraps(function)
            def changed(*arguments, **keywords):
                given = inspect.signature(function, annotation_format=Format.FORWARDREF).bind(*arguments, **keywords)
                return change(function, given)

            monkeypatch.setattr(labapp, name, changed)

        return patch

    def calling(function, given, **changes):
        given.arguments.update(changes)
        return function(*given.args, **given.kwargs)

    @changing("init")
    def _(function, given):
        path = calling(function, given)
        if given.arguments["template"].endswith("cassi"):
            return labapp.write_bench(cassi_text, path, overwrite=True)
        size = given.arguments.get("size") or "16x16"  # It has to suit the example's apertures, and costs little.
        return calling(function, given, template="sim-spc", size=size, overwrite=True)

    @changing("design")
    def _(function, given):
        return calling(function, given, changes=dict(given.arguments.get("changes") or {}) | {"steps": 2})

    @changing("finetune")
    def _(function, given):
        return calling(function, given, steps=2, minutes=max(given.arguments.get("minutes", 0), 5))

    @changing("collect")
    def _(function, given):
        fewer = {"scenes": 1} if given.arguments.get("scenes") else {}
        return calling(function, given, **fewer, scan_averages=1, regions=_within_the_small_bench(given))

    @changing("compare")
    def _(function, given):
        return calling(function, given, regions=_within_the_small_bench(given))

    @changing("demo")
    def _(function, given):
        return calling(function, given, steps=2)

    @changing("plan_frames")
    def _(function, given):
        """The lab's other software then takes the frames."""
        frames = calling(function, given, size=(32, 32))
        OtherOptics(0, (32, 32), pixels_per_cell=1.4, dispersion_cells=24).fill(Path(given.arguments["output"]))
        return frames

    def open_a_twin(instrument, opening=Instrument.open):
        assert instrument.simulated, f"An example may not open a real {type(instrument).__name__}."
        opening(instrument)

    def fit_once(exposures, bands_nm, *rest, fit=calibrate.fit_cassi):
        known = calibration.cassi
        is_known = exposures[0].frame.shape == known.camera_shape and list(bands_nm) == list(known.bands_nm)
        return calibration.fit if is_known else fit(exposures, bands_nm, *rest)

    def demo_text(template, *rest, write=demo.template_text, **more):
        return cassi_text if template == "sim-cassi" else write(template, *rest, **more)

    monkeypatch.setattr(calibrate, "fit_cassi", fit_once)
    monkeypatch.setattr(demo, "template_text", demo_text)
    monkeypatch.setitem(demo._SHOTS, "spc", 32)
    monkeypatch.setattr(Instrument, "open", open_a_twin)
