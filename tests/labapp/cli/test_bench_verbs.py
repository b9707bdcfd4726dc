import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import labapp

ROOT = Path(__file__).parents[3]
OWN = "tests.labapp.bench.own_drivers"


def test_from_a_template_to_a_run(labapp_json):
    labapp_json("init sim-cassi -o bench.toml --size 16x24 --seed 5")
    assert "already exists" in labapp_json("init sim-spc -o bench.toml", 1)["error"]
    assert labapp_json("doctor bench.toml --lamp")["ok"] is True
    apertures = np.random.default_rng(0).random((3, 16, 24)) < 0.5
    np.save("codes.npy", apertures)
    result = labapp_json("capture bench.toml --apertures codes.npy -o run.h5 --averages 2 --exposure-ms 15")
    assert (result["frames_done"], result["exposure_ms"]) == (6, 15)
    assert (result["source_files"], result["instruments"]["source"]) == (
        [str(Path.cwd() / "codes.npy")],
        "simulated source 5",
    )
    np.testing.assert_array_equal(labapp.read_run("run.h5").apertures(), apertures)
    assert labapp_json("capture bench.toml -o run.h5 --resume")["created"] == result["created"]
    assert labapp_json("info run.h5")["frames_done"] == 6


@pytest.mark.parametrize("line", ["camera_gamma = 0.5", "camera_gama = 0.5"])
def test_the_doctor_fails_with_a_status_and_still_reports(labapp_json, line):
    Path("bench.toml").write_text(
        f'[simulation]\n{line}\n[aperture]\nsize = 16\n[dmd]\ndriver = "sim"\n[camera]\ndriver = "sim"'
    )
    result = labapp_json("doctor bench.toml", 1)
    assert result["ok"] is False
    assert any("gamma" in check["detail"] for check in result["checks"].values() if not check["ok"])


def test_real_drivers_capture_without_the_heavy_packages(tmp_path):
    bench_file = tmp_path / "bench.toml"
    bench_file.write_text(f'[aperture]\nsize = 8\n[dmd]\ndriver = "{OWN}:Dmd"\n[camera]\ndriver = "{OWN}:Camera"')
    np.save(tmp_path / "codes.npy", np.ones((2, 8, 8), bool))
    script = (
        "import sys, labapp.cli, labapp.bench\n"
        "[labapp.bench.template_config(name) for name in ('paper-cassi', 'paper-spc')]\n"
        "assert labapp.cli.main(sys.argv[1:]) == 0\n"
        "assert not {'torch', 'numba', 'sim_backend', 'PySide6', 'matplotlib'} & set(sys.modules)"
    )
    arguments = ["capture", bench_file, "--apertures", tmp_path / "codes.npy", "-o", tmp_path / "run.h5"]
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=ROOT, check=True)
    run = labapp.read_run(tmp_path / "run.h5")
    assert (run.frames_done, run.simulated, run.header.exposure_ms) == (2, False, None)
    assert not run.aperture_readings().any()


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_says_how_to_resume(labapp_json):
    labapp_json("init sim-spc -o bench.toml --size 8x8")
    Path("slow.toml").write_text(Path("bench.toml").read_text().replace("real_time = false", "real_time = true"))
    arguments = "capture slow.toml --apertures hadamard -o run.h5 --sensor spectrometer --exposure-ms 50 --darks 1"
    script = "import signal, sys, labapp.cli; signal.signal(2, signal.default_int_handler); sys.exit(labapp.cli.main())"
    with subprocess.Popen(
        [sys.executable, "-c", script, *arguments.split()], stderr=subprocess.PIPE, text=True
    ) as child:
        next(line for line in child.stderr if line.startswith("Capturing"))
        child.send_signal(signal.SIGINT)
        assert "Finish it with --resume" in child.stderr.read()
    assert child.returncode == 130
    assert labapp_json("capture bench.toml -o run.h5 --resume")["complete"] is True
