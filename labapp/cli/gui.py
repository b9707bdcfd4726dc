"""`labapp gui`: the bench window."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from labapp.cli import console
from labapp.errors import LabappError


def gui(
    bench_file: Annotated[Path | None, typer.Argument(help="The bench's TOML file.", show_default="a choice")] = None,
    as_json: console.Json = False,
) -> None:
    """Open the bench window. Without a bench file it offers the simulated benches."""
    if bench_file is not None and not bench_file.is_file():
        raise LabappError(f"There is no bench file {bench_file}. Check the name, or leave it out to choose one.")
    # Qt would abort the process.
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))):
        raise LabappError("There is no screen to open the window on. Run it on the desktop, or through 'ssh -X'.")
    try:
        from labapp.gui.app import run
    except ImportError as error:
        raise LabappError(f"Qt cannot be loaded ({error}). Install that library; docs/window.md lists them.") from error
    run(bench_file)
    if as_json:
        console.print_result({"closed": True}, as_json)
