"""`labapp predict` and `export`: arrays for other programs."""

from pathlib import Path
from typing import Annotated

import typer

from labapp.cli import console


def predict(
    calibration: Annotated[Path, typer.Argument(help="The bench's calibration.")],
    apertures: Annotated[str, typer.Option(metavar="FILE", help="A file or folder of apertures.")],
    wavelength: Annotated[float, typer.Option(metavar="NM", help="Of the light.")],
    output: console.Output,
    overwrite: console.Overwrite = False,
    as_json: console.Json = False,
) -> None:
    """Work out the camera's frames of a white target, less the dark."""
    import labapp

    frames = labapp.predict(calibration, apertures, wavelength, output, overwrite=overwrite)
    console.print_result({"frames": output, "shape": frames.shape}, as_json)


def export(
    source: Annotated[
        str, typer.Argument(metavar="INPUT", help="A cube, frames, apertures, a design, a run or a calibration.")
    ],
    output: console.Output,
    form: Annotated[
        str | None,
        typer.Option("--as", metavar="FORM", help="cube, frames or apertures; for a calibration, matrix or mask-cube."),
    ] = None,
    apertures: Annotated[
        str | None, typer.Option(metavar="FILE", help="For a calibration: apertures, or a run.")
    ] = None,
    calibration: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For a run: bring its frames to the operator's grid.")
    ] = None,
    shutter: Annotated[
        str | None, typer.Option(metavar="PATH", help="With a calibration: a TMCA design or its shutter.")
    ] = None,
    wavelengths: console.Wavelengths = None,
    overwrite: console.Overwrite = False,
    as_json: console.Json = False,
) -> None:
    """Write a cube, apertures, a run's readings or the calibrated operator for MATLAB and other programs."""
    import labapp

    written = labapp.export(
        source,
        output,
        form=form,
        apertures=apertures,
        calibration=calibration,
        shutter=shutter,
        wavelengths=wavelengths,
        overwrite=overwrite,
    )
    console.print_result({"file": output} | written, as_json)
