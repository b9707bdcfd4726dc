"""`labapp demo`: the whole loop on a simulated bench."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Annotated, Literal

import typer

from labapp.cli import console


@contextmanager
def _without_advice() -> Iterator[None]:
    """Each step's note says how to resume it, and a demo is simply run again."""
    try:
        yield
    except BaseException as error:
        vars(error).pop("__notes__", None)
        raise


def demo(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.", show_default="demo")
    ] = None,
    system: Annotated[Literal["cassi", "spc"], typer.Option(help="A CASSI, or a single-pixel camera.")] = "cassi",
    seed: Annotated[int, typer.Option(min=0, help="Draws the bench.")] = 0,
    scene: Annotated[str, typer.Option(help="A made-up scene's name, or a cube file.")] = "textured-objects",
    shots: Annotated[int | None, typer.Option(min=1, help="Apertures to capture.", show_default="1, or 512")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Of the design.", show_default="80, or 240")] = None,
    overwrite: console.Overwrite = False,
    as_json: console.Json = False,
) -> None:
    """Run the whole loop on a simulated bench, and write a page of pictures."""
    import labapp

    names = (Path("demo" if number == 1 else f"demo-{number}") for number in count(1))
    output = output or next(name for name in names if overwrite or not name.exists())
    with console.show_progress() as progress, _without_advice():
        result = labapp.demo(
            output,
            system=system,
            seed=seed,
            scene=scene,
            shots=shots,
            steps=steps,
            overwrite=overwrite,
            progress=progress,
        )
    console.print_result({"simulated": True} | asdict(result), as_json)
