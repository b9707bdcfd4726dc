"""Cubes beside the spectrometer's readings, in the same bands and units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np

from calibration.metrics import best_scale, sam_rad
from calibration.model import Array
from labapp.errors import LabappError
from labapp.formats.cubes import Cube
from labapp.formats.readings import RegionReading, as_regions, spoken_region

_LEAST_BANDS = 3
_MOST_REFLECTANCE = 3.0


@dataclass(frozen=True, eq=False)
class RegionComparison:
    name: str
    reading: RegionReading
    measured: Array
    """The spectrometer's reflectance in the cubes' bands; NaN in those that it does not reach."""
    spectra: dict[str, Array]
    """Each cube's mean over the region. That of a cube in other units is scaled to the spectrometer's."""
    angles_rad: dict[str, float]

    @property
    def sam_rad(self) -> float:
        """Of the first cube."""
        return next(iter(self.angles_rad.values()))


@dataclass(frozen=True, eq=False)
class Comparison:
    cubes: dict[str, Cube]
    bands_nm: Array
    regions: tuple[RegionComparison, ...]
    notes: tuple[str, ...]
    """What was assumed or left out."""
    figure: Path | None = None
    readings_file: Path | None = None

    @property
    def angles_rad(self) -> dict[str, float]:
        """Each cube's mean over the regions."""
        return {name: float(np.mean([region.angles_rad[name] for region in self.regions])) for name in self.cubes}

    @property
    def sam_rad(self) -> float:
        """Of the first cube."""
        return next(iter(self.angles_rad.values()))

    @property
    def simulated(self) -> bool:
        return any(cube.simulated for cube in self.cubes.values()) or any(r.reading.simulated for r in self.regions)

    def describe(self) -> dict[str, Any]:
        regions = {
            each.name: {"region": spoken_region(each.reading.rows, each.reading.columns), "sam_rad": each.sam_rad}
            for each in self.regions
        }
        others = {"cubes": self.angles_rad} if len(self.cubes) > 1 else {}
        files = {"figure": self.figure, "readings": self.readings_file}
        flags = {"simulated": self.simulated, "doubtful": any(cube.doubt for cube in self.cubes.values())}
        return {"sam_rad": self.sam_rad, **others, "regions": regions, **flags, **files}


def compare_readings(cubes: Cube | Mapping[str, Cube], readings: Sequence[RegionReading]) -> Comparison:
    """The spectral angle of each region, for one cube or for several named ones of the same scene."""
    named = {"cube": cubes} if isinstance(cubes, Cube) else dict(cubes)
    bands_nm, size = shared_axes(named)
    if not readings:
        raise LabappError("There is no reading to compare with. Take or load one or more.")
    as_regions([spoken_region(each.rows, each.columns) for each in readings], size)
    regions = [_compared(*each, named, bands_nm) for each in zip(ascii_uppercase, readings, strict=False)]
    notes = [note for reading in readings for note in reading.notes]
    for region in regions:
        if missed := int(np.isnan(region.measured).sum()):
            notes.append(f"Reading {region.name} has no light in {missed} of the bands, which are left out.")
    for name, cube in named.items():
        if cube.doubt:
            notes.append(f"{name} is doubtful: it failed the quality gate. {cube.doubt}")
        if cube.units != "reflectance":
            notes.append(
                f"{name} is not marked as reflectance, so its spectra are scaled to the spectrometer's. If it still "
                "holds the lamp's spectrum or the camera's response, so do the angles."
            )
    return Comparison(named, bands_nm, tuple(regions), tuple(dict.fromkeys(notes)))


def shared_axes(cubes: Mapping[str, Cube]) -> tuple[Array, tuple[int, int]]:
    """The bands and the size that all the cubes have."""
    if not cubes:
        raise LabappError("There is no cube to compare. Give one or more.")
    first_name, first = next(iter(cubes.items()))
    for name, cube in cubes.items():
        if len(cube.data) < _LEAST_BANDS:
            raise LabappError(
                f"{name} has fewer than {_LEAST_BANDS} bands, so it has no spectrum to compare. "
                "A single-pixel camera gives one when it captures with --sensor spectrometer."
            )
        if cube.wavelengths_nm is None or first.wavelengths_nm is None:
            raise LabappError(f"{name} does not say its wavelengths. Give them with --wavelengths.")
        if cube.data.shape != first.data.shape or not np.allclose(cube.wavelengths_nm, first.wavelengths_nm):
            raise LabappError(f"{name} has another size or other bands than {first_name}. Compare them one by one.")
    assert first.wavelengths_nm is not None
    return first.wavelengths_nm, (first.data.shape[1], first.data.shape[2])


def _compared(name: str, reading: RegionReading, cubes: Mapping[str, Cube], bands_nm: Array) -> RegionComparison:
    measured = reading.at_bands(bands_nm)
    is_known = np.isfinite(measured)
    if is_known.sum() < _LEAST_BANDS or not measured[is_known].any():
        raise LabappError(
            f"Reading {name} has light in fewer than {_LEAST_BANDS} of the bands from {bands_nm.min():g} to "
            f"{bands_nm.max():g} nm. Check the spectrometer's range and the white reference."
        )
    if (usual := np.median(measured[is_known])) > _MOST_REFLECTANCE:
        raise LabappError(
            f"Reading {name} is no reflectance: it is about {usual:.3g} in the cube's bands. Check its white reference."
        )
    spectra, angles_rad = {}, {}
    for cube_name, cube in cubes.items():
        region = cube.data[:, reading.rows, reading.columns]
        spectrum = np.where(np.isfinite(region), region, np.nan).mean(axis=(1, 2), dtype=float)
        if not np.isfinite(spectrum[is_known]).all():
            raise LabappError(
                f"{cube_name} has values that are not numbers in region {name}, as cells behind a field stop are. "
                "Choose another region."
            )
        angles_rad[cube_name] = sam_rad(spectrum[is_known, None, None], measured[is_known, None, None])
        scale = 1.0 if cube.units == "reflectance" else best_scale(spectrum[is_known], measured[is_known])
        spectra[cube_name] = scale * spectrum
    return RegionComparison(name, reading, measured, spectra, angles_rad)
