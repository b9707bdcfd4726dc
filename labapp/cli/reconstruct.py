"""`labapp reconstruct`: from measurements to a cube and its picture, or from a folder of runs to a folder of those."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from labapp.cli import console
from labapp.errors import QualityError

if TYPE_CHECKING:
    from labapp import Batch, Reconstruction

_MOST_NAMED = 10


def reconstruct(
    source: Annotated[
        str, typer.Argument(metavar="INPUT", help="A run, a folder of runs, or a file or folder of frames.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="PATH", help="The cube; for a folder of runs, a folder.")
    ],
    calibration: Annotated[Path | None, typer.Option(metavar="FILE", help="The bench's calibration.")] = None,
    apertures: Annotated[str | None, typer.Option(metavar="FILE", help="What plain frames were taken with.")] = None,
    exposure_ms: Annotated[float | None, typer.Option(help="Of plain frames.", show_default="their metadata")] = None,
    mask: console.Mask = None,
    step: console.Step = None,
    bands: console.Bands = None,
    wavelengths: console.Wavelengths = None,
    shutter: Annotated[
        str | None, typer.Option(metavar="DIR", help="A TMCA design, or its shutter.", show_default="the decoder's")
    ] = None,
    decoder: Annotated[
        str, typer.Option(help="auto, learned, tv, minimum-norm, or a file or a design's folder.")
    ] = "auto",
    smoothing: Annotated[float, typer.Option(help="For TV: above 1 for a calmer cube, below for a sharper.")] = 1.0,
    find_drift: Annotated[
        bool, typer.Option(help="Estimate and correct the shift and rotation of a CASSI's mask.")
    ] = True,
    force: Annotated[
        bool, typer.Option("--force", help="Write a cube that fails the quality gate, marked as doubtful.")
    ] = False,
    cube_format: Annotated[
        Literal["npz", "mat", "tif", "hdr"] | None,
        typer.Option("--format", help="Of the cubes of a folder of runs.", show_default="npz"),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the cube; of a folder's cubes, those that are out of date.")
    ] = False,
    as_json: console.Json = False,
) -> None:
    """Turn a run, a folder of runs or snapshots into cubes (.npz, .mat, .tif or .hdr) and true-colour PNGs."""
    import labapp
    from labapp.workflows.batch import is_batch
    from labapp.workflows.reconstruct.sources import refuse

    of_frames: dict[str, Any] = {"apertures": apertures, "exposure_ms": exposure_ms, "step": step, "bands": bands}
    options: dict[str, Any] = {
        "calibration": calibration,
        "mask": mask,
        "wavelengths": wavelengths,
        "shutter": shutter,
        "decoder": decoder,
        "smoothing": smoothing,
        "find_drift": find_drift,
        "force": force,
        "overwrite": overwrite,
    }
    if is_batch(source, output, has_optics_of_frames=bool(apertures or (mask and not calibration))):
        refuse("a folder of runs, as INPUT is taken to be when -o is a folder", **of_frames)
        with console.show_progress() as progress:
            batch = labapp.reconstruct_folder(
                source, output, **options, cube_format=cube_format or "npz", progress=progress
            )
        _print_batch(batch, output, as_json)
    else:
        refuse("one cube, whose name gives its format", format=cube_format)
        with console.show_progress() as progress:
            try:
                result = labapp.reconstruct(source, output, **options, **of_frames, progress=progress)
            except QualityError as error:
                error.add_note("No cube was written; --force writes it, marked as doubtful.")
                raise
        _print_cube(result, output, as_json)


def _print_cube(result: Reconstruction, output: Path, as_json: bool) -> None:
    cube = result.cube
    described = {
        "cube": output,
        "picture": result.picture,
        "shape": (*cube.data.shape[1:], len(cube.data)),
        "units": cube.units or "as the input",
        "simulated": cube.simulated,
        "decoder": result.decoder,
        **({"note": result.note} if result.note else {}),
        "seconds": result.seconds,
        "residual": result.residual,
        **result.assessment.describe(),
    }
    for remark in filter(None, [result.note, result.doubt]):
        typer.echo(f"labapp: {remark}", err=True)
    console.print_result(described | ({"drift": asdict(result.drift)} if result.drift else {}), as_json)


def _print_batch(batch: Batch, output: Path, as_json: bool) -> None:
    from labapp.workflows.training import is_first_process

    if not is_first_process():  # It must not fail either, or torchrun would end the first before that has reported.
        return
    receipts = {each.name: each.receipt for each in batch.outcomes if each.receipt}
    doubts = {name: receipt.doubt for name, receipt in receipts.items() if receipt.doubt}
    notes = {name: receipt.note for name, receipt in receipts.items() if receipt.note}
    listed = {state: batch.names(state) for state in ("made", "skipped", "ignored")}
    described: dict[str, Any] = {state: names if as_json else len(names) for state, names in listed.items()}
    console.print_result({"folder": output, **described, "doubtful": list(doubts), "failed": batch.errors}, as_json)
    for remarks, also in (notes, "The same for"), (doubts, "Also doubtful:"), (batch.errors, "Also failed:"):
        if remarks:
            first, *others = remarks
            named = ", ".join(others[:_MOST_NAMED]) + f" and {len(others) - _MOST_NAMED} more" * (
                len(others) > _MOST_NAMED
            )
            typer.echo(f"labapp: {first}: {remarks[first]}" + f" {also} {named}." * bool(others), err=True)
    if batch.errors:
        raise typer.Exit(1)
