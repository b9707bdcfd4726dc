"""`labapp frames plan` and `frames fit`: calibrating a bench that other software drives."""

from pathlib import Path
from typing import Annotated

import typer

from labapp.cli import console
from labapp.cli.calibrate import MaxModelError, print_calibration

app = typer.Typer(help="Calibrate a CASSI that other software drives, through a folder of pictures.")


@app.command()
def plan(
    size: Annotated[str, typer.Option(metavar="ROWSxCOLUMNS", help="The aperture's size in cells.")],
    output: console.OutputFolder,
    wavelengths: Annotated[str, typer.Option(metavar="NM", help="The bands, both ends included.")] = "400:700:10",
    filters: Annotated[
        str | None, typer.Option(metavar="NM", help="The only lines that the source has, such as 420,480,550,620,690.")
    ] = None,
    bandwidth_nm: Annotated[
        float, typer.Option(min=0, max=100, help="The source's FWHM, to fill the table with.")
    ] = 10,
    overwrite: console.Overwrite = False,
    as_json: console.Json = False,
) -> None:
    """Write the patterns to show, and frames.csv, which says in what light."""
    import labapp

    frames = labapp.plan_frames(
        size, wavelengths, output, filters=filters, bandwidth_nm=bandwidth_nm, overwrite=overwrite
    )
    to_do = "Save each row's frame of a white target under its name, correct the numbers, and run 'labapp frames fit'."
    console.print_result({"table": output / "frames.csv", "frames": frames, "next": to_do}, as_json)


@app.command()
def fit(
    folder: Annotated[Path, typer.Argument(help="The folder that 'frames plan' wrote, with the frames in it.")],
    output: console.Output,
    wavelengths: console.Wavelengths = None,
    max_model_error: MaxModelError = None,
    overwrite: console.Overwrite = False,
    as_json: console.Json = False,
) -> None:
    """Fit the filled-in folder."""
    import labapp

    with console.show_progress() as progress:
        calibration = labapp.fit_frames(
            folder,
            output,
            wavelengths=wavelengths,
            max_model_error=max_model_error,
            overwrite=overwrite,
            progress=progress,
        )
    print_calibration(calibration, as_json)
