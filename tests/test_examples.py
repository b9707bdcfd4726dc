import runpy
from pathlib import Path

import labapp


def test_the_closed_loop_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "closed_loop.py"))
    assert capsys.readouterr().out.startswith("(31, 64, 64) of reflectance")
    assert 0.1 < labapp.read_cube("cube.npz").data.mean() < 0.5
