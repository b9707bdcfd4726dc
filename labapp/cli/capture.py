"""`labapp capture`: show apertures and store the readings in a run."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from labapp.cli import console

FROM_FILE = "from the bench file"


def capture(
    bench_file: Annotated[Path, typer.Argument(help="The bench's TOML file.")],
    output: console.Output,
    apertures: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A file or folder of apertures, hadamard, hadamard:N or random:N."),
    ] = None,
    seed: Annotated[int, typer.Option(help="Draws the apertures of random:N.")] = 0,
    exposure_ms: Annotated[float | None, typer.Option(show_default=f"{FROM_FILE}, or automatic")] = None,
    averages: Annotated[int | None, typer.Option(help="Frames for each pattern.", show_default=FROM_FILE)] = None,
    darks: Annotated[int | None, typer.Option(help="Dark frames.", show_default=FROM_FILE)] = None,
    sensor: Annotated[
        Literal["camera", "spectrometer", "detector"] | None, typer.Option(show_default=FROM_FILE)
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Finish the interrupted run at --output.")] = False,
    overwrite: console.Overwrite = False,
    as_json: console.Json = False,
) -> None:
    """Show apertures on the DMD and store what the sensor reads."""
    import labapp

    with labapp.open_bench(bench_file, console.ask, partly=True) as bench, console.show_progress() as progress:
        run = labapp.capture(
            bench,
            apertures,
            output,
            exposure_ms=exposure_ms,
            averages=averages,
            darks=darks,
            sensor=sensor,
            seed=seed,
            resume=resume,
            overwrite=overwrite,
            progress=progress,
        )
        result = {"run": output} | run.describe()
    if result["saturated_frames"]:
        typer.echo(f"labapp: {result['saturated_frames']} frames are saturated. Shorten the exposure.", err=True)
    console.print_result(result, as_json)
