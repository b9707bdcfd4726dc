import io
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from calibration.errors import DataError
from drivers import CancelledError, DeviceLostError, Prompt
from labapp import LabappError, Progress
from labapp.cli import console, main


@pytest.fixture
def run_verb(monkeypatch, capsys):
    """Run a command whose workflow is the given function."""

    def run(workflow, *options):
        monkeypatch.setattr("labapp.workflows.info.info", lambda file: workflow())
        return main(["info", "file", *options]), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (LabappError("Bad [red]file[/red]\nhere."), 1, "Bad [red]file[/red] here."),
        (DeviceLostError("Unplugged."), 1, "Unplugged."),
        (DataError("No signal."), 1, "No signal."),
        (PermissionError(13, "Permission denied", "a.h5"), 1, "a.h5: Permission denied."),
        (MemoryError(), 1, "not enough memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to"), 1, "not enough memory"),
        (CancelledError("Cancelled."), 130, "Cancelled."),
        (KeyboardInterrupt(), 130, "Interrupted."),
    ],
)
def test_a_failure_is_one_line_with_its_notes(run_verb, error, status, words):
    def fail():
        error.add_note("Resume it.")
        raise error

    found_status, out, err = run_verb(fail, "--json")
    assert (found_status, err) == (status, f"labapp: {json.loads(out)['error']}\n")
    assert words in err
    assert err.endswith(" Resume it.\n")


def test_a_polite_kill_unwinds_like_ctrl_c(run_verb):
    assert run_verb(lambda: signal.raise_signal(signal.SIGTERM)) == (130, "", "labapp: Interrupted.\n")


def test_our_own_faults_keep_their_traceback(run_verb):
    with pytest.raises(ZeroDivisionError):
        run_verb(lambda: 1 / 0)


def test_a_usage_error_is_one_line(capsys):
    assert main(["info"]) == 2
    assert capsys.readouterr().err == "labapp: Missing argument 'FILE'. See 'labapp info --help'.\n"


def test_results_and_progress_keep_to_their_streams(run_verb):
    def work():
        with console.show_progress() as progress:
            for done in range(1, 1001):
                progress(Progress("Fitting", done, 1000))
        return {"error_db": np.float32("nan"), "shape": np.array([2, 3]), "file": Path("[b]é.h5")}

    status, out, err = run_verb(work, "--json")
    assert (status, json.loads(out)) == (0, {"error_db": None, "shape": [2, 3], "file": "[b]é.h5"})
    assert err.splitlines() == ["Fitting: 1/1000", "Fitting: 1000/1000"]
    assert run_verb(work)[1].splitlines() == ["error_db  -", "shape     2, 3", "file      [b]é.h5"]


def test_a_prompt_on_a_terminal_clears_the_bar_and_needs_an_operator(monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n"))
    prompt = Prompt("Put the white target in place.", "white-target")
    with console.show_progress() as progress:
        progress(Progress("[/odd] stage", 1, 4))
        console.ask(prompt)
        out, err = capsys.readouterr()
        with pytest.raises(LabappError, match="input is closed"):
            console.ask(prompt)
    assert out == ""
    assert "[/odd] stage" in err
    assert err.endswith("Put the white target in place. Then press Enter.\n")


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "labapp", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "pydantic", "torch", "h5py", "rich"}
