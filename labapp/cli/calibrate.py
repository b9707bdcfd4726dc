"""`labapp calibrate`, `check` and `scan`: the verbs that work with the white target."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from labapp.cli import console

if TYPE_CHECKING:
    from labapp import Bench, Calibration

BenchFile = Annotated[Path, typer.Argument(help="The bench's TOML file.")]
Sensor = Annotated[
    Literal["camera", "spectrometer", "detector"] | None,
    typer.Option(help="What a single-pixel camera reads with.", show_default="from the bench file"),
]
MaxModelError = Annotated[
    float | None,
    typer.Option(metavar="FRACTION", help="A CASSI's largest held-out error beyond the noise.", show_default="0.018"),
]


def _open(bench_file: Path, sensor: str | None) -> Bench:
    import labapp

    return labapp.open_bench(labapp.read_bench(bench_file).with_sensor(sensor), console.ask)


def calibrate(
    bench_file: Annotated[Path, typer.Argument(help="The bench's TOML file, or a .sweep.h5 to fit again.")],
    output: console.Output,
    wavelengths: console.Wavelengths = None,
    sensor: Sensor = None,
    max_model_error: MaxModelError = None,
    resume: Annotated[bool, typer.Option("--resume", help="Finish the interrupted sweep of this output.")] = False,
    overwrite: console.Overwrite = False,
    as_json: console.Json = False,
) -> None:
    """Capture a short sweep of a white target, and fit a model that holds for any aperture."""
    import labapp
    from labapp.formats.hdf5 import is_hdf5

    is_sweep = is_hdf5(bench_file)
    if is_sweep and sensor is not None:
        raise labapp.LabappError("A sweep knows its own sensor. Leave out --sensor.")
    source: AbstractContextManager[Bench | Path] = nullcontext(bench_file) if is_sweep else _open(bench_file, sensor)
    with source as bench, console.show_progress() as progress:
        calibration = labapp.calibrate(
            bench,
            output,
            wavelengths=wavelengths,
            max_model_error=max_model_error,
            resume=resume,
            overwrite=overwrite,
            progress=progress,
        )
    print_calibration(calibration, as_json)


def print_calibration(calibration: Calibration, as_json: bool) -> None:
    files = {"calibration": calibration.path, "report": calibration.report_path}
    console.print_result(files | calibration.describe(), as_json)


def check(
    bench_file: BenchFile,
    calibration: Annotated[Path, typer.Option(metavar="FILE", help="The calibration to check.")],
    update: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a calibration that follows a drift or a changed lamp.")
    ] = None,
    overwrite: console.Overwrite = False,
    as_json: console.Json = False,
) -> None:
    """Say from a few frames whether a calibration still holds."""
    import labapp

    fitted = labapp.read_calibration(calibration)
    with _open(bench_file, fitted.header.sensor) as bench, console.show_progress() as progress:
        result = labapp.check(bench, fitted, update=update, overwrite=overwrite, progress=progress)
    console.print_result({key: value for key, value in asdict(result).items() if as_json or value is not None}, as_json)
    if not result.ok:
        typer.echo(f"labapp: {result.verdict}", err=True)
        raise typer.Exit(1)


def scan(
    bench_file: BenchFile,
    apertures: Annotated[str, typer.Option(metavar="FILE", help="A file or folder of apertures.")],
    output: console.Output,
    overwrite: console.Overwrite = False,
    as_json: console.Json = False,
) -> None:
    """Capture a conventional mask cube: every aperture at every band."""
    import labapp

    with labapp.open_bench(bench_file, console.ask) as bench, console.show_progress() as progress:
        run = labapp.scan_masks(bench, apertures, output, overwrite=overwrite, progress=progress)
    console.print_result({"run": output, "frames": run.frames_done, "simulated": run.simulated}, as_json)
