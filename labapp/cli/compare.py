"""`labapp compare`: a cube against the spectrometer."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Literal

import typer

from labapp.cli import console


def compare(
    cubes: Annotated[list[str], typer.Argument(metavar="CUBE...", help="One or more cubes of the same scene.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="The figure: .pdf, .svg or .png.")
    ] = None,
    bench: Annotated[Path | None, typer.Option(metavar="FILE", help="Take the readings on this bench.")] = None,
    region: Annotated[
        list[str] | None, typer.Option(metavar="ROW,COLUMN", help="A middle, or 38:43,55:65. It can be repeated.")
    ] = None,
    count: Annotated[
        int | None, typer.Option(metavar="N", help="Regions to choose on a bench, if none is given.", show_default="3")
    ] = None,
    readings: Annotated[Path | None, typer.Option(metavar="FILE", help="Use readings that were saved.")] = None,
    spectrum: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="An exported spectrum, one for each --region.")
    ] = None,
    white: Annotated[str | None, typer.Option(metavar="FILE", help="The white target's counts.")] = None,
    dark: Annotated[list[str] | None, typer.Option(metavar="FILE", help="A dark, one for each exposure.")] = None,
    units: Annotated[Literal["reflectance", "percent"] | None, typer.Option(help="Of spectra with no --white.")] = None,
    wavelengths: console.Wavelengths = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep the readings.", show_default="beside the figure")
    ] = None,
    overwrite: console.Overwrite = False,
    as_json: console.Json = False,
) -> None:
    """Give the spectral angles between a cube and the spectrometer, and a figure."""
    import labapp

    if bench is not None and output is None and save is None:
        raise labapp.LabappError("Readings that are taken are kept. Name a figure with -o, or their file with --save.")
    with ExitStack() as stack:
        result = labapp.compare(
            cubes,
            output,
            bench=None if bench is None else stack.enter_context(labapp.open_bench(bench, console.ask, partly=True)),
            regions=region or (),
            count=count,
            readings=readings,
            spectra=spectrum or (),
            white=white,
            darks=dark or (),
            units=units,
            wavelengths=wavelengths,
            save=save,
            overwrite=overwrite,
            progress=stack.enter_context(console.show_progress()),
        )
    for note in result.notes:
        typer.echo(f"labapp: {note}", err=True)
    console.print_result(result.describe() | ({"notes": result.notes} if as_json else {}), as_json)
