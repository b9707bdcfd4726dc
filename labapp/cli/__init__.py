"""The command line: one module for each verb.

A verb imports numpy, pydantic, drivers and its workflow inside its function, so that `labapp --help` answers at once.
"""

import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from labapp.cli import (
    calibrate,
    capture,
    classify,
    collect,
    compare,
    console,
    demo,
    design,
    doctor,
    export,
    finetune,
    frames,
    gui,
    info,
    init,
    reconstruct,
)


class _Verbs(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as interrupt:
            # typer would swallow it, and with it the notes that say what was kept and how to resume.
            raise typer.Abort from interrupt

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Wrap each summary, where typer would cut it off."""
        with formatter.section("Commands"):
            formatter.write_dl([(name, verb.get_short_help_str(200)) for name, verb in self.commands.items()])


app = typer.Typer(cls=_Verbs, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"labapp {version('labapp')}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
def _labapp(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Capture, calibrate and reconstruct on a coded-aperture imaging bench, real or simulated."""


# The verbs, in the order that --help lists them.
app.command()(demo.demo)
app.command()(gui.gui)
app.command()(init.init)
app.command()(doctor.doctor)
app.command()(calibrate.calibrate)
app.command()(calibrate.check)
app.command()(capture.capture)
app.command()(reconstruct.reconstruct)
app.command()(classify.classify)
app.command()(design.design)
app.command()(design.evaluate)
app.command()(collect.collect)
app.command()(finetune.finetune)
app.command()(compare.compare)
app.command()(export.predict)
app.command()(export.export)
app.command()(calibrate.scan)
app.command()(info.info)
app.add_typer(frames.app, name="frames")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A Windows pipe cannot encode every file's name.
    # torch's threads spin while they wait, which is several times slower as soon as anything else wants a core.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # A polite kill unwinds like Ctrl-C, so that the hardware is parked and finished frames are kept.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # Given no arguments, typer reads them itself, and on Windows expands wildcards as other systems' shells do.
        return app(arguments if words else ["--help"], prog_name="labapp", standalone_mode=False) or 0
    except Exception as error:
        return console.report_failure(error, as_json="--json" in words)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
