"""What `labapp export` writes is read here by libraries that have no part in writing it."""

import json
import re

import cv2
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal
from spectral.io import envi

import labapp
from labapp.cli import main
from labapp.formats import matlab

CUBE = np.random.default_rng(0).random((12, 16, 5), np.float32)
WAVELENGTHS_NM = [453.5, 500, 550.25, 600, 1048.421]
CODES = np.random.default_rng(1).random((10, 12, 16)) > 0.5


def by_matio(path):
    return pytest.importorskip("pymatio").loadmat(str(path))


def by_libtiff(path):
    """The pages, and the description."""
    notes = json.loads(re.search(rb'\{"[^\0]*', path.read_bytes())[0])
    return np.array(cv2.imreadmulti(str(path), flags=cv2.IMREAD_UNCHANGED)[1]), notes


def cube_by_matio(path):
    found = by_matio(path)
    return found["cube"], np.ravel(found["wavelengths_nm"])


def cube_by_libtiff(path):
    pages, notes = by_libtiff(path)
    return np.dstack(pages), notes["wavelengths_nm"]


def cube_by_spectral(path):
    image = envi.open(str(path))
    assert image.bands.band_unit == "Nanometers"
    return np.array(image.open_memmap()), image.bands.centers


@pytest.mark.parametrize(
    ("name", "read"),
    [("v5.mat", cube_by_matio), ("v73.mat", cube_by_matio), ("a.tif", cube_by_libtiff), ("a.hdr", cube_by_spectral)],
)
def test_a_cube_keeps_its_values_axes_and_wavelengths(tmp_path, monkeypatch, name, read):
    if name == "v73.mat":
        monkeypatch.setattr(matlab, "V5_LIMIT_BYTES", 100)
    np.savez(tmp_path / "in.npz", scene=CUBE, wl=WAVELENGTHS_NM)
    assert main(["export", str(tmp_path / "in.npz"), "-o", str(tmp_path / name)]) == 0
    values, wavelengths_nm = read(tmp_path / name)
    assert_array_equal(values, CUBE, strict=True)
    assert_array_equal(wavelengths_nm, WAVELENGTHS_NM)


def test_wavelengths_can_be_given_and_settle_the_axes(tmp_path):
    np.save(tmp_path / "in.npy", np.moveaxis(CUBE, 2, 0))
    labapp.export(tmp_path / "in.npy", tmp_path / "a.hdr", wavelengths=WAVELENGTHS_NM)
    values, wavelengths_nm = cube_by_spectral(tmp_path / "a.hdr")
    assert_array_equal(values, CUBE)
    assert wavelengths_nm == WAVELENGTHS_NM
    with pytest.raises(labapp.LabappError, match="but 4 wavelengths"):
        labapp.export(tmp_path / "in.npy", tmp_path / "b.hdr", wavelengths="400:700:100")


def test_apertures_stay_apertures(tmp_path):
    np.save(tmp_path / "in.npy", CODES)
    for suffix in (".mat", ".tif", ".hdr", ".npz", ".bmp"):
        assert labapp.export(tmp_path / "in.npy", tmp_path / f"a{suffix}")["kind"] == "apertures"
        source = f"{tmp_path}:*.bmp" if suffix == ".bmp" else tmp_path / f"a{suffix}"
        assert_array_equal(labapp.read_apertures(source), CODES, strict=True)
    assert_array_equal(by_libtiff(tmp_path / "a.tif")[0], 255 * CODES)
    assert_array_equal(cv2.imread(str(tmp_path / "a-02.bmp"), cv2.IMREAD_UNCHANGED), 255 * CODES[1])
    np.save(tmp_path / "grey.npy", CODES / 3)
    with pytest.raises(labapp.LabappError, match="cannot hold grey"):
        labapp.export(tmp_path / "grey.npy", tmp_path / "grey.png", form="apertures")
    assert_array_equal(by_matio(tmp_path / "a.mat")["apertures"], CODES)


def test_a_spectrum_stays_a_spectrum(tmp_path):
    (tmp_path / "lamp.SSIrrad").write_text("400,5\t1\n410\t2,25\n420\t3\n")
    assert labapp.export(tmp_path / "lamp.SSIrrad", tmp_path / "a.mat")["kind"] == "spectrum"
    assert labapp.read_spectrum(tmp_path / "a.mat").values.tolist() == [1, 2.25, 3]
    found = by_matio(tmp_path / "a.mat")
    assert_array_equal(np.vstack([found["wavelengths_nm"], found["values"]]), [[400.5, 410, 420], [1, 2.25, 3]])


def test_a_sparse_matrix_stays_sparse(tmp_path):
    matrix = scipy.sparse.eye_array(60_000, 70_000, k=3, format="csc")
    scipy.io.savemat(tmp_path / "in.mat", {"Phi": matrix})
    labapp.export(tmp_path / "in.mat", tmp_path / "H.npz")
    assert not (scipy.sparse.load_npz(tmp_path / "H.npz") != matrix).nnz
    with pytest.raises(labapp.LabappError, match="give the mask that it was made from"):
        labapp.read_mask(tmp_path / "in.mat")


@pytest.mark.parametrize(
    ("template", "sensor", "axes"),
    [
        ("sim-cassi", "camera", "shot,row,column"),
        ("sim-spc", "spectrometer", "shot,channel"),
        ("sim-spc", "detector", "shot"),
    ],
)
def test_a_run_gives_its_readings_and_its_apertures(tmp_path, template, sensor, axes):
    codes = np.random.default_rng(2).random((3, 32, 32)) > 0.5
    with labapp.simulated_bench(template, (32, 32), acquisition={"sensor": sensor}) as bench:
        run = labapp.capture(bench, codes, tmp_path / "run.h5")
    assert_array_equal(labapp.read_apertures(run.path), codes, strict=True)
    for name in ("a.mat", "a.tif"):
        labapp.export(run.path, tmp_path / name)
    readings, (pages, notes) = run.aperture_readings(), by_libtiff(tmp_path / "a.tif")
    assert_array_equal(pages.reshape(readings.shape), readings)
    assert (notes["axis_order"], notes["simulated"]) == (axes, 1)
    assert_array_equal(notes.get("wavelengths_nm"), run.wavelengths_nm)
    assert labapp.info(tmp_path / "a.mat")["kind"] == "frames"
    with pytest.raises(labapp.LabappError, match="less their dark"):
        labapp.read_frames(tmp_path / "a.mat", are_raw=True)
    found = by_matio(tmp_path / "a.mat")
    assert_array_equal(np.squeeze(found["frames"]), readings)
    assert_array_equal(np.squeeze(found.get("wavelengths_nm")), run.wavelengths_nm)
