import os
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from torch import nn

import labapp
from calibration.errors import DataError
from calibration.metrics import psnr_db
from calibration.training.made_up import made_up_cube
from calibration.training.scenes import Scene
from drivers.errors import CancelledError
from labapp import LabappError
from labapp.formats.datasets import read_scenes
from labapp.formats.decoder import FORMAT, DecoderHeader, Origin
from labapp.formats.weights import write_weights
from labapp.recipes import parse_changes, read_recipe, recipe_names, recipe_text

TINY = {
    "size": 24,
    "bands": 6,
    "steps": 6,
    "kernel": 8,
    "decoder.start": "fresh",
    "decoder.stages": 2,
    "decoder.widths": [8, 8],
}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    for index in range(4):
        cube = labapp.Cube(made_up_cube(np.random.default_rng(index), (32, 40), 7), np.linspace(400, 700, 7))
        labapp.write_cube(cube, folder / f"scene {index}.{'mat' if index else 'npz'}")
    (folder / "notes.txt").write_text("Taken on Tuesday.")
    return folder


def test_a_design_learns_is_saved_as_it_was_scored_and_knows_its_data(scenes, tmp_path):
    changes = TINY | {"steps": 80, "learning_rate": 0.01, "transmittance": 0.3, "shots": 2, "held_out": 0}
    result = labapp.design("cassi", tmp_path / "a", data=scenes, changes=changes)
    untrained = labapp.design("cassi", tmp_path / "b", data=scenes, changes=changes | {"steps": 1})
    assert result.scores["psnr_db"] > untrained.scores["psnr_db"] + 1
    saved = labapp.read_apertures(tmp_path / "a")
    assert (saved.dtype, saved.shape) == (bool, (2, 24, 24))
    np.testing.assert_allclose(saved.mean(axis=(1, 2)), 0.3, atol=0.01)
    assert (saved != untrained.apertures).any()
    assert result.curves[66]["unquantised"] < 0.05 < result.curves[0]["unquantised"]  # It is rounded at step 68.
    assert labapp.evaluate(tmp_path / "a").scores == pytest.approx(result.scores, rel=0.005)
    assert len(labapp.evaluate(tmp_path / "a", scenes).seen_in_training) == 4
    assert labapp.evaluate(tmp_path / "a", changes={"snr_db": 0}).scores["psnr_db"] < result.scores["psnr_db"] - 2
    assert labapp.info(tmp_path / "a")["origin"]["steps"] == 80


@pytest.mark.parametrize(
    ("changes", "levels"),
    [
        ({"aperture": "gram", "levels": [-1, 1]}, {-1, 1}),
        ({"aperture": "threshold", "symmetric": True, "manufacturing": 0.1}, {0, 1}),
        ({"aperture": "hadamard", "shots": 3}, {0, 1}),
        ({"aperture": "blue-noise"}, {0, 1}),
        (
            {"levels": [0, 0.25, 0.5, 0.75, 1], "parameterisation": "sine", "transmittance": 0.4},
            {0, 0.25, 0.5, 0.75, 1},
        ),
        ({"shots": 2, "correlation": 1, "conditioning": 1, "inversion": 1, "isometry": 1, "kl": 1}, {0, 1}),
    ],
)
def test_kinds_of_aperture(tmp_path, changes, levels):
    result = labapp.design("cassi", tmp_path, changes=TINY | changes)
    assert {min(levels) if len(levels) == 2 else 0.25} <= set(np.unique(result.apertures)) <= levels
    assert np.isfinite(result.scores["psnr_db"])


def test_an_interrupted_design_resumes_to_the_same_result(tmp_path):
    whole, cancel = labapp.design("cassi", tmp_path / "whole", changes=TINY), threading.Event()
    with pytest.raises(CancelledError):
        labapp.design(
            "cassi", tmp_path / "cut", changes=TINY, cancel=cancel, progress=lambda p: p.done == 2 and cancel.set()
        )
    with pytest.raises(LabappError, match="unfinished"):
        labapp.design("cassi", tmp_path / "cut", changes=TINY)
    with pytest.raises(LabappError, match="unfinished"):
        labapp.read_apertures(tmp_path / "cut")
    with pytest.raises(LabappError, match=r"other settings \(shots\)"):
        labapp.design("cassi", tmp_path / "cut", changes=TINY | {"shots": 2}, resume=True)
    resumed = labapp.design("cassi", tmp_path / "cut", changes=TINY, resume=True)
    assert (resumed.scores, resumed.curves) == (whole.scores, whole.curves)
    with pytest.raises(LabappError, match="already exists"):
        labapp.design("cassi", tmp_path / "cut", changes=TINY, resume=True)


def test_a_module_of_one_s_own_is_trained_and_never_built_from_the_file(tmp_path):
    module = nn.Conv2d(6, 6, 3, padding=1)
    first = module.weight.detach().clone()
    result = labapp.design("cassi", tmp_path, changes=TINY, module=module)
    assert not torch.equal(module.weight, first)
    assert labapp.evaluate(tmp_path, module=nn.Conv2d(6, 6, 3, padding=1)).scores == pytest.approx(result.scores)
    with pytest.raises(LabappError, match="your own module"):
        labapp.evaluate(tmp_path)
    with pytest.raises(LabappError, match="do not fit"):
        labapp.read_decoder(tmp_path, nn.Conv2d(6, 6, 1))


@pytest.mark.parametrize("recipe", ["cassi", "cassi-colored"])
def test_a_calibrated_design_is_captured_and_decoded_as_it_was_simulated(recipe, calibration, cassi_bench, tmp_path):
    labapp.design(recipe, tmp_path / "design", calibration=calibration, changes={"steps": 2, "shots": 2})
    run = labapp.capture(cassi_bench, tmp_path / "design", tmp_path / "run.h5")
    assert run.aperture_count == (2 if recipe == "cassi" else 10)
    truth = cassi_bench.simulation.truth.reflectance(calibration.cassi.bands_nm)
    for decoder in ("tv", tmp_path / "design"):
        result = labapp.reconstruct(run, calibration=calibration, decoder=decoder)
        assert psnr_db(result.cube.data, truth) > 23
        assert result.residual < (0.02 if decoder == "tv" else 0.06)


def test_two_processes_train_one_design(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    changes = [f"--set={key}={value}".replace("=fresh", '="fresh"') for key, value in TINY.items()]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    done = subprocess.run(
        [sys.executable, *launch, "-m", "labapp", "design", "cassi", "-o", tmp_path / "two", "--json", *changes],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count('"psnr_db"') == 1
    labapp.design("cassi", tmp_path / "one", changes=TINY)
    one, two = (labapp.read_decoder(tmp_path / name).network.lengths for name in ("one", "two"))
    assert not torch.equal(one, two)  # The second process's batches counted.


@pytest.mark.parametrize("name", recipe_names())
def test_a_recipe_reads_back_from_its_text(name, tmp_path):
    (tmp_path / "mine.toml").write_text(recipe_text(read_recipe(name)), encoding="utf-8-sig", newline="\r\n")
    assert read_recipe(tmp_path / "mine.toml") == read_recipe(name)


def test_a_recipe_of_a_later_version_is_refused(tmp_path):
    (tmp_path / "later.toml").write_text('format_version = 2\nbase = "cassi"')
    with pytest.raises(LabappError, match="Update labapp"):
        read_recipe(tmp_path / "later.toml")


def test_changes_as_people_type_them():
    changes = parse_changes(["Shots = 4", "transmittance=0,3", "size=48x64", "decoder=unet", "kernel=none"])
    recipe = read_recipe("CASSI", changes)
    assert (recipe.shots, recipe.aperture.transmittance, recipe.size) == (4, 0.3, (48, 64))
    assert (recipe.decoder.kind, recipe.decoder.start, recipe.aperture.kernel) == ("unet", "fresh", None)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shot": 2}, "Did you mean 'shots'"),
        ({"system.band": 2}, "Did you mean 'bands'"),
        ({"decoder": "u-net"}, "Did you mean 'unet'"),
        ({"decoder.stages": 3}, "decoder.start=fresh"),
        ({"levels": [0, 0.5], "transmittance": 0.7}, "cannot pass"),
        ({"powers": [1, 1, 1]}, "one power for each level"),
        ({"size": 4096, "shots": 100}, "past the limit"),
        ({"format_version": 2}, "format_version"),
        ({"shots.kind": 2}, "a key, not a table"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(tmp_path, changes, message):
    with pytest.raises(LabappError, match=message):
        labapp.design("cassi", tmp_path / "design", changes=changes)
    assert not list(tmp_path.iterdir())


def test_scoring_refuses_what_it_would_get_wrong_or_pass_over(calibration, tmp_path):
    labapp.design("cassi", tmp_path, changes=TINY | {"steps": 1})
    for options, message in [
        ({"changes": {"size": 12}}, "has 24x24 cells, and this system has 12x12"),
        ({"calibration": calibration}, "has 24x24 cells, and this system has 48x56"),
        ({"changes": {"filters": 2}}, "another number of filters"),
        ({"changes": {"shots": 4, "manufacturing": 0.1}}, "cannot change manufacturing, shots"),
        ({"changes": {"snr_db": 10}, "calibration": calibration}, "its own noise"),
        ({"changes": {"size": 4096, "bands": 512}}, "past the limit"),
    ]:
        with pytest.raises((LabappError, DataError), match=message):
            labapp.evaluate(tmp_path, **options)
    (tmp_path / "apertures.npy").unlink()
    with pytest.raises(DataError, match="is missing"):
        labapp.evaluate(tmp_path)


def test_filters_of_one_s_own_in_the_folder_are_not_removed(tmp_path):
    np.save(tmp_path / "filters.npy", np.ones(3))
    with pytest.raises(LabappError, match=r"filters\.npy already exists"):
        labapp.design("cassi", tmp_path, changes=TINY)


def test_scenes_of_one_name_in_several_folders_are_all_recorded(tmp_path):
    for level, name in enumerate("ab", 1):
        labapp.write_cube(labapp.Cube(np.full((3, 4, 4), level, np.float32), None), tmp_path / name / "cube.npz")
    assert list(read_scenes(tmp_path).digests) == ["a/cube.npz", "b/cube.npz"]
    assert list(read_scenes(tmp_path / "a" / "cube.npz").digests) == ["cube.npz"]


def test_a_small_scene_fills_a_narrow_view():
    assert torch.equal(Scene(np.ones((2, 8, 8), np.float32)).whole((2, 3, 200), None), torch.ones(2, 3, 200))


def test_a_header_alone_builds_no_network(tmp_path):
    settings = {"shots": 16384, "size": [4096, 4096], "classes": 10}  # A terabyte.
    header = DecoderHeader(kind="classifier", settings=settings, origin=Origin(made_by="design"))
    write_weights(tmp_path / "a.safetensors", FORMAT, 1, header.model_dump_json(), {"codes": torch.ones(1)}, False)
    with pytest.raises(LabappError, match="damaged"):
        labapp.read_decoder(tmp_path / "a.safetensors")


def test_another_module_cannot_resume_a_design(tmp_path):
    options, cancel = {"changes": TINY, "module": nn.Conv2d(6, 6, 1)}, threading.Event()
    with pytest.raises(CancelledError):
        labapp.design("cassi", tmp_path, cancel=cancel, progress=lambda p: p.curves and cancel.set(), **options)
    with pytest.raises(LabappError, match="another network"):
        labapp.design("cassi", tmp_path, changes=TINY, module=nn.Conv2d(6, 6, 3, padding=1), resume=True)
