"""One bench with both a ghost and a field stop, since a calibration takes seconds."""

import numpy as np
import pytest

import labapp
from benchmarks.calibration import errors, snapshot_error
from calibration.errors import PoorFitError
from calibration.fitting.diagnosis import MAX_MODEL_ERROR, require_agreement
from calibration.fitting.motion import Probe
from calibration.metrics import psnr_db
from calibration.model.kernels import calibrated_sensing
from calibration.model.rays import Rays
from labapp.formats.decoder import StoredGhost, write_decoder

SIZE = (32, 32)
SIMULATION = {"ghost": 0.1, "field_stop": "round", "field_stop_radius_cells": 15}
APERTURES = np.random.default_rng(0).random((1, *SIZE)) < 0.5


@pytest.fixture(scope="module")
def bench():
    with labapp.simulated_bench(size=SIZE, seed=7, scene="textured-objects", simulation=SIMULATION) as opened:
        yield opened


@pytest.fixture(scope="module")
def stored(bench, tmp_path_factory):
    return labapp.read_calibration(labapp.calibrate(bench, tmp_path_factory.mktemp("ghost") / "c.h5").path)


def test_both_are_fitted_down_to_the_noise(bench, stored):
    assert stored.fit.held_out_error < 1.25 * stored.fit.noise_error
    assert stored.describe()["ghost"] == pytest.approx(0.1, abs=0.01)
    assert "field stop" in stored.describe()["verdict"]
    radius = np.hypot(*(np.indices(SIZE) - 15.5))
    is_illuminated = calibrated_sensing(stored.cassi).is_illuminated
    assert is_illuminated[radius < 14.5].all()
    assert not is_illuminated[radius > 15.7].any()
    assert labapp.check(bench, stored).ok


def test_predictions_include_the_ghost_and_snapshots_do_not(bench, stored):
    truth = bench.simulation.truth
    assert errors(labapp.predict(stored, APERTURES, 520), truth.frame(APERTURES[0], 520)[None])[0] < 1.2
    assert snapshot_error(stored.cassi, truth, APERTURES.astype(float)) < 2


def test_a_decoder_does_not_remove_the_ghost_again(bench, stored, tmp_path):
    run = labapp.capture(bench, APERTURES, tmp_path / "run.h5")
    pretrained = labapp.read_decoder("learned")
    frame_shape = calibrated_sensing(stored.cassi).grid.shape
    ghost = StoredGhost(frame_shape=frame_shape, shape=(9, -6, 0, 0, 0, 0, 0), shares=(0.1, 0, 0, 0, 0, 0))
    write_decoder(pretrained.network, pretrained.header.origin, tmp_path / "tuned.safetensors", ghost=ghost)
    expected, actual = (
        labapp.reconstruct(run, calibration=stored, decoder=decoder).cube.data
        for decoder in ("learned", tmp_path / "tuned.safetensors")
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_reference_is_measured_inside_the_stop(bench, stored, tmp_path):
    result = labapp.collect(bench, "random:1", tmp_path, calibration=stored, scenes=1)
    assert not result.notes
    reference, is_lit = labapp.read_examples(tmp_path)[0].reference.data, stored.cassi.is_illuminated
    truth = bench.simulation.truth.reflectance(stored.cassi.bands_nm)
    assert psnr_db(reference[:, is_lit][:, None], truth[:, is_lit][:, None]) > 28


@pytest.mark.parametrize(
    ("fault", "cause"), [("room light", "stray light"), ("vibration", "vibration"), ("one frame", "near 450 nm")]
)
def test_a_held_out_error_above_the_noise_names_its_cause(stored, fault, cause):
    model, rng, probes, predictions = stored.cassi, np.random.default_rng(0), [], []
    for wavelength_nm in (450.0, 600.0):
        rays = Rays(np.array([wavelength_nm]), np.array([1e4]))
        frame = model.frames(model.cells.transmittance(APERTURES), rays)[0]
        predictions.append(frame)
        if fault == "room light":
            frame = frame + 60
        elif fault == "vibration" or wavelength_nm == 450:
            frame = 0.88 * frame + 0.12 * np.roll(frame, 1, axis=0)
        signal = rng.normal(frame, np.sqrt(model.sensor.variance(frame)))
        probes.append(Probe(APERTURES[0], rays, signal, np.ones(frame.shape, bool)))
    with pytest.raises(PoorFitError, match=cause):
        require_agreement(model, probes, predictions, MAX_MODEL_ERROR)
    require_agreement(model, probes, predictions, 0.2)
