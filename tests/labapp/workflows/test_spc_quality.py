"""Faults during a single-pixel run are corrected, or the run is rejected with their cause."""

from functools import partial

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import labapp
from calibration.patterns import hadamard_patterns
from drivers import CancelledError, ReadingLostError
from labapp.acquisition import sequence
from labapp.errors import QualityError
from labapp.workflows.spc import measured_run, reconstruct_spc
from sim_backend.scenes import Scene, textured_objects
from tests.labapp.workflows.test_spc import cancel_after

SIZE = (16, 16)
SCENE = textured_objects(SIZE, 3)
PLAIN_HADAMARD = hadamard_patterns(np.random.default_rng(0).permutation(256), SIZE)
APERTURES = {"pairs": "hadamard", "random": "random:512", "plain": PLAIN_HADAMARD}


def open_bench(sensor="detector", simulation=None, **tables):
    simulation = {"dmd_shape": (48, 64)} | (simulation or {})
    tables |= {"acquisition": {"sensor": sensor}, "aperture": {"cell_mirrors": 2}}
    return labapp.simulated_bench("sim-spc", SIZE, 1, SCENE, simulation=simulation, **tables)


def capture_run(directory, apertures, inject=None, averages=1, **bench_options):
    """`inject` is called with the twin just before the first frame."""
    with open_bench(**bench_options) as bench:
        pending = [inject] if inject else []

        def report_progress(progress):
            if progress.stage == "Capturing" and pending:
                pending.pop()(bench.simulation)

        apertures = APERTURES.get(apertures, apertures) if isinstance(apertures, str) else apertures
        options = {"averages": averages, "overwrite": True, "progress": report_progress}
        return labapp.capture(bench, apertures, directory / "run.h5", **options)


def change_light(after, duration=None, **levels):
    def inject(twin):
        twin.faults.schedule_action(partial(twin.set_light_levels, **levels), after=after)
        if duration:
            restore = partial(twin.set_light_levels, brightness=1, room_light=0)
            twin.faults.schedule_action(restore, after=after + duration)

    return inject


def move_scene(after, cells=3, axis=1):
    moved = Scene(np.roll(SCENE.reflectance, cells, axis), SCENE.wavelengths_nm)
    return lambda twin: twin.faults.schedule_action(partial(twin.put, moved), after=after)


def return_stale_readings(twin):
    twin.faults.rates["stale-reading"] = 1


def inject_spurious_trigger(after):
    return lambda twin: twin.faults.inject("spurious-trigger", after=after)


@pytest.fixture(scope="module")
def calibrations(tmp_path_factory):
    def calibrate_sensor(sensor):
        with open_bench(sensor) as bench:
            return labapp.calibrate(bench, tmp_path_factory.mktemp("spc") / "calibration.h5")

    return {sensor: calibrate_sensor(sensor) for sensor in ("detector", "spectrometer")}


@pytest.fixture(scope="module")
def model(calibrations):
    return calibrations["detector"].fit.model


@pytest.fixture(scope="module")
def compute_error():
    with open_bench() as bench:
        truth = bench.simulation.truth.bucket_picture()
    return lambda result: np.linalg.norm(result.cube.data - truth) / np.linalg.norm(truth)


@pytest.fixture(scope="module")
def healthy_errors(tmp_path_factory, model, compute_error):
    directory = tmp_path_factory.mktemp("spc")
    results = {name: reconstruct_spc(capture_run(directory, name), model) for name in APERTURES}
    assert [result.assessment.corrections for result in results.values()] == [()] * len(results)
    return {name: compute_error(result) for name, result in results.items()}


@pytest.fixture
def legacy_schedule(monkeypatch):
    """Capture as format version 1 first did: no monitor groups, and no guard patterns."""

    def build_step_order(pattern_count, interval):
        positions = np.append(np.arange(0, pattern_count, interval), pattern_count)
        return np.insert(np.insert(np.arange(pattern_count), positions, pattern_count), 0, pattern_count + 1)

    monkeypatch.setattr(sequence, "build_step_order", build_step_order)
    monkeypatch.setattr(sequence, "_is_misaligned", lambda recorder, readings: False)


@pytest.mark.parametrize("apertures", APERTURES)
@pytest.mark.parametrize(
    ("options", "correction"),
    [
        ({"inject": inject_spurious_trigger(100)}, ""),
        ({"inject": change_light(170, brightness=0.6)}, "lamp's level, which ranged from 60%"),
        ({"inject": change_light(340, brightness=0.6), "averages": 2}, "lamp's level, which ranged from 60%"),
        ({"inject": change_light(170, room_light=0.1)}, "Subtracted background light"),
        ({"simulation": {"detector_time_constant_ms": 0.35}}, "Removed a carry-over of 5"),
    ],
    ids=["spurious trigger", "lamp step", "averaged lamp step", "room light", "slow amplifier"],
)
def test_fault_is_corrected(tmp_path, model, compute_error, healthy_errors, apertures, options, correction):
    result = reconstruct_spc(capture_run(tmp_path, apertures, **options), model)
    assert correction in " ".join(result.assessment.corrections)
    assert compute_error(result) < 10 ** (1 / 20) * healthy_errors[apertures]


@pytest.mark.parametrize("apertures", ["pairs", "random"])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"inject": change_light(0, brightness=0)}, "hold no light"),
        ({"inject": change_light(60, brightness=0)}, "lamp was out"),
        ({"inject": change_light(170, brightness=0.05)}, "lamp was out"),
        ({"inject": change_light(12, brightness=0.6)}, "within the first readings"),
        ({"inject": move_scene(250)}, "scene moved"),
        ({"inject": move_scene(400, cells=1, axis=2)}, "scene moved"),
        ({"simulation": {"detector_time_constant_ms": 5}}, "detector is too slow"),
        ({"inject": return_stale_readings, "detector": {"block_limit": 0}}, "lag their patterns"),
    ],
    ids=[
        "lamp off",
        "lamp failure",
        "dim lamp",
        "early lamp step",
        "motion",
        "late motion",
        "slow amplifier",
        "stale readings",
    ],
)
def test_fault_is_rejected_with_its_cause(tmp_path, apertures, options, cause):
    run = capture_run(tmp_path, apertures, **options)
    for function in (reconstruct_spc, measured_run):
        with pytest.raises(QualityError, match=cause):
            function(run)
    for override in ({"force": True}, {"use_references": False}):
        result = reconstruct_spc(run, decoder="minimum-norm", **override)
        assert cause in result.assessment.failure
        assert result.cube.assessment == result.assessment


@pytest.mark.usefixtures("legacy_schedule")
@pytest.mark.parametrize("apertures", ["pairs", "random"])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"inject": inject_spurious_trigger(100)}, "lag their patterns"),
        ({"inject": change_light(250, room_light=0.1)}, "light changed"),
        ({"inject": change_light(60, brightness=0)}, "lamp was out"),
        ({"simulation": {"detector_time_constant_ms": 5}}, "detector is too slow"),
        ({"simulation": {"detector_time_constant_ms": 1}}, "detector is too slow"),
    ],
)
def test_fault_in_a_run_without_monitor_groups_is_rejected(tmp_path, apertures, options, cause):
    with pytest.raises(QualityError, match=cause):
        reconstruct_spc(capture_run(tmp_path, apertures, **options))


@pytest.mark.usefixtures("legacy_schedule")
@pytest.mark.parametrize("apertures", APERTURES)
def test_run_without_monitor_groups_states_its_assumption(tmp_path, model, compute_error, healthy_errors, apertures):
    result = reconstruct_spc(capture_run(tmp_path, apertures), model)
    assert "Assumed a static scene" in result.assessment.corrections[0]
    assert compute_error(result) == pytest.approx(healthy_errors[apertures], rel=0.05)


def test_motion_is_detected_in_an_unfinished_run(tmp_path):
    with open_bench(detector={"block_limit": 0}) as bench:
        move_scene(100)(bench.simulation)
        with pytest.raises(CancelledError):
            labapp.capture(bench, "random:512", tmp_path / "run.h5", **cancel_after(200))
    with pytest.raises(QualityError, match="scene moved"):
        reconstruct_spc(labapp.read_run(tmp_path / "run.h5"))


@pytest.mark.parametrize("apertures", ["pairs", "random"])
@pytest.mark.parametrize("levels", [{"brightness": 2.2}, {"room_light": 0.1}, {"brightness": 0}])
def test_flash_or_dip_is_dropped(tmp_path, model, compute_error, healthy_errors, apertures, levels):
    result = reconstruct_spc(capture_run(tmp_path, apertures, change_light(59, 8, **levels)), model)
    assert result.assessment.corrections[0].startswith("Dropped")
    assert compute_error(result) < 10 ** (1 / 20) * healthy_errors[apertures]


@pytest.mark.parametrize("levels", [{"brightness": 1.3}, {"room_light": 0.03}])
def test_weak_flash_is_found_among_smooth_patterns(tmp_path, levels):
    apertures = gaussian_filter(np.random.default_rng(0).normal(size=(128, *SIZE)), (0, 1, 1)) > 0
    assert measured_run(capture_run(tmp_path, apertures)).weights is None
    run = capture_run(tmp_path, apertures, change_light(40, 8, **levels))
    assert np.flatnonzero(measured_run(run).weights.ravel() == 0).tolist() == run.log["pattern"][38:46].tolist()


def test_only_the_readings_under_a_flash_are_dropped(tmp_path):
    run = capture_run(tmp_path, "random", change_light(120, 8, brightness=2.2))
    dropped_patterns = np.flatnonzero(measured_run(run).weights.ravel() == 0)
    assert dropped_patterns.tolist() == run.log["pattern"][118:126].tolist()  # The block's lead-in is not stored.


def test_bright_line_in_raster_scan_is_not_a_flash(tmp_path):
    line = np.full((2, *SIZE), 0.01)
    line[:, 5] = 1
    with open_bench() as bench:
        bench.simulation.put(Scene(line, np.array([400.0, 700.0])))
        for apertures in (np.eye(256).reshape(-1, *SIZE), hadamard_patterns(np.arange(256), SIZE)):
            run = labapp.capture(bench, apertures, tmp_path / "run.h5", overwrite=True)
            assert reconstruct_spc(run, decoder="minimum-norm").assessment.corrections == ()


def test_flash_on_hadamard_rows_that_carry_much_of_the_image_is_rejected(tmp_path):
    with pytest.raises(QualityError, match="Hadamard rows that carry"):
        reconstruct_spc(capture_run(tmp_path, "pairs", change_light(20, 8, brightness=2.2)))


def test_change_of_the_lamp_spectrum_is_rejected(tmp_path):
    filtered = SCENE.filtered([400, 700], [0.8, 1])  # A filter on the scene acts like one on the lamp.

    def inject(twin):
        twin.faults.schedule_action(partial(twin.put, filtered), after=60)

    with pytest.raises(QualityError, match="spectrum changed"):
        reconstruct_spc(capture_run(tmp_path, "random:100", inject, sensor="spectrometer"))


def test_weak_flash_on_a_full_hadamard_set_is_rejected(tmp_path):
    with pytest.raises(QualityError, match="Negative values"):
        reconstruct_spc(capture_run(tmp_path, "plain", change_light(120, 8, brightness=1.5)))


def test_block_with_a_spurious_trigger_is_flagged_as_retried(tmp_path):
    run = capture_run(tmp_path, "random:100", inject_spurious_trigger(0))
    assert run.describe()["retried_frames"] == run.frames_done


def test_persistent_spurious_triggers_end_the_capture(tmp_path):
    def inject(twin):
        twin.faults.rates["spurious-trigger"] = 1

    with pytest.raises(ReadingLostError, match="took a spurious trigger"):
        capture_run(tmp_path, "random:100", inject)


@pytest.mark.parametrize(("bands_nm", "expected_nm"), [(None, 10), ([450, 500, 550, 600], 50), ([550], 10)])
def test_spectral_resolution_follows_the_bands(tmp_path, bands_nm, expected_nm):
    run = capture_run(tmp_path, "hadamard:16", sensor="spectrometer")
    result = reconstruct_spc(run, decoder="minimum-norm", bands_nm=bands_nm)
    assert result.assessment.spectral_resolution_nm == pytest.approx(expected_nm, rel=0.05)


def test_spectral_resolution_includes_the_subspace_of_tv(tmp_path):
    run = capture_run(tmp_path, "hadamard:4", sensor="spectrometer")
    assert reconstruct_spc(run, decoder="tv").assessment.spectral_resolution_nm > 20
    assert reconstruct_spc(capture_run(tmp_path, "hadamard:4")).assessment.spectral_resolution_nm is None


@pytest.mark.parametrize(
    ("sensor", "change", "cause"),
    [
        ("detector", {"brightness": 0.5}, "reads 50%"),
        ("spectrometer", {"brightness": 2}, "saturates"),
        ("spectrometer", {"lamp_temperature_offset_k": -400}, "spectrum has changed"),
    ],
)
def test_check_fails_for_a_changed_lamp_and_update_refits_it(tmp_path, calibrations, sensor, change, cause):
    calibration = calibrations[sensor]
    expected = labapp.reconstruct(capture_run(tmp_path, "hadamard:16", sensor=sensor), calibration=calibration).cube
    with open_bench(sensor, change) as bench:
        check = labapp.check(bench, calibration)
        assert (check.ok, cause in check.verdict, "--update" in check.verdict) == (False, True, True)
        updated = labapp.check(bench, calibration, update=tmp_path / "updated.h5").updated
        assert labapp.check(bench, updated).ok
    run = capture_run(tmp_path, "hadamard:16", sensor=sensor, simulation=change)
    spectra = [cube.data.mean(axis=(1, 2)) for cube in (labapp.reconstruct(run, calibration=updated).cube, expected)]
    assert spectra[0] == pytest.approx(spectra[1], rel=0.02)


def test_update_is_not_written_for_a_changed_illumination_field(tmp_path, calibrations):
    calibration = calibrations["detector"]
    with open_bench(simulation={"vignetting": 0.4}) as bench:
        check = labapp.check(bench, calibration, update=tmp_path / "updated.h5")
    assert (check.ok, check.updated, (tmp_path / "updated.h5").exists()) == (False, None, False)
