import numpy as np
import pytest
import scipy.io
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from labapp import LabappError, read_apertures, read_frames, read_mask
from labapp.formats.export import FRAME_SUFFIXES, write_frames

CODES = np.random.default_rng(0).random((3, 12, 16)) > 0.5


@pytest.mark.parametrize(
    ("on", "dtype"), [(1, bool), (1, "u1"), (1, "i8"), (1, "f8"), (255, "u1"), (255, "f8"), (65535, "u2")]
)
def test_on_and_off_mean_the_same_however_they_are_saved(on, dtype):
    saved = (CODES * on).astype(dtype)
    assert_array_equal(read_apertures(saved), CODES, strict=True)
    assert_array_equal(read_mask(saved[0]), CODES[0].astype(np.float32), strict=True)
    assert read_apertures(np.full((4, 4), on, dtype)).all()


def test_signed_codes_stay_signed_and_grey_stays_grey():
    assert_array_equal(read_apertures(2.0 * CODES - 1), (2 * CODES - 1).astype(np.int8), strict=True)
    nearly = np.where(CODES, 0.999, 0.001).astype(np.float32)
    assert_array_equal(read_apertures(nearly), nearly, strict=True)
    assert_allclose(read_apertures(np.uint8([[0, 51], [255, 255]])), [[[0, 0.2], [1, 1]]])
    assert_allclose(read_apertures(np.array([[-1, 0.5], [1, 1]])), [[[-1, 0.5], [1, 1]]])


def test_a_measured_mask_keeps_its_scale_but_is_no_aperture():
    measured = np.float32([[3.5, 900], [0, 40]])
    assert_array_equal(read_mask(measured), measured)
    with pytest.raises(LabappError, match="from 0 to 900"):
        read_apertures(measured)
    with pytest.raises(LabappError, match="NaN"):
        read_mask(measured * np.nan)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA"])
@pytest.mark.parametrize("suffix", [".png", ".bmp", ".tif"])
def test_black_and_white_pictures(tmp_path, mode, suffix):
    Image.fromarray(CODES[0]).convert("RGB").convert(mode).save(tmp_path / f"a{suffix}")
    assert_array_equal(read_apertures(tmp_path / f"a{suffix}"), CODES[:1], strict=True)


@pytest.mark.parametrize("compression", ["raw", "group4"])
def test_white_is_on_in_a_tiff_where_zero_is_white(tmp_path, compression):
    Image.fromarray(CODES[0]).save(tmp_path / "a.tif", compression=compression, tiffinfo={262: 0})
    assert_array_equal(read_apertures(tmp_path / "a.tif"), CODES[:1])


def test_booleans_saved_by_tifffile_are_not_inverted(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", CODES)
    assert_array_equal(read_apertures(tmp_path / "a.tif"), CODES)


def test_a_colour_picture_is_not_taken_for_three_shots(tmp_path):
    Image.fromarray(np.dstack(CODES).astype(np.uint8) * 255).save(tmp_path / "a.png")
    with pytest.raises(LabappError, match="in colour"):
        read_apertures(tmp_path / "a.png")


@pytest.mark.parametrize("size", [None, (12, 16)])
@pytest.mark.parametrize("axis", [0, 2])
def test_matlab_stacks_are_read_either_way_round(tmp_path, size, axis):
    scipy.io.savemat(tmp_path / "a.mat", {"codes": np.moveaxis(CODES, 0, axis)})
    apertures = read_apertures(tmp_path / "a.mat", size)
    assert_array_equal(apertures, CODES, strict=True)
    assert apertures.flags.c_contiguous


def test_an_ambiguous_stack_asks_for_its_axis(tmp_path):
    path, codes = tmp_path / "a.mat", np.random.default_rng(1).random((8, 8, 8)) > 0.5
    scipy.io.savemat(path, {"codes": codes})
    with pytest.raises(LabappError, match=r"a\.mat:stack=first' or '.*a\.mat:stack=last"):
        read_apertures(path, (8, 8))
    assert_array_equal(read_apertures(f"{path}:stack=first"), codes)
    assert_array_equal(read_apertures(f"{path}:codes:stack=last"), np.moveaxis(codes, 2, 0))


@pytest.mark.parametrize(
    ("values", "advice"),
    [(CODES.reshape(3, -1), "flattened"), (CODES.transpose(0, 2, 1), "swapped"), (CODES[:, :9], "must be 12x16")],
)
def test_a_wrong_size_gets_fitting_advice(values, advice):
    with pytest.raises(LabappError, match=advice):
        read_apertures(values, (12, 16))


@pytest.mark.parametrize("suffix", FRAME_SUFFIXES)
@pytest.mark.parametrize("shape", [(1, 6, 8), (3, 6, 8), (4, 4, 4)])
def test_frames_read_back_with_their_nan(tmp_path, suffix, shape):
    frames = np.random.default_rng(2).uniform(-5, 4095, shape).astype(np.float32)
    frames[0, 1, 2] = np.nan
    write_frames(frames, tmp_path / f"a{suffix}")
    assert_array_equal(read_frames(tmp_path / f"a{suffix}"), frames, strict=True)


def test_frames_stay_raw_counts():
    assert_array_equal(read_frames(np.uint16([[0, 65535], [65535, 0]])), [[[0, 65535], [65535, 0]]])


@pytest.mark.parametrize(
    ("bench", "scene", "variable"), [("tsa", "scene1", "meas_real"), ("smem", "fern_root", "meas")]
)
def test_published_snapshots(shared_data, bench, scene, variable):
    folder = shared_data / "cassi_real" / bench
    assert_allclose(read_frames(folder / f"{scene}.mat")[0], scipy.io.loadmat(folder / f"{scene}.mat")[variable])
    assert_allclose(read_mask(folder / "mask.mat"), scipy.io.loadmat(folder / "mask.mat")["mask"])


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_a_mask_drawn_in_transparency_is_not_taken_for_black(tmp_path, suffix):
    channels = np.dstack([0 * CODES[0]] * 3 + [255 * CODES[0]]).astype(np.uint8)
    Image.fromarray(channels).save(tmp_path / f"a{suffix}")
    with pytest.raises(LabappError, match="partly transparent"):
        read_apertures(tmp_path / f"a{suffix}")
    assert_array_equal(read_apertures(f"{tmp_path / 'a'}{suffix}:stack=last")[3], CODES[0])


def test_signs_that_wrapped_around_are_not_taken_for_grey():
    with pytest.raises(LabappError, match="only 1 and 255"):
        read_apertures((2 * CODES - 1).astype(np.uint8))


def test_an_animation_is_not_taken_for_its_first_picture(tmp_path):
    first, *rest = (Image.fromarray(255 * code.astype(np.uint8)) for code in CODES)
    first.save(tmp_path / "a.png", save_all=True, append_images=rest)
    with pytest.raises(LabappError, match="animation"):
        read_apertures(tmp_path / "a.png")


@pytest.mark.parametrize(("order", "choice"), [("C", 0), ("F", 1)])
@pytest.mark.parametrize("axis", [0, 1])
def test_flattened_patterns_ask_for_their_order(tmp_path, order, choice, axis):
    scipy.io.savemat(tmp_path / "a.mat", {"Phi": np.stack([code.ravel(order) for code in CODES], axis)})
    with pytest.raises(LabappError, match=r"flat=rows' or '.*flat=columns") as refusal:
        read_apertures(tmp_path / "a.mat", (12, 16))
    assert_array_equal(read_apertures(refusal.value.choices[choice], (12, 16)), CODES, strict=True)
