import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from spectral.io import envi

from labapp import AmbiguousError, LabappError, read_cube, read_spectrum

BANDS = np.arange(24, dtype="<f4").reshape(2, 3, 4)
HEADER = "ENVI\nsamples = 4\nlines = 3\nbands = 2\ndata type = 4\ninterleave = bsq\n"


def save_pair(directory, entries="", bands=BANDS, data_name="a.img", encoding="utf-8"):
    bands.tofile(directory / data_name)
    (directory / "a.hdr").write_text(HEADER + entries, encoding)
    return directory / "a.hdr"


@pytest.mark.parametrize("interleave", ["bsq", "bil", "bip"])
@pytest.mark.parametrize("byte_order", [0, 1])
def test_opens_by_header_or_data_file(tmp_path, interleave, byte_order):
    envi.save_image(str(tmp_path / "a.hdr"), np.moveaxis(BANDS, 0, 2), interleave=interleave, byteorder=byte_order)
    assert_array_equal(read_cube(tmp_path / "a.hdr").data, BANDS)
    assert_array_equal(read_cube(tmp_path / "a.img").data, BANDS)
    (tmp_path / "a.img").unlink()
    with pytest.raises(LabappError, match="other half"):
        read_cube(tmp_path / "a.hdr")


def test_each_data_file_pairs_with_its_own_header(tmp_path):
    save_pair(tmp_path, data_name="a.bsq")
    BANDS.swapaxes(0, 1).tofile(tmp_path / "a.bil")
    (tmp_path / "a.bil.hdr").write_text(HEADER.replace("bsq", "bil"))
    for name in ("a.hdr", "a.bsq", "a.bil", "a.bil.hdr"):
        assert_array_equal(read_cube(tmp_path / name).data, BANDS)


def test_data_file_with_any_suffix_is_found_by_its_size(tmp_path):
    save_pair(tmp_path, data_name="a.vendor")
    (tmp_path / "a.lamp").write_text("450,1\n500,2\n")
    for name in ("a.hdr", "a.vendor"):
        assert_array_equal(read_cube(tmp_path / name).data, BANDS)
    assert read_spectrum(tmp_path / "a.lamp").values.tolist() == [1, 2]


def test_two_matching_data_files_are_ambiguous(tmp_path):
    save_pair(tmp_path, bands=2 * BANDS, data_name="a.raw")
    with pytest.raises(AmbiguousError) as error:
        read_cube(save_pair(tmp_path))
    assert [read_cube(choice).data.max() for choice in error.value.choices] == [23, 46]


@pytest.mark.parametrize(("data_type", "dtype", "ignore_value"), [(2, "<i2", "-9999"), (4, "<f4", "-3.40282347e+38")])
def test_ignore_value_becomes_nan_before_gains_and_offsets(tmp_path, data_type, dtype, ignore_value):
    bands = BANDS.astype(dtype)
    bands[0, 0, 0] = float(ignore_value)
    entries = "data gain values = {0.5, 0.01}\ndata offset values = {0, 1}\n"
    path = save_pair(tmp_path, f"data type = {data_type}\ndata ignore value = {ignore_value}\n{entries}", bands)
    data = read_cube(path).data
    assert np.argwhere(np.isnan(data)).tolist() == [[0, 0, 0]]
    assert_allclose(data[:, 2, 3], [5.5, 1.23], rtol=1e-6)


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ("wavelength units =\nwavelength = {500, 600}\n", [500, 600]),
        ("wavelength = {0.5, 0.6}\n", [500, 600]),
        ("Wavelengths =\n{\n500,\n  ; comment\n600\n}\n", [500, 600]),
        ("wavelength units = \u00b5m\nwavelength = {1, 2}\n", [1000, 2000]),
        ("wavelength units = Unknown\nwavelength = {1, 2}\n", None),
        ("wavelength units = Wavenumber\nwavelength = {500, 600}\n", None),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1"])
def test_wavelengths(tmp_path, entries, expected, encoding):
    assert_array_equal(read_cube(save_pair(tmp_path, entries, encoding=encoding)).wavelengths_nm, expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("data type = 4", "data type = 1", r"96 bytes, but a\.hdr describes 24"),
        ("bands = 2", "bands = 3", "cut short"),
        ("lines = 3\n", "", '"lines" missing'),
        ("bsq\n", "bsq\ndata gain values = {1, 2, 3}\n", "3 data gain values for 2 bands"),
        ("bsq\n", "bsq\nmajor frame offsets = {8, 0}\n", "frame offsets are not supported"),
        ("bsq\n", "bsq\nwavelength = {500,", "cut short"),
        ("bsq\n", "bsq\nbyte or", "cut short"),
    ],
)
def test_rejects_inconsistent_header(tmp_path, old, new, message):
    save_pair(tmp_path).write_text(HEADER.replace(old, new))
    with pytest.raises(LabappError, match=message):
        read_cube(tmp_path / "a.hdr")
