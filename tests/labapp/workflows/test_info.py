import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import labapp
from benchmarks.files import PUBLISHED_FILES
from labapp.cli import main


def test_a_cube_and_a_spectrum_on_the_command_line(tmp_path, capsys):
    labapp.write_cube(labapp.Cube(np.ones((2, 3, 4)), [500, 600], simulated=True), tmp_path / "a.tif")
    (tmp_path / "a.dat").write_text("400 1\n410 7\n420 3\n")
    assert main(["info", str(tmp_path / "a.tif"), "--json"]) == main(["info", str(tmp_path / "a.dat"), "--json"]) == 0
    cube, spectrum = map(json.loads, capsys.readouterr().out.splitlines())
    assert [cube[key] for key in ("kind", "shape", "wavelengths_nm", "simulated")] == ["cube", [3, 4, 2], [500, 600], 1]
    assert [spectrum[key] for key in ("points", "first", "last", "peak")] == [3, [400, 1], [420, 3], [410, 7]]


def test_apertures_as_text_and_a_bench_file(tmp_path):
    (tmp_path / "a.csv").write_text("0,0,0,255\n0,0,255,0\n0,0,255,0\n")
    (tmp_path / "bench.toml").write_text('system = "spc"\n[dmd]\ndriver = "sim"\n')
    assert labapp.info(tmp_path / "a.csv")["open_fraction"] == 0.25
    bench = labapp.info(tmp_path / "bench.toml")
    assert (bench["kind"], bench["system"], bench["dmd"]) == ("bench", "spc", {"driver": "sim"})


@pytest.mark.parametrize("name", ["a.h5", "a.mat", "a.npz", "a.png", "a.tif", "a.hdr", "a.csv", "a.toml", "a.docx"])
def test_a_foreign_file_is_named_in_one_message(tmp_path, name):
    (tmp_path / name).write_bytes(np.random.default_rng(0).bytes(3000))
    with pytest.raises(labapp.LabappError, match=name):
        labapp.info(tmp_path / name)


def test_describes_published_files(shared_data):
    found = {Path(name).name: labapp.info(shared_data / name) for name in PUBLISHED_FILES}
    kinds = Counter(description["kind"] for description in found.values())
    assert (kinds["cube"], kinds["spectrum"]) == (6, 8)
    assert found["lego.mat"]["shape"] == [256, 256, 24]
    assert found["corn-kernel-hyperspectral.hdr"]["shape"] == [31, 43, 580]
    assert found["H1Shot.mat"]["shape"] == [67840, 655360]
    assert found["t10k-images-idx3-ubyte.gz"]["shape"] == [10000, 28, 28]
    assert found["H_T=0.3.mat"]["open_fraction"] == pytest.approx(0.3, abs=0.001)


def test_a_run_under_any_name(tmp_path):
    bench, apertures, run = (str(tmp_path / name) for name in ("bench.toml", "codes.npy", "run.h5"))
    np.save(apertures, np.random.default_rng(0).random((2, 32, 32)) > 0.5)
    assert main(["init", "sim-cassi", "--size", "32x32", "-o", bench]) == 0
    assert main(["capture", bench, "--apertures", apertures, "-o", run]) == 0
    renamed = (tmp_path / "run.h5").rename(tmp_path / "run.backup")
    assert labapp.info(renamed)["frames_done"] == 2
    with pytest.raises(labapp.LabappError, match="is a labapp-run file"):
        labapp.read_cube(renamed.rename(run))


def test_a_sweep_says_what_it_plans_and_what_is_still_to_take(tmp_path):
    total = labapp.plan_frames((32, 40), "400:700:100", tmp_path, filters="420,480,550,620,690")
    (tmp_path / "frames" / "01.TIFF").touch()
    for source in (tmp_path, tmp_path / "frames.csv", tmp_path / "plan.json"):
        found = labapp.info(source)
        assert (found["frames_total"], found["frames_done"], found["next_frame"]) == (total, 1, "frames/02.tif")
        assert (found["lines_nm"], found["wavelengths_nm"]) == ([420, 480, 550, 620, 690], [400, 500, 600, 700])


def test_labels_a_mixed_folder_and_an_unknown_kind(tmp_path):
    (tmp_path / "labels.csv").write_text("scene,label\na,3\nb,1\nc,3\n")
    (tmp_path / "figure.pdf").write_bytes(b"%PDF\0")
    assert labapp.info(tmp_path / "labels.csv")["classes"] == [1, 3]
    assert labapp.info(tmp_path)["files"] == {".csv": 1, ".pdf": 1}
    with pytest.raises(labapp.LabappError, match="of no kind that labapp reads"):
        labapp.info(tmp_path / "figure.pdf")
