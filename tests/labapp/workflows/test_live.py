import threading

import numpy as np
import pytest

import labapp
from calibration.metrics import psnr_db
from drivers import CancelledError
from labapp.workflows.live import filling_in


def test_live_cubes_follow_the_scene_as_well_as_a_capture_does(cassi_bench, calibration, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.get_num_threads", lambda: 2)  # Two solves at once, on any machine.
    monkeypatch.setattr("torch.set_num_threads", lambda count: None)
    cubes, truth = [], cassi_bench.simulation.truth
    run = labapp.capture(cassi_bench, "random:2", tmp_path / "run.h5")
    stored = labapp.reconstruct(run, calibration=calibration, decoder="tv").cube
    labapp.reconstruct_live(cassi_bench, "random:2", cubes.append, calibration=calibration, decoder="tv", results=2)
    expected = truth.reflectance(stored.wavelengths_nm)
    assert [psnr_db(each.cube.data, expected) for each in cubes] == pytest.approx(
        [psnr_db(stored.data, expected)] * 2, abs=0.5
    )
    assert not np.array_equal(cubes[0].cube.data, cubes[1].cube.data)
    assert cassi_bench.simulation.is_parked


def test_live_cubes_of_a_tmca_go_through_its_shutter(cassi_bench, calibration, tmp_path):
    cubes, design = [], labapp.design("tmca", tmp_path / "tmca", calibration=calibration, changes={"steps": 1}).folder
    run = labapp.capture(cassi_bench, design, tmp_path / "run.h5")
    stored = labapp.reconstruct(run, calibration=calibration, decoder=design).cube
    labapp.reconstruct_live(cassi_bench, design, cubes.append, calibration=calibration, decoder=design, results=1)
    assert psnr_db(cubes[0].cube.data, stored.data) > 30


def test_a_single_pixel_picture_fills_in(tmp_path):
    seen, shown = [], threading.Event()

    def show(result):
        seen.append(result.cube.data[0])
        shown.set()

    with (
        labapp.simulated_bench("sim-spc", (16, 16), detector={"block_limit": 140}) as bench,
        filling_in(tmp_path / "run.h5", show, lambda step: step.done > 140 and shown.wait(60)) as progress,
    ):
        run = labapp.capture(bench, "hadamard:256", tmp_path / "run.h5", progress=progress)
    assert 0.5 < np.corrcoef(seen[0].ravel(), labapp.reconstruct(run).cube.data.ravel())[0, 1] < 0.999


def test_a_series_keeps_its_timetable_and_exposure_and_resumes(tmp_path):
    cancel, starts_s = threading.Event(), []
    with labapp.simulated_bench("sim-spc", (8, 8), acquisition={"sensor": "spectrometer"}) as bench:

        def series(**options):
            return labapp.capture_series(bench, "random:3", tmp_path, runs=4, every_s=60, **options)

        def note_time(step):
            starts_s.append(bench.host.clock.now_s())
            if step.done == 3:
                cancel.set()

        with pytest.raises(CancelledError) as stopped:
            series(progress=note_time, cancel=cancel)
        assert "keeps 3 of its 4 runs" in stopped.value.__notes__[0]
        assert starts_s[3] - starts_s[2] == pytest.approx(60, abs=0.01)
        with pytest.raises(labapp.LabappError, match="already holds a series"):
            series()
        first = (tmp_path / "run-0001.h5").read_bytes()
        labapp.disturb(bench, scene="digit")
        runs = series(resume=True)
    assert [run.complete for run in runs] == [True] * 4
    assert len({run.header.exposure_ms for run in runs}) == 1
    assert (tmp_path / "run-0001.h5").read_bytes() == first


def test_notes_lie_beside_their_run(tmp_path):
    labapp.write_note(tmp_path / "run.h5", "Leaf, 20 °C\n<b>second</b> line ")
    assert labapp.read_note(tmp_path / "run.h5") == "Leaf, 20 °C\n<b>second</b> line"
    labapp.write_note(tmp_path / "run.h5", " ")
    assert not list(tmp_path.iterdir())


def test_the_predicted_snapshot_is_what_the_camera_records(cassi_bench, calibration, tmp_path):
    preview = labapp.preview_apertures(cassi_bench.config, "random:3", seed=5, index=2, calibration=calibration)
    labapp.upload(cassi_bench, "random:3", seed=5, index=2)
    assert np.mean(np.abs(cassi_bench.simulation.truth.openness() - preview.pattern)) < 0.01
    labapp.disturb(cassi_bench, scene="white")
    true = cassi_bench.simulation.truth.frame(preview.pattern)
    assert np.linalg.norm(preview.predicted - true) < 0.05 * np.linalg.norm(true)
    with pytest.raises(labapp.LabappError, match="Choose 0 to 2"):
        labapp.upload(cassi_bench, "random:3", index=3)


def test_refocusing_keeps_a_knock(cassi_bench):
    labapp.disturb(cassi_bench, shift_cells=(1, 0.5), turn_deg=1)
    before = cassi_bench.simulation.truth.pixels(np.zeros(2), 550)
    labapp.disturb(cassi_bench, defocus_cells=1)
    assert cassi_bench.simulation.truth.pixels(np.zeros(2), 550) == pytest.approx(before)
    with pytest.raises(labapp.LabappError, match="nearest valid value is 8"):
        labapp.disturb(cassi_bench, defocus_cells=50)
