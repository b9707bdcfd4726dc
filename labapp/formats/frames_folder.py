"""A calibration sweep as a folder of pictures and a table, for a bench that other software drives."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibration.fitting.sweep import Exposure, Light, Line, Step
from labapp.errors import LabappError
from labapp.formats.arrays import TEXT_SUFFIXES, files_in
from labapp.formats.json_files import JsonFile, read_json
from labapp.formats.output import check_output, written_aside
from labapp.formats.pictures import write_png
from labapp.formats.stacks import read_apertures, read_frames
from labapp.formats.tables import Row, find_column, read_table
from labapp.formats.wavelengths import RANGE_NM, rising_wavelengths

TABLE = "frames.csv"
NOTES = "plan.json"
COLUMNS = ("pattern", "frame", "wavelength_nm", "bandwidth_nm", "exposure_ms", "source_power")
MAX_ROWS = 400

_GUESSED_EXPOSURE_MS = 100
_SAME_LINE_NM = 0.3


class _Notes(JsonFile):
    format: str = "labapp-frames"
    format_version: int = 1
    wavelengths_nm: list[float]


def write_plan(
    folder: Path, steps: Sequence[Step], bands_nm: NDArray[np.float64], bandwidth_nm: float, overwrite: bool
) -> None:
    names = [f"{number:02}" for number in range(1, len(steps) + 1)]
    for name in [TABLE, NOTES, *(f"patterns/{name}.png" for name in names)]:
        check_output(folder / name, overwrite)
    if taken := next((folder / "frames").glob("*"), None):
        raise LabappError(
            f"{taken} belongs to an earlier plan, and would not match the new one. Choose another folder."
        )
    for name, step in zip(names, steps, strict=True):
        write_png(step.pattern.astype(np.uint8) * np.uint8(255), folder / "patterns" / f"{name}.png", overwrite)
    (folder / "frames").mkdir(exist_ok=True)
    _Notes(wavelengths_nm=bands_nm.tolist()).write(folder / NOTES, overwrite)
    with written_aside(folder / TABLE, overwrite) as temporary, temporary.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(COLUMNS)
        for name, step in zip(names, steps, strict=True):
            light = {"white": ("white", ""), "dark": ("", "")}.get(str(step.light))
            line = light or (f"{step.light:g}", f"{bandwidth_nm:g}")
            table.writerow([f"patterns/{name}.png", f"frames/{name}.tif", *line, _GUESSED_EXPOSURE_MS, 1])


def read_bands(folder: Path) -> NDArray[np.float64]:
    if not (folder / NOTES).is_file():
        raise LabappError(f"{folder / NOTES} is missing. Name the bands with --wavelengths.")
    return rising_wavelengths(read_json(folder / NOTES, _Notes).wavelengths_nm)


def find_table(path: Path) -> Path | None:
    """The table of the sweep that `path` belongs to, as its folder, its notes or the table itself."""
    if path.is_dir() or path.name == NOTES:
        tables = files_in(path if path.is_dir() else path.parent, [".csv"])
        return next((table for table in tables if table.name.lower() == TABLE), None)
    is_text = path.is_file() and path.suffix.lower() in TEXT_SUFFIXES
    return path if is_text and (path.name.lower() == TABLE or find_column(path, ["pattern"])) else None


def describe(table: Path) -> dict[str, Any]:
    """What the table plans, and which frames are still to be taken. It opens no picture."""
    rows = _read_rows(table)
    lights = [_light(row) for row in rows]
    missing = [row.cells["frame"] for row in rows if _find_file(table.parent, row, "frame") is None]
    return {
        "kind": "calibration sweep",
        "frames_total": len(rows),
        "frames_done": len(rows) - len(missing),
        "next_frame": next(iter(missing), None),
        "white_frames": lights.count("white"),
        "dark_frames": lights.count("dark"),
        "lines_nm": sorted({light.wavelength_nm for light in lights if isinstance(light, Line)}),
        "exposures_ms": sorted({_positive(row, "exposure_ms") for row in rows}),
        "wavelengths_nm": read_bands(table.parent).tolist() if table.with_name(NOTES).is_file() else None,
    }


def read_exposures(source: Path) -> list[Exposure]:
    """`source` is the folder, or its table."""
    if (table := find_table(source)) is None:
        raise LabappError(f"There is no {TABLE} in {source}. Give the folder that 'labapp frames plan' wrote.")
    rows = _read_rows(table)
    files = [(_named_file(table.parent, row, "pattern"), _named_file(table.parent, row, "frame")) for row in rows]
    exposures: list[Exposure] = []
    for row, (pattern_file, frame_file) in zip(rows, files, strict=True):
        size, shape = (exposures[0].pattern.shape, exposures[0].frame.shape) if exposures else (None, None)
        patterns, frames = read_apertures(pattern_file, size), read_frames(frame_file, shape)
        if patterns.dtype != np.bool_ or len(patterns) != 1:
            raise LabappError(f"{pattern_file} is not one black-and-white picture. Use the plan's own patterns.")
        if len(frames) != 1:
            raise LabappError(f"{frame_file} holds {len(frames)} pictures. Save one frame in each file.")
        power = _positive(row, "source_power") if row.cells["source_power"] and _light(row) != "dark" else 1.0
        exposures.append(
            Exposure(_as_before(_light(row), exposures), patterns[0], frames[0], _positive(row, "exposure_ms"), power)
        )
    return exposures


def _read_rows(table: Path) -> list[Row]:
    rows = read_table(table, [*COLUMNS[:3], "exposure_ms"], optional=["bandwidth_nm", "source_power"])
    rows = [row for row in rows if row.cells["frame"]]
    if not 0 < len(rows) <= MAX_ROWS:
        raise LabappError(f"{table} names {len(rows)} frames. Keep the plan's rows, and at most {MAX_ROWS}.")
    return rows


def _as_before(light: Light, exposures: list[Exposure]) -> Light:
    """Readings of one setting of the source differ in their last digits."""
    for earlier in (exposure.light for exposure in exposures):
        if (
            isinstance(light, Line)
            and isinstance(earlier, Line)
            and abs(light.wavelength_nm - earlier.wavelength_nm) < _SAME_LINE_NM
        ):
            return earlier
    return light


def _named_file(folder: Path, row: Row, column: str) -> Path:
    if (found := _find_file(folder, row, column)) is None:
        raise LabappError(
            f"{row.place}: the {column} {folder / row.cells[column]} is missing. Save it under that name."
        )
    return found


def _find_file(folder: Path, row: Row, column: str) -> Path | None:
    named = folder / row.cells[column].replace("\\", "/")
    if named.is_file():
        return named
    # Cameras' programs choose the letter case, and between .tif and .tiff, by themselves.
    alike = [path for path in named.parent.glob("*") if path.name.lower().rstrip("f") == named.name.lower().rstrip("f")]
    return alike[0] if len(alike) == 1 else None


def _light(row: Row) -> Light:
    written = row.cells["wavelength_nm"].casefold()
    if written in ("", "dark", "off"):
        return "dark"
    if written == "white":
        return "white"
    wavelength_nm = row.number("wavelength_nm")
    if not RANGE_NM[0] <= wavelength_nm <= RANGE_NM[1]:
        raise LabappError(f"{row.place}: {wavelength_nm:g} is no wavelength in nm. Give nanometres, white, or nothing.")
    if not row.cells["bandwidth_nm"] or not 0 <= row.number("bandwidth_nm") <= 100:
        raise LabappError(f"{row.place}: give the line's bandwidth_nm (its FWHM), from 0 for a laser to 100.")
    return Line(wavelength_nm, row.number("bandwidth_nm"))


def _positive(row: Row, column: str) -> float:
    if not row.cells[column] or not 0 < row.number(column) < np.inf:
        raise LabappError(f"{row.place}: {column} must be a number above 0, not '{row.cells[column]}'.")
    return row.number(column)
