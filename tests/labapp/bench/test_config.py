from pathlib import Path

import numpy as np
import pytest

import labapp
from labapp.bench import TEMPLATES, parse_bench, template_config, template_text

OWN = "tests.labapp.bench.own_drivers"
CORNERSTONE = '[source]\ndriver = "cornerstone"\nresource = "none"\n'


@pytest.mark.parametrize("name", TEMPLATES)
def test_every_template_is_a_valid_bench_file(name):
    config = template_config(name)
    assert (config.system, config.aperture.size) == (name.split("-")[1], TEMPLATES[name])
    assert {"dmd", "camera" if config.system == "cassi" else "detector"} <= set(config.instruments)
    np.testing.assert_array_equal(config.bands.wavelengths_nm, np.arange(400, 701, 10))


@pytest.mark.parametrize(("size", "cell_mirrors"), [((32, 32), 8), ((128, 128), 6), ((512, 512), 1)])
def test_spc_cells_are_as_wide_as_fits(size, cell_mirrors):
    assert template_config("sim-spc", size).aperture.cell_mirrors == cell_mirrors


def test_templates_refuse_what_they_cannot_make():
    with pytest.raises(labapp.LabappError, match="Did you mean 'sim-cassi'"):
        template_text("sim_casi")
    with pytest.raises(labapp.LabappError, match="up to 768x1024"):
        template_text("sim-cassi", (1024, 768))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[camra]", "'camra' is not a known key. Did you mean 'camera'?"),
        ("[Camera]", "Did you mean 'camera'?"),
        ('system = "casi"', "system = 'casi' is not possible. Did you mean 'cassi'?"),
        ("[aperture]\ncell_mirror = 2", "[aperture] 'cell_mirror' is not a known key. Did you mean 'cell_mirrors'?"),
        ("[aperture]\nsize = [0, 8]", "The nearest valid value is 1."),
        ("[aperture]\nsize = [8]", "[aperture] 'size' is too short"),
        ('[aperture]\nsize = "big"', "Give rows x columns"),
        ("[acquisition]\naverages = 99999", "[acquisition] averages = 99999 is not possible"),
        ("[acquisition]\nexposure_ms = nan", "[acquisition] exposure_ms = nan is not possible"),
        ("[acquisition]\nexposure_ms = 2,5", "decimal mark is a point"),
        ('[bands]\nwavelengths = "400:700:7"', "not a whole number of 7 nm steps"),
        ("[simulation]\nsede = 1", "[simulation] 'sede' is not a known key. Did you mean 'seed'?"),
        ("[simulation]\nleakage = 3", "The nearest valid value is 0.2."),
        ("[camera]", '[camera] needs a line driver = "<name>"'),
        ('[camera]\ndriver = "gencam"', "Did you mean 'genicam'?"),
        ('[dmd]\ndriver = "sim"\nsettle = 2', "[dmd] 'settle' is not a known key. Did you mean 'settle_ms'?"),
        ('[camera]\nproducer = "C:\\Program Files\\x.cti"', "a Windows path needs 'single' ones"),
        (f"{CORNERSTONE}filters = [{{positon = 1}}]", "[source.filters] 'positon' is not a known key. Did you mean"),
        ('[source]\ndriver = "cornerstone"', "[source] 'resource' is missing"),
        ('[source]\ndriver = "manual"\nlines_nm = [500]\nbandwidth_nm = -1', "[source] bandwidth_nm = -1 is not"),
        ('[source]\ndriver = "manual"\nlines_nm = [500, 500]', "[source]: lines_nm names a wavelength twice."),
        ("format_version = 2\nnew_key = 1", "format version 2"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(text, message):
    with pytest.raises(labapp.LabappError, match=r"^bench\.toml") as refusal:
        parse_bench(text)
    assert message in str(refusal.value)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (f'driver = "{OWN}:Camera"\nserial = 12', "serial = 12 is not possible. It should be a valid string"),
        (f'driver = "{OWN}:Dmd"', "is not a camera. Name a subclass of drivers.Camera."),
        (f'driver = "{OWN}:Kamera"', "Check the name of the class."),
        ('driver = "os:getcwd"', "is not a camera"),
        ('driver = "drivers:Camera"', "is unfinished. Give it: _close, _open, _read"),
        ('driver = "no.such.module:Camera"', "there is no module no.such.module"),
        ('driver = "absent.py:Camera"', "there is no file"),
        ('driver = "broken.py:Camera"', r"not valid Python: .*broken.py, line 1"),
    ],
)
def test_a_mistake_in_a_labs_own_driver_is_named_on_opening(tmp_path, table, message):
    (tmp_path / "broken.py").write_text("class Camera(:")
    config = parse_bench(f"[camera]\n{table}", tmp_path / "bench.toml")
    with pytest.raises(labapp.LabappError, match=message):
        labapp.open_bench(config)


@pytest.mark.parametrize("place", ["lab_drivers", "lab_drivers.py"])
def test_only_opening_runs_the_code_that_a_file_names(tmp_path, monkeypatch, place):
    trace, path = tmp_path / "runs.txt", tmp_path / "bench.toml"
    code = Path(__file__).with_name("own_drivers.py").read_text(encoding="utf-8")
    (tmp_path / "lab_drivers.py").write_text(f"{code}\nwith open({str(trace)!r}, 'a') as file: file.write('ran')")
    path.write_text(f'[aperture]\nsize = 8\n[camera]\ndriver = "{place}:Camera"\n[dmd]\ndriver = "{place}:Dmd"')
    if place == "lab_drivers":
        monkeypatch.syspath_prepend(tmp_path)
    assert labapp.info(path)["camera"] == {"driver": f"{place}:Camera"}
    assert not trace.exists()
    with labapp.open_bench(path) as bench:
        assert bench.camera.read().max() == 7
    assert trace.read_text() == "ran"


@pytest.mark.parametrize("size", ["[16, 24]", '"16x24"', '"16 X 24"'])
def test_a_file_from_notepad_reads_like_a_clean_one(tmp_path, size):
    path = tmp_path / "bench.toml"
    path.write_text(f"[aperture]\nsize = {size}\n[bands]\nwavelengths = [450, 550.5]\n", "utf-8-sig", newline="\r\n")
    config = labapp.read_bench(path)
    assert (config.aperture.size, config.bands.wavelengths_nm.tolist()) == ((16, 24), [450, 550.5])


def test_names_may_be_in_any_case():
    config = parse_bench('system = "SPC"\n[acquisition]\nsensor = "Camera"\n[camera]\ndriver = "GenICam"')
    assert (config.system, config.acquisition.sensor, list(config.instruments)) == ("spc", "camera", ["camera"])


def test_other_files_are_refused(tmp_path):
    (tmp_path / "run.h5").write_bytes(b"\x89HDF\r\n\x1a\n\0")
    for name, cause in [("run.h5", "not UTF-8"), ("absent.toml", "'labapp init' writes")]:
        with pytest.raises(labapp.LabappError, match=cause):
            labapp.read_bench(tmp_path / name)


def test_a_file_of_wavelengths_is_found_beside_the_bench_file_and_not_needed_again(tmp_path):
    (tmp_path / "bands.txt").write_text("450\n550.5\n")
    config = parse_bench('[bands]\nwavelengths = "bands.txt"', tmp_path / "bench.toml")
    (tmp_path / "bands.txt").unlink()
    assert config.bands.wavelengths_nm.tolist() == [450, 550.5]


@pytest.mark.parametrize(
    ("content", "message"), [(b"", "is empty"), (b'[simulation]\nscene = "\xe9.npz"', "not UTF-8")]
)
def test_a_failed_or_foreign_save_is_refused(tmp_path, content, message):
    (tmp_path / "bench.toml").write_bytes(content)
    with pytest.raises(labapp.LabappError, match=message):
        labapp.read_bench(tmp_path / "bench.toml")
