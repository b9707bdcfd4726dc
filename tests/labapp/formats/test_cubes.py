import cv2
import hdf5storage
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from spectral.io import envi

from labapp import Cube, LabappError, read_cube, write_cube
from labapp.formats import matlab
from labapp.formats.arrays import read_array
from labapp.formats.export import save_array
from labapp.formats.pictures import write_png

SUFFIXES = [".npz", ".mat", ".tif", ".hdr"]
BANDS = np.random.default_rng(0).random((5, 12, 16), np.float32)
WAVELENGTHS_NM = np.array([453.5, 500, 550.25, 600, 648])
CUBE = Cube(BANDS, WAVELENGTHS_NM, simulated=True, units="reflectance", sources=("médida {1}, 50%.h5", "C:\\b.h5"))


def assert_same(found, cube):
    assert_array_equal(found.data, cube.data, strict=True)
    assert_array_equal(found.wavelengths_nm, cube.wavelengths_nm)
    assert (found.simulated, found.units, found.sources) == (cube.simulated, cube.units, cube.sources)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "cube",
    [CUBE, Cube(BANDS), Cube(BANDS[:1], [550]), Cube(BANDS[:3, :3, :3]), Cube(BANDS[:, :1]), Cube(BANDS[:, :, :1])],
)
def test_a_cube_reads_back(tmp_path, suffix, cube):
    path = tmp_path / f"cubo número 1{suffix.upper()}"
    write_cube(cube, path)
    assert_same(read_cube(path), cube)
    with pytest.raises(LabappError, match="--overwrite"):
        write_cube(cube, path)


@pytest.mark.parametrize("suffix", SUFFIXES)
@given(text=st.text(st.characters(codec="utf-8", exclude_characters="\0")))
@example(text=' {"shape": [1, 2], "cause": "5 % of 1,024 = 51; \\"\u00b5m\\"",\r\n"tests": {}} ')
@example(text="{1, 2}")
def test_any_text_note_round_trips(tmp_path_factory, suffix, text):
    path = tmp_path_factory.mktemp("note") / f"a{suffix}"
    save_array(path, "cube", BANDS, {"assessment": text}, overwrite=False)
    assert read_array(path, ["cube"]).note("assessment") == text


def test_an_npz_has_the_fields_keys_and_axes(tmp_path):
    write_cube(CUBE, tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as stored:
        assert_array_equal(stored["cube"], np.moveaxis(BANDS, 0, 2))
        assert_array_equal(stored["wavelengths_nm"], WAVELENGTHS_NM)


def test_a_cube_too_large_for_v5_is_written_as_v73(tmp_path, monkeypatch):
    monkeypatch.setattr(matlab, "V5_LIMIT_BYTES", 100)
    write_cube(CUBE, tmp_path / "a.mat")
    assert_array_equal(hdf5storage.loadmat(str(tmp_path / "a.mat"))["cube"], np.moveaxis(BANDS, 0, 2))
    assert_same(read_cube(tmp_path / "a.mat"), CUBE)


def test_unknown_wavelengths_keep_their_key_and_a_newer_version_is_refused(tmp_path):
    write_cube(Cube(BANDS), tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as stored:
        assert_array_equal(stored["wavelengths_nm"], [np.nan] * 5)
        np.savez(tmp_path / "newer.npz", **{**stored, "format_version": 2})
    with pytest.raises(LabappError, match="Update labapp"):
        read_cube(tmp_path / "newer.npz")


def test_envi_never_replaces_the_other_half_unasked(tmp_path):
    (tmp_path / "a.img").write_text("mine")
    with pytest.raises(LabappError, match=r"a\.img already exists"):
        write_cube(CUBE, tmp_path / "a.hdr")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_envi_micrometres_and_scale_factor(tmp_path):
    notes = {"wavelength": list(WAVELENGTHS_NM / 1000), "wavelength units": "Micrometers"}
    notes["reflectance scale factor"] = 10000
    envi.save_image(str(tmp_path / "a.hdr"), np.full((2, 3, 5), 2500, np.uint16), metadata=notes)
    cube = read_cube(tmp_path / "a.hdr")
    assert_allclose(cube.wavelengths_nm, WAVELENGTHS_NM)
    assert_array_equal(cube.data, np.full((5, 2, 3), 0.25))


def test_bands_first_are_told_by_their_wavelengths_or_asked_about(tmp_path):
    np.savez(tmp_path / "a.npz", x=BANDS, wl=WAVELENGTHS_NM)
    assert_array_equal(read_cube(tmp_path / "a.npz").data, BANDS)
    np.save(tmp_path / "a.npy", BANDS[:, :, :12])
    with pytest.raises(LabappError, match="5 bands of 12x12, or 12 of 5x12"):
        read_cube(tmp_path / "a.npy")
    np.savez(tmp_path / "b.npz", cube=BANDS, wavelengths_nm=WAVELENGTHS_NM[:4])
    with pytest.raises(LabappError, match="but 4 wavelengths"):
        read_cube(tmp_path / "b.npz")


def test_a_folder_of_bands_with_wavelengths_in_the_names(tmp_path):
    for wavelength_nm, value in [(950, 13107), (1000, 65535)]:
        Image.fromarray(np.full((3, 4), value, np.uint16)).save(tmp_path / f"leaf_{wavelength_nm}nm.png")
    cube = read_cube(tmp_path)
    assert_array_equal(cube.wavelengths_nm, [950, 1000])
    assert_allclose(cube.data[:, 0, 0], [0.2, 1])


def test_png(tmp_path):
    rgb = (255 * np.dstack(BANDS[:3])).astype(np.uint8)
    write_png(rgb, tmp_path / "a.png")
    assert_array_equal(cv2.imread(str(tmp_path / "a.png"))[..., ::-1], rgb)


def test_published_cubes(shared_data):
    cave = read_cube(shared_data / "scenes/cave_beads.npz")
    with np.load(shared_data / "scenes/cave_beads.npz") as stored:
        assert_allclose(cave.data[7], stored["cube"][..., 7] / 65535, rtol=1e-6)
    assert_array_equal(cave.wavelengths_nm, np.arange(400, 701, 10))

    corn = read_cube(shared_data / "formats/corn-kernel-hyperspectral.hdr")
    raw = np.fromfile(shared_data / "formats/corn-kernel-hyperspectral.raw", "<u2").reshape(31, 580, 43)
    assert_array_equal(corn.data[300], raw[:, 300])
    assert corn.wavelengths_nm[[0, -1]].tolist() == [366.551, 1048.421]

    # MATLAB doubles, which only happen to be stored as integers.
    assert read_cube(shared_data / "formats/OSO_FULL.mat").data.max() == 13197


def test_bands_in_a_folder_rise_whatever_their_names(tmp_path):
    for name, value in [("amber 590,5nm", 2.0), ("blue 450nm", 1.0)]:
        np.save(tmp_path / f"{name}.npy", np.full((3, 4), value))
    cube = read_cube(tmp_path)
    assert (cube.wavelengths_nm.tolist(), cube.data[:, 0, 0].tolist()) == ([450, 590.5], [1, 2])


def test_a_nearly_square_cube_with_its_bands_first_is_asked_about(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((31, 48, 56)))
    with pytest.raises(LabappError, match="31 bands of 48x56, or 56 of 31x48"):
        read_cube(tmp_path / "a.npy")


def test_a_spoilt_version_is_damage(tmp_path):
    np.savez(tmp_path / "a.npz", cube=BANDS, format="labapp-cube", format_version="one")
    with pytest.raises(LabappError, match="damaged"):
        read_cube(tmp_path / "a.npz")
