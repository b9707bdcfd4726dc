"""`labapp finetune`: adapting a decoder to a bench."""

from pathlib import Path
from typing import Annotated

import typer

from labapp.cli import console


def finetune(
    output: console.Output,
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="Runs, collections, or plain snapshots.")
    ] = None,
    calibration: Annotated[Path | None, typer.Option(metavar="FILE", help="The bench's calibration.")] = None,
    decoder: Annotated[str, typer.Option(help="To start from: learned, a file or a design's folder.")] = "learned",
    data: console.Data = None,
    apertures: Annotated[
        str | None, typer.Option(metavar="FILE", help="Those to be used, or that plain frames were taken with.")
    ] = None,
    shutter: Annotated[
        str | None, typer.Option(metavar="DIR", help="A TMCA design, or its shutter.", show_default="the decoder's")
    ] = None,
    mask: console.Mask = None,
    step: console.Step = None,
    bands: console.Bands = None,
    wavelengths: console.Wavelengths = None,
    minutes: Annotated[float, typer.Option(help="For all of it.")] = 5.0,
    steps: Annotated[int | None, typer.Option(help="Stop after so many, which makes it repeatable.")] = None,
    seed: int = 0,
    resume: Annotated[bool, typer.Option("--resume", help="Go on after an interruption.")] = False,
    overwrite: console.Overwrite = False,
    as_json: console.Json = False,
) -> None:
    """Tune a decoder to a bench: from its calibration alone, from snapshots, or from what 'collect' took."""
    import labapp
    from labapp.workflows.training import is_first_process

    with console.show_progress() as progress:
        result = labapp.finetune(
            runs or [],
            output,
            calibration=calibration,
            decoder=decoder,
            data=data,
            apertures=apertures,
            shutter=shutter,
            mask=mask,
            step=step,
            bands=bands,
            wavelengths=wavelengths,
            minutes=minutes,
            steps=steps,
            seed=seed,
            resume=resume,
            overwrite=overwrite,
            progress=progress,
        )
    if not is_first_process():
        return
    if not result.is_better:
        typer.echo("labapp: Tuning did no better, so the file holds the decoder that it started from.", err=True)
    for note in result.notes:
        typer.echo(f"labapp: {note}", err=True)
    facts = {name: value for name, value in vars(result).items() if name not in ("pictures", "curves")}
    shown = {name: value for name, value in facts.items() if name != "notes" and value is not None}
    console.print_result(facts if as_json else shown, as_json)
