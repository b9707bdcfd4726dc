import runpy
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import labapp
from calibration.errors import DataError, PoorFitError
from calibration.metrics import psnr_db
from calibration.patterns import hadamard_patterns
from drivers import CancelledError
from labapp.errors import LabappError
from labapp.workflows.spc import calibrate_spc, check_spc, reconstruct_spc
from sim_backend.scenes import Scene

ROOT = Path(__file__).parents[3]
SIZE = (16, 16)
PLAIN_HADAMARD = hadamard_patterns(np.random.default_rng(0).permutation(256), SIZE)


def ramps(size):
    """Smooth enough that the objective's blur, which no white target shows, hardly matters."""
    down, across = np.meshgrid(np.linspace(0.1, 0.8, size[0]), np.linspace(0.7, 0.2, size[1]), indexing="ij")
    return Scene(np.stack([down, across]), np.array([400.0, 700.0]))


def spc_bench(sensor="detector", size=SIZE, simulation=None, acquisition=None, **tables):
    simulation = {"lamp_drift": 0, "dmd_shape": (160, 320), "stuck_mirror_fraction": 0} | (simulation or {})
    acquisition = {"sensor": sensor} | (acquisition or {})
    tables = {sensor: {"driver": "sim"}, "aperture": {"cell_mirrors": 2}} | tables
    return labapp.simulated_bench(
        "sim-spc", size, 1, ramps(size), simulation=simulation, acquisition=acquisition, **tables
    )


def captured(bench, apertures, folder, **options):
    return labapp.capture(bench, apertures, folder / "run.h5", overwrite=True, **options)


def error_of(bench, result):
    truth, cube = bench.simulation.truth, result.cube
    known = truth.bucket_picture() if cube.wavelengths_nm is None else truth.reflectance(cube.wavelengths_nm)
    return float(np.sqrt(np.mean((cube.data - known) ** 2)))


def cancel_after(frames):
    cancel = threading.Event()
    return {"cancel": cancel, "progress": lambda step: step.done >= frames and cancel.set()}


def when_read(frames, action):
    return lambda step: step.done >= frames and action()


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    with spc_bench() as bench:
        return calibrate_spc(bench, tmp_path_factory.mktemp("spc") / "sweep.h5")


@pytest.fixture(scope="module")
def spectral_model(tmp_path_factory):
    with spc_bench("spectrometer") as bench:
        return calibrate_spc(bench, tmp_path_factory.mktemp("spc") / "sweep.h5").model


@pytest.mark.parametrize("size", [(12, 20), (45, 70)])
def test_the_fit_finds_the_bench_under_a_drifting_lamp(tmp_path, size):
    hidden = {"lamp_drift": 0.02, "leakage": 0.01, "detector_time_constant_ms": 0.7, "detector_nonlinearity": 0.05}
    with spc_bench(size=size, simulation=hidden) as bench:
        fit = calibrate_spc(bench, tmp_path / "sweep.h5")
        field = bench.simulation.path.objective.illumination
        assert bench.detector.exposure_ms == 2
        assert bench.simulation.is_parked
    model, sweep = fit.model, labapp.read_run(tmp_path / "sweep.h5")
    assert np.std(model.field - field / field.mean()) < 0.004
    assert model.leakage == pytest.approx(0.0105, abs=0.001)
    assert model.settling.time_constant_ms == pytest.approx(0.7, rel=0.01)
    assert model.linearity.coefficients[0] / model.linearity.scale == pytest.approx(0.05 / 10, rel=0.05)
    assert 0.01 < model.offset[0] < 0.04
    assert fit.noise_error / 2 < fit.held_out_error < 0.008
    assert np.ptp(fit.lamp_levels) > 0.002
    assert sweep.complete
    assert fit.frames == sweep.frames_done + len(sweep.dark_log) < 3000


@pytest.mark.parametrize(
    ("apertures", "decoder", "used", "most_error"),
    [
        ("hadamard", "auto", "hadamard", 0.006),
        (PLAIN_HADAMARD, "auto", "hadamard", 0.006),
        ("hadamard", "minimum-norm", "minimum-norm", 0.006),
        ("hadamard:64", "auto", "tv", 0.02),
        ("random:128", "auto", "tv", 0.02),
        (np.random.default_rng(0).integers(8, size=(128, *SIZE)) / 7, "tv", "tv", 0.02),
        (np.random.default_rng(0).choice([-1, 1], (128, *SIZE)), "auto", "tv", 0.02),
    ],
)
def test_every_kind_of_pattern_gives_reflectance(fit, tmp_path, apertures, decoder, used, most_error):
    with spc_bench() as bench:
        result = reconstruct_spc(captured(bench, apertures, tmp_path), fit.model, decoder=decoder)
        assert error_of(bench, result) < most_error
    assert (result.decoder, result.cube.units, result.cube.simulated) == (used, "reflectance", True)
    assert result.residual < 0.02


def test_calibration_and_references_each_gain_under_drift(fit, tmp_path):
    with spc_bench(simulation={"lamp_drift": 0.1}) as bench:
        run = captured(bench, PLAIN_HADAMARD, tmp_path, exposure_ms=10)
        truth = bench.simulation.truth.bucket_picture()[None]
    results = [reconstruct_spc(run, use_references=False), reconstruct_spc(run), reconstruct_spc(run, fit.model)]
    pictures = [result.cube.data for result in results]
    scores_db = [psnr_db(each * (each * truth).sum() / (each * each).sum(), truth) for each in pictures]
    assert (np.diff(scores_db) > 3).all()
    assert results[1].cube.units == "V"


@pytest.mark.parametrize("block_limit", [0, 512])
@pytest.mark.parametrize(("exposure_ms", "averages"), [(0.5, 1), (6, 2)])
def test_settling_holds_at_another_exposure_and_pace(tmp_path, block_limit, exposure_ms, averages):
    slow = {"detector_time_constant_ms": 0.8}
    with spc_bench(simulation=slow) as bench:
        model = calibrate_spc(bench, tmp_path / "sweep.h5").model
    with spc_bench(simulation=slow, detector={"block_limit": block_limit}) as bench:
        run = captured(bench, PLAIN_HADAMARD, tmp_path, exposure_ms=exposure_ms, averages=averages)
        result = reconstruct_spc(run, model)
        assert error_of(bench, result) < 0.007
    instant = replace(model, settling=replace(model.settling, time_constant_ms=1e-4))
    uncorrected = reconstruct_spc(run, instant, force=True)
    carry_overs = [
        {test.name: test.value for test in each.assessment.tests}["carry_over"] for each in (result, uncorrected)
    ]
    assert carry_overs[0] < 0.005 < 0.01 < carry_overs[1]


def test_a_run_without_references_takes_its_leakage_from_the_model(tmp_path):
    with spc_bench(simulation={"leakage": 0.05}, acquisition={"reference_every": 0}) as bench:
        model = calibrate_spc(bench, tmp_path / "sweep.h5").model
        run = captured(bench, "random:400", tmp_path)
        with_leakage, without = (
            error_of(bench, reconstruct_spc(run, each, decoder="minimum-norm"))
            for each in (model, replace(model, leakage=0))
        )
    assert with_leakage < 0.008 < without


def test_a_spectrometer_gives_bands_or_channels(spectral_model, tmp_path):
    with spc_bench("spectrometer") as bench:
        run = captured(bench, "hadamard", tmp_path)
        result = reconstruct_spc(run, spectral_model)
        assert error_of(bench, result) < 0.015
    assert run.header.exposure_ms > 1.3 * spectral_model.exposure_ms
    assert result.cube.wavelengths_nm.tolist() == list(range(400, 701, 10))
    channels = reconstruct_spc(run, spectral_model, bands_nm="channels").cube
    near = np.abs(channels.wavelengths_nm - 550) < 5
    assert channels.data[near].mean(axis=0) == pytest.approx(result.cube.data[15], abs=0.005)
    assert not channels.data[channels.wavelengths_nm > 800].any()
    with pytest.raises(LabappError, match=r"no light in 1 of the bands, such as 900 nm"):
        reconstruct_spc(run, spectral_model, bands_nm=[900])
    with pytest.raises(DataError, match="the spectrometer sees"):
        reconstruct_spc(run, bands_nm=[0.4, 0.5])


def test_saturated_references_and_channels_do_not_spoil_the_cube(spectral_model, tmp_path):
    with spc_bench("spectrometer") as bench:
        run = captured(bench, "hadamard", tmp_path, exposure_ms=4.5 * spectral_model.exposure_ms)
        assert 0 < run.describe()["saturated_frames"] < 40
        assert error_of(bench, reconstruct_spc(run, spectral_model)) < 0.025


def test_bands_that_were_not_measured_are_not_made_up(tmp_path):
    with spc_bench("spectrometer", (4, 4)) as bench:
        with pytest.raises(LabappError, match=r"saturated in \d+ of its 31 bands"):
            reconstruct_spc(captured(bench, "hadamard", tmp_path, exposure_ms=900))
        with pytest.raises(LabappError, match="one picture for all wavelengths"):
            reconstruct_spc(captured(bench, "hadamard", tmp_path, sensor="detector"), bands_nm=[500, 600])


def test_a_camera_region_is_a_bucket(tmp_path):
    with spc_bench("camera", (8, 8)) as bench:
        model = calibrate_spc(bench, tmp_path / "sweep.h5").model
        assert check_spc(bench, model).ok
        assert error_of(bench, reconstruct_spc(captured(bench, "hadamard", tmp_path), model)) < 0.02


@pytest.mark.parametrize("apertures", ["hadamard:256", "random:256"])
def test_an_unfinished_run_gives_what_it_has(fit, tmp_path, apertures):
    with spc_bench(detector={"block_limit": 0}) as bench:
        with pytest.raises(CancelledError):
            captured(bench, apertures, tmp_path, **cancel_after(151))
        result = reconstruct_spc(labapp.read_run(tmp_path / "run.h5"), fit.model)
        assert error_of(bench, result) < 0.02
    assert result.decoder == "tv"


def test_what_does_not_belong_is_refused(tmp_path):
    with spc_bench("camera", (4, 4)) as bench:
        calibration = labapp.calibrate(bench, tmp_path / "calibration.h5")
        with pytest.raises(LabappError, match="is for the camera, not the detector"):
            labapp.reconstruct(captured(bench, "random:4", tmp_path, sensor="detector"), calibration=calibration)
    other_region = r"camera_region = \[2, 2, 8, 8\], and the calibration is for \[0, 0, "
    with spc_bench("camera", (4, 4), acquisition={"camera_region": [2, 2, 8, 8]}) as bench:
        with pytest.raises(LabappError, match=other_region):
            labapp.check(bench, calibration)
        with pytest.raises(LabappError, match=other_region):
            labapp.reconstruct(captured(bench, "random:4", tmp_path), calibration=calibration)


def test_the_scene_is_asked_for_once_after_each_use_of_the_white_target(tmp_path, monkeypatch):
    with spc_bench(size=(4, 4)) as bench:
        steps, ask = [], bench.host.ask
        monkeypatch.setattr(bench.host, "ask", lambda prompt: steps.append(prompt.step) or ask(prompt))
        assert labapp.check(bench, labapp.calibrate(bench, tmp_path / "calibration.h5")).ok
    assert steps == ["white-target", "scene"] * 2


def test_the_bands_are_those_of_the_bench_as_it_was_opened(tmp_path):
    with spc_bench("spectrometer", (4, 4), bands={"wavelengths": "450:650:100"}) as bench:
        run = captured(bench, "hadamard", tmp_path)
    assert reconstruct_spc(run).cube.wavelengths_nm.tolist() == [450, 550, 650]


def test_references_keep_up_with_the_lamp_at_a_slow_sensors_pace(tmp_path):
    def picture(lamp_drift, **acquisition):
        with spc_bench("spectrometer", simulation={"lamp_drift": lamp_drift}, acquisition=acquisition) as bench:
            bands = reconstruct_spc(captured(bench, PLAIN_HADAMARD, tmp_path, exposure_ms=40)).cube.data
        return bands.sum(axis=0) / bands.sum(axis=0).mean()

    steady = picture(0)
    assert np.std(picture(0.02) - steady) < 0.02 < np.std(picture(0.02, reference_every=64) - steady) / 2


def test_a_cancelled_sweep_keeps_its_frames_and_the_exposure(tmp_path):
    with spc_bench() as bench:
        with pytest.raises(CancelledError):
            calibrate_spc(bench, tmp_path / "sweep.h5", **cancel_after(90))
        assert bench.detector.exposure_ms == 2
        assert not bench.simulation.is_shutter_open
    assert labapp.read_run(tmp_path / "sweep.h5").frames_done >= 90


def test_lost_trigger_pulses_do_not_spoil_the_sweep(fit, tmp_path):
    with spc_bench() as bench:
        bench.simulation.faults.rates["lost-trigger"] = 0.02
        model = calibrate_spc(bench, tmp_path / "sweep.h5").model
    assert model.field == pytest.approx(fit.model.field, abs=0.01)


@pytest.mark.parametrize(
    ("frames", "brightness", "cause"), [(300, 2, "saturated"), (1, 0, "No light"), (500, 0, "went out")]
)
def test_a_lamp_that_fails_during_the_sweep_is_named(tmp_path, frames, brightness, cause):
    with spc_bench(detector={"block_limit": 0}) as bench:
        world = bench.simulation

        def change_lamp():
            world.settings = world.settings.model_copy(update={"brightness": brightness})

        with pytest.raises(PoorFitError, match=cause):
            calibrate_spc(bench, tmp_path / "sweep.h5", progress=when_read(frames, change_lamp))


def test_a_target_that_moves_during_the_sweep_is_named(tmp_path):
    mottled = Scene(np.random.default_rng(0).uniform(0.4, 1.6, (1, *SIZE)).repeat(2, 0), np.array([400.0, 700.0]))
    with spc_bench(detector={"block_limit": 0}) as bench, pytest.raises(PoorFitError, match="moved during"):
        calibrate_spc(bench, tmp_path / "sweep.h5", progress=when_read(700, lambda: bench.simulation.put(mottled)))


def test_a_faint_signal_is_named(tmp_path):
    with spc_bench(simulation={"brightness": 0.002}) as bench, pytest.raises(PoorFitError, match="too noisy"):
        calibrate_spc(bench, tmp_path / "sweep.h5")


def test_a_detector_that_is_too_slow_for_the_pulses_is_named(tmp_path):
    slow = spc_bench(simulation={"detector_time_constant_ms": 30}, dmd={"settle_ms": 200})
    with slow as bench, pytest.raises(PoorFitError, match="too slow"):
        calibrate_spc(bench, tmp_path / "sweep.h5")


@pytest.mark.parametrize(
    ("change", "ok", "words"),
    [
        ({}, True, "holds"),
        ({"lamp_drift": 0.02}, True, "holds"),
        ({"vignetting": 0.35}, False, "illumination has changed"),
        ({"brightness": 0.8}, False, "reads 80%"),
        ({"brightness": 0}, False, "Hardly any light"),
        ({"brightness": 3}, False, "saturates"),
    ],
)
def test_the_check_says_what_changed(fit, change, ok, words):
    with spc_bench(simulation=change) as bench:
        check = check_spc(bench, fit.model)
    assert check.ok == ok
    assert words in check.message


def test_the_check_sees_a_change_of_colour(spectral_model):
    redder = replace(spectral_model, white=spectral_model.white * (spectral_model.wavelengths_nm / 560) ** 0.3)
    with spc_bench("spectrometer") as bench:
        assert check_spc(bench, spectral_model).ok
        assert "spectrum has changed" in check_spc(bench, redder).message


@pytest.mark.parametrize("apertures", ["hadamard", "hadamard:9", "random:9", PLAIN_HADAMARD])
def test_a_run_of_very_few_frames_gives_the_mean(fit, tmp_path, apertures):
    with spc_bench(detector={"block_limit": 0}) as bench:
        with pytest.raises(CancelledError):
            captured(bench, apertures, tmp_path, **cancel_after(19))
        cube = reconstruct_spc(labapp.read_run(tmp_path / "run.h5"), fit.model, force=True).cube
        assert cube.data.mean() == pytest.approx(bench.simulation.truth.bucket_picture().mean(), rel=0.15)


def test_a_resumed_run_is_as_good_as_a_whole_one(fit, tmp_path):
    with spc_bench(detector={"block_limit": 100}) as bench:
        with pytest.raises(CancelledError):
            captured(bench, PLAIN_HADAMARD, tmp_path, **cancel_after(100))
        run = labapp.capture(bench, None, tmp_path / "run.h5", resume=True)
        assert error_of(bench, reconstruct_spc(run, fit.model)) < 0.006


def test_the_manuals_script_runs(tmp_path, monkeypatch):
    script = (ROOT / "docs" / "single-pixel.md").read_text(encoding="utf-8").split("```")[1].removeprefix("python")
    monkeypatch.chdir(tmp_path)
    exec(script, {})
    assert labapp.read_cube("cube.npz").data.max() == pytest.approx(0.9, abs=0.1)  # The chart's white patch.


def test_the_example_shows_the_cameraman(shared_data, tmp_path, monkeypatch):
    folder = shared_data / "spc_real" / "arizona"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["", str(folder), "cameraman"])
    runpy.run_path(str(ROOT / "examples" / "single_pixel_blocks.py"))
    with Image.open("cameraman.png") as ours, Image.open(folder / "cameraman.tif") as original:
        coarse = [np.ravel(each.resize((12, 12))) for each in (ours, original)]  # The two are not registered.
    assert np.corrcoef(coarse)[0, 1] > 0.6
