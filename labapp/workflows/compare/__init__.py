"""Checking a cube against the spectrometer. Taking, loading, comparing and drawing can each be called alone."""

import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from numpy.typing import ArrayLike

from labapp.bench import Bench
from labapp.errors import LabappError
from labapp.formats.cubes import Cube, read_cube
from labapp.formats.output import PathLike, check_output, check_suffix
from labapp.formats.readings import RegionLike, RegionReading, read_readings, write_readings
from labapp.formats.wavelengths import as_wavelengths
from labapp.progress import OnProgress, reporter
from labapp.workflows.compare.loading import Files, Units, load_readings
from labapp.workflows.compare.scoring import Comparison, compare_readings, shared_axes
from labapp.workflows.compare.taking import choose_regions, take_readings

__all__ = ["Comparison", "choose_regions", "compare", "compare_readings", "load_readings", "take_readings"]

Cubes = Cube | PathLike | Sequence[Cube | PathLike] | Mapping[str, Cube | PathLike]


def compare(
    cubes: Cubes,
    output: PathLike | None = None,
    *,
    bench: Bench | None = None,
    regions: Sequence[RegionLike] = (),
    count: int | None = None,
    readings: PathLike | Sequence[RegionReading] | None = None,
    spectra: Files = (),
    white: PathLike | None = None,
    darks: Files = (),
    units: Units | None = None,
    wavelengths: str | ArrayLike | None = None,
    save: PathLike | None = None,
    overwrite: bool = False,
    progress: OnProgress | None = None,
    cancel: threading.Event | None = None,
) -> Comparison:
    """Give the spectral angles between one or more cubes and the spectrometer, and draw the figure `output`.

    The spectrometer's side comes from one of:

    - `bench`, which reads `regions`, or `count` (three) that it chooses, and saves them as `save` or beside the figure;
    - `readings` that were saved so;
    - `spectra`, one exported file for each of `regions`: see `load_readings`.
    """
    if (bench is not None) + (readings is not None) + bool(spectra) != 1:
        raise LabappError("Give one source of readings: --bench to take them, --readings, or --spectrum files.")
    if not spectra and (white or darks or units):
        raise LabappError("--white, --dark and --units describe --spectrum files. Leave them out.")
    if readings is not None and regions:
        raise LabappError("Saved readings know their own regions. Leave out --region.")
    if output is not None:
        from labapp.reports.comparison import FIGURE_SUFFIXES, write_comparison

        check_suffix(output, FIGURE_SUFFIXES, "a figure")
        check_output(output, overwrite)
        if bench is not None and save is None:
            save = Path(output).with_suffix(".readings.json")
    if save is not None:
        check_suffix(save, [".json"], "readings")
        check_output(save, overwrite)
    reporter("Comparing", progress, cancel)(0, 1)
    named = _named(cubes, wavelengths)
    _, size = shared_axes(named)

    if bench is not None:
        if size != (cells := bench.config.aperture.size):
            raise LabappError(
                f"The cube has {size[0]}x{size[1]} cells, and the bench {cells[0]}x{cells[1]}. Give one of its cubes."
            )
        places = regions or choose_regions(next(iter(named.values())), count)
        readings = take_readings(bench, places, progress=progress, cancel=cancel)
    elif readings is None:
        readings = load_readings(spectra, regions, white=white, darks=darks, units=units, size=size)
    elif isinstance(readings, str | os.PathLike):
        readings = read_readings(readings)
    if save is not None:
        write_readings(readings, save, overwrite)
    comparison = compare_readings(named, readings)
    if output is not None:
        write_comparison(comparison, output, overwrite)
    figure, readings_file = (None if path is None else Path(path) for path in (output, save))
    return replace(comparison, figure=figure, readings_file=readings_file)


def _named(cubes: Cubes, wavelengths: str | ArrayLike | None) -> dict[str, Cube]:
    if not isinstance(cubes, Mapping):
        listed = [cubes] if isinstance(cubes, Cube | str | os.PathLike) else list(cubes)
        names = ["cube" if isinstance(cube, Cube) else Path(cube).stem for cube in listed]
        names = [f"{name} {n}" if names.count(name) > 1 else name for n, name in enumerate(names, 1)]
        cubes = dict(zip(names, listed, strict=True))
    named = {name: cube if isinstance(cube, Cube) else read_cube(cube) for name, cube in cubes.items()}
    if wavelengths is None:
        return named
    return {name: replace(cube, wavelengths_nm=as_wavelengths(wavelengths)) for name, cube in named.items()}
