import pickle

import cv2
import h5py
import hdf5storage
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from benchmarks.savers import save_appended, save_pages
from labapp import LabappError
from labapp.errors import AmbiguousError
from labapp.formats.arrays import read_array, read_matrix
from labapp.formats.export import write_matrix

STACK = np.random.default_rng(0).integers(0, 65536, (5, 12, 16), dtype=np.uint16)


def save_hdf5(path, values):
    with h5py.File(path, "w") as file:
        file["group/values"] = values


WRITERS = {
    "plain.npy": np.save,
    "fortran big-endian.npy": lambda path, values: np.save(path, np.asfortranarray(values, ">u2")),
    "packed.npz": lambda path, values: np.savez_compressed(path, values, gain=2.0, title="x"),
    "v5.mat": lambda path, values: scipy.io.savemat(path, {"x": values, "title": "x"}, do_compression=True),
    "v73.mat": lambda path, values: hdf5storage.savemat(str(path), {"x": values, "title": "x", "none": np.zeros(0)}),
    "foreign.h5": save_hdf5,
    "tifffile.tif": tifffile.imwrite,
    "imagej.tif": lambda path, values: tifffile.imwrite(path, values, imagej=True),
    "appended.tiff": save_appended,
    "pages.tif": save_pages,
    "lzw.tif": lambda path, values: save_pages(path, values, compression="tiff_lzw"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_array_and_knows_when_it_is_cut_short(tmp_path, name, capfd):
    WRITERS[name](tmp_path / name, STACK)
    path = (tmp_path / name).rename(tmp_path / f"Medición 1 {name.upper()}")
    values = read_array(path).values
    assert_array_equal(values, STACK, strict=True)
    assert values.flags.c_contiguous

    whole = path.read_bytes()
    for fraction in (0, 0.02, 0.5, 0.7):
        path.write_bytes(whole[: int(fraction * len(whole))])
        with pytest.raises(LabappError, match=r"cut short|not HDF5"):
            read_array(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("suffix", "pixels"),
    [
        (".png", STACK[0]),
        (".png", STACK[0].astype(np.uint8)),
        (".bmp", STACK[0].astype(np.uint8)),
        (".tif", STACK[0]),
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_grey_pictures_keep_their_depth_even_when_saved_as_colour(tmp_path, suffix, pixels, channels):
    options = [cv2.IMWRITE_TIFF_COMPRESSION, 1] if suffix == ".tif" else []
    cv2.imwrite(str(tmp_path / f"a{suffix}"), np.dstack([pixels] * channels), options)
    assert_array_equal(read_array(tmp_path / f"a{suffix}").values, pixels, strict=True)


def test_a_folder_is_read_in_natural_order_and_refuses_odd_files(tmp_path):
    for number, page in zip([1, 2, 9, 10, 100], STACK, strict=True):
        Image.fromarray(page).save(tmp_path / f"{'Shot' if number == 9 else 'shot'}{number}.png")
    for stray in ("._shot1.png", "Thumbs.db", "notes.txt"):
        (tmp_path / stray).write_text("x")
    assert_array_equal(read_array(tmp_path).values, STACK)

    Image.fromarray(STACK[0].astype(np.uint8)).save(tmp_path / "view.bmp")
    with pytest.raises(LabappError, match=r"view\.bmp \(12x16 uint8\) does not fit"):
        read_array(tmp_path)
    assert_array_equal(read_array(f"{tmp_path}:*.png").values, STACK)


def test_several_variables_are_listed_and_one_can_be_chosen(tmp_path):
    path = tmp_path / "two.mat"
    scipy.io.savemat(path, {"a": STACK[0], "b": STACK[1], "gain": 2})
    with pytest.raises(LabappError, match=r"a \(12x16\), b \(12x16\). Choose one as '.*two.mat:a'"):
        read_array(path)
    with pytest.raises(LabappError, match="no array 'c'"):
        read_array(f"{path}:c")
    with pytest.raises(LabappError, match="does not exist"):
        read_array(f"{tmp_path / 'other.mat'}:a")
    assert_array_equal(read_array(f"{path}:b").values, STACK[1])


def test_objects_are_not_unpickled(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", np.array([{"a": 1}]))
    np.savez(tmp_path / "a.npz", settings=np.array([{"a": 1}]), values=STACK)
    monkeypatch.delattr(pickle, "load")
    with pytest.raises(LabappError, match="no array of real numbers"):
        read_array(tmp_path / "a.npy")
    assert_array_equal(read_array(tmp_path / "a.npz").values, STACK)


def test_sparse_matrices_read_back(tmp_path):
    dense = np.where(STACK[0] > 50_000, STACK[0], 0).astype(np.float32)
    matrix = scipy.sparse.csc_array(dense)
    write_matrix(matrix, tmp_path / "H.mat")
    write_matrix(matrix, tmp_path / "H.npz")
    assert_array_equal(scipy.io.loadmat(tmp_path / "H.mat", spmatrix=False)["H"].toarray(), dense)
    assert_array_equal(scipy.sparse.load_npz(tmp_path / "H.npz").toarray(), dense)
    with h5py.File(tmp_path / "v73.mat", "w", userblock_size=512) as file:
        group = file.create_group("H")
        group.attrs.update({"MATLAB_class": np.bytes_("double"), "MATLAB_sparse": np.uint64(12)})
        group.update({"data": matrix.data, "ir": matrix.indices.astype("u8"), "jc": matrix.indptr.astype("u8")})
    for name in ("H.mat", "H.npz", "v73.mat"):
        assert_array_equal(read_matrix(tmp_path / name).toarray(), dense)
        assert_array_equal(read_array(tmp_path / name).values, dense)


def test_files_from_matlab_itself(shared_data):
    values = read_array(shared_data / "formats/matlab_v73_4d.mat").values
    assert_array_equal(values, np.arange(1, 25).reshape((3, 1, 4, 2), order="F"))
    beside_an_object = shared_data / "spc_real/polimi/Jaszczak_Haar_4_128x128.mat"
    assert read_array(f"{beside_an_object}:W").values.shape == (128, 128)


def test_a_folder_gives_each_files_variable_and_never_one_picture_twice(tmp_path):
    for number, page in enumerate(STACK):
        scipy.io.savemat(tmp_path / f"{number}.mat", {"dark": 0 * page, "lit": page})
        np.save(tmp_path / f"{number}.npy", page[..., None])
    with pytest.raises(AmbiguousError, match="same names in several formats") as refusal:
        read_array(tmp_path)
    assert refusal.value.choices == [f"{tmp_path}:*.mat", f"{tmp_path}:*.npy"]
    assert_array_equal(read_array(f"{tmp_path}:*.NPY").values, STACK)
    assert_array_equal(read_array(f"{tmp_path}:0.npy").values, STACK[:1])
    for path in tmp_path.glob("*.npy"):
        path.unlink()
    with pytest.raises(AmbiguousError) as refusal:
        read_array(tmp_path)
    assert_array_equal(read_array(pickle.loads(pickle.dumps(refusal.value)).choices[1]).values, STACK)


def test_a_cube_alone_in_a_folder_is_not_taken_for_pages(tmp_path):
    np.save(tmp_path / "cube.npy", STACK)
    with pytest.raises(LabappError, match="Give that file"):
        read_array(tmp_path)


def test_a_matlab_cell_is_not_passed_over_for_another_array(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"masks": np.array([1, "a"], object), "photo": STACK[0]})
    with pytest.raises(LabappError, match="'masks' is no array of numbers"):
        read_array(tmp_path / "a.mat", ["masks"])


def test_twelve_bits_are_on_their_own_scale(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK[0] >> 4, bitspersample=12)
    stored = read_array(tmp_path / "a.tif")
    assert_array_equal(stored.values, STACK[0] >> 4)
    assert stored.full_scale == 4095


def test_damage_inside_a_file_of_whole_length_is_noticed(tmp_path):
    np.savez(tmp_path / "a.npz", format="csr", shape=[2, 2], data=[1.0], indices=[10**8], indptr=[0, 1, 1])
    cv2.imwrite(str(tmp_path / "a.png"), STACK[0], [cv2.IMWRITE_PNG_COMPRESSION, 0])
    content = bytearray((tmp_path / "a.png").read_bytes())
    content[100] ^= 1
    (tmp_path / "a.png").write_bytes(content)
    for read, name in [(read_array, "a.png"), (read_array, "a.npz"), (read_matrix, "a.npz")]:
        with pytest.raises(LabappError, match="damaged"):
            read(tmp_path / name)
