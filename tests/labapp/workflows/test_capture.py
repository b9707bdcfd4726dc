import runpy
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import labapp
from calibration.errors import DataError
from calibration.patterns import coarsest_first
from drivers import CancelledError, DeviceLostError, MissingLibraryError
from labapp.bench import template_config, template_text
from tests.labapp.acquisition.benches import steady_bench

RANDOM = np.random.default_rng(0)
CODES = {
    "binary": RANDOM.random((4, 16, 16)) < 0.5,
    "signed": RANDOM.choice([-1, 1], (2, 16, 16)),
    "grey": RANDOM.integers(16, size=(2, 16, 16)) / 15,
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.h5"


def stop_after(frames, stop):
    return lambda progress: stop() if progress.stage == "Capturing" and progress.done >= frames else None


def interrupt():
    raise KeyboardInterrupt


def interrupted(path, frames=2):
    with steady_bench() as bench, pytest.raises(KeyboardInterrupt):
        labapp.capture(bench, CODES["binary"], path, progress=stop_after(frames, interrupt))
    return labapp.read_run(path)


def assert_snapshots_are_true(run, bench):
    frame = bench.simulation.truth.frame
    true = run.combine(run.header.exposure_ms * np.array([frame(pattern) for pattern in run.patterns()]))
    assert np.linalg.norm(run.aperture_readings() - true) < 0.05 * np.linalg.norm(true)


@pytest.mark.parametrize(("kind", "patterns"), [("binary", 4), ("signed", 4), ("grey", 8)])
def test_cassi_snapshots_are_those_of_the_apertures(path, kind, patterns):
    with steady_bench() as bench:
        run = labapp.capture(bench, CODES[kind], path, averages=8)
        assert_snapshots_are_true(run, bench)
        assert (bench.simulation.is_parked, bench.simulation.is_shutter_open) == (True, False)
    np.testing.assert_allclose(run.apertures(), CODES[kind], atol=1e-7)
    assert (run.frames_done, run.complete, run.simulated) == (8 * patterns, True, True)
    assert not run.aperture_saturation().any()


@pytest.mark.parametrize("sensor", ["detector", "spectrometer", "camera"])
def test_a_full_hadamard_set_gives_the_picture(path, sensor):
    with steady_bench("sim-spc", (8, 16), camera={"driver": "sim"}) as bench:
        run = labapp.capture(bench, "hadamard", path, sensor=sensor)
        true = bench.simulation.truth.bucket_picture()
    assert run.reading_shape == ((2048,) if sensor == "spectrometer" else ())
    picture = np.tensordot(run.aperture_readings().reshape(128, -1).sum(axis=1), run.apertures(), 1)
    assert np.corrcoef(picture.ravel(), true.ravel())[0, 1] > 0.97


def test_spectra_are_linearised(path):
    with steady_bench("sim-spc") as bench:
        run = labapp.capture(bench, "hadamard:2", path, sensor="spectrometer", averages=8)
        np.testing.assert_array_equal(run.wavelengths_nm, bench.spectrometer.wavelengths_nm)
    all_on, all_off, left, right = run.pattern_readings()[:4].sum(axis=1)
    assert (left + right) / (all_on + all_off) == pytest.approx(1, abs=0.002)


def test_a_camera_region_is_summed(path):
    region = {"sensor": "camera", "camera_region": (28, 30, 8, 5), "exposure_ms": 10}
    with steady_bench(
        "sim-spc", simulation={"camera_shape": (64, 64)}, camera={"driver": "sim"}, acquisition=region
    ) as bench:
        run = labapp.capture(bench, np.ones((16, 16)), path, averages=9)
        true = 10 * bench.simulation.truth.frame(np.ones((16, 16)))[28:36, 30:35].sum()
    assert run.aperture_readings() == pytest.approx([true], rel=0.02)


def test_hadamard_rows_are_recognised_from_the_file_alone(path):
    with steady_bench("sim-spc") as bench:
        rows, signs = labapp.capture(bench, " Hadamard:9", path).hadamard_rows()
    assert rows[:20].tolist() == [*coarsest_first((16, 16))[:9].repeat(2), 0, 0]
    assert signs.tolist() == [1, -1] * 10 + [0] * 5


def test_a_large_set_is_stored_in_little_memory(path):
    with steady_bench("sim-spc", (128, 128), aperture={"cell_mirrors": 1}) as bench:
        tracemalloc.start()
        with pytest.raises(KeyboardInterrupt):
            labapp.capture(bench, "hadamard", path, progress=stop_after(0, interrupt))
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak_bytes < 16e6 < 64e6 < path.stat().st_size


def test_saturation_is_flagged_and_masked(path):
    with steady_bench() as bench:
        run = labapp.capture(bench, [np.zeros((16, 16)), np.ones((16, 16))], path, exposure_ms=100)
    assert run.log["flags"].tolist() == [0, 1]
    np.testing.assert_array_equal(run.aperture_saturation(), run.raw_frames() >= 0.98 * run.header.full_scale)


def test_with_no_source_the_darks_are_mirrors_off(path):
    with steady_bench(source=None) as bench:
        run = labapp.capture(bench, CODES["binary"], path, averages=4)
        assert_snapshots_are_true(run, bench)
    assert run.header.dark_method == "mirrors-off"


def test_a_capture_does_without_a_spectrometer_that_did_not_open_but_not_without_the_source(path):
    def opened_without(kind):
        tables = {kind: {"driver": "tests.labapp.bench.needs_a_package:Instrument"}}
        return labapp.open_bench(template_config("sim-cassi", (16, 16), **tables), partly=True)

    with opened_without("source") as bench, pytest.raises(MissingLibraryError, match="absent_vendor_package"):
        labapp.capture(bench, "random:1", path)
    with opened_without("spectrometer") as bench:
        assert labapp.capture(bench, "random:1", path).complete


@pytest.mark.parametrize("ending", [KeyboardInterrupt, CancelledError, DeviceLostError])
def test_an_interrupted_run_is_left_safe_and_resumes(path, ending):
    cancel = threading.Event()
    with steady_bench() as bench:
        # The ninth frame has been read, and is on its way to the disk, when eight are reported.
        stops = {CancelledError: cancel.set, DeviceLostError: lambda: bench.simulation.faults.unplugged.add("camera")}
        progress = stop_after(8, stops.get(ending, interrupt))
        with pytest.raises(ending, match=r"keeps 9 of its 16 frames.*--resume"):
            labapp.capture(bench, CODES["binary"], path, averages=4, progress=progress, cancel=cancel)
        assert (bench.simulation.is_parked, bench.simulation.is_shutter_open) == (True, False)
    partial = labapp.read_run(path)
    assert np.isnan(partial.aperture_readings()).all(axis=(1, 2)).tolist() == [False, False, False, True]
    kept = partial.raw_frames()
    with steady_bench() as bench:
        run = labapp.capture(bench, None, path, resume=True)
        assert_snapshots_are_true(run, bench)
    np.testing.assert_array_equal(run.raw_frames()[:9], kept)
    assert len(set(run.log["exposure_ms"])) == 1
    assert (np.diff(run.log["time_s"]) > 0).all()


def test_ctrl_c_that_lands_in_a_finaliser_still_stops_the_run(path):
    class Finalised:
        def __del__(self):
            interrupt()

    with steady_bench() as bench:
        with pytest.raises(KeyboardInterrupt, match="keeps 2 of its 4 frames"):
            labapp.capture(bench, CODES["binary"], path, progress=stop_after(1, lambda: Finalised() and None))
        assert labapp.capture(bench, None, path, resume=True).complete


def test_hot_pixels_do_not_spoil_the_sums_of_a_resumed_run(path):
    tables = {"camera": {"driver": "sim"}, "acquisition": {"sensor": "camera", "exposure_ms": 60_000}}
    with steady_bench("sim-spc", simulation={"brightness": 0, "camera_shape": (200, 200)}, **tables) as bench:
        with pytest.raises(KeyboardInterrupt):
            labapp.capture(bench, "random:2", path, progress=stop_after(2, interrupt))
        assert not labapp.capture(bench, None, path, resume=True).aperture_saturation().any()
        assert bench.camera.read().max() == bench.camera.full_scale


@pytest.mark.parametrize(
    ("bench", "arguments", "cause"),
    [
        ({"seed": 1}, {}, "its dmd is simulated dmd 0"),
        ({"aperture": {"offset_mirrors": (0, 0)}}, {}, "its offset_mirrors is"),
        ({}, {"apertures": CODES["binary"][::-1]}, "other apertures"),
        ({}, {"apertures": CODES["binary"][:3]}, "other apertures"),
        ({}, {"averages": 2}, "started with averages = 1, not 2"),
        ({}, {"exposure_ms": 3}, "started with exposure_ms"),
        ({}, {"overwrite": True}, "both resumed and overwritten"),
        ({}, {"resume": False, "apertures": "random:1"}, "already exists.*--resume"),
    ],
)
def test_a_run_is_not_mixed_with_another(path, bench, arguments, cause):
    interrupted(path)
    before = path.read_bytes()
    with steady_bench(**bench) as opened, pytest.raises(labapp.LabappError, match=cause):
        labapp.capture(opened, output=path, **{"apertures": None, "resume": True} | arguments)
    assert path.read_bytes() == before


def test_resuming_takes_the_same_apertures_and_refuses_a_changed_sensor(path, monkeypatch):
    interrupted(path)
    with steady_bench() as bench:
        monkeypatch.setattr(bench.simulation.camera_chip, "full_scale", 255)
        with pytest.raises(labapp.LabappError, match="full_scale at 16383"):
            labapp.capture(bench, None, path, resume=True)
        monkeypatch.undo()
        assert labapp.capture(bench, CODES["binary"].astype(float), path, resume=True).complete


@pytest.mark.parametrize(
    ("apertures", "arguments", "cause"),
    [
        (np.ones((8, 9)), {}, r"set \[aperture\] size = \[8, 9\]"),
        (RANDOM.random((16, 16)), {}, "Round them first"),
        ("random", {}, "as in random:256"),
        ("random:0", {}, "as in random:256"),
        ("random:999999999999", {}, "the limits are"),
        ("random:9000000", {"averages": 1}, "GB free"),
        ("random:2", {"averages": 0}, "The nearest valid value is 1"),
        ("random:2", {"sensor": "detector"}, r"Add a \[detector\] table"),
        (None, {"resume": True}, "There is no run"),
    ],
)
def test_a_bad_request_leaves_no_file(path, apertures, arguments, cause):
    bench = steady_bench(simulation={"camera_shape": (2048, 2048)})
    with bench, pytest.raises((labapp.LabappError, DataError), match=cause):
        labapp.capture(bench, apertures, path, **arguments)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(("system", "frames"), [("cassi", 16), ("spc", 572)])
def test_the_examples_run(tmp_path, monkeypatch, system, frames):
    example = Path(__file__).parents[3] / "examples" / f"capture_{system}.py"
    monkeypatch.chdir(tmp_path)
    Path("bench.toml").write_text(template_text(f"sim-{system}", (16, 16)))
    assert runpy.run_path(str(example))["run"].frames_done == frames


@pytest.mark.parametrize(
    ("apertures", "name", "cause"),
    [("hadamrd:4", "run.h5", "or hadamard, hadamard:N"), ("random:1", "run.npy", r"\.h5")],
)
def test_a_slip_in_a_name_is_caught_before_anything_is_taken(tmp_path, apertures, name, cause):
    with steady_bench() as bench, pytest.raises(labapp.LabappError, match=cause):
        labapp.capture(bench, apertures, tmp_path / name)
    assert not list(tmp_path.iterdir())
