"""Synthetic files in the layout of each vendor's export."""

import pytest

import labapp

WAVELENGTHS_NM, VALUES = [450, 500, 550, 600], [10, 20, 30, 40]
BEGIN, END = ">>>>>Begin Processed Spectral Data<<<<<\n", ">>>>>End Processed Spectral Data<<<<<\n"


def format_rows(template):
    return "".join(template.format(*row) + "\n" for row in zip(WAVELENGTHS_NM, VALUES, range(4), strict=True))


OCEAN_ROWS = format_rows("{0},00\t{1},000")
OCEANVIEW = (
    "Integration Time (sec): 2,500000E-2\nXAxis mode: Wavelengths\nNumber of Pixels in Spectrum: 4\n"
    f">>>>>Begin Spectral Data<<<<<\n{OCEAN_ROWS}"
)
SPECTRASUITE = f"Integration Time (usec): 25000 (A1)\nNumber of Pixels in Processed Spectrum: 4\n{BEGIN}{OCEAN_ROWS}"
JAZ = (
    f"Jaz Absolute Irradiance File\nIntegration Time (usec): 25000 (A1)\n{BEGIN}W\tS\tP\n{format_rows('{0}\t9\t{1}')}"
    f"{END}>>>>>Begin Calibration Data<<<<<\n[uJoule/count]\n0.5\n0.5\n>>>>>End Calibration Data<<<<<\n"
)
AVASOFT_TABLE = "Wave   ;Sample   ;Dark     ;Reference\n[nm]   ;[counts] ;[counts] ;[counts]\n\n" + format_rows(
    " {0},00;  {1},000;  1,000;  100,000"
)
ASD = (
    "\nText conversion of header file \0\0\0\n-----\n2024\nThe instrument number was 18/1\nVNIR integration time : 25\n"
    f"xmin = 450 xmax= 600\nWavelength\tleaf00001.asd\n{format_rows('{0}\t {1} ')}"
)
WASATCH = (
    "ENLIGHTEN Version,4.1\nLabel,red patch\nIntegration Time,25\nCCD C0,450.0\nCCD C1,50.0\nPixel Count,4\n\n"
    f"Pixel,Wavelength,Wavenumber,Dark,Processed\n{format_rows('{2},{0},-{0},,{1}')}"
)
THORLABS = (
    "#Thorlabs FTS\n[SpectrumHeader]\n#XAxisUnit;nm_air\n#IntegrationTime;25.000000\n#Length;4\n[Data]\n"
    + format_rows("{0:.9e};{1:.9e}")
)
SETTINGS = "Model,demo\nLabel,red patch\nFit A0,447.25\nFit A1,0.48\n"
EXPORTS = {
    "oceanview": (OCEANVIEW, "", 25),
    "spectrasuite": (SPECTRASUITE + END, "", 25),
    "spectrasuite without end marker": (SPECTRASUITE, "", 25),
    "jaz": (JAZ, ":P", 25),
    "avasoft 8": ("Integration time [ms]:  25,000\n" + AVASOFT_TABLE, ":Sample", 25),
    "avasoft 7": ("1209167U1\0\0\0\nIntegration time: 25.00 ms\n" + AVASOFT_TABLE, ":Sample", 25),
    "asd": (ASD, "", 25),
    "wasatch": (WASATCH, "", 25),
    "thorlabs": (THORLABS + "[EndOfFile]\n", "", 25),
    "exposure in brackets": ("Integration time [ms]: 25.0\nnm;Sample\n" + format_rows("{0};{1}"), "", 25),
    "padded field": ("Instrument: demo\0\0\0\0\nnm;Sample\n" + format_rows("{0};{1}"), "", None),
    "names above units": ("x,Dark,Sample\n(nm),(counts),(counts)\n" + format_rows("{0},1,{1}"), ":Sample", None),
    "settings above header": (f"{SETTINGS}\nPixel,Wavelength,Counts\n" + format_rows("{2},{0},{1}"), "", None),
    "settings above two columns": (f"{SETTINGS}\nWavelength,Counts\n" + format_rows("{0},{1}"), "", None),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_reads_points_and_exposure(tmp_path, name):
    text, choice, exposure_ms = EXPORTS[name]
    (tmp_path / "a.csv").write_text(text, newline="\r\n")
    spectrum = labapp.read_spectrum(source := f"{tmp_path / 'a.csv'}{choice}")
    assert (spectrum.wavelengths_nm.tolist(), spectrum.values.tolist()) == (WAVELENGTHS_NM, VALUES)
    assert spectrum.exposure_ms == pytest.approx(exposure_ms)
    description = labapp.info(source)
    assert (description["kind"], description["points"]) == ("spectrum", 4)


@pytest.mark.parametrize("text", [OCEANVIEW, SPECTRASUITE, WASATCH, THORLABS])
def test_rejects_truncated_export(tmp_path, text):
    (tmp_path / "a.txt").write_text(text.rsplit("\n", 2)[0])
    with pytest.raises(labapp.LabappError, match="3 of 4 points"):
        labapp.read_spectrum(tmp_path / "a.txt")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OCEANVIEW.replace("Wavelengths", "Raman Shifts"), "plotted against Raman Shifts"),
        (THORLABS.replace("nm_air", "THz"), "plotted against THz"),
        (JAZ.replace("500\t9", "500\toops"), "line 6: 'oops'"),
    ],
)
def test_rejects_invalid_export(tmp_path, text, message):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(labapp.LabappError, match=message):
        labapp.read_spectrum(tmp_path / "a.txt")


@pytest.mark.parametrize("header", ["Wave;Sample;Dark\n[nm];[counts];[counts]\n", "nm;Counts;Counts\n", "nm;%;#\n"])
def test_every_offered_column_can_be_chosen(tmp_path, header):
    (tmp_path / "a.txt").write_text(header + format_rows("{0};{1};7"))
    with pytest.raises(labapp.AmbiguousError) as error:
        labapp.read_spectrum(tmp_path / "a.txt")
    assert [labapp.read_spectrum(choice).values.tolist() for choice in error.value.choices] == [VALUES, [7] * 4]
