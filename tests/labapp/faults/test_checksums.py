"""Overwritten bytes are reported as damage, and neither change a result nor hang a reader."""

import shutil
import subprocess
import sys
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest

import labapp
from benchmarks.corruption import classify_outcome, digest_contents, overwrite_bytes
from drivers import CancelledError
from labapp.formats import hdf5
from labapp.formats.calibration import write_calibration


@pytest.fixture
def bench():
    with labapp.simulated_bench("sim-spc", (8, 8), detector={"block_limit": 16}) as bench:
        yield bench


@pytest.fixture
def run(bench, tmp_path):
    return labapp.capture(bench, "random:40", tmp_path / "run.h5").path


@pytest.fixture
def unfinished_run(bench, tmp_path):
    cancel = threading.Event()

    def cancel_after_ten_frames(progress):
        if progress.stage == "Capturing" and progress.done >= 10:
            cancel.set()

    with pytest.raises(CancelledError):
        labapp.capture(bench, "random:80", tmp_path / "unfinished.h5", progress=cancel_after_ten_frames, cancel=cancel)
    return tmp_path / "unfinished.h5"


@pytest.fixture
def calibration_file(lab):
    calibration = labapp.read_calibration("cassi-calibration.h5")
    write_calibration(labapp.Calibration(Path("new.h5"), calibration.header, calibration.fit))
    return Path("new.h5")


def list_datasets(path):
    names = []
    with h5py.File(path) as file:
        file.visit(names.append)
        return {name: file[name].id.get_offset() for name in names if getattr(file[name], "nbytes", 0)}


def flip_bit(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("fixture", ["run", "calibration_file"])
def test_a_flipped_bit_in_any_dataset_is_damage(request, fixture):
    path = request.getfixturevalue(fixture)
    datasets = list_datasets(path)
    datasets.pop("finished", None)  # It is for other programs; labapp reads `state`.
    for offset in datasets.values():
        flip_bit(path, offset)
        with pytest.raises(labapp.LabappError, match=f"{path.name} is damaged"):
            labapp.info(path)
        flip_bit(path, offset)
    assert len(datasets) > 12


@pytest.mark.parametrize("fixture", ["run", "unfinished_run", "calibration_file"])
def test_overwritten_bytes_change_nothing_that_is_read(request, fixture):
    path = request.getfixturevalue(fixture)
    original, file_format = path.read_bytes(), hdf5.format_of(path)
    expected_digest, outcomes = digest_contents(path, file_format), set()
    for seed in range(20):
        overwrite_bytes(path, np.random.default_rng(seed))
        outcomes.add(classify_outcome(path, file_format, expected_digest))
        path.write_bytes(original)
    assert outcomes - {"identical"} == {"reported as damaged"}


def test_a_damaged_frame_gives_no_cube(run):
    flip_bit(run, list_datasets(run)["frames/readings"] + 20)
    with pytest.raises(labapp.LabappError, match=r"is damaged: entry \d of 'frames/readings'"):
        labapp.reconstruct(run)


def test_unset_flags_of_an_interrupted_run_lose_no_frame(bench, unfinished_run):
    expected = labapp.read_run(unfinished_run).raw_frames()
    with h5py.File(unfinished_run, "r+") as file:
        file["frames/done"][3:] = 0
    np.testing.assert_array_equal(labapp.read_run(unfinished_run).raw_frames(), expected)
    assert labapp.capture(bench, None, unfinished_run, resume=True).complete


@pytest.mark.parametrize(("name", "index"), [("frames/readings", 0), ("frames/log", -1), ("patterns", -1)])
def test_a_damaged_run_is_not_resumed(bench, unfinished_run, name, index):
    with h5py.File(unfinished_run) as file:
        offset = file[name].id.get_offset() + index % len(file[name]) * file[name][0].nbytes
    flip_bit(unfinished_run, offset)
    with pytest.raises(labapp.LabappError, match="is damaged"):
        labapp.capture(bench, None, unfinished_run, resume=True)


def test_an_attribute_that_a_user_adds_is_no_damage(run):
    with h5py.File(run, "r+") as file:
        file.attrs["operator"] = "Ada"
    assert labapp.info(run)["complete"]


READ_DAMAGED_FILES = """
import labapp
for read in (labapp.info, labapp.read_run, labapp.read_calibration, labapp.read_cube):
    try:
        read("damaged.h5")
    except labapp.LabappError as error:
        print(error)
print(labapp.read_run("cassi-run.h5").frames_done)
"""


def test_metadata_that_hangs_hdf5_is_reported_as_damage(lab):
    path = Path(shutil.copy("cassi-run.h5", "damaged.h5"))
    data = bytearray(path.read_bytes())
    start = data.index(b"GCOL") + 32  # HDF5 loops for ever on an object of size 0 in its global heap.
    data[start : start + 64] = bytes(64)
    path.write_bytes(data)
    result = subprocess.run([sys.executable, "-c", READ_DAMAGED_FILES], capture_output=True, text=True, timeout=120)
    *messages, frame_count = result.stdout.splitlines()
    assert [each.split(". ")[0] for each in messages] == ["damaged.h5 is damaged: its HDF5 metadata cannot be read"] * 4
    assert frame_count == "2"


def test_files_of_the_current_format_need_no_child_process(run, calibration_file, monkeypatch):
    monkeypatch.delattr(hdf5, "is_metadata_damaged")
    assert [labapp.info(path)["kind"] for path in (run, calibration_file)] == ["run", "calibration"]
