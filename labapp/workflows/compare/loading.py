"""Readings from the files that a spectrometer's own program exported."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from calibration.model import Array
from calibration.truth.spectra import reflectance
from labapp.errors import LabappError
from labapp.formats.output import PathLike
from labapp.formats.readings import RegionLike, RegionReading, as_regions
from labapp.formats.spectra import Spectrum, read_spectrum

Units = Literal["reflectance", "percent"]
Files = PathLike | Sequence[PathLike]

_MOST_REFLECTANCE = 1.5
"""Of the median, since the ends of an exported ratio are often wild."""
_MASKED_CHANNELS = 8
"""Ocean's first channels see no light, and some hold a large constant."""
_CLIPPED_CHANNELS = 3
_LEAST_FULL_SCALE = 4000


def load_readings(
    spectra: Files,
    regions: Sequence[RegionLike],
    *,
    white: PathLike | None = None,
    darks: Files = (),
    units: Units | None = None,
    size: tuple[int, int] | None = None,
) -> list[RegionReading]:
    """One file for each region: raw counts with a `white` file and a dark for each exposure, or reflectance already.

    Without `white`, values that cannot be reflectance are refused, and percentages need `units`.
    """
    files, dark_files, places = _listed(spectra), _listed(darks), as_regions(regions, size)
    if len(files) != len(places):
        raise LabappError(
            f"There are {len(files)} spectra and {len(places)} regions. Give a --region for each spectrum."
        )
    if units not in (None, "reflectance", "percent"):
        raise LabappError(f"The units are reflectance or percent, not '{units}'. Raw counts need --white instead.")
    if white is None and dark_files:
        raise LabappError("A dark alone does not turn counts into reflectance. Give the white target's with --white.")
    if white is not None and units is not None:
        raise LabappError(f"Spectra that are {units} already need no white. Leave out --white or --units.")
    dark_spectra = [_read(file) for file in dark_files]
    readings = []
    for file, place in zip(files, places, strict=True):
        spectrum = _read(file)
        if white is None:
            values, notes = _as_given(spectrum, file, units)
        else:
            values, notes = _over_white(spectrum, file, white, dark_spectra)
        readings.append(RegionReading(*place, spectrum.wavelengths_nm, values, notes=tuple(notes)))
    return readings


def _listed(files: Files) -> list[PathLike]:
    return [files] if isinstance(files, str | os.PathLike) else list(files)


def _read(file: PathLike) -> Spectrum:
    spectrum = read_spectrum(file)
    is_number = np.isfinite(spectrum.values)
    if is_number.sum() < 2:
        raise LabappError(f"{file} has wavelengths, but its values are not numbers. Export it again.")
    return replace(spectrum, values=np.where(is_number, spectrum.values, np.nan))


def _as_given(spectrum: Spectrum, file: PathLike, units: Units | None) -> tuple[Array, list[str]]:
    values = spectrum.values / (100 if units == "percent" else 1)
    known = values[np.isfinite(values) & (values != 0)]
    # Counts less their dark are near 0 wherever the lamp is dark, which can be most of the range.
    if known.size and (np.median(known) > _MOST_REFLECTANCE or np.quantile(known, 0.8) > 4 * _MOST_REFLECTANCE):
        percent = "" if units == "percent" else " If they are percentages, say --units percent."
        raise LabappError(
            f"{file} is not reflectance: its values reach {np.nanmax(spectrum.values):g}. Raw counts hold the lamp's "
            f"spectrum and the spectrometer's response, so give the white target's with --white, and --dark.{percent}"
        )
    return values, [] if units else ["With no white reference, the spectra were taken to be reflectance already."]


def _over_white(
    spectrum: Spectrum, file: PathLike, white_file: PathLike, darks: list[Spectrum]
) -> tuple[Array, list[str]]:
    white, notes = _read(white_file), []
    counts, white_counts = _less_dark(spectrum, file, darks), _less_dark(white, white_file, darks)
    if not darks:
        notes.append("With no dark, the counts were taken to have had theirs subtracted.")
    if spectrum.exposure_ms and white.exposure_ms:
        counts = counts * white.exposure_ms / spectrum.exposure_ms
    else:
        notes.append("The files do not all say their exposure, so it was taken to be the same.")
    if not np.quantile(np.nan_to_num(white_counts), 0.99) > 0:
        raise LabappError(f"{white_file} has no light above the dark. Check that --white and --dark are not swapped.")
    return reflectance(counts, _resampled(white.wavelengths_nm, white_counts, spectrum, white_file)), notes


def _less_dark(spectrum: Spectrum, file: PathLike, darks: list[Spectrum]) -> Array:
    lit = spectrum.values[min(_MASKED_CHANNELS, len(spectrum.values) - 1) :]
    peak = np.nanmax(lit, initial=0)
    if peak > _LEAST_FULL_SCALE and _CLIPPED_CHANNELS <= np.sum(lit == peak) < 0.9 * len(lit):
        raise LabappError(f"{file} is saturated at {peak:g} counts. Take it again with a shorter exposure.")
    if not darks:
        return spectrum.values
    for dark in darks:
        exposures_ms = spectrum.exposure_ms, dark.exposure_ms
        if exposures_ms[0] is None or exposures_ms[1] is None:
            if len(darks) > 1:
                raise LabappError(
                    f"{file} or a dark does not say its exposure, so they cannot be paired. Give one dark."
                )
        elif not math.isclose(exposures_ms[0], exposures_ms[1], rel_tol=0.01):
            continue
        return spectrum.values - _resampled(dark.wavelengths_nm, dark.values, spectrum, "The dark")
    raise LabappError(f"{file} was exposed for {spectrum.exposure_ms:g} ms, and no dark was. Add one with --dark.")


def _resampled(wavelengths_nm: Array, values: Array, like: Spectrum, origin: PathLike) -> Array:
    """Exports may be cropped or rounded differently, but counts from two spectrometers cannot be divided."""
    is_shared = (like.wavelengths_nm >= wavelengths_nm[0]) & (like.wavelengths_nm <= wavelengths_nm[-1])
    channels = np.interp(like.wavelengths_nm[is_shared], wavelengths_nm, np.arange(len(wavelengths_nm)))
    if not is_shared.any() or np.median(np.abs(channels - np.rint(channels))) > 0.15:
        raise LabappError(f"{origin} has other wavelengths than the spectrum. Take both with the same spectrometer.")
    return np.interp(like.wavelengths_nm, wavelengths_nm, values, np.nan, np.nan)
