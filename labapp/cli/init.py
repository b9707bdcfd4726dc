"""`labapp init`: write a bench file."""

from pathlib import Path
from typing import Annotated

import typer

from labapp.cli import console


def init(
    template: Annotated[str, typer.Argument(help="sim-cassi, sim-spc, paper-cassi or paper-spc.")],
    output: console.Output = Path("bench.toml"),
    size: Annotated[str | None, typer.Option(metavar="ROWSxCOLUMNS", help="The aperture's size in cells.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Draws the simulated bench.")] = 0,
    overwrite: console.Overwrite = False,
    as_json: console.Json = False,
) -> None:
    """Write a commented bench file from a template."""
    import labapp

    labapp.init(template, output, size=size, seed=seed, overwrite=overwrite)
    console.print_result({"bench": output, "template": template}, as_json)
