"""The example of a lab's own driver, and `pytest --bench`. The contract suites run on the example too."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import labapp
from drivers import DeviceLostError
from labapp.bench import parse_bench, template_text
from tests.drivers.own_driver_rig import Board
from tests.drivers.rigs import serial_cable
from tests.drivers.simulation import host_of, small_bench

pytest.importorskip("serial")
ROOT = Path(__file__).parents[2]
TABLE = "[detector]\ndriver = 'own_driver:BoardPhotodiode'\nport = '{}'\n"


def test_it_is_short_can_be_named_in_a_bench_file_and_ignores_a_late_reply(monkeypatch):
    assert len((ROOT / "examples" / "own_driver.py").read_text().splitlines()) < 50
    monkeypatch.syspath_prepend(ROOT / "examples")
    board = Board(simulation := small_bench())
    with (
        serial_cable(board) as cable,
        labapp.open_bench(parse_bench(TABLE.format(cable.port)), host=host_of(simulation)) as bench,
    ):
        assert bench.detector.read() == pytest.approx(simulation.read_photodiode(100), rel=0.01)
        board.delay_s = 1.5
        with pytest.raises(DeviceLostError, match="photodiode board"):
            bench.detector.read()
        board.delay_s = 0.002
        simulation.set_shutter(is_open=False)
        assert bench.detector.read() < 0.05


def test_the_contracts_run_on_a_bench_file_and_ask_the_operator(tmp_path):
    twins = template_text("sim-spc", (16, 16)).partition("[detector]")[0]
    with serial_cable(Board(small_bench(real_time=True))) as cable:
        bench_file = tmp_path / "bench.toml"
        bench_file.write_text(f"{twins}{TABLE.format(cable.port)}[source]\ndriver = 'manual'\nlines_nm = [532]\n")
        result = subprocess.run(
            [sys.executable, "-m", "pytest", f"--bench={bench_file}", "-v", "-p", "no:cacheprovider"],
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": str(ROOT / "examples")},
            input="\n" * 100,
            capture_output=True,
            text=True,
        )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "belongs_to_the_caller[detector] PASSED" in result.stdout
    assert "Switch to the 532 nm" in result.stdout
    assert "needs the simulated light" in result.stdout
    assert "twin]" not in result.stdout
    assert "test_own_driver" not in result.stdout
