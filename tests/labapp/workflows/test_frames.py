import re
import shutil

import numpy as np
import pytest
import tifffile

import labapp
from benchmarks.calibration import errors
from benchmarks.other_optics import OtherOptics
from calibration.errors import PoorFitError
from labapp.formats.frames_folder import read_exposures

SIZE = (32, 40)


@pytest.fixture(scope="module")
def optics():
    return OtherOptics(0, SIZE, pixels_per_cell=1.4, dispersion_cells=24)


@pytest.fixture(scope="module")
def filled(optics, tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames") / "mesures d'été"
    assert labapp.plan_frames(SIZE, "400:700:20", folder) <= 40
    optics.fill(folder)
    return folder


@pytest.fixture
def folder(filled, tmp_path):
    return shutil.copytree(filled, tmp_path / "copy")


def edit(folder, change):
    table = folder / "frames.csv"
    table.write_text(change(table.read_text()), encoding="utf-8")


def test_other_optics_are_fitted_from_one_exposure_and_give_reflectance(optics, filled, tmp_path):
    calibration = labapp.fit_frames(filled, tmp_path / "calibration.h5")
    apertures = np.random.default_rng(1).random((6, *SIZE)) < 0.5
    predicted = [labapp.predict(calibration, apertures[:1], nm) for nm in (445, 530, 650)]
    assert errors(predicted, [optics.lamp(nm) * optics.image(apertures[:1], nm) for nm in (445, 530, 650)]).max() < 1.5

    def reflectance(nm):
        return 0.1 + 0.7 / (1 + np.exp((560 - nm) / 25))

    exposure_ms = calibration.cassi.exposure_ms / 4
    light = sum(4 * reflectance(nm) * optics.lamp(nm) * optics.image(apertures, nm) for nm in np.arange(380, 724, 4.0))
    frames = optics.exposed(light * exposure_ms)
    cube = labapp.reconstruct(frames, calibration=calibration, apertures=apertures, exposure_ms=exposure_ms).cube
    np.testing.assert_array_equal(cube.wavelengths_nm, np.arange(400, 701, 20))
    np.testing.assert_allclose(cube.data.mean(axis=(1, 2)), reflectance(cube.wavelengths_nm), atol=0.04)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: (
            "\ufeffBench 2, Monday\n\n" + text.upper().replace("PATTERNS/", "patterns\\").replace("FRAMES/", "frames\\")
        ),
        lambda text: (
            text.replace(",", ";").replace(".", ",").replace(",png", ".png").replace(",tif", ".tif") + ";;;;;\n"
        ),
        lambda text: text.replace(",", "\t").replace("\n", "\n\n"),
    ],
)
def test_the_table_survives_a_spreadsheet(filled, folder, change):
    edit(folder, change)
    (folder / "frames" / "05.tif").rename(folder / "frames" / "05.TIFF")
    for read, clean in zip(read_exposures(folder), read_exposures(filled), strict=True):
        assert (read.light, read.exposure_ms, read.source_power) == (clean.light, clean.exposure_ms, clean.source_power)
        assert np.array_equal(read.frame, clean.frame)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("frames/07.tif", "frames/7.tif", r"line 8: the frame .*7\.tif is missing"),
        (",688,", ",0.7,", "0.7 is no wavelength in nm"),
        (",688,10,", ",688,,", "give the line's bandwidth_nm"),
        (",1\n", ",0\n", "source_power must be a number above 0"),
        ("exposure_ms", "time", "no column 'exposure_ms'"),
    ],
)
def test_a_slip_in_the_table_is_named(folder, tmp_path, old, new, message):
    edit(folder, lambda text: text.replace(old, new))
    with pytest.raises(labapp.LabappError, match=message):
        labapp.fit_frames(folder, tmp_path / "calibration.h5")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("frames/05.tif", "frames/06.tif", "do not show their dots' spectra"),
        ("frames/11.tif", "frames/10.tif", "do not show their dots' spectra"),
        (",535,", ",562,", "562 nm"),
        (",688,", ",668,", r"given as 668 nm .* about 6[89]\d nm"),
    ],
)
def test_a_frame_or_a_wavelength_that_belongs_elsewhere_fails_the_fit(folder, tmp_path, old, new, message):
    edit(folder, lambda text: text.replace(old, new))
    with pytest.raises(PoorFitError, match=message):
        labapp.fit_frames(folder, tmp_path / "calibration.h5")


def test_a_wrong_bandwidth_jittered_wavelengths_and_a_dimmed_lamp_do_no_harm(optics, folder, tmp_path):
    frame = tifffile.imread(folder / "frames" / "06.tif")
    tifffile.imwrite(folder / "frames" / "06.tif", np.rint(40 + 0.7 * (frame - 40.0)).astype(np.uint16))
    edit(folder, lambda text: re.sub(r"(06\.tif,white,.*),1\n", r"\1,0.7\n", text))
    edit(folder, lambda text: text.replace(",10,", ",20,").replace("13.tif,688,", "13.tif,688.02,"))
    calibration = labapp.fit_frames(folder, tmp_path / "calibration.h5")
    aperture = np.random.default_rng(1).random((1, *SIZE)) < 0.5
    assert errors(labapp.predict(calibration, aperture, 440), optics.image(aperture, 440))[0] < 1.5


def test_a_new_plan_never_lands_on_old_frames(folder):
    with pytest.raises(labapp.LabappError, match="belongs to an earlier plan"):
        labapp.plan_frames((64, 64), "400:700:10", folder, overwrite=True)


@pytest.mark.parametrize("size", ["32x32", 32, [32, 32]])
def test_a_plan_takes_its_size_in_any_form(tmp_path, size):
    labapp.plan_frames(size, "400:700:10", tmp_path)
    assert labapp.read_apertures(tmp_path / "patterns" / "01.png").shape == (1, 32, 32)


@pytest.mark.parametrize("size", ["large", (32, -4), (32, 32, 3), 32.5])
def test_a_plan_rejects_other_sizes(tmp_path, size):
    with pytest.raises(labapp.LabappError, match="Cannot read the size"):
        labapp.plan_frames(size, "400:700:10", tmp_path)
