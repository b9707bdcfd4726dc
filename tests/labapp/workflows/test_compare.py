import json
from dataclasses import replace

import numpy as np
import pytest

import labapp
from benchmarks.files import SPECTRUM_FILES
from calibration.quality.assessment import Assessment, QualityTest
from labapp.cli import main

BANDS_NM = np.arange(400.0, 701, 10)
CHANNELS_NM = np.arange(350, 800, 0.37)
RED = 0.1 + 0.6 / (1 + np.exp((600 - BANDS_NM) / 8))
CUBE = labapp.Cube(np.broadcast_to(RED[:, None, None], (31, 12, 12)), BANDS_NM, units="reflectance")


def true_cube(bench):
    return labapp.Cube(bench.simulation.truth.reflectance(BANDS_NM), BANDS_NM, True, "reflectance")


@pytest.fixture
def exports(tmp_path, monkeypatch):
    """As OceanView saves them on a German PC."""
    monkeypatch.chdir(tmp_path)
    lamp, red = 4000 * np.exp(-(((CHANNELS_NM - 580) / 120) ** 2)), np.interp(CHANNELS_NM, BANDS_NM, RED)
    for name, exposure_ms, values in [
        ("red", 20, 1500 + 20 * (lamp * red + 3)),
        ("white", 10, 1500 + 10 * (lamp + 3)),
        ("clipped", 20, np.minimum(1500 + 20 * lamp, 65535)),
        ("dark10", 10, 1530 + 0 * lamp),
        ("dark20", 20, 1560 + 0 * lamp),
        ("percent", 20, 100 * red),
        ("ratio", 20, red),
    ]:
        rows = "".join(f"{nm:.3f}\t{value:.4f}\n" for nm, value in zip(CHANNELS_NM, values, strict=True))
        text = f"Integration Time (sec): {exposure_ms / 1000:E}\n>>>>>Begin Spectral Data<<<<<\n{rows}"
        (tmp_path / name).write_text(text.replace(".", ","))


@pytest.mark.parametrize(
    ("options", "notes"),
    [
        ({"spectra": "red", "white": "white", "darks": ["dark10", "dark20"]}, 0),
        ({"spectra": "percent", "units": "percent"}, 0),
        ({"spectra": "ratio"}, 1),
    ],
)
def test_exports_come_to_the_cubes_bands_and_units(exports, options, notes):
    result = labapp.compare(CUBE, regions=[(5, 5)], **options)
    assert result.regions[0].measured == pytest.approx(RED, abs=2e-4)
    assert (result.sam_rad, len(result.notes)) == (pytest.approx(0, abs=2e-4), notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spectra": "red"}, "is not reflectance"),
        ({"spectra": "red", "units": "percent"}, "is not reflectance"),
        ({"spectra": "percent"}, "--units percent"),
        ({"spectra": "red", "white": "white", "darks": "dark10"}, "20 ms, and no dark"),
        ({"spectra": "red", "white": "clipped"}, "saturated"),
        ({"spectra": "red", "white": "dark20", "darks": "dark20"}, "no light above the dark"),
        ({"spectra": ["ratio", "ratio"]}, "2 spectra and 1 regions"),
        ({"spectra": "ratio", "regions": ["5:20,0:3"]}, "not within the 12x12"),
        ({"spectra": "ratio", "output": "figure.jpg"}, ".svg or .png"),
        ({}, "one source of readings"),
    ],
)
def test_refusals(exports, options, message):
    with pytest.raises(labapp.LabappError, match=message):
        labapp.compare(CUBE, **{"regions": ["5,5"]} | options)


def test_angles_of_several_cubes_over_the_bands_that_were_read(tmp_path):
    reading = labapp.RegionReading(slice(0, 3), slice(0, 3), np.array([500.0, 510, 520, 530]), np.ones(4))
    striped = labapp.Cube(np.broadcast_to(900 * (np.arange(31) % 2)[:, None, None], (31, 12, 12)), BANDS_NM)
    result = labapp.compare({"$a_$": striped, "red": CUBE}, tmp_path / "figure.svg", readings=[reading])
    assert result.angles_rad == pytest.approx({"$a_$": np.pi / 4, "red": 0}, abs=1e-3)
    assert result.regions[0].spectra["$a_$"].max() == pytest.approx(1)
    assert "no light in 27 of the bands" in result.notes[0]
    assert "$a_$" in result.figure.read_text()


def test_real_exports(shared_data):
    blocks = shared_data / "spectra" / "spectrasuite_jcamp_comma.jdx"
    (reading,) = labapp.load_readings(blocks, ["5,5"], white=f"{blocks}:reference", darks=f"{blocks}:dark")
    sample, white, dark = (
        labapp.read_spectrum(f"{blocks}:{n}").values[1800] for n in ("processed", "reference", "dark")
    )
    assert reading.reflectance[1800] == pytest.approx((sample - dark) / (white - dark))
    for name in SPECTRUM_FILES:
        with pytest.raises(labapp.LabappError, match="is not reflectance"):
            labapp.load_readings(shared_data / "spectra" / name, ["5,5"])


@pytest.mark.parametrize(
    ("template", "tables"),
    [("sim-cassi", {"spectrometer": {"discard": 0}}), ("sim-cassi", {"source": None}), ("sim-spc", {})],
)
def test_a_bench_reads_the_true_reflectance(template, tables):
    with labapp.simulated_bench(template, (64, 128), **tables) as bench:
        result = labapp.compare(true_cube(bench), bench=bench)
    assert result.sam_rad < 0.02
    for region in result.regions:
        assert region.measured == pytest.approx(region.spectra["cube"], abs=0.03)
    assert len({int(np.argmax(region.measured)) for region in result.regions}) > 1


def test_the_verbs_take_save_and_load_again(tmp_path, monkeypatch, capsys):
    def call(command):
        assert main([*command.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    call("init sim-cassi --size 48x56 -o bench.toml")
    with labapp.open_bench("bench.toml") as bench:
        labapp.write_cube(true_cube(bench), "cube.npz")
    taken = call("compare cube.npz --bench bench.toml --region 6,5 --region 28:33,21:26 -o figure.pdf")
    loaded = call("compare cube.npz --readings figure.readings.json")
    assert taken["sam_rad"] == loaded["sam_rad"] == np.mean([each["sam_rad"] for each in taken["regions"].values()])
    assert taken["sam_rad"] < 0.03
    assert call("info figure.readings.json")["regions"] == ["4:9,3:8", "28:33,21:26"]
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")
    assert call("collect bench.toml --apertures random:1 --labels 7,2 -o digits")["labels"] == [7, 2]


def test_regions_are_chosen_where_there_are_numbers_and_as_far_as_there_is_room():
    spoilt = np.tile(CUBE.data, (1, 2, 3))
    spoilt[3, :, :20], spoilt[4, 0, 0] = np.nan, np.inf
    assert all(columns.start >= 20 for _, columns in labapp.choose_regions(labapp.Cube(spoilt, BANDS_NM)))
    assert len(labapp.choose_regions(CUBE)) == 1
    with pytest.raises(labapp.LabappError, match="Only 1 of 3"):
        labapp.choose_regions(CUBE, 3)
    with pytest.raises(labapp.LabappError, match="too many NaNs"):
        labapp.choose_regions(labapp.Cube(spoilt * np.nan, BANDS_NM))


def test_what_is_no_spectrum_is_named_and_a_spoilt_band_beyond_the_reading_does_no_harm(tmp_path):
    np.save(tmp_path / "red.npy", np.column_stack([BANDS_NM, RED])[2:])
    np.save(tmp_path / "empty.npy", np.column_stack([BANDS_NM, RED * np.nan]))
    for cube, file, message in [
        (CUBE, "empty.npy", "empty.npy has wavelengths, but its values are not numbers"),
        (labapp.Cube(CUBE.data[:1]), "red.npy", "no spectrum to compare"),
    ]:
        with pytest.raises(labapp.LabappError, match=message):
            labapp.compare(cube, spectra=tmp_path / file, regions=["6,6"])
    data, twice_nm = CUBE.data.copy(), np.r_[BANDS_NM[:-1], BANDS_NM[-2]]
    data[0] = np.inf
    result = labapp.compare(
        labapp.Cube(data, twice_nm), tmp_path / "a.png", spectra=tmp_path / "red.npy", regions="6,6"
    )
    assert result.sam_rad < 1e-3


@pytest.mark.parametrize("failure", [None, "The mask is inverted."])
def test_a_doubtful_cube_is_marked_in_the_result_and_in_figures(tmp_path, failure):
    cube = replace(CUBE, assessment=Assessment((QualityTest("mask_correlation", 0, 1, failure),)))
    labapp.write_cube(cube, path := tmp_path / "cube.npz")
    reading = labapp.RegionReading(slice(0, 4), slice(0, 4), BANDS_NM, RED)
    result = labapp.compare(path, tmp_path / "comparison.svg", readings=[reading])
    labapp.write_figure([path], tmp_path / "figure.svg")
    assert result.describe()["doubtful"] is bool(failure)
    assert [note.endswith(failure) for note in result.notes] == [True] * bool(failure)
    for name in "comparison.svg", "figure.svg":
        assert ("(doubtful)" in (tmp_path / name).read_text(encoding="utf-8")) is bool(failure)


def test_a_figure_rejects_a_region_behind_a_field_stop(tmp_path):
    data = CUBE.data.copy()
    data[:, 0, 0] = np.nan
    labapp.write_cube(replace(CUBE, data=data), path := tmp_path / "cube.npz")
    with pytest.raises(labapp.LabappError, match="has NaN in region B"):
        labapp.write_figure([path], tmp_path / "figure.svg", regions=["6:10,6:10", "0:4,0:4"])
