import numpy as np
import pytest

from benchmarks.calibration import errors, response_errors, snapshot_error
from calibration.errors import DataError
from calibration.model.cassi import Response
from calibration.model.imager import Motion
from calibration.model.kernels import calibrated_sensing
from calibration.model.summary import summarise

APERTURE = (np.random.default_rng(5).random((1, 48, 56)) < 0.5).astype(float)
CELLS = np.random.default_rng(6).uniform(0, 47, (200, 2))


def test_it_predicts_new_apertures_at_new_wavelengths_on_one_scale(calibration, cassi_bench):
    wavelengths_nm, model = (422, 515, 661), calibration.cassi
    predicted = np.array([model.predict(APERTURE, nm)[0] for nm in wavelengths_nm])
    true = np.array([cassi_bench.simulation.truth.frame(APERTURE[0], nm) for nm in wavelengths_nm])
    assert errors(predicted, true).max() < 1.2
    assert predicted.sum() == pytest.approx(true.sum() * model.exposure_ms, rel=0.015)


@pytest.mark.parametrize("wavelength_nm", [412, 550, 700])
def test_it_places_cells_to_a_hundredth(calibration, cassi_bench, wavelength_nm):
    optics, pixels = calibration.cassi.optics, cassi_bench.simulation.truth.pixels(CELLS, wavelength_nm)
    assert np.sqrt(np.mean((optics.cells(pixels, wavelength_nm) - CELLS) ** 2)) < 0.01
    np.testing.assert_allclose(optics.pixels(CELLS, wavelength_nm), pixels, atol=0.06)


def test_the_response_and_the_operator_hold_for_broadband_light(calibration, cassi_bench):
    truth = cassi_bench.simulation.truth
    assert response_errors(calibration.cassi, truth, APERTURE)[1:].max() < 2
    assert snapshot_error(calibration.cassi, truth, APERTURE) < 1.5


def test_it_finds_the_faults_of_mirrors_and_sensor(calibration, cassi_bench):
    model, mirrors = calibration.cassi, cassi_bench.simulation.mirrors
    for aperture in (np.zeros((48, 56)), np.ones((48, 56))):
        passed = model.cells.transmittance(aperture)
        np.testing.assert_array_equal(passed > 0.5, mirrors.openness_of_cells(aperture) > 0.5)
    found = summarise(model)
    assert (found["stuck_cells"], found["mirrored"]) == (len(mirrors._stuck_states), True)
    assert found["stuck_cells"] > 2
    assert found["leakage"] == pytest.approx(0.002, abs=7e-4)
    assert model.sensor.variance_per_count == pytest.approx(1 / 1.1, rel=0.06)
    is_seen = cassi_bench.simulation.truth.frame(np.ones((48, 56)), 550) > 2
    true_gain = cassi_bench.simulation.camera_chip.pixel_gain[is_seen]
    assert np.std(model.sensor.pixel_gain[is_seen] - true_gain) < 0.7 * np.std(true_gain)


def test_moving_the_model_follows_a_knock(calibration, cassi_bench):
    cassi_bench.simulation.knock((0.7, -1.1), 0.4)
    moved = calibration.cassi.moved(Motion(np.array([0.7, -1.1]), 0.4))
    np.testing.assert_allclose(
        moved.optics.cells(cassi_bench.simulation.truth.pixels(CELLS, 550), 550), CELLS, atol=0.05
    )


def test_other_bands_see_the_same_white(calibration):
    model = calibration.cassi
    usual, suggested = (
        calibrated_sensing(model),
        calibrated_sensing(model, np.array(summarise(model)["suggested_wavelengths_nm"])),
    )
    assert 20 < len(suggested.bands_nm) < 34
    assert suggested.kernels[0].sum() == pytest.approx(usual.kernels[0].sum(), rel=5e-3)


def test_it_refuses_what_it_does_not_cover(calibration):
    with pytest.raises(DataError, match="covers 388 to 712 nm"):
        calibration.cassi.predict(APERTURE, 800)
    with pytest.raises(DataError, match="band-pass filter for 450 to 600 nm"):
        calibrated_sensing(calibration.cassi, np.arange(450, 601, 10.0))


def test_a_lamp_of_separate_lines_is_predicted_by_its_mean():
    bands_nm, fine_nm = np.arange(400, 701, 10.0), np.arange(380, 720, 1.25)
    smooth = Response(fine_nm, 2 + np.sin(fine_nm / 20))
    spiky = Response(fine_nm, smooth.counts_per_ms_nm * np.where(fine_nm % 10 == 0, 8, 1e-4))
    between_nm = np.array([435.0, 555, 665])
    assert smooth.for_single_wavelengths(bands_nm) is smooth
    np.testing.assert_allclose(spiky.for_single_wavelengths(bands_nm).at(between_nm), smooth.at(between_nm), rtol=0.02)
