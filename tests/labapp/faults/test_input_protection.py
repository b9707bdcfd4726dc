"""No output replaces an input, and a result survives an output that another program holds open."""

import errno
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import typer
from PIL import Image

import labapp
from labapp.cli import app, main
from labapp.formats import output
from labapp.formats.collection import Collection

RUN, CALIBRATION = "cassi-run.h5", "cassi-calibration.h5"
RECONSTRUCT = f"reconstruct {RUN} --calibration {CALIBRATION}"
WITHOUT_OUTPUT = {"classify", "doctor", "evaluate", "gui", "info"}
WITHOUT_INPUT_FILE = {"init"}
COLLISIONS = {
    "calibrate": ["calibrate spc-calibration.sweep.h5 -o spc-calibration.sweep.h5", "calibrate bench.html -o bench.h5"],
    "capture": [
        "capture cassi.toml --apertures codes.h5 -o codes.h5",
        "capture scene.toml --apertures random:1 -o scene.h5",
    ],
    "check": [f"check cassi.toml --calibration {CALIBRATION} --update {CALIBRATION}"],
    "collect": ["collect spc.toml --apertures unfinished/scene-001/run.h5 --labels 1 -o unfinished"],
    "compare": [
        "compare cube.npz --readings readings.json --save readings.json",
        "compare stack --readings readings.json -o stack/1.png",
    ],
    "demo": ["demo --scene cube.npz -o ."],
    "design": [
        "design design/recipe.toml -o design",
        "design cassi --set decoder.start=design -o design",
        "design warm-start.toml -o design",
    ],
    "export": [
        "export cube.mat -o cube.mat",
        "export cube.mat:cube -o missing/../cube.mat",
        "export cube.mat -o hard-link.mat",
        "export cube.img -o cube.hdr",
        "export cube.hdr -o cube.raw",
        "export design -o design/apertures.npy",
        "export stack:*.png -o stack/1.png",
        "export codes-1.png --as apertures -o codes-1.png",
        f"export {CALIBRATION} --as matrix --apertures codes.npz -o codes.npz",
    ],
    "finetune": [
        f"finetune {RUN} --calibration {CALIBRATION} --decoder tuned.safetensors -o tuned.safetensors",
        f"finetune {RUN} --calibration {CALIBRATION} --decoder design -o design/decoder.safetensors",
    ],
    "frames fit": ["frames fit . -o codes.h5", "frames fit frames.csv -o codes.h5"],
    "frames plan": ["frames plan --size 24x24 --wavelengths plan/frames.csv -o plan"],
    "predict": [f"predict {CALIBRATION} --apertures codes.npy --wavelength 550 -o codes.npy"],
    "reconstruct": [
        "reconstruct codes.npy --mask masks.npz -o masks.npz",
        f"{RECONSTRUCT} --wavelengths cube.npz -o cube.npz",
        f"reconstruct runs --calibration {CALIBRATION} --wavelengths runs/cube.npz -o runs",
    ],
    "scan": [f"scan cassi.toml --apertures {RUN} -o {RUN}"],
}


@pytest.fixture
def inputs(lab):
    """Add the files that `COLLISIONS` names to the working directory."""
    codes = np.load("codes.npy")
    np.savez("codes.npz", codes)
    with h5py.File("codes.h5", "w") as file:
        file["apertures"] = codes
    with h5py.File("scene.h5", "w") as file:
        file["cube"], file["wavelengths_nm"] = np.ones((24, 24, 7)), np.arange(400, 701, 50)
    for directory in ("stack", "plan", "runs", "unfinished/scene-001"):
        Path(directory).mkdir(parents=True)
    for path in ("stack/1.png", "stack/2.png", "codes-1.png"):
        Image.fromarray(codes[0] * np.uint8(255)).save(path)
    os.link("cube.mat", "hard-link.mat")
    shutil.copy("cassi.toml", "bench.html")
    shutil.copy(RUN, "runs/cube.h5")
    shutil.copy("cube.npz", "runs")
    shutil.copy("spc-run.h5", "unfinished/scene-001/run.h5")
    Collection(fingerprint=labapp.read_run("spc-run.h5").fingerprint, simulated=True).write(
        "unfinished/collection.json"
    )
    bench = labapp.read_bench("cassi.toml")
    Path("scene.toml").write_text(bench.text.replace(f'"{bench.simulation["scene"]}"', '"scene.h5"', 1))
    Path("warm-start.toml").write_text('base = "cassi"\n[decoder]\nstart = "design/decoder.safetensors"\n')
    Path("plan/frames.csv").write_text("400\n500\n600\n700\n")


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.name != "collection.json"}


def list_subcommands(group):
    for name, command in group.commands.items():
        yield from [f"{name} {each}" for each in list_subcommands(command)] if hasattr(command, "commands") else [name]


def test_every_subcommand_is_covered():
    expected = set(list_subcommands(typer.main.get_command(app)))
    assert COLLISIONS.keys() | WITHOUT_OUTPUT | WITHOUT_INPUT_FILE == expected


@pytest.mark.parametrize("subcommand", COLLISIONS)
def test_no_subcommand_replaces_an_input(inputs, refused, subcommand):
    expected = read_files()
    for command in COLLISIONS[subcommand]:
        for option in ("",) if subcommand == "collect" else ("", " --overwrite"):
            message = refused(command + option).splitlines()[-1]
            assert "an input is never replaced" in message, command
            assert "--overwrite" not in message
            assert read_files() == expected, command


def test_a_batch_keeps_a_locked_cube_under_another_name(inputs, lock_file):
    lock_file("cubes/cube.npz")
    batch = labapp.reconstruct_folder("runs", "cubes", calibration=CALIBRATION, decoder="tv")
    assert "cube-2.npz" in batch.errors["cube.h5"]
    assert labapp.read_cube("cubes/cube-2.npz").data.shape == (7, 24, 24)


def test_symbolic_links_are_followed(lab, refused):
    try:
        Path("link.mat").symlink_to("cube.mat")
        Path("here").symlink_to(".", target_is_directory=True)
    except OSError:
        pytest.skip("needs permission to create symbolic links")
    for arguments in ("link.mat -o cube.mat", "cube.mat -o link.mat", "cube.mat -o here/cube.mat"):
        assert "same file as the input" in refused(f"export {arguments} --overwrite")


def test_objects_and_iterators_protect_their_files(inputs):
    run, expected = labapp.read_run(RUN), read_files()
    cube = labapp.Cube(np.ones((2, 3, 4)), sources=("cube.mat:cube",))
    with labapp.open_bench("cassi.toml") as bench:
        for call in (
            lambda: labapp.capture(bench, "random:1", RUN, darks=run, overwrite=True),
            lambda: labapp.write_cube(cube, "cube.mat", overwrite=True),
            lambda: labapp.write_figure(Path().glob("codes-*.png"), "codes-1.png", overwrite=True),
        ):
            with pytest.raises(labapp.LabappError, match="an input is never replaced"):
                call()
    assert read_files() == expected


def test_the_preview_takes_another_name(lab):
    Image.fromarray(labapp.read_run(RUN).raw_frames()[0]).save("snap.png")
    expected = Path("snap.png").read_bytes()
    options = {"calibration": CALIBRATION, "apertures": labapp.read_run(RUN).patterns()[:1], "decoder": "tv"}
    exposure_ms = labapp.read_run(RUN).header.exposure_ms
    for overwrite in (False, True):
        result = labapp.reconstruct("snap.png", "snap.npz", **options, exposure_ms=exposure_ms, overwrite=overwrite)
        assert (result.picture, Path("snap.png").read_bytes()) == (Path("snap.preview.png"), expected)


def test_an_output_beside_the_inputs_can_be_replaced(inputs):
    for command in (
        "export design -o design/apertures.mat",
        "export stack:*.png -o stack/all.npz",
        "capture cassi.toml --apertures stack:*.png -o stack/run.h5",
    ):
        assert [main([*command.split(), "--overwrite"]) for _ in range(2)] == [0, 0]
    assert main(["capture", "spc.toml", "--apertures", "spc-run.h5", "-o", "spc-run.h5", "--resume"]) == 0


@pytest.fixture
def lock_file(monkeypatch):
    """Make replacing a file fail as it does on Windows while a viewer has it open, for `attempt_count` attempts."""
    replace, remaining = os.replace, {}

    def replace_unless_locked(source, target):
        if remaining.get(Path(target).absolute()):
            remaining[Path(target).absolute()] -= 1
            raise PermissionError(errno.EACCES, "Access is denied", os.fspath(source))
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_unless_locked)
    monkeypatch.setattr(output, "_RETRY_DELAYS_S", (0,) * 6)
    return lambda name, attempt_count=100: remaining.update({Path(name).absolute(): attempt_count})


def test_a_brief_lock_is_retried(lab, lock_file):
    lock_file("cube.mat", 3)
    labapp.export("cube.npz", "cube.mat", overwrite=True)
    assert labapp.read_cube("cube.mat").data.shape == (7, 24, 24)


@pytest.mark.parametrize(
    ("name", "locked"), [("cube.mat", "cube.mat"), ("cube.hdr", "cube.img"), ("cube.hdr", "cube.hdr")]
)
def test_a_locked_output_keeps_the_result_under_another_name(lab, lock_file, refused, name, locked):
    expected, kept = Path(locked).read_bytes(), name.replace("cube", "cube-2")
    lock_file(locked)
    assert kept in refused(f"export cube.npz -o {name} --overwrite")
    np.testing.assert_array_equal(labapp.read_cube(kept).data, labapp.read_cube("cube.npz").data)
    assert Path(locked).read_bytes() == expected
    assert not list(Path().glob(".partial-*"))
