"""`labapp design` and `labapp evaluate`: learning apertures with their decoder, and scoring them."""

from pathlib import Path
from typing import Annotated

import typer

from labapp.cli import console

_RECIPES = "cassi, cassi-colored, cassi-decoder, spc-image, spc-digits, tmca, doe-spectral, depth-segmentation"
_Changes = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the recipe. May be repeated.")
]


def design(
    recipe: Annotated[str, typer.Argument(help=f"{_RECIPES}, or a TOML file.")],
    output: console.OutputFolder,
    data: console.Data = None,
    changes: _Changes = None,
    steps: Annotated[int | None, typer.Option(help="Short for --set steps=N.")] = None,
    minutes: Annotated[float | None, typer.Option(help="Short for --set minutes=N.")] = None,
    calibration: Annotated[Path | None, typer.Option(metavar="FILE", help="Design for this bench.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with an interrupted design.")] = False,
    overwrite: console.Overwrite = False,
    as_json: console.Json = False,
) -> None:
    """Learn apertures and their decoder end to end."""
    import labapp
    from labapp.recipes import parse_changes
    from labapp.workflows.training import is_first_process

    budget = {"steps": steps, "minutes": minutes}
    with console.show_progress() as progress:
        result = labapp.design(
            recipe,
            output,
            data=data,
            calibration=calibration,
            changes=parse_changes(changes or []) | {key: value for key, value in budget.items() if value is not None},
            resume=resume,
            overwrite=overwrite,
            progress=progress,
        )
    if is_first_process():
        described = {
            "folder": result.folder,
            "report": result.report,
            "simulated": True,
            **result.scores,
            **result.facts,
        }
        cost = {"quantising_cost": result.quantising_cost, "steps": result.steps, "seconds": result.seconds}
        console.print_result(described | cost, as_json)


def evaluate(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A design's folder.")],
    data: console.Data = None,
    changes: _Changes = None,
    calibration: Annotated[Path | None, typer.Option(metavar="FILE", help="Score it on this bench.")] = None,
    as_json: console.Json = False,
) -> None:
    """Score a design on other data, in simulation."""
    import labapp
    from labapp.recipes import parse_changes

    with console.show_progress() as progress:
        result = labapp.evaluate(
            folder, data, calibration=calibration, changes=parse_changes(changes or []), progress=progress
        )
    if seen := result.seen_in_training:
        typer.echo(f"labapp: The design has seen {len(seen)} of these files, so the scores flatter it.", err=True)
    described = {"simulated": True, "files": len(result.files), "seen_in_training": seen}
    console.print_result(result.scores | described, as_json)
