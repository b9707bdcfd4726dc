import json
from collections import defaultdict

import numpy as np
import pytest
import torch
from PIL import Image

import labapp
from calibration.design.segmentation import Segmentation
from calibration.errors import DataError
from calibration.metrics import psnr_db
from calibration.training.rooms import made_up_room
from labapp import LabappError
from labapp.formats.rooms import read_room_folder

SMALL_NETWORK = {"decoder.start": "fresh", "decoder.stages": 2, "decoder.widths": [8, 8]}
TINY = {
    "tmca": {"size": 24, "bands": 6, "kernel": 8, "steps": 6} | SMALL_NETWORK,
    "doe-spectral": {"size": 16, "bands": 6, "cells": 32, "pitch_um": 12, "pixel_um": 30, "steps": 6} | SMALL_NETWORK,
    "depth-segmentation": {"size": "24x32", "sensor_width_mm": 6, "planes": 4, "steps": 6, "batch": 2, "width": 8},
}
TERMS = {"shots": 2, "correlation": 1, "conditioning": 1, "inversion": 1, "isometry": 1, "kl": 1, "manufacturing": 0.05}
LEVELS = [0, 0.25, 0.5, 0.75, 1]


def design(recipe, folder, data=None, **changes):
    return labapp.design(recipe, folder, data=data, changes=TINY[recipe] | changes, overwrite=True)


@pytest.mark.parametrize(
    ("recipe", "changes", "shapes"),
    [
        ("tmca", TERMS, {"apertures": (8, 24, 24), "shutter": (2, 4, 24, 29), "psfs": (6, 1, 6)}),
        ("doe-spectral", {}, {"heights_um": (1, 32, 32), "psfs": (1, 6, 17, 17)}),
        (
            "doe-spectral",
            TERMS | {"filters": 3},
            {"heights_um": (2, 32, 32), "psfs": (2, 6, 17, 17), "apertures": (6, 32, 32), "filters": (4, 6)},
        ),
        ("depth-segmentation", TERMS | {"levels": LEVELS}, {"apertures": (2, 11, 11), "psfs": (2, 4, 3, 7, 7)}),
    ],
)
def test_a_design_is_saved_as_it_was_scored_with_what_it_takes_to_build(tmp_path, recipe, changes, shapes):
    result = design(recipe, tmp_path, **changes)
    assert {each.stem: np.load(each).shape for each in tmp_path.glob("*.npy")} == shapes
    assert set(np.unique(result.arrays.get("apertures", 0))) <= set(changes.get("levels", (0, 1)))
    pitch_um = json.loads((tmp_path / "dimensions.json").read_text())["pitch_um"]
    assert pitch_um == pytest.approx({"tmca": 13.68, "doe-spectral": 12}.get(recipe, 50e3 / 1.8 / 11))
    assert labapp.evaluate(tmp_path).scores == pytest.approx(result.scores, rel=0.02)
    made = {"tmca": {"slots": 1}, "doe-spectral": {"heights": "fresnel"}}.get(recipe, {"patch": 8})
    with pytest.raises(LabappError, match="Scoring cannot change"):
        labapp.evaluate(tmp_path, changes=made)


@pytest.mark.parametrize(
    ("recipe", "name", "fixed"),
    [
        ("tmca", "shutter", {"aperture": "random"}),
        ("doe-spectral", "heights_um", {"heights": "fresnel"}),
        ("depth-segmentation", "apertures", {"aperture": "random"}),
    ],
)
def test_training_moves_a_learned_element_and_not_a_fixed_one(tmp_path, monkeypatch, recipe, name, fixed):
    monkeypatch.setattr("labapp.reports.design.write_design_report", lambda *_: None)  # It takes most of the time.
    quick = {"aperture.learning_rate": 0.3}
    for changes, moves in ((quick, True), (fixed, False)):
        first, later = (design(recipe, tmp_path, **changes, steps=steps).arrays[name] for steps in (1, 12))
        assert (first != later).any() == moves


def test_dark_time_slots_leave_the_apertures_and_the_shutter_together(tmp_path):
    result = design("tmca", tmp_path, steps=30, shot_count=30, transmittance=None)
    assert len(result.apertures) == result.arrays["shutter"].shape[1] < 4


def test_a_tmca_runs_on_the_bench_with_its_shutter_in_software(calibration, cassi_bench, tmp_path):
    folder = labapp.design("tmca", tmp_path / "design", calibration=calibration, changes={"steps": 2}).folder
    run = labapp.capture(cassi_bench, folder, tmp_path / "run.h5")
    assert run.aperture_count == 4
    truth = cassi_bench.simulation.truth.reflectance(calibration.cassi.bands_nm)
    every, gated, learned = (
        labapp.reconstruct(run, calibration=calibration, **options)
        for options in ({"decoder": "tv"}, {"shutter": folder}, {"decoder": folder})
    )
    assert psnr_db(every.cube.data, truth) > psnr_db(gated.cube.data, truth) > 22.5
    assert gated.residual < 0.02
    assert psnr_db(learned.cube.data, truth) > 22
    assert learned.cube.sources[-2:] == (str(folder), str(folder / "decoder.safetensors"))
    with pytest.raises(LabappError, match="is for 3 frames, and there are 4"):
        labapp.reconstruct(run, calibration=calibration, shutter=np.ones((1, 3, 8, 8)))
    (folder / "decoder.safetensors").rename(tmp_path / "moved.safetensors")
    with pytest.raises(LabappError, match="needs --shutter"):
        labapp.reconstruct(run, calibration=calibration, decoder=tmp_path / "moved.safetensors")
    design("doe-spectral", folder)
    assert not (folder / "shutter.npy").exists()
    with pytest.raises(LabappError, match="for a 'doe' camera"):
        labapp.reconstruct(run, calibration=calibration, decoder=folder)
    with pytest.raises(LabappError, match="no DMD shows"):
        labapp.capture(cassi_bench, folder, tmp_path / "other.h5")


@pytest.mark.parametrize(
    ("recipe", "changes", "message"),
    [
        ("tmca", {"size": 2048, "slots": 32}, "past the limit"),
        ("doe-spectral", {"shots": 32}, "past the limit"),
        ("depth-segmentation", {"shots": 2, "shot_count": 1}, "Leave out shot_count"),
        ("tmca", {"levels": [-1, 1]}, "cannot subtract light"),
        ("doe-spectral", {"aperture": "random"}, "no aperture without filters"),
        ("doe-spectral", {"focal_mm": 1}, "outermost zone"),
        ("doe-spectral", {"pixel_um": 0.5}, "past the limit"),
        ("doe-spectral", {"range_nm": [1000, 1600]}, "blind"),
        ("doe-spectral", {"data.unlabelled": 0}, "has none of"),
        ("depth-segmentation", {"size": 4096}, "past the limit"),
        ("depth-segmentation", {"decoder": "unet"}, "Take segmenter"),
        ("depth-segmentation", {"task": "spectral", "decoder": "unet"}, "goes with the task"),
        ("tmca", {"task": "segmentation", "decoder": "segmenter"}, "goes with the task"),
    ],
)
def test_what_cannot_be_built_is_refused(tmp_path, recipe, changes, message):
    with pytest.raises((LabappError, DataError), match=message):
        labapp.design(recipe, tmp_path, changes={"steps": 1} | changes)


def test_segmentation_scores_are_over_all_labelled_pixels():
    task, gathered = Segmentation(None, 1, 0), defaultdict(list)
    for truth, guess in ([0, 0, 0, 1, -1], [0, 0, 1, 1, 1]), ([1, 1, 1, 0, 0], [1, 1, 2, 0, 0]):
        estimates = torch.eye(7)[guess].T[None, :, None]
        for name, counts in task.scores(estimates, torch.tensor([[truth]])).items():
            gathered[name] += counts
    expected = {"accuracy": 7 / 9, "mean_accuracy": (4 / 5 + 3 / 4) / 2, "mean_iou": (4 / 5 + 3 / 5) / 2}
    assert task.summary(gathered) == pytest.approx(expected)


ROOMS = [made_up_room(np.random.default_rng(seed), (30, 40)) for seed in range(4)]


def save_rooms(folder, names, void=0, depth_unit_m=0.001):
    """The first pixel has no label, and the second no depth."""
    for index, room in enumerate(ROOMS):
        labels, depths = room.labels + (void == 0), room.depth_m.astype(float) / depth_unit_m
        labels[0, 0], depths[0, 1] = void, 0
        for name, values in zip(names, (room.image, depths, labels), strict=True):
            path = folder / name.format(n=12 + index)
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.suffix == ".npy":
                np.save(path, values / 255 if values is room.image else values)
            else:
                picture = Image.fromarray(values.round().astype(np.uint16 if values is depths else np.uint8))
                if "palette" in name:
                    picture.putpalette(np.random.default_rng(0).integers(256, size=768).tolist())
                picture.save(path, quality=100, subsampling=0)


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (("image/train/{n:05}.png", "depth/train/{n:05}.png", "seg40/train/{n:05}.png"), {}),
        (("train_rgb/nyu_rgb_{n}.png", "train_depth/{n:04}.png", "train_seg13/new_nyu_class13_{n:04}.png"), {}),
        (("train/image/{n}.npy", "train/depth/{n}.npy", "train/label/{n}.npy"), {"void": -1, "depth_unit_m": 1}),
        (("nyu depth/{n}_RGB.JPG", "nyu depth/{n}_Depth.png", "nyu depth/{n}_palette_label.png"), {"void": 255}),
        (("Images/room {n}/img.png", "Depth images/room {n}/img.png", "Labels/room {n}/img.png"), {}),
    ],
)
def test_rooms_as_people_export_them(tmp_path, names, options):
    save_rooms(tmp_path, names, **options)
    for room, truth in zip(read_room_folder(tmp_path, True)[0].values(), ROOMS, strict=True):
        np.testing.assert_allclose(room.image, truth.image.astype(int), atol=4 * names[0].endswith("JPG"))
        np.testing.assert_allclose(room.depth_m[1:], truth.depth_m[1:], rtol=0.002)
        assert room.depth_m[0, 1] in room.depth_m[[0, 0, 1], [0, 2, 1]]
        assert room.labels[0, 0] == -1
        np.testing.assert_array_equal(room.labels[1:], truth.labels[1:] + ("void" not in options))


def test_linked_and_hidden_folders_splits_and_pictures_beyond_white(tmp_path):
    data = tmp_path / "data"
    for split in ("val", "test", "test/.ipynb_checkpoints"):
        save_rooms(tmp_path / "real", [f"{kind}/{split}/{{n}}.npy" for kind in ("image", "depth", "label")])
    np.save(tmp_path / "real/image/test/12.npy", np.linspace(-0.02, 1.02, 3600).reshape(30, 40, 3))
    data.mkdir()
    for kind in ("image", "depth", "label"):
        (data / kind).symlink_to(tmp_path / "real" / kind, target_is_directory=True)
    rooms, _ = read_room_folder(data, False)
    assert list(rooms) == [f"image/test/{n}.npy" for n in range(12, 16)]
    assert rooms["image/test/12.npy"].image.ravel()[[0, 1800, -1]].tolist() == [0, 128, 255]


def test_a_design_with_40_classes_is_not_evaluated_on_13(tmp_path):
    data = tmp_path / "data"
    for class_count in (13, 40):
        save_rooms(data, ("rgb/{n}.png", "depth/{n}.png", f"seg{class_count}/{{n}}.png"))
        for path in (data / f"seg{class_count}").iterdir():
            labels = np.resize(np.arange(class_count + 1, dtype=np.uint8), ROOMS[0].labels.shape)
            Image.fromarray(labels).save(path)
    design("depth-segmentation", tmp_path / "design", f"{data}:seg40")
    with pytest.raises(LabappError, match="labels up to 40, but the data have labels up to 13"):
        labapp.evaluate(tmp_path / "design", f"{data}:seg13")


def test_a_folder_in_doubt_is_asked_about_and_then_trained_on(tmp_path):
    data = tmp_path / "données"
    for labels in ("seg13", "seg40"):
        save_rooms(data, ("rgb/{n}.png", "depth/{n}.png", labels + "/{n}.png"), depth_unit_m=0.0002)
    with pytest.raises(LabappError, match=r"seg13 and seg40. Choose one as '.*données:seg40'"):
        design("depth-segmentation", tmp_path / "a", data)
    with pytest.raises(LabappError, match=r"data\.depth_unit_m"):
        design("depth-segmentation", tmp_path / "a", f"{data}:seg40")
    result = design("depth-segmentation", tmp_path / "a", f"{data}:seg40", depth_unit_m=0.0002)
    assert list(result.scores) == ["accuracy", "mean_accuracy", "mean_iou"]
    assert len(labapp.evaluate(tmp_path / "a", f"{data}:seg13").seen_in_training) == 4
    assert labapp.read_recipe(tmp_path / "a" / "recipe.toml").data.unlabelled == 0
    with pytest.raises(LabappError, match="labelled as its training data were"):
        labapp.evaluate(tmp_path / "a")
    (data / "depth" / "13.png").unlink()
    with pytest.raises(LabappError, match=r"13\.png has no depth map"):
        labapp.evaluate(tmp_path / "a", f"{data}:seg13")
