"""What every verb shares: options, progress, prompts, results and failures.

Standard output carries the result alone. Everything else goes to standard error.
"""

import json
import math
import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from labapp.errors import LabappError
from labapp.formats.output import reason, remedy

if TYPE_CHECKING:
    from drivers.host import Prompt
    from labapp.cli.progress_display import ProgressDisplay
    from labapp.progress import OnProgress, Progress

Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")]
OutputFolder = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.")]
Wavelengths = Annotated[
    str | None, typer.Option(metavar="NM", help="The bands: first:last:step, a list, or a file of numbers.")
]
Mask = Annotated[str | None, typer.Option(metavar="FILE", help="A measured mask or mask cube.")]
Step = Annotated[int | None, typer.Option(help="Pixels that the mask moves from band to band.")]
Bands = Annotated[int | None, typer.Option(help="The number of bands, with --mask.")]
Data = Annotated[
    str | None, typer.Option(metavar="PATH", help="Scenes or digits: a file or a folder.", show_default="made-up ones")
]

INTERRUPTED_STATUS = 130
_TORCH_OUT_OF_MEMORY = "DefaultCPUAllocator: (can't allocate|not enough) memory|CUDA out of memory"

_displays: list[ProgressDisplay] = []
"""The open progress displays, which a prompt has to clear off the terminal."""


@contextmanager
def show_progress() -> Iterator[OnProgress]:
    """Yield the `progress` callback to hand to a workflow. It also ends the work after a Ctrl-C that Python dropped."""
    from drivers.errors import CancelledError
    from labapp.cli.progress_display import ProgressDisplay
    from labapp.interrupts import no_interrupt_lost

    display, dropped = ProgressDisplay(), threading.Event()

    def show(progress: Progress) -> None:
        if dropped.is_set():
            raise CancelledError("Cancelled.")
        display(progress)

    _displays.append(display)
    try:
        with no_interrupt_lost(dropped):
            yield show
    finally:
        _displays.pop().pause()


def ask(prompt: Prompt) -> None:
    """Tell the operator what to do, and wait until it is done."""
    for display in _displays:
        display.pause()
    typer.echo(f"{prompt.text} Then press Enter.", err=True)
    if sys.stdin is None or not sys.stdin.readline():
        raise LabappError(f"This step needs the operator ({prompt.text}) but the input is closed. Use a terminal.")


def print_result(result: Mapping[str, Any], as_json: bool) -> None:
    """Print one JSON object, in which NaN and infinity become null, or aligned lines for a person."""
    plain = _plain(result)
    typer.echo(json.dumps(plain) if as_json else "\n".join(_lines(plain)))


def report_failure(error: BaseException, as_json: bool) -> int:
    """Print a failure as one line and return the exit status. A fault of labapp's own is raised again."""
    if isinstance(error, typer.Abort) and error.__cause__ is not None:
        error = error.__cause__
    message, status = explain(error)
    line = " ".join(" ".join([message, *getattr(error, "__notes__", [])]).splitlines())
    with suppress(OSError):  # The streams may be what failed: a full disk, a closed terminal.
        typer.echo(f"labapp: {line}", err=True)
        if as_json:
            print_result({"error": line}, as_json=True)
    return status


def explain(error: BaseException) -> tuple[str, int]:
    if isinstance(error, typer.TyperException):
        command = getattr(getattr(error, "ctx", None), "command_path", "labapp")
        return f"{error.format_message()} See '{command} --help'.", error.exit_code
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted.", INTERRUPTED_STATUS
    # torch has no type for it on the CPU.
    is_torch_full = isinstance(error, RuntimeError) and re.search(_TORCH_OUT_OF_MEMORY, str(error))
    if isinstance(error, MemoryError) or is_torch_full:
        return "There is not enough memory. Close other programs, or use fewer shots, bands or pixels.", 1
    if isinstance(error, OSError) and error.errno:
        place = f"{error.filename}: " if error.filename else ""
        return f"{place}{reason(error)}. {remedy(error)}", 1
    if isinstance(error, LabappError | OSError):
        return str(error), 1

    from calibration.errors import DataError
    from drivers.errors import CancelledError, InstrumentError

    if isinstance(error, DataError | InstrumentError | CancelledError):
        return str(error), INTERRUPTED_STATUS if isinstance(error, CancelledError) else 1
    raise error


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _lines(result: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    width = max(map(len, result), default=0)
    for key, value in result.items():
        if isinstance(value, dict) and value:
            yield indent + key
            yield from _lines(value, indent + "  ")
        else:
            yield f"{indent}{key:<{width}}  {_spoken(value)}"


def _spoken(value: Any) -> str:
    if value is None or value in ([], {}):
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.{4 if abs(value) < 1 else 7}g}"
    if isinstance(value, dict):
        return "(" + ", ".join(f"{key} {_spoken(item)}" for key, item in value.items()) + ")"
    if isinstance(value, list):
        if len(value) > 8 and isinstance(value[0], int | float):
            return f"{_spoken(value[:3])}, ..., {_spoken(value[-1])} ({len(value)} values)"
        return ", ".join(map(_spoken, value))
    return str(value)
