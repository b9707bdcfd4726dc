"""`labapp classify`: the class of what a single-pixel camera saw."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from labapp.cli import console

if TYPE_CHECKING:
    from labapp import Classification


def classify(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, folders of runs, or collections.")],
    decoder: Annotated[Path, typer.Option(metavar="PATH", help="A classifier's file, or its design's folder.")],
    calibration: Annotated[Path | None, typer.Option(metavar="FILE", help="The bench's calibration.")] = None,
    as_json: console.Json = False,
) -> None:
    """Tell the class of what a single-pixel camera saw, such as a digit, straight from its readings."""
    import labapp

    examples, fitted = labapp.read_examples(runs), calibration and labapp.read_calibration(calibration)
    trained = labapp.read_decoder(decoder)
    found: list[Classification] = []
    with console.show_progress() as progress:
        for example in examples:
            progress(labapp.Progress("Classifying", len(found), len(examples)))
            found.append(labapp.classify(example.run, trained, fitted))
    pairs = list(zip(examples, found, strict=True))
    result: dict[str, Any] = {"simulated": any(each.simulated for each in found)}
    if are_right := [each.label == example.label for example, each in pairs if example.label is not None]:
        result["accuracy"] = sum(are_right) / len(are_right)
    if as_json:
        rows = [{"run": e.run.path, "label": each.label, "probabilities": each.probabilities} for e, each in pairs]
        result |= {"runs": rows} | (rows[0] if len(rows) == 1 else {})
    else:
        result = {str(e.run.path): _spoken(each) for e, each in pairs} | result
    console.print_result(result, as_json)


def _spoken(found: Classification) -> str:
    return f"class {found.label}, with a probability of {found.probabilities.max():.1%}"
