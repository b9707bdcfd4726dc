from dataclasses import replace

import numpy as np
import pytest

import labapp
from tests.conftest import CASSI


def test_a_still_bench_passes_from_seven_frames(calibration, cassi_bench, monkeypatch):
    exposures, expose = [], cassi_bench.simulation.expose_camera
    monkeypatch.setattr(cassi_bench.simulation, "expose_camera", lambda ms: exposures.append(ms) or expose(ms))
    result = labapp.check(cassi_bench, calibration.path)
    assert (result.ok, len(exposures)) == (True, 7)
    assert result.drift_cells < 0.02
    assert result.lamp_level == pytest.approx(1, abs=0.01)


def test_a_calibration_that_never_saw_the_cameras_full_scale(calibration, cassi_bench):
    model = replace(calibration.cassi, sensor=replace(calibration.cassi.sensor, full_scale=2**16 - 1))
    assert labapp.check(cassi_bench, replace(calibration, fit=replace(calibration.fit, model=model))).ok


@pytest.mark.parametrize(("shift_cells", "turn_deg"), [((0.12, -0.16), 0), ((0, 0), 0.4), ((-4, 2.5), -0.5)])
def test_a_knock_is_caught_and_followed(calibration, cassi_bench, tmp_path, shift_cells, turn_deg):
    cassi_bench.simulation.knock(shift_cells, turn_deg)
    knocked = labapp.check(cassi_bench, calibration)
    assert not knocked.ok
    assert "--update" in knocked.verdict
    assert (*knocked.shift_cells, knocked.turn_deg) == pytest.approx((*shift_cells, turn_deg), abs=0.06)
    assert labapp.check(cassi_bench, calibration, update=tmp_path / "updated.h5").ok
    after = labapp.check(cassi_bench, tmp_path / "updated.h5")
    assert after.ok
    assert after.drift_cells < 0.01


@pytest.mark.parametrize("change", [{"defocus_cells": 0.3}, {"dispersion_cells": 36}, {"brightness": 0}])
def test_another_change_cannot_be_updated_away(calibration, tmp_path, change):
    with labapp.simulated_bench(**CASSI | {"simulation": CASSI["simulation"] | change}) as bench:
        result = labapp.check(bench, calibration, update=tmp_path / "updated.h5")
    assert not result.ok
    assert "calibrate again" in result.verdict
    assert not (tmp_path / "updated.h5").exists()


@pytest.mark.parametrize(
    ("other", "cause"), [({"seed": 4}, "simulated dmd 3"), ({"aperture": {"offset_mirrors": [0, 0]}}, "offset")]
)
def test_another_bench_or_region_is_refused(calibration, other, cause):
    with labapp.simulated_bench(**CASSI | other) as bench, pytest.raises(labapp.LabappError, match=cause):
        labapp.check(bench, calibration)


def open_changed_bench(**changes):
    return labapp.simulated_bench(**CASSI | {"simulation": CASSI["simulation"] | changes})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"brightness": 0.5}, "level has changed"),
        ({"lamp_temperature_offset_k": -400}, "spectrum has changed"),
        ({"lamp": "led"}, "spectrum has changed"),
    ],
)
def test_a_changed_lamp_fails_and_is_refitted(calibration, tmp_path, change, cause):
    aperture = np.ones(CASSI["size"])
    with open_changed_bench(**change) as bench:
        result = labapp.check(bench, calibration)
        assert not result.ok
        assert cause in result.verdict
        assert labapp.check(bench, calibration, update=tmp_path / "updated.h5").ok
        updated = labapp.read_calibration(tmp_path / "updated.h5")
        for wavelength_nm in (450, 550, 650):
            predicted = labapp.predict(updated, aperture, wavelength_nm).sum() / updated.cassi.exposure_ms
            assert predicted == pytest.approx(bench.simulation.truth.frame(aperture, wavelength_nm).sum(), rel=0.03)


def test_a_removed_band_pass_filter_is_named(calibration):
    with open_changed_bench(band_pass_filter=False) as bench:
        result = labapp.check(bench, calibration)
    assert not result.ok
    assert "band-pass filter" in result.verdict


@pytest.mark.parametrize(("name", "value"), [("gamma", 0.8), ("reverse_x", True), ("gain_db", 3), ("black_level", 40)])
def test_a_changed_camera_setting_is_rejected(calibration, tmp_path, name, value):
    with labapp.simulated_bench(**CASSI, camera={name: value}) as bench:
        with pytest.raises(labapp.LabappError, match=f"camera's {name} at"):
            labapp.check(bench, calibration)
        run = labapp.capture(bench, "random:1", tmp_path / "run.h5", exposure_ms=5, averages=1, darks=1)
    with pytest.raises(labapp.LabappError, match=f"camera's {name} at"):
        labapp.reconstruct(run, calibration=calibration)
