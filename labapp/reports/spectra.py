"""A figure of cubes, and of the spectra of regions in them, where there is no spectrometer's reading to compare."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from string import ascii_uppercase

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from calibration.colour import true_colour
from labapp.errors import LabappError
from labapp.formats.cubes import read_cube
from labapp.formats.output import PathLike, check_suffix, written_aside
from labapp.formats.readings import RegionLike, as_regions
from labapp.reports.comparison import FIGURE_SUFFIXES

_STYLE = {"font.size": 8, "pdf.fonttype": 42, "text.parse_math": False}


def write_figure(
    cubes: Sequence[PathLike],
    output: PathLike,
    *,
    regions: Sequence[RegionLike] = (),
    band: int | None = None,
    overwrite: bool = False,
) -> None:
    """Each cube in true colour, or its `band` counted from 0, and the mean spectrum of each region: PDF, SVG or PNG."""
    check_suffix(output, FIGURE_SUFFIXES, "a figure")
    with matplotlib.rc_context(_STYLE), written_aside(output, overwrite) as temporary:  # type: ignore[arg-type]
        count = len(cubes) + bool(regions)
        figure = Figure(figsize=(3.2 * count, 3), layout="constrained")
        panels = [figure.add_subplot(1, count, number + 1) for number in range(count)]
        spectra = panels[-1]
        for axes, path, dashes in zip(panels, cubes, cycle(["-", "--", ":"])):
            cube, name = read_cube(path), Path(path).stem
            if band is not None and not 0 <= band < len(cube.data):
                raise LabappError(f"{path} has no band {band}. Choose 0 to {len(cube.data) - 1}.")
            shown = true_colour(cube.data, cube.wavelengths_nm) if band is None else cube.data[band]
            axes.imshow(shown, cmap="gray", interpolation="none")
            light = "" if band is None or cube.wavelengths_nm is None else f" at {cube.wavelengths_nm[band]:g} nm"
            axes.set_title(name + light + " (simulated)" * cube.simulated + " (doubtful)" * bool(cube.doubt))
            axes.set_axis_off()
            along = np.arange(len(cube.data)) if cube.wavelengths_nm is None else cube.wavelengths_nm
            for index, (rows, columns) in enumerate(as_regions(regions, shown.shape[:2])):
                corner, colour, letter = (columns.start - 0.5, rows.start - 0.5), f"C{index}", ascii_uppercase[index]
                axes.add_patch(
                    Rectangle(corner, columns.stop - columns.start, rows.stop - rows.start, fill=False, ec=colour)
                )
                axes.annotate(letter, corner, (0, 2), textcoords="offset points", color=colour, weight="bold")
                label = letter if len(cubes) == 1 else f"{letter}: {name}"
                if np.isnan(spectrum := cube.data[:, rows, columns].mean(axis=(1, 2))).all():
                    raise LabappError(
                        f"{path} has NaN in region {letter}, as cells behind a field stop are. Choose another region."
                    )
                spectra.plot(along, spectrum, dashes, color=colour, label=label)
                spectra.set(
                    xlabel="Band" if cube.wavelengths_nm is None else "Wavelength (nm)", ylabel=cube.units.capitalize()
                )
        if regions:
            spectra.legend(frameon=False)
        figure.savefig(temporary, dpi=300)
