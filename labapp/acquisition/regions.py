"""The spectrometer's counts from regions of whatever is on the stage."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from drivers import Prompt
from labapp.acquisition.spectra import SpectrumSeries
from labapp.bench import Bench
from labapp.formats.readings import Region


def region_counts(bench: Bench, regions: Sequence[Region]) -> list[NDArray[np.floating]]:
    """Linear counts per ms. On a CASSI the operator aims the probe; on a single-pixel camera the mirrors choose."""
    series = SpectrumSeries(bench, discard=1)
    bench.light_scene()
    for index, (rows, columns) in enumerate(regions):
        if bench.config.system == "cassi":
            cell = (rows.start + rows.stop - 1) // 2, (columns.start + columns.stop - 1) // 2
            bench.host.ask(Prompt(f"Aim the spectrometer at row {cell[0]}, column {cell[1]}.", "aim-probe", cell=cell))
        else:
            pattern = np.zeros(bench.config.aperture.size, np.bool_)
            pattern[rows, columns] = True
            bench.show(pattern)
        series.take(index)
    return _less_darks(bench, series)


def white_counts(bench: Bench, regions: Sequence[Region]) -> list[NDArray[np.floating]]:
    """The same of the white target. A CASSI's probe reads it once, wherever it points, and that serves all regions."""
    if bench.config.system != "cassi":
        return region_counts(bench, regions)
    series = SpectrumSeries(bench, discard=1)
    bench.light_scene()
    series.take("white")
    return _less_darks(bench, series) * max(len(regions), 1)


def _less_darks(bench: Bench, series: SpectrumSeries) -> list[NDArray[np.floating]]:
    if bench.config.system != "cassi":
        # With the light left on, this dark also holds what all the closed cells leak onto a small region.
        bench.show_uniform(on=False)
        return list(series.finish().values())
    if bench.has("source"):
        bench.darken()
        return list(series.finish().values())
    # The probe looks at the scene, so closed mirrors do not darken it.
    bench.host.ask(Prompt("Block the light, for the spectrometer's dark.", "block-light"))
    counts = list(series.finish().values())
    bench.host.ask(Prompt("Let the light through again.", "unblock-light"))
    return counts
