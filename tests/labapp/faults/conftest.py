import shutil
from pathlib import Path

import numpy as np
import pytest

from labapp.cli import main

STORED = Path(__file__).parents[1] / "stored" / "v1"


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """The working folder, with a copy of a file of each format."""
    shutil.copytree(STORED, tmp_path / "lab")
    monkeypatch.chdir(tmp_path / "lab")
    np.save("codes.npy", np.random.default_rng(0).random((2, 24, 24)) < 0.5)
    return Path()


@pytest.fixture
def refused(capsys):
    """Run a command that must fail with one last line, and return all that it wrote to standard error."""

    def run(command):
        status, err = main(command.split()), capsys.readouterr().err
        assert status == 1, err
        assert [line for line in err.splitlines() if line.startswith("labapp: ")] == err.splitlines()[-1:]
        return err

    return run
