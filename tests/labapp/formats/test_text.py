import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from labapp import LabappError, read_apertures, read_frames, read_spectrum
from labapp.errors import AmbiguousError
from labapp.formats.labels import read_labels
from labapp.formats.tables import read_table
from labapp.formats.wavelengths import parse_size, parse_wavelengths

POINTS = [[400.5, 1.25], [410, -2], [1020.5, 1300.5]]
JCAMP = "##TITLE= lamp\n##XUNITS= NANOMETERS\n##NPOINTS= 3\n{}\n##END=\n"


@pytest.fixture
def saved(tmp_path):
    def save(text, name="a.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


def points(spectrum):
    return np.column_stack([spectrum.wavelengths_nm, spectrum.values]).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "400.5,1.25\n410,-2\n1020.5,1300.5",
        "\ufeff400,5;1,25\r\n410;-2\r\n1020,5;1300,5\r\n;\r\n",
        "2024 lamp test\n\nWavelength (nm)\tCounts\n400.5\t1.25\n\n410\t-2\n1020.5\t1300.5\nEnd of data\n",
        "  400,5   1,25\r  410   -2\r 1020,5  1300,5\r",
        '"nm","value"\n"400,5","1,25"\n"410","\u22122"\n"1.020,5","1.300,5"\n',
        'sep=,\n400.5,1.25,\n410,-2,\n"1,020.5","1,300.5",\n',
        ",nm,value\n0,400.5,1.25\n1,410,-2\n2,1020.5,1300.5\n",
        "value,WAVELENGTH\n1300.5,1020.5\n-2,410\n1.25,400.5\n",
        "Pixels,3\n400.5,1.25,warming up\n410,-2,\n1020.5,1300.5,fine\n",
        'nm,value,note\n400.5,1.25,"two\nlines, 7"\n410,-2,"unclosed\n1020.5,1300.5,\n',
        "400.5,410,1020.5\n1.25,-2,1300.5\n",
        JCAMP.format("##XYPOINTS= (XY..XY)\n400.5,1.25; 410,-2\n1020.5,1300.5"),
        JCAMP.format("##YFACTOR= 0,5\n##XYPOINTS= (XY..XY)\n400,5, 2,5\n410, -4\n1020,5, 2601"),
    ],
)
def test_one_spectrum_saved_in_many_ways(saved, text):
    assert points(read_spectrum(saved(text))) == POINTS


@given(
    values=st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=30),
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", " ,", "|."]),
    title=st.sampled_from(["", "Lamp, warm; 5 min\n", "# note\n\n"]),
)
def test_any_values_survive(tmp_path_factory, values, marks, title):
    expected = [[400.5 + index, value] for index, value in enumerate(values)]
    body = "".join(f"{x!r}{marks[0]}{y!r}\n".replace(".", marks[1]) for x, y in expected)
    path = tmp_path_factory.mktemp("spectrum") / "a.txt"
    path.write_text(title + body)
    assert points(read_spectrum(path)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("400,1\n410,oops\n420,3\n", "line 2: 'oops' is not a number"),
        ("400,oops\n410,2\n420,3\n", "line 1: 'oops'"),
        ("nm,value\nn/a,1\n410,2\n420,3\n", "line 2: 'n/a'"),
        (",1\n410,2\n420,3\n", "line 1: a number is missing"),
        ("400,1\n#DIV/0!,2\n420,3\n", "line 2: '#DIV/0!'"),
        ("400,1\n410,2\n42o,3\n", "line 3: '42o'"),
        ("400,1\n410,2\n420,3\n430", "line 4: a number is missing"),
        ('400,"1,234"\n410,2.5\n', "could mean 1234 or 1.234"),
        ("400,1\n400,2\n410,3\n", "400 nm twice"),
        ("0,1\n1,2\n2,3\n", "not pixels"),
        ("nm,dark,lamp\n400,1,2\n410,3,4\n420,5,6\n", "columns dark, lamp. Choose one as '.*:dark'"),
        (">>>>>Begin Processed Spectral Data<<<<<\n400\t1\n410\t2\n", "cut short"),
        (JCAMP.format("##XYPOINTS= (XY..XY)\n400.5, 1.25\n410, -2"), "the 3 points"),
        ("", "no rows of numbers"),
        ("400,1\n410,2\0\0\0\x005\n430,3\n", "line 2: .* is not a number"),
        ("Wavenumber (cm-1),Counts\n400,1\n410,2\n", "plotted against Wavenumber"),
        ("400;260\n410;2.125\n", "could mean 2125 or 2.125"),
        ("about 400\t1\n410\t2\n420\t3\n", "line 1: 'about 400'"),
        ("Number of Pixels in Spectrum: 3\n400\t1.25\n410\t2.", "2 of 3 points"),
    ],
)
def test_doubtful_spectra_get_a_message(saved, text, message):
    with pytest.raises(LabappError, match=message):
        read_spectrum(saved(text))


def test_a_column_is_chosen_by_name_or_number(saved):
    path = saved("nm,Dark,Lamp\n400,1,2\n410,3,4\n420,5,6\n")
    assert read_spectrum(f"{path}:lamp").values.tolist() == read_spectrum(f"{path}:3").values.tolist() == [2, 4, 6]


def test_evenly_spaced_jcamp(saved):
    text = JCAMP.format("##FIRSTX= 400\n##LASTX= 420\n##XYDATA= (X++(Y..Y))\n400 1 2\n420 3")
    assert points(read_spectrum(saved(text))) == [[400, 1], [410, 2], [420, 3]]


@pytest.mark.parametrize(
    ("name", "count", "first", "last", "exposure_ms"),
    [
        ("spectrasuite_usb2000plus_comma.txt", 2048, [178.23, 401.471], [884.34, 25.222], 70),
        ("oceanview_usb2000plus_spliced.txt", 2389, [187.92, 18.995], [2116.5, 4.6991], 20),
        ("oceanview_maya_comma.txt", 2068, [198.408, 846.83], [1115.677, 3.83], 2000),
        ("spectrasuite_spanish_latin1.txt", 2048, [190.74, 133.333], [889.44, 47.588], 3000),
        ("spectrasuite_irradiance_comma.SSIrrad", 1044, [199.08, 0], [998.61, 0], 100),
        ("headerless_tab.txt", 3648, [176.36, 0], [893.69, 26.476], None),
        ("headerless_comma_separated.csv", 1994, [299.99, 10.013], [700.03, 15.408], None),
        ("spectrasuite_jcamp_comma.jdx", 3648, [176.36, 32822.795], [893.69, 2497.293], None),
        ("spectrasuite_jcamp_comma.jdx:dark", 3648, [176.36, 32822.795], [893.69, 1984.482], None),
    ],
)
def test_published_spectra(shared_data, name, count, first, last, exposure_ms):
    spectrum = read_spectrum(shared_data / "spectra" / name)
    found = points(spectrum)
    assert (len(found), found[0], found[-1], spectrum.exposure_ms) == (count, first, last, exposure_ms)


@pytest.mark.parametrize("text", ["0,1,1\n1,0,0\n", "Mask 3\n0;255;255;\n255;0;0;\n", "0,0\t1,0\t1,0\n1,0\t0,0\t0,0"])
def test_an_aperture_as_text(saved, text):
    assert_array_equal(read_apertures(saved(text)), [[[False, True, True], [True, False, False]]])


@pytest.mark.parametrize(
    "text",
    [
        'frame,exposure_ms\n\n"a, é.tif",12.5\nb.tif\n',
        "\ufeffMy frames\nExposure (ms); FRAME ;\n12,5;a, é.tif;\n;b.tif;\n;;\n",
    ],
)
def test_named_columns(saved, text):
    first, second = read_table(saved(text), ["frame", "exposure_ms"], optional=["power"])
    assert (first.line, first.cells["frame"], first.cells["power"]) == (3, "a, é.tif", "")
    assert first.number("exposure_ms") == 12.5
    with pytest.raises(LabappError, match="line 4, column exposure_ms: a number is missing"):
        second.number("exposure_ms")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frame;time\na;1\n", "no column 'exposure_ms'"),
        ("frame,exposure_ms\na,12,5\n", "line 2 has more cells"),
        ("frame,exposure_ms\n", "no rows under its header"),
        ("frame,exposure_ms,Frame\n", "two columns named 'frame'"),
    ],
)
def test_doubtful_tables_get_a_message(saved, text, message):
    with pytest.raises(LabappError, match=message):
        read_table(saved(text), ["frame", "exposure_ms"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_byte_order_mark_selects_the_encoding(saved, encoding):
    (row,) = read_table(saved("\ufeffframe\tgain\r\n\u00e9.tif\t\u22122\r\n", encoding=encoding), ["frame", "gain"])
    assert (row.line, row.cells["frame"], row.number("gain")) == (2, "\u00e9.tif", -2)


@pytest.mark.parametrize(
    "text",
    ["450:455:2.5", "450 : 455 : 2,5 nm", "450,452.5,455", "450, 452.5, 455", "[450 452.5 455]", "450; 452,5; 455"],
)
def test_typed_wavelengths(text):
    assert_allclose(parse_wavelengths(text), [450, 452.5, 455])


@pytest.mark.parametrize("text", ["450\n452.5\n455\n", "\ufeffBands, 2024\nnm\n450\r\n452,5\r\n455", "450,452.5,\n455"])
def test_wavelengths_from_a_file(saved, text):
    assert_allclose(parse_wavelengths(str(saved(text))), [450, 452.5, 455])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("400:10:700", "first:last:step"),
        ("400:700:7", "whole number"),
        ("400:700:0", "whole number"),
        ("400:700:1e-9", "up to"),
        ("400:700", "Cannot read"),
        ("missing.txt", "existing text file"),
        ("0.4,0.5", "nanometres"),
        ("400,500,450", "450 nm after 500 nm"),
    ],
)
def test_doubtful_wavelengths_get_a_message(text, message):
    with pytest.raises(LabappError, match=message):
        parse_wavelengths(text)


def test_sizes():
    assert [parse_size(text) for text in ("482x512", " 482 X 512", "64")] == [(482, 512), (482, 512), (64, 64)]
    with pytest.raises(LabappError, match="rows x columns"):
        parse_size("0x128")


def test_lists_and_spectra_among_matlab_variables(tmp_path):
    path = tmp_path / "a.mat"
    scipy.io.savemat(path, {"lambda": [400, 410, 420], "lamp": [5, 6, 7], "labels": [3, 1], "gain": 2})
    assert points(read_spectrum(path)) == [[400, 5], [410, 6], [420, 7]]
    assert parse_wavelengths(str(path)).tolist() == [400, 410, 420]
    assert (read_labels(path), read_labels(f"{path}:lamp")) == ([3, 1], [5, 6, 7])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scene,label\na,\nb,1\n", "line 2, column label: a number is missing"),
        ("label\nNaN\n1\n", "'nan' is no label"),
        ("label\n#DIV/0!\n1\n", "'#DIV/0!' is not a number"),
        ("scene;digit\n1;3\n2;1\n3;4\n", "two columns"),
    ],
)
def test_no_label_slips_to_another_scene(saved, text, message):
    with pytest.raises(LabappError, match=message):
        read_labels(saved(text))


def test_rows_of_units_and_totals_are_no_data(saved):
    assert read_labels(saved("scene,label\n-,-\na,3\nb,1\nTotal,4\n")) == [3, 1]
    (row,) = read_table(saved("frame,exposure_ms\na,12.5 ms\n"), ["exposure_ms"])
    assert row.number("exposure_ms") == 12.5


def test_a_pictures_own_numbering_is_left_out_but_a_ramp_is_kept(saved):
    def text(rows):
        return "".join(",".join(map(str, row)) + "\n" for row in rows)

    picture, ramp = np.random.default_rng(0).integers(99, size=(8, 9)), np.arange(72).reshape(8, 9)
    by_r = [['""', *(f'"V{n}"' for n in range(9))], *([f'"{n}"', *row] for n, row in enumerate(picture, 1))]
    for rows, expected in [([range(9), *picture], picture), (by_r, picture), (ramp, ramp)]:
        assert_array_equal(read_frames(saved(text(rows)))[0], expected)


@pytest.mark.parametrize("number_format", ["%d", "%.18e"])
@pytest.mark.parametrize("shape", [(8, 8), (9, 12)])
def test_first_column_that_counts_is_data_unless_the_header_marks_it(tmp_path, shape, number_format):
    image = np.random.default_rng(0).integers(99, size=shape)
    image[:, 0] = range(len(image))
    names = [f"X{column}" for column in range(shape[1])]
    for header, expected in [([], image), (names, image), (["", *names[1:]], image[:, 1:]), (names[1:], image[:, 1:])]:
        np.savetxt(tmp_path / "a.csv", image, number_format, ",", header=",".join(header), comments="")
        assert_array_equal(read_frames(tmp_path / "a.csv")[0], expected)


def test_first_row_that_counts_is_ambiguous_in_an_image_of_even_height(tmp_path):
    image = np.random.default_rng(0).integers(99, size=(8, 8))
    image[0] = range(8)
    np.savetxt(tmp_path / "a.csv", image, "%d", ",")
    with pytest.raises(AmbiguousError) as error:
        read_frames(tmp_path / "a.csv")
    assert [read_frames(choice)[0].tolist() for choice in error.value.choices] == [image.tolist(), image[1:].tolist()]


def test_empty_column_inside_an_image_is_rejected(saved):
    with pytest.raises(LabappError, match="column without numbers"):
        read_frames(saved("1,2,,4\n5,6,,8\n"))


def test_names_with_blanks_do_not_choose_among_blank_delimited_columns(saved):
    path = saved("Wavelength (nm) Dark Lamp\n400 1 2\n410 3 4\n420 5 6\n")
    with pytest.raises(AmbiguousError, match="columns 2, 3"):
        read_spectrum(f"{path}:Dark")
