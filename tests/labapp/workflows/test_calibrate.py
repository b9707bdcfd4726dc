import threading

import numpy as np
import pytest

import labapp
from benchmarks.calibration import errors
from calibration.errors import PoorFitError
from drivers import CancelledError
from labapp.cli import main
from sim_backend import Scene

SIZE = (32, 32)


def test_a_short_sweep_gives_a_file_a_report_and_the_raw_frames(calibration):
    described = labapp.info(calibration.path)
    assert (described["kind"], described["simulated"]) == ("calibration", True)
    assert described["noise_error"] < described["held_out_error"] < 1.2 * described["noise_error"] < 0.02
    sweep = labapp.read_run(calibration.path.with_suffix(".sweep.h5"))
    assert described["frames"] == sweep.frames_done + len(sweep.dark_log) <= 40
    assert calibration.fit.measured_lines == 8
    assert (described["ghost"], described["unlit_cells"]) == (0, 0)
    assert calibration.describe()["verdict"].startswith("Good")
    page = calibration.report_path.read_text(encoding="utf-8")
    assert page.count("data:image/png") == 12
    assert "Simulated" in page


def test_the_file_predicts_what_the_fit_did(calibration):
    aperture = np.eye(48, 56)
    np.testing.assert_array_equal(
        labapp.predict(calibration.path, aperture, 500), labapp.predict(calibration, aperture, 500)
    )


def test_five_wide_filters_are_enough(tmp_path):
    source = {"filters_nm": [420, 480, 550, 620, 690], "bandwidth_nm": 10}
    aperture = np.random.default_rng(0).random((1, *SIZE)) < 0.5
    with labapp.simulated_bench(size=SIZE, seed=5, source=source) as bench:
        calibration = labapp.calibrate(bench, tmp_path / "a & <b>.h5")
        for nm in (450, 585):
            true = bench.simulation.truth.frame(aperture[0], nm)[None]
            assert errors(labapp.predict(calibration, aperture, nm), true)[0] < 1.2
    assert "a &amp; &lt;b&gt;.h5" in calibration.report_path.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("simulation", "cause"),
    [
        ({"band_pass_filter": False}, "Light outside the bands.*band-pass filter"),
        ({"defocus_cells": 1.5}, "out of focus"),
        ({"defocus_cells": 6}, "in focus"),
        ({"pixels_per_cell": 4.5}, "off the sensor"),
        ({"brightness": 0}, "no light"),
        ({"brightness": 1e5}, "saturated"),
        ({"camera_gamma": 0.45}, "not proportional to the light"),
    ],
)
def test_a_poor_fit_names_its_cause_and_keeps_its_frames(tmp_path, simulation, cause):
    with labapp.simulated_bench(size=SIZE, seed=9, simulation=simulation, spectrometer=None) as bench:
        with pytest.raises(PoorFitError, match=cause):
            labapp.calibrate(bench, tmp_path / "calibration.h5")
        assert (bench.simulation.is_parked, bench.simulation.is_shutter_open) == (True, False)
    assert [path.name for path in tmp_path.iterdir()] == ["calibration.sweep.h5"]


@pytest.mark.parametrize(("step", "shift_cells"), [(7, (0.2, 0.1)), (20, (-2.0, 3.0))])
def test_a_knock_during_the_sweep_is_named(tmp_path, step, shift_cells):
    with labapp.simulated_bench(size=SIZE, seed=2) as bench:

        def knock(progress):
            if (progress.stage, progress.done) == ("Taking calibration frames", step):
                bench.simulation.knock(shift_cells)

        with pytest.raises(PoorFitError, match="moved during the sweep"):
            labapp.calibrate(bench, tmp_path / "calibration.h5", progress=knock)


def test_a_cancelled_sweep_is_kept_and_does_not_block_the_next(tmp_path):
    with labapp.simulated_bench(size=SIZE) as bench:
        for _ in range(2):
            cancel = threading.Event()
            with pytest.raises(CancelledError):
                labapp.calibrate(
                    bench, tmp_path / "c.h5", progress=lambda p, c=cancel: p.done == 2 and c.set(), cancel=cancel
                )
    assert [labapp.read_run(tmp_path / name).frames_done >= 2 for name in ("c.sweep.h5", "c.sweep-2.h5")] == [
        True,
        True,
    ]


def test_nothing_is_overwritten_unasked(calibration, cassi_bench):
    with pytest.raises(labapp.LabappError, match="already exists"):
        labapp.calibrate(cassi_bench, calibration.path)


def test_a_kept_sweep_is_fitted_again_with_no_bench(tmp_path):
    def stop_fitting(progress):
        if progress.stage == "Fitting":
            raise KeyboardInterrupt

    with (
        labapp.simulated_bench(size=(24, 24)) as bench,
        pytest.raises(
            KeyboardInterrupt, match=r"frames are in \S*c\.sweep\.h5\.\nGive that file to 'labapp calibrate'"
        ),
    ):
        labapp.calibrate(bench, tmp_path / "c.h5", wavelengths="400:700:60", progress=stop_fitting)
    assert main(["calibrate", str(tmp_path / "c.sweep.h5"), "-o", str(tmp_path / "c.h5")]) == 0
    calibration = labapp.read_calibration(tmp_path / "c.h5")
    assert (calibration.cassi.bands_nm.tolist(), calibration.fit.measured_lines) == ([400, 460, 520, 580, 640, 700], 8)
    with labapp.simulated_bench(size=(24, 24)) as bench:
        assert labapp.check(bench, calibration).ok
        labapp.capture(bench, "random:1", tmp_path / "run.h5")
    for source, cause in [("run.h5", "is a capture"), ("c.sweep.h5", "is an input")]:
        with pytest.raises(labapp.LabappError, match=cause):
            labapp.calibrate(tmp_path / source, tmp_path / "c.sweep.h5", overwrite=True)


def cancel_at(stage, done):
    cancel = threading.Event()

    def on_progress(progress):
        if progress.stage == stage and progress.done >= done:
            cancel.set()

    return {"progress": on_progress, "cancel": cancel}


def test_an_interrupted_overwrite_keeps_the_old_sweep_and_resumes(tmp_path):
    output, old_sweep = tmp_path / "c.h5", tmp_path / "c.sweep.h5"
    with labapp.simulated_bench(size=(24, 24), seed=1) as bench:
        with pytest.raises(labapp.LabappError, match="no interrupted sweep"):
            labapp.calibrate(bench, output, resume=True)
        old_sweep.write_bytes(b"the old sweep")
        with pytest.raises(CancelledError, match="--resume"):
            labapp.calibrate(bench, output, overwrite=True, **cancel_at("Taking calibration frames", 18))
    assert old_sweep.read_bytes() == b"the old sweep"
    first_frames = labapp.read_run(tmp_path / "c.sweep-2.h5").raw_frames()
    with (
        labapp.simulated_bench(size=(24, 24), seed=1, simulation={"brightness": 0.9}) as bench,
        pytest.raises(labapp.LabappError, match=r"now gives (89|90|91)%"),
    ):
        labapp.calibrate(bench, output, resume=True, overwrite=True)
    with labapp.simulated_bench(size=(24, 24), seed=1) as bench:
        fit = labapp.calibrate(bench, output, resume=True, overwrite=True).fit
    assert fit.held_out_error < 1.2 * fit.noise_error
    assert fit.measured_lines == 8
    assert fit.frames <= 42
    np.testing.assert_array_equal(labapp.read_run(old_sweep).raw_frames()[: len(first_frames)], first_frames)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["c.h5", "c.html", "c.sweep.h5"]


@pytest.mark.parametrize("frame_count", [20, 700])
def test_a_single_pixel_sweep_resumes(tmp_path, frame_count):
    with labapp.simulated_bench("sim-spc", size=(16, 16), detector={"block_limit": 64}) as bench:
        with pytest.raises(CancelledError):
            labapp.calibrate(bench, tmp_path / "c.h5", **cancel_at("Reading the white target", frame_count))
        assert not labapp.read_run(tmp_path / "c.sweep.h5").complete
        assert labapp.calibrate(bench, tmp_path / "c.h5", resume=True).fit.held_out_error < 0.05
    assert not (tmp_path / "c.sweep-2.h5").exists()


@pytest.mark.parametrize("scene", ["resolution-target", "small white target"])
def test_a_scene_is_not_taken_for_a_field_stop(tmp_path, scene):
    if scene == "small white target":
        reflectance = np.pad(np.ones((2, 32, 24), np.float32), ((0, 0), (0, 0), (0, 8)), constant_values=0.05)
        scene = Scene(reflectance, np.array([400.0, 700.0]))
    with labapp.simulated_bench(size=SIZE, seed=1) as bench:

        def replace_target(progress):
            if (progress.stage, progress.done) == ("Taking calibration frames", 0):
                bench.simulation.put(scene)

        with pytest.raises(PoorFitError, match="white target"):
            labapp.calibrate(bench, tmp_path / "c.h5", progress=replace_target)
