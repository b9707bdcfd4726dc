"""`labapp info`."""

from typing import Annotated

import typer

from labapp.cli import console


def info(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A file or folder. FILE:NAME chooses a variable.")],
    as_json: console.Json = False,
) -> None:
    """Describe any file or folder that labapp reads."""
    from labapp.workflows.info import info

    console.print_result(info(file), as_json)
