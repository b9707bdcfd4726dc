"""The quality gate on a calibrated CASSI."""

import json

import numpy as np
import pytest

import labapp
from calibration.metrics import psnr_db
from calibration.model.imager import Motion
from labapp.cli import main
from labapp.workflows.reconstruct.problem import describe_drift
from sim_backend import Scene

APERTURES = np.random.default_rng(0).random((2, 48, 56)) < 0.5


@pytest.fixture
def run(cassi_bench, tmp_path):
    return labapp.capture(cassi_bench, APERTURES, tmp_path / "run.h5")


@pytest.mark.parametrize(("shift_cells", "turn_deg"), [((0.15, 0), 0), ((0.4, -0.5), 0), ((1.2, -0.9), 0.3)])
def test_drift_is_corrected_by_default(cassi_bench, run, calibration, truth, tmp_path, shift_cells, turn_deg):
    healthy_db = psnr_db(labapp.reconstruct(run, calibration=calibration).cube.data, truth)
    cassi_bench.simulation.knock(shift_cells, turn_deg)
    moved = labapp.capture(cassi_bench, APERTURES, tmp_path / "moved.h5")
    corrected = labapp.reconstruct(moved, calibration=calibration)
    uncorrected = labapp.reconstruct(moved, calibration=calibration, find_drift=False, force=True)
    assert psnr_db(corrected.cube.data, truth) > healthy_db - 0.5 > psnr_db(uncorrected.cube.data, truth)
    np.testing.assert_allclose(corrected.drift.shift_cells, shift_cells, atol=0.08)
    assert corrected.drift.turn_deg == pytest.approx(turn_deg, abs=0.08)
    assert corrected.assessment.corrections[0].startswith("Corrected a drift")
    assert uncorrected.drift is None


@pytest.mark.parametrize(
    ("apertures", "message"),
    [
        (APERTURES[::-1], "does not show the pattern of its aperture"),
        (np.stack([APERTURES[0], APERTURES[1, ::-1]]), "Snapshot 2 of 2 does not show"),
        (~APERTURES, "shows the inverse of its aperture"),
    ],
)
@pytest.mark.parametrize("decoder", ["auto", "minimum-norm"])
def test_wrong_apertures_are_rejected(run, calibration, tmp_path, apertures, message, decoder):
    options = {"calibration": calibration, "apertures": apertures, "decoder": decoder}
    with pytest.raises(labapp.QualityError, match=message):
        labapp.reconstruct(run.raw_frames(), tmp_path / "cube.npz", **options)
    assert not list(tmp_path.glob("cube*"))


def test_a_large_drift_along_the_dispersion_does_not_pass_for_a_colour(cassi_bench, calibration, tmp_path):
    direction = np.diff(calibration.cassi.optics.shifts(np.array([400.0, 700.0])), axis=0)[0]
    cassi_bench.simulation.knock(-3.5 * direction / np.linalg.norm(direction))
    with pytest.raises(labapp.QualityError, match="does not show the pattern"):
        labapp.reconstruct(labapp.capture(cassi_bench, APERTURES, tmp_path / "moved.h5"), calibration=calibration)


@pytest.mark.parametrize("apertures", [np.ones((1, 48, 56)), np.tile(np.arange(56) % 8 == 0, (1, 48, 1))])
def test_apertures_without_a_fine_pattern_pass(cassi_bench, calibration, tmp_path, apertures):
    run = labapp.capture(cassi_bench, apertures, tmp_path / "run.h5")
    assert labapp.reconstruct(run, calibration=calibration, decoder="tv").doubt is None


@pytest.mark.parametrize("suffix", [".npz", ".mat", ".tif", ".hdr"])
def test_a_forced_cube_stays_marked(run, calibration, tmp_path, suffix):
    options = {"calibration": calibration, "apertures": ~APERTURES, "decoder": "tv", "force": True}
    result = labapp.reconstruct(run.raw_frames(), path := tmp_path / f"cube{suffix}", **options)
    labapp.export(path, exported := tmp_path / "exported.npz")
    assert labapp.read_cube(path).assessment == labapp.read_cube(exported).assessment == result.assessment
    description = labapp.info(exported)
    assert (description["doubtful"], description["doubt"]) == (True, result.doubt)
    assert "inverse" in result.doubt


def test_the_command_fails_unless_forced(cassi_bench, calibration, tmp_path, capsys):
    (runs := tmp_path / "runs").mkdir()
    cassi_bench.simulation.knock((6, -5))
    run = labapp.capture(cassi_bench, APERTURES, runs / "run.h5")
    options = ["--calibration", str(calibration.path), "--json", "-o"]
    single = ["reconstruct", str(run.path), *options, str(tmp_path / "cube.npz")]
    batch = ["reconstruct", str(runs), *options, str(tmp_path / "cubes")]
    assert (main(single), main(batch)) == (1, 1)
    assert "--force writes it" in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.npz"))

    assert main([*single, "--force"]) == 0
    assert json.loads(capsys.readouterr().out)["doubtful"] is True
    assert main([*batch, "--force"]) == 0
    assert json.loads(capsys.readouterr().out)["doubtful"] == ["run.h5"]


def test_a_live_view_corrects_drift_and_reports_failure(cassi_bench, calibration):
    results = []
    for shift_cells in (0.5, -0.4), (6, -5):
        cassi_bench.simulation.knock(shift_cells)
        labapp.reconstruct_live(cassi_bench, APERTURES[:1], results.append, calibration=calibration, results=1)
    np.testing.assert_allclose(results[0].drift.shift_cells, (0.5, -0.4), atol=0.1)
    assert results[0].doubt is None
    assert "does not show the pattern" in results[1].doubt


def test_frames_without_an_exposure_are_not_called_reflectance(run, calibration, truth, tmp_path):
    options = {"calibration": calibration, "apertures": APERTURES}
    unstated = labapp.reconstruct(run.raw_frames(), **options)
    assert unstated.cube.units == "relative"
    assert "--exposure-ms" in unstated.assessment.corrections[-1]
    np.savez(path := tmp_path / "frames.npz", frames=run.raw_frames(), exposure_ms=run.header.exposure_ms)
    stated = labapp.reconstruct(path, **options).cube
    assert stated.units == "reflectance"
    assert stated.data.mean() == pytest.approx(truth.mean(), rel=0.03)


def test_more_shots_resolve_a_narrower_line(cassi_bench, calibration, tmp_path):
    runs = [labapp.capture(cassi_bench, f"random:{count}", tmp_path / f"{count}.h5") for count in (1, 8)]
    results = [labapp.reconstruct(run, calibration=calibration, decoder="tv") for run in runs]
    one_shot_nm, eight_shots_nm = (result.assessment.spectral_resolution_nm for result in results)
    assert 10 <= eight_shots_nm < 0.7 * one_shot_nm < 100


def test_an_unresolved_line_is_named_as_the_cause(cassi_bench, calibration, tmp_path):
    wavelengths_nm = np.arange(400.0, 701, 2)
    spectrum = 0.02 + np.exp(-0.5 * ((wavelengths_nm - 530) / 4.25) ** 2)
    cassi_bench.simulation.put(Scene(spectrum[:, None, None] * np.ones((48, 56)), wavelengths_nm))
    run = labapp.capture(cassi_bench, APERTURES[:1], tmp_path / "run.h5")
    with pytest.raises(labapp.QualityError, match="spectral line near 530 nm"):
        labapp.reconstruct(run, calibration=calibration)


def test_a_scene_that_changes_between_shots_is_rejected(cassi_bench, run, calibration, tmp_path):
    frames, dark = run.raw_frames().astype(float), run.dark()
    frames[1] = dark + 0.6 * (frames[1] - dark)
    with pytest.raises(labapp.QualityError, match="changed between the shots"):
        labapp.reconstruct(frames, calibration=calibration, apertures=APERTURES)


def test_a_large_smoothing_weight_is_not_reported_as_a_fault(run, calibration):
    result = labapp.reconstruct(run, calibration=calibration, smoothing=20)
    residual_test = result.assessment.tests[-1]
    assert residual_test.value < residual_test.threshold < result.residual


def test_a_large_smoothing_weight_does_not_hide_a_fault(run, calibration):
    frames, dark = run.raw_frames().astype(float), run.dark()
    frames[1] = dark + 0.6 * (frames[1] - dark)
    with pytest.raises(labapp.QualityError, match="changed between the shots"):
        labapp.reconstruct(frames, calibration=calibration, apertures=APERTURES, smoothing=3)


def test_sparse_apertures_are_named_as_the_cause(cassi_bench, calibration, tmp_path):
    run = labapp.capture(cassi_bench, np.random.default_rng(0).random((2, 48, 56)) < 0.02, tmp_path / "run.h5")
    with pytest.raises(labapp.QualityError, match="of the cells are closed in every shot"):
        labapp.reconstruct(run, calibration=calibration)


def test_a_drift_that_rounds_to_zero_is_not_reported():
    assert describe_drift(Motion(np.array([0.004, -0.001]), 0.002), "cells") == ()
