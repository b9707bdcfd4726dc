"""Spectrometer readings of regions of a scene, and the file that keeps them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, model_validator

from calibration.truth.spectra import at_bands
from labapp.api import wrap_public_class
from labapp.errors import LabappError
from labapp.formats.json_files import JsonFile, read_json
from labapp.formats.output import PathLike

SPOT_CELLS = 5
"""The width of a region that is given by its middle."""
MAX_REGIONS = 24

Region = tuple[slice, slice]
"""Rows and columns of cells."""
RegionLike = Region | tuple[int, int] | str


@wrap_public_class
@dataclass(frozen=True, eq=False)
class RegionReading:
    rows: slice
    columns: slice
    wavelengths_nm: NDArray[np.floating]
    """The spectrometer's own, rising."""
    reflectance: NDArray[np.floating]
    """NaN where the white target gave no light."""
    simulated: bool = False
    notes: tuple[str, ...] = ()
    """What had to be assumed to arrive at reflectance."""

    def at_bands(self, bands_nm: NDArray[np.floating]) -> NDArray[np.floating]:
        """The reflectance as a cube with these bands would hold it; NaN in bands that the reading does not reach."""
        return at_bands(self.wavelengths_nm, self.reflectance, bands_nm)


def as_regions(given: Sequence[RegionLike], size: tuple[int, int] | None = None) -> list[Region]:
    """Each is a pair of slices, a middle `(row, column)`, or text: `40,60` or `38:43,55:65`. It must lie in `size`."""
    if len(given) > MAX_REGIONS:
        raise LabappError(f"{len(given)} regions are past the limit of {MAX_REGIONS}. Take fewer at a time.")
    regions = []
    for region in [given] if isinstance(given, str) else given:
        parts = _parsed(region) if isinstance(region, str) else region
        rows, columns = (_span(part, side) for part, side in zip(parts, size or (None, None), strict=True))
        for span, side in zip((rows, columns), size or (np.inf, np.inf), strict=True):
            if not 0 <= span.start < span.stop <= side:
                within = f" the {size[0]}x{size[1]} cells" if size else " the picture"
                raise LabappError(f"The region {region} is empty or not within{within}. Count rows and columns from 0.")
        regions.append((rows, columns))
    return regions


def spoken_region(rows: slice, columns: slice) -> str:
    return f"{rows.start}:{rows.stop},{columns.start}:{columns.stop}"


def _parsed(text: str) -> tuple[slice | int, slice | int]:
    span = r"(\d{1,6})(?:\s*:\s*(\d{1,6}))?"
    found = re.fullmatch(rf"[\s(\[]*{span}\s*[,; ]\s*{span}[\s)\]]*", text)
    if found is None:
        raise LabappError(
            f"Cannot read the region '{text}'. Give its middle as row,column (40,60), or its extent (38:43,55:65)."
        )
    rows, columns = (slice(int(found[n]), int(found[n + 1])) if found[n + 1] else int(found[n]) for n in (1, 3))
    return rows, columns


def _span(part: slice | int, side: int | None) -> slice:
    """A square around a middle near the edge is cut off there."""
    if isinstance(part, slice):
        return slice(int(part.start or 0), int((side or 0) if part.stop is None else part.stop))
    start, stop = int(part) - SPOT_CELLS // 2, int(part) + SPOT_CELLS // 2 + 1
    if part < 0 or (side is not None and part >= side):
        return slice(start, stop)
    return slice(max(start, 0), min(stop, side or stop))


class _StoredReading(BaseModel):
    rows: tuple[NonNegativeInt, NonNegativeInt]
    columns: tuple[NonNegativeInt, NonNegativeInt]
    simulated: bool = False
    notes: tuple[str, ...] = ()
    wavelengths_nm: list[FiniteFloat] = Field(min_length=2)
    reflectance: list[float | None]

    @model_validator(mode="after")
    def _is_a_spectrum(self) -> Self:
        if len(self.reflectance) != len(self.wavelengths_nm) or (np.diff(self.wavelengths_nm) <= 0).any():
            raise ValueError("one value for each rising wavelength")
        return self


class _ReadingsFile(JsonFile):
    format: str = "labapp-readings"
    format_version: int = 1
    readings: list[_StoredReading] = Field(min_length=1)


def write_readings(readings: Sequence[RegionReading], path: PathLike, overwrite: bool = False) -> None:
    stored = [
        _StoredReading(
            rows=(each.rows.start, each.rows.stop),
            columns=(each.columns.start, each.columns.stop),
            simulated=each.simulated,
            notes=each.notes,
            wavelengths_nm=each.wavelengths_nm.tolist(),
            reflectance=each.reflectance.tolist(),
        )
        for each in readings
    ]
    _ReadingsFile(readings=stored).write(path, overwrite)


def read_readings(path: PathLike) -> list[RegionReading]:
    """The readings that `compare` or `collect` saved."""
    return [
        RegionReading(
            slice(*each.rows),
            slice(*each.columns),
            np.array(each.wavelengths_nm),
            np.array(each.reflectance, float),
            each.simulated,
            each.notes,
        )
        for each in read_json(path, _ReadingsFile).readings
    ]
