import errno
import subprocess
import sys

import h5py
import pytest

import labapp
from labapp import LabappError
from labapp.formats import hdf5
from labapp.formats.output import check_output, written_aside


def test_a_file_appears_only_once_it_is_whole(tmp_path):
    path = tmp_path / "new folder" / "a.txt"
    with written_aside(path) as temporary:
        temporary.write_text("one")
        assert (temporary.suffix, path.exists()) == (".txt", False)
    assert [file.read_text() for file in path.parent.iterdir()] == ["one"]


def test_a_full_disk_leaves_the_old_file(tmp_path):
    def write_half():
        with written_aside(tmp_path / "a.txt", overwrite=True) as temporary:
            temporary.write_text("ne")
            raise OSError(errno.ENOSPC, "write failed")

    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(LabappError, match=r"a\.txt: No space left"):
        write_half()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("name", "message"), [("a.txt", "--overwrite"), (".", "is a folder"), ("a.txt/b", "Cannot write")]
)
def test_outputs_are_refused_beforehand(tmp_path, name, message):
    (tmp_path / "a.txt").touch()
    with pytest.raises(LabappError, match=message):
        check_output(tmp_path / name)


@pytest.fixture
def run(tmp_path):
    with h5py.File(tmp_path / "run.h5", "w") as file:
        file.attrs.update(format=hdf5.RUN, format_version=3)
        file["frames"] = range(1000)
    return tmp_path / "run.h5"


def test_a_stamp_is_checked(run):
    with hdf5.open_stamped(run, hdf5.RUN, 3) as file:
        assert file["frames"][999] == 999
    with pytest.raises(LabappError, match=r"version 3.*Update labapp"):
        labapp.read_run(run)
    with pytest.raises(LabappError, match=r"is a labapp run file. Give a labapp calibration file"):
        labapp.read_calibration(run)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "does not exist"),
        (lambda path: path.write_bytes(path.read_bytes()[:3000]), "cut short"),
        (lambda path: path.write_text("hello"), "not HDF5"),
        (lambda path: h5py.File(path, "w").close(), "another program's"),
    ],
)
def test_each_wrong_file_has_its_message(run, spoil, message):
    spoil(run)
    with pytest.raises(LabappError, match=message):
        labapp.read_run(run)


def test_a_file_that_another_program_is_writing(run):
    holder = "import h5py, sys; file = h5py.File(sys.argv[1], 'r+'); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", holder, run], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(LabappError, match="is in use"):
            labapp.read_run(run)
