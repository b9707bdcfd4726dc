"""`labapp collect`: snapshots of several scenes, with their truth."""

from pathlib import Path
from typing import Annotated

import typer

from labapp.cli import console


def collect(
    bench_file: Annotated[Path, typer.Argument(help="The bench's TOML file.")],
    apertures: Annotated[
        str, typer.Option(metavar="FILE", help="A file or folder of apertures, hadamard:N or random:N.")
    ],
    output: console.OutputFolder,
    calibration: Annotated[Path | None, typer.Option(metavar="FILE", help="The bench's; labels need none.")] = None,
    scenes: Annotated[int | None, typer.Option(metavar="N", help="How many scenes to add.")] = None,
    labels: Annotated[
        str | None, typer.Option(metavar="LIST", help="For a classifier: 3,1,4 or a file. Each is one scene.")
    ] = None,
    reference: Annotated[bool, typer.Option(help="Take a slit scan or a full Hadamard set of each scene.")] = True,
    readings: Annotated[int, typer.Option(metavar="N", help="Read N even regions with the spectrometer.")] = 0,
    region: Annotated[
        list[str] | None, typer.Option(metavar="ROW,COLUMN", help="Read this region instead. It can be repeated.")
    ] = None,
    scan_averages: Annotated[
        int | None,
        typer.Option(metavar="N", help="Frames for each pattern of a reference.", show_default="4 for slits"),
    ] = None,
    seed: Annotated[int, typer.Option(help="Draws the apertures of random:N.")] = 0,
    as_json: console.Json = False,
) -> None:
    """Capture scenes together with their truth, for fine-tuning. Run it again to add scenes, or to finish."""
    import labapp

    fitted, config = (
        None if calibration is None else labapp.read_calibration(calibration),
        labapp.read_bench(bench_file),
    )
    config = config.with_sensor(fitted.header.sensor if fitted else None)
    with labapp.open_bench(config, console.ask, partly=True) as bench, console.show_progress() as progress:
        result = labapp.collect(
            bench,
            apertures,
            output,
            calibration=fitted,
            scenes=scenes,
            labels=labels,
            reference=reference,
            readings=readings,
            regions=region or (),
            scan_averages=scan_averages,
            seed=seed,
            progress=progress,
        )
    for note in result.notes:
        typer.echo(f"labapp: {note}", err=True)
    summary = {"folder": output, "added": result.added} | result.collection.describe()
    console.print_result(summary | ({"notes": result.notes} if as_json else {}), as_json)
