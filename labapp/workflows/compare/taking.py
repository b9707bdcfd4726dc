"""Reading regions of the scene with the bench's spectrometer."""

import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from calibration.truth.spectra import reflectance
from calibration.truth.spots import even_spots
from labapp.acquisition import white_target
from labapp.acquisition.regions import region_counts, white_counts
from labapp.bench import Bench
from labapp.errors import LabappError
from labapp.formats.cubes import Cube
from labapp.formats.readings import MAX_REGIONS, SPOT_CELLS, Region, RegionLike, RegionReading, as_regions
from labapp.progress import OnProgress, reporter

_USUAL_REGIONS = 3


def choose_regions(cube: Cube, count: int | None = None) -> list[Region]:
    """Even, differently coloured squares: `count`, or else three, as far as the picture has room."""
    if count is not None and not 1 <= count <= MAX_REGIONS:
        raise LabappError(f"Cannot choose {count} regions. Ask for 1 to {MAX_REGIONS}.")
    spots = even_spots(cube.data, count or _USUAL_REGIONS, SPOT_CELLS)
    if not spots:
        raise LabappError("The cube is too small, or has too many NaNs, to choose regions in. Name them with --region.")
    if count is not None and len(spots) < count:
        raise LabappError(f"Only {len(spots)} of {count} regions fit in the picture. Ask for fewer, or name them.")
    return as_regions(spots)


def take_readings(
    bench: Bench,
    regions: Sequence[RegionLike],
    *,
    white: NDArray[np.floating] | None = None,
    progress: OnProgress | None = None,
    cancel: threading.Event | None = None,
) -> list[RegionReading]:
    """The reflectance of each region: its counts over the white target's, each at its own exposure and less its dark.

    The operator is asked for the white target, unless `white` holds its counts per ms already.
    """
    chosen, wavelengths_nm = as_regions(regions, bench.config.aperture.size), bench.spectrometer.wavelengths_nm
    if not chosen:
        raise LabappError("There is no region to read. Give one or more.")
    report = reporter("Reading the spectrometer", progress, cancel)
    report(0, 2)
    with bench.working(cancel):
        counts = region_counts(bench, chosen)
    report(1, 2)
    if white is None:
        with white_target(bench, cancel):
            whites = white_counts(bench, chosen)
    else:
        whites = [white] * len(chosen)
    report(2, 2)
    return [
        RegionReading(*region, wavelengths_nm, reflectance(seen, its_white), bench.simulated)
        for region, seen, its_white in zip(chosen, counts, whites, strict=True)
    ]
