"""`labapp doctor`: open and exercise each instrument of a bench."""

from pathlib import Path
from typing import Annotated

import typer

from labapp.cli import console


def doctor(
    bench_file: Annotated[Path, typer.Argument(help="The bench's TOML file.")],
    lamp: Annotated[
        bool, typer.Option("--lamp", help="Also check the spectrometer against a mercury-argon lamp.")
    ] = False,
    as_json: console.Json = False,
) -> None:
    """Open and exercise each instrument that a bench file names."""
    import labapp

    with console.show_progress() as progress:
        diagnosis = labapp.doctor(bench_file, lamp=lamp, ask=console.ask, progress=progress)
    if list(diagnosis.checks) == ["bench"] and not as_json:  # Nothing was examined, so there is no table to show.
        raise labapp.LabappError(diagnosis.checks["bench"].detail)
    lines = {name: f"{'ok' if each.ok else 'FAILED':<6}  {each.detail}" for name, each in diagnosis.checks.items()}
    result = diagnosis.describe() if as_json else lines | {"simulated": diagnosis.simulated, "ok": diagnosis.ok}
    console.print_result(result, as_json)
    if not diagnosis.ok:
        first, *others = diagnosis.failed
        also = f" Also failed: {', '.join(others)}." if others else ""
        typer.echo(f"labapp: {first}: {diagnosis.checks[first].detail}{also}", err=True)
        raise typer.Exit(1)
