import errno
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import labapp
from drivers import CancelledError
from labapp.workflows import training

resource = pytest.importorskip("resource")

TINY = {"size": 24, "bands": 6, "steps": 4, "decoder.start": "fresh", "decoder.stages": 2, "decoder.widths": [8, 8]}
FITTED = "--calibration cassi-calibration.h5"
EXPORTS = [f"export cube.npz -o out/cube.{suffix}" for suffix in ("npz", "mat", "tif", "hdr")]
VERBS = [
    "capture cassi.toml --apertures codes.npy -o out/run.h5",
    "calibrate cassi.toml -o out/calibration.h5",
    "calibrate spc-calibration.sweep.h5 -o out/calibration.h5",
    f"check cassi.toml {FITTED} --update out/today.h5",
    "scan cassi.toml --apertures codes.npy -o out/scan.h5",
    f"collect cassi.toml --apertures codes.npy {FITTED} --scenes 1 -o out",
    "compare cube.npz --bench cassi.toml -o out/figure.png",
    "design cassi -o out",
    f"finetune cassi-run.h5 {FITTED} -o out/decoder.safetensors",
    f"reconstruct cassi-run.h5 {FITTED} -o out/cube.npz",
    "predict cassi-calibration.h5 --apertures codes.npy --wavelength 550 -o out/frames.npy",
    "frames plan --size 24x24 --wavelengths 400:700:50 -o out",
    "frames fit . -o out/calibration.h5",
    "init sim-spc -o out/bench.toml",
    "demo -o out",
    EXPORTS[0],
]


@contextmanager
def room_for(size_bytes):
    """The system itself then refuses every write past that place in a file."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def files_in(folder):
    return sorted(path.name for path in Path(folder).rglob("*") if path.is_file())


@pytest.mark.parametrize("command", VERBS)
def test_a_full_disk_is_found_before_any_work(lab, refused, command):
    with room_for(0):
        err = refused(command).removeprefix("Setting the exposure: 0/1\n")
    assert err.startswith("labapp: Cannot write ")
    assert err.endswith("Make room on the disk, or choose another.\n")
    assert not files_in("out")
    assert not list(lab.glob(".partial*"))


@pytest.mark.parametrize("command", [*EXPORTS, VERBS[0], VERBS[2], VERBS[10]])
def test_a_disk_that_takes_only_the_start_of_a_file_leaves_nothing(lab, refused, command):
    with room_for(5000):
        assert "Make room" in refused(command)
    assert not files_in("out")


def test_a_folder_without_permission(tmp_path):
    script = """
import os, sys, labapp.workflows.capture, labapp.cli
bench = labapp.simulated_bench("sim-spc", (8, 8))
os.chdir(sys.argv[1])
if os.geteuid() == 0:
    os.seteuid(65534)
try:
    labapp.capture(bench, "random:1", "run.h5")
except labapp.LabappError as error:
    print(error, bench.simulation.is_parked, bench.simulation.faults.opportunities["lost-reading"])
"""
    tmp_path.chmod(0o555)
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert result.stdout.startswith("Cannot write run.h5: Permission denied. Check the folder"), result.stderr
    assert result.stdout.endswith("True 0\n")


def test_a_sweep_outlives_a_disk_that_fills_up_behind_it(lab, monkeypatch):
    replace = Path.replace

    def replace_but_not_the_calibration(path, target):
        if target.name == "new.h5":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", replace_but_not_the_calibration)
    with (
        labapp.open_bench("spc.toml") as bench,
        pytest.raises(labapp.LabappError, match=r"No space left(.|\n)*new\.sweep\.h5(.|\n)*'labapp calibrate'"),
    ):
        labapp.calibrate(bench, "new.h5")
    assert labapp.calibrate("new.sweep.h5", "again.h5").fit.held_out_error < 0.05


@pytest.mark.parametrize("ending", [labapp.LabappError, KeyboardInterrupt])
def test_a_checkpoint_that_does_not_fit_leaves_the_one_before(tmp_path, monkeypatch, ending):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_disk(progress):
        if (progress.stage, progress.done) == ("Training", 3):
            resource.setrlimit(resource.RLIMIT_FSIZE, (5000, before[1]))
            if ending is KeyboardInterrupt:
                raise ending

    monkeypatch.setattr(training, "_CHECKPOINT_EVERY_S", -1)
    with room_for(before[0]), pytest.raises(ending, match=r"Make room(.|\n)*2 steps are kept. Go on with --resume"):
        labapp.design("cassi", tmp_path, changes=TINY, progress=fill_disk)
    assert files_in(tmp_path) == ["checkpoint.safetensors"]

    def steps_of_resuming(progress):
        if progress.stage == "Training":
            raise CancelledError(f"Step {progress.done}.")

    with pytest.raises(CancelledError, match="Step 3"):
        labapp.design("cassi", tmp_path, changes=TINY, resume=True, progress=steps_of_resuming)
