"""The exported operator explains the exported frames, for each system and in each file's own axis order."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import labapp
from labapp.formats.mask_cubes import read_mask_cube

STORED = Path(__file__).parents[1] / "stored" / "v1"
WAVELENGTHS_NM = np.arange(400, 701, 50)
FILTERS = np.array([WAVELENGTHS_NM, np.linspace(0.9, 0.1, 7), np.linspace(0.1, 0.9, 7)])
SHUTTER = np.random.default_rng(0).random((2, 2, 8, 8)) < 0.5
SYSTEMS = {"plain": {}, "colour-coded": {"filters": FILTERS}, "tmca": {"shutter": SHUTTER}}


def create_design(directory, arrays):
    shutil.copytree(STORED / "design", directory)
    for name, values in {"apertures": np.random.default_rng(1).random((4, 24, 24)) < 0.5, **arrays}.items():
        np.save(directory / f"{name}.npy", values)
    return directory


def compute_relative_error(predicted, frames):
    return np.sqrt(np.nansum((predicted - frames) ** 2) / np.nansum(frames**2))


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_operator_explains_the_frames_as_exported(tmp_path, monkeypatch, system):
    monkeypatch.chdir(tmp_path)
    design, calibration = create_design(tmp_path / "design", SYSTEMS[system]), STORED / "cassi-calibration.h5"
    with labapp.open_bench(STORED / "cassi.toml") as bench:
        labapp.capture(bench, design, "run.h5")
        truth = bench.simulation.truth.reflectance(WAVELENGTHS_NM)
    shutter = design if system == "tmca" else None
    labapp.export("run.h5", "y.mat", calibration=calibration, shutter=shutter)
    labapp.export(calibration, "H.mat", form="matrix", apertures="run.h5", shutter=shutter)
    labapp.export(calibration, "H.npz", form="matrix", apertures=design)
    labapp.export(calibration, "masks.mat", form="mask-cube", apertures=design)

    frames, stored = scipy.io.loadmat("y.mat")["frames"], scipy.io.loadmat("H.mat", spmatrix=False)
    cube = np.moveaxis(truth, 0, 2)
    assert len(frames) == (4 if system == "plain" else 2)
    assert (tuple(stored["cube_shape"][0]), tuple(stored["frames_shape"][0])) == (cube.shape, frames.shape)
    np.testing.assert_array_equal(stored["wavelengths_nm"][0], WAVELENGTHS_NM)
    assert compute_relative_error(stored["H"] @ cube.ravel("F"), frames.ravel("F")) < 0.05
    assert compute_relative_error(scipy.sparse.load_npz("H.npz") @ truth.ravel(), frames.ravel()) < 0.05
    assert labapp.info("H.mat")["kind"] == "sparse matrix"

    mask_cube, predicted = read_mask_cube("masks.mat"), np.zeros_like(frames)
    for band, (top, left) in enumerate(mask_cube.offsets):
        predicted[:, top : top + 24, left : left + 24] += mask_cube.masks[:, band] * truth[band]
    assert compute_relative_error(predicted, frames) < 0.2  # A mask cube does not blur the scene.


@pytest.mark.parametrize(("name", "expected"), [("filters", FILTERS), ("shutter", SHUTTER)])
def test_a_design_is_exported_with_its_filters_and_shutter(tmp_path, name, expected):
    design = create_design(tmp_path / "design", {name: expected})
    for suffix in (".mat", ".png"):
        labapp.export(design, tmp_path / f"codes{suffix}")
    np.testing.assert_array_equal(scipy.io.loadmat(tmp_path / "codes.mat")[name], expected)
    np.testing.assert_array_equal(np.load(tmp_path / f"codes-{name}.npy"), expected)
    np.testing.assert_array_equal(labapp.read_apertures(tmp_path / "codes.mat"), labapp.read_apertures(design))
