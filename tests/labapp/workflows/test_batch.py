import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest

import labapp
from calibration.model import kernels
from drivers import CancelledError
from labapp.cli import main
from labapp.formats.receipt import read_receipt

STORED = Path(__file__).parents[1] / "stored" / "v1"
CALIBRATION = STORED / "cassi-calibration.h5"
NAMES = ["run-2.h5", "run-10.H5", "série 1/run-1.h5"]


@pytest.fixture
def runs(tmp_path):
    """Three runs, each dimmer than the last."""
    for number, name in enumerate(NAMES):
        (path := tmp_path / "runs" / name).parent.mkdir(exist_ok=True, parents=True)
        dim(shutil.copyfile(STORED / "cassi-run.h5", path), 1 - number / 4)
    return tmp_path / "runs"


def dim(path, share):
    dark = labapp.read_run(path).dark()
    with h5py.File(path, "r+") as file:
        file["frames/readings"][:] = dark + share * (file["frames/readings"][:] - dark)


def batch(runs, **options):
    return labapp.reconstruct_folder(runs, runs.parent / "cubes", **{"calibration": CALIBRATION} | options)


def command(runs, *words):
    return ["reconstruct", str(runs), "--calibration", str(CALIBRATION), "--json", *map(str, words)]


def test_each_run_gets_its_own_cube_from_one_reading_of_the_calibration(runs, monkeypatch):
    shutil.copy(CALIBRATION, runs)
    (runs / "._run-2.h5").write_bytes(b"a Mac's notes")
    steps, built, build = [], [], kernels._sensing
    monkeypatch.setattr(kernels, "_sensing", lambda *given: built.append(1) or build(*given))
    result = batch(runs, progress=steps.append)
    assert (result.names("made"), result.names("ignored"), len(built)) == (NAMES, [CALIBRATION.name], 1)
    assert [(step.done, step.total) for step in steps] == [(done, 4) for done in range(5)]
    for each in result.outcomes[1:]:
        cube, alone = labapp.read_cube(each.cube), labapp.reconstruct(runs / each.name, calibration=CALIBRATION)
        np.testing.assert_array_equal(cube.data, alone.cube.data)
        assert (cube.sources, each.receipt.residual) == (alone.cube.sources, alone.residual)
    written = sorted(path.name for path in (runs.parent / "cubes" / "série 1").iterdir())
    assert written == ["run-1.npz", "run-1.npz.json", "run-1.png"]


def test_finished_work_is_skipped_also_after_a_move_and_what_is_missing_is_made(runs, tmp_path):
    batch(runs, cube_format="hdr")
    (tmp_path / "cubes" / "run-10.img").unlink()
    (moved := tmp_path / "elsewhere").mkdir()
    for name in ("runs", "cubes"):
        shutil.copytree(tmp_path / name, moved / name, copy_function=shutil.copyfile)
    result = batch(moved / "runs", cube_format="hdr", calibration=shutil.copy(CALIBRATION, moved))
    assert [each.state for each in result.outcomes] == ["skipped", "made", "skipped"]
    assert labapp.read_cube(moved / "cubes" / "run-10.hdr").data.mean() == pytest.approx(0.75 * 0.1864, rel=0.03)


@pytest.mark.parametrize(
    "other", [{"smoothing": 2}, {"decoder": "minimum-norm"}, {"wavelengths": "400:700:100"}, {"calibration": None}]
)
def test_a_cube_from_other_settings_is_named_and_kept(runs, other):
    cube = batch(runs / "série 1").outcomes[0].cube
    before = cube.read_bytes()
    assert f"other inputs ({next(iter(other))})" in batch(runs / "série 1", **other).errors["run-1.h5"]
    assert cube.read_bytes() == before


def test_overwriting_replaces_just_what_is_out_of_date(runs):
    first, second, _ = (each.cube for each in batch(runs).outcomes)
    dim(runs / NAMES[0], 0.5)
    second.write_bytes(second.read_bytes()[:-100])
    errors = batch(runs).errors
    assert "other inputs (run)" in errors[NAMES[0]]
    assert "not as this batch wrote it" in errors[NAMES[1]]
    assert [each.state for each in batch(runs, overwrite=True).outcomes] == ["made", "made", "skipped"]
    assert labapp.read_cube(first).data.mean() == pytest.approx(0.5 * 0.1864, rel=0.03)


def test_bad_runs_are_named_at_the_end(runs, tmp_path, capsys):
    (runs / "cut.h5").write_bytes((runs / NAMES[0]).read_bytes()[:5000])
    shutil.copyfile(STORED / "spc-run.h5", runs / "other-bench.h5")
    shutil.copyfile(runs / NAMES[0], runs / "run-2.hdf5")
    with h5py.File(shutil.copyfile(runs / NAMES[0], runs / "unfinished.h5"), "r+") as file:
        file["frames/done"][1:], file["finished"][0] = 0, 0
    (tmp_path / "cubes").mkdir()
    (tmp_path / "cubes" / "run-10.png").write_text("the user's own")
    assert main(command(runs, "-o", tmp_path / "cubes")) == 1
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert result["made"] == [NAMES[0], NAMES[2]]
    causes = ["cut short", "another bench", "same name", "not as this batch", "unfinished"]
    assert all(cause in error for cause, error in zip(causes, result["failed"].values(), strict=True))
    assert all(name in printed.err.splitlines()[-1] for name in result["failed"])
    assert (tmp_path / "cubes" / "run-10.png").read_text() == "the user's own"


def test_of_a_collection_only_the_snapshots_are_taken(tmp_path):
    scenes = shutil.copytree(STORED / "collection", tmp_path / "scenes")
    for name in ("white-1.h5", "scene-001/scan.h5"):
        shutil.copyfile(scenes / "scene-001" / "run.h5", scenes / name)
    result = batch(scenes, calibration=None)
    assert (result.names("made"), len(result.names("ignored"))) == (["scene-001/run.h5"], 2)


def test_a_cancelled_batch_goes_on_where_it_stopped(runs):
    cancel = threading.Event()
    with pytest.raises(CancelledError):
        batch(runs, cancel=cancel, progress=lambda step: step.done and cancel.set())
    assert [each.state for each in batch(runs).outcomes] == ["skipped", "made", "made"]


@pytest.mark.parametrize("moves", [0, 1, 2])
def test_a_batch_that_dies_between_a_cubes_files_goes_on(runs, monkeypatch, moves):
    replace, left = Path.replace, iter(range(moves))

    def dying(path, target):
        if Path(target).parent.name == "cubes" and next(left, None) is None:
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", dying)
        with pytest.raises(KeyboardInterrupt):
            batch(runs / "série 1")
    assert batch(runs / "série 1").names("made") == ["run-1.h5"]


def test_a_folder_of_frames_is_still_one_cube_and_mistakes_are_explained(runs, tmp_path, capsys):
    run = labapp.read_run(runs / NAMES[0])
    for number, frame in enumerate(run.raw_frames()):
        np.save(runs / f"{number}.npy", frame)
    np.save(codes := tmp_path / "codes.npy", run.apertures())
    assert main(command(runs, "--apertures", codes, "-o", tmp_path / "cube.npz")) == 0
    assert json.loads(capsys.readouterr().out)["shape"] == [24, 24, 7]
    (tmp_path / "empty").mkdir()
    for words, remedy in [
        (command(runs, "-o", tmp_path / "all.npz"), "Name a folder"),
        (command(runs, "-o", tmp_path / "cubes", "--apertures", codes), "--apertures does not go"),
        (command(tmp_path / "empty", "-o", tmp_path / "cubes"), "no runs"),
        (command(run.path, "-o", tmp_path / "one.npz", "--format", "mat"), "--format does not go"),
    ]:
        assert main(words) == 1
        assert remedy in capsys.readouterr().err
    assert not (tmp_path / "cubes").exists()


def test_two_processes_share_a_folder(runs, tmp_path):
    (runs / "cut.h5").write_bytes(b"")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    done = subprocess.run(
        [sys.executable, *launch, "-m", "labapp", *command(runs, "-o", tmp_path / "cubes")],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 1
    result = json.loads(done.stdout)
    assert (result["made"], list(result["failed"])) == (NAMES, ["cut.h5"])
    assert batch(runs).names("skipped") == NAMES


def test_a_stored_receipt_opens():
    receipt = read_receipt(STORED / "cube.npz")
    assert (receipt.decoder, sorted(receipt.files), receipt.inputs["smoothing"]) == ("tv", [".npz", ".png"], 1)
