import shutil
import subprocess
import sys
from contextlib import suppress

import h5py
import numpy as np
import pytest

import labapp
from benchmarks.kill import kill_captures
from labapp.acquisition import start_sweep
from labapp.formats.run_writer import RunWriter
from tests.labapp.acquisition.benches import steady_bench


@pytest.fixture
def run(tmp_path):
    with steady_bench(size=(16, 21)) as bench:
        return labapp.capture(bench, "random:3", tmp_path / "run.h5", averages=2, exposure_ms=20.00049)


def test_the_file_explains_itself_to_other_programs(run):
    with h5py.File(run.path) as file:
        assert (file.attrs["format"], file.attrs["format_version"], file.attrs["simulated"]) == ("labapp-run", 2, 1)
        readings = file["frames/readings"]
        assert (readings.chunks, readings.dtype, readings.attrs["axes"]) == (None, np.uint16, "frame,row,column")
        assert file["frames/log"]["pattern"].tolist() == [0, 0, 1, 1, 2, 2]
        assert set(file["frames/log"]["exposure_ms"]) == {20.0}
        assert np.isnan(file["frames/log"]["wavelength_nm"]).all()
        np.testing.assert_array_equal(np.unpackbits(file["patterns"], axis=-1)[..., :21], run.apertures())
        by_hand = readings[:].reshape(3, 2, *readings.shape[1:]).mean(axis=1) - file["darks/readings"][:].mean(axis=0)
    np.testing.assert_allclose(run.aperture_readings(), by_hand, atol=1e-3)
    assert run.header.settings["camera"]["exposure_ms"] == 20.0
    assert "[camera]" in run.bench_text


def test_nothing_is_written_behind_the_frames_which_some_disks_would_first_fill_with_zeros(run):
    with h5py.File(run.path) as file:
        readings = file["frames/readings"]
        assert readings.id.get_offset() + readings.nbytes == run.path.stat().st_size


def test_a_sweep_decides_light_and_exposure_as_it_goes(tmp_path):
    patterns = np.stack([np.zeros((16, 16), bool), np.ones((16, 16), bool)])
    with steady_bench() as bench, start_sweep(bench, patterns, tmp_path / "sweep.h5", frames=4, darks=16) as recorder:
        for exposure_ms in (100, 3000):
            recorder.set_exposure(exposure_ms)
            recorder.take_darks(8)
        recorder.set_exposure(1500)
        recorder.take_frame(0)
        bench.open_shutter()
        recorder.set_exposure(100)
        lit = recorder.take_frame(1, bench.source.tune(550))
        with pytest.raises(labapp.LabappError, match="room for 16"):
            recorder.take_darks(1)
    run = labapp.read_run(tmp_path / "sweep.h5")
    assert run.log[["pattern", "exposure_ms", "wavelength_nm", "bandwidth_nm"]][1].tolist() == (1, 100, 550, 5)
    np.testing.assert_array_equal(run.raw_frames()[1], lit)
    assert (run.raw_frames()[0] - run.dark(100)).mean() > 5
    assert abs(run.frame_readings()[0].mean()) < 0.3
    with steady_bench() as bench, pytest.raises(labapp.LabappError, match="is a sweep"):
        labapp.capture(bench, None, run.path, resume=True)


@pytest.mark.parametrize(("error", "expected"), [(None, (True, 2, 2)), (KeyboardInterrupt, (False, 2, 9))])
def test_a_sweep_is_complete_if_it_ended_well_however_much_room_is_left(tmp_path, error, expected):
    path, patterns = tmp_path / "sweep.h5", np.ones((1, 16, 16), bool)
    with (
        suppress(KeyboardInterrupt),
        steady_bench() as bench,
        start_sweep(bench, patterns, path, frames=9, darks=1) as recorder,
    ):
        for exposure_ms in (5, 20):
            recorder.set_exposure(exposure_ms)
            recorder.take_frame(0)
        if error:
            raise error
    described = labapp.info(path)
    assert (described["complete"], described["frames_done"], described["frames_total"]) == expected
    assert described["exposure_ms"] == [5, 20]


def test_a_newer_version_is_refused(run):
    with h5py.File(run.path, "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(labapp.LabappError, match="format version 3"):
        labapp.read_run(run.path)


def test_a_run_does_not_read_from_the_file_that_replaced_it(run):
    with steady_bench() as bench:
        labapp.capture(bench, "random:1", run.path, overwrite=True)
    with pytest.raises(labapp.LabappError, match="has been replaced"):
        run.aperture_readings()


@pytest.mark.parametrize("how", ["resume", "overwrite"])
def test_a_run_that_is_being_written_is_left_alone(run, how):
    def refused():
        with steady_bench(size=(16, 21)) as bench, pytest.raises(labapp.LabappError, match="is in use"):
            labapp.capture(bench, "random:3", run.path, **{how: True})

    with RunWriter(run.path):
        refused()
    holder = "import h5py, sys; file = h5py.File(sys.argv[1], 'r+'); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", holder, run.path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        refused()
    assert labapp.read_run(run.path).header == run.header


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler")
def test_a_killed_capture_keeps_its_frames_and_resumes(tmp_path):
    for outcomes in kill_captures(tmp_path, every=7).values():
        assert set(outcomes) == {"no file yet", "intact and resumed"}
        assert outcomes["intact and resumed"] >= 6
