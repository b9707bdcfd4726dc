"""The figure of a comparison: each cube in true colour with the regions marked, and each region's spectra."""

import math
from itertools import cycle
from typing import TYPE_CHECKING

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke

from calibration.colour import true_colour
from labapp.formats.output import PathLike, check_suffix, written_aside

if TYPE_CHECKING:
    from labapp.workflows.compare.scoring import Comparison, RegionComparison

FIGURE_SUFFIXES = (".pdf", ".svg", ".png")

_WIDTH_INCHES = 7.16
"""Two columns of a journal's page."""
_PANELS_ACROSS = 4
_POINTS = 8
# Okabe and Ito's colours, with markers that also tell the curves apart in grey.
_STYLES = (("#D55E00", "o"), ("#0072B2", "s"), ("#009E73", "^"), ("#CC79A7", "D"), ("#E69F00", "v"))


def draw_comparison(comparison: Comparison, figure: Figure | None = None) -> Figure:
    """Draw into a new figure, or clear `figure` and draw into that."""
    cubes, regions = len(comparison.cubes), len(comparison.regions)
    # One picture shares a row with its spectra. Several get rows of their own.
    counts = [1 + regions] if cubes == 1 else [cubes, regions]
    rows = [math.ceil(count / _PANELS_ACROSS) for count in counts]
    across = [math.ceil(count / down) for count, down in zip(counts, rows, strict=True)]
    heights = [down * min(_WIDTH_INCHES / wide + 0.1, 2.3) for down, wide in zip(rows, across, strict=True)]
    figure = figure or Figure(figsize=(_WIDTH_INCHES, sum(heights) + 0.25))
    figure.clear()
    figure.set_layout_engine("constrained")
    panels = []
    parts = figure.subfigures(len(counts), 1, squeeze=False, height_ratios=heights).ravel()
    for part, count, down, wide in zip(parts, counts, rows, across, strict=True):
        grid = part.add_gridspec(down, wide)
        panels += [part.add_subplot(grid[index]) for index in range(count)]
    for axes, name in zip(panels, comparison.cubes, strict=False):
        draw_regions(axes, comparison, name)
    for axes, region in zip(panels[cubes:], comparison.regions, strict=True):
        lines = draw_spectra(axes, comparison, region)
        place = axes.get_subplotspec()
        if axes is panels[cubes] or (place is not None and place.is_first_col()):
            axes.set_ylabel("Reflectance", fontsize=_POINTS)
    names = ["Spectrometer" + " (simulated)" * comparison.simulated, *comparison.cubes]
    legend = figure.legend(lines, names, loc="outside lower center", ncols=4, frameon=False, fontsize=_POINTS)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def draw_regions(axes: Axes, comparison: Comparison, name: str) -> None:
    cube, outline = comparison.cubes[name], [withStroke(linewidth=2, foreground="black")]
    axes.imshow(true_colour(cube.data, cube.wavelengths_nm), interpolation="none")
    axes.set_axis_off()
    title = f"Mean SAM {comparison.angles_rad[name]:.3f} rad" + " (doubtful)" * bool(cube.doubt)
    axes.set_title(title if len(comparison.cubes) == 1 else f"{name}\n{title}", fontsize=_POINTS, parse_math=False)
    for region in comparison.regions:
        rows, columns = region.reading.rows, region.reading.columns
        corner, width, height = (
            (columns.start - 0.5, rows.start - 0.5),
            columns.stop - columns.start,
            rows.stop - rows.start,
        )
        axes.add_patch(Rectangle(corner, width, height, fill=False, color="white", linewidth=0.8, path_effects=outline))
        is_low = rows.start > cube.data.shape[1] / 6
        axes.annotate(
            region.name,
            (corner[0] + width / 2, corner[1] + (0 if is_low else height)),
            (0, 2 if is_low else -3),
            textcoords="offset points",
            ha="center",
            va="bottom" if is_low else "top",
            color="white",
            fontsize=_POINTS + 1,
            fontweight="bold",
            path_effects=outline,
        )


def draw_spectra(axes: Axes, comparison: Comparison, region: RegionComparison) -> list[Line2D]:
    """The spectrometer's curve, then each cube's."""
    lines = axes.plot(comparison.bands_nm, region.measured, color="black", linewidth=1.4)
    for spectrum, (colour, marker) in zip(region.spectra.values(), cycle(_STYLES)):
        lines += axes.plot(comparison.bands_nm, spectrum, color=colour, marker=marker, markersize=2, linewidth=0.8)
    if len(region.spectra) == 1:
        axes.set_title(f"{region.name}: SAM {region.sam_rad:.3f} rad", fontsize=_POINTS)
    else:
        axes.set_title(region.name, fontsize=_POINTS)
        angles = [f"{angle:.3f}" for angle in region.angles_rad.values()]
        box = axes.legend(lines[1:], angles, title="SAM (rad)", frameon=False, fontsize=_POINTS - 1, labelspacing=0.2)
        box.get_title().set_fontsize(_POINTS - 1)
    curves = np.array([region.measured, *region.spectra.values()])
    axes.set_ylim(min(1.3 * np.nanmin(curves), 0), 1.1 * np.nanmax(np.abs(curves)))
    axes.margins(x=0.02)
    axes.set_xlabel("Wavelength (nm)", fontsize=_POINTS)
    axes.tick_params(labelsize=_POINTS - 1, length=2.5)
    axes.spines[["top", "right"]].set_visible(False)
    return lines


def write_comparison(comparison: Comparison, path: PathLike, overwrite: bool = False) -> None:
    """As PDF, SVG or PNG, by the suffix."""
    check_suffix(path, FIGURE_SUFFIXES, "a figure")
    # Journals refuse the Type 3 fonts that matplotlib embeds by default.
    with matplotlib.rc_context({"pdf.fonttype": 42}), written_aside(path, overwrite) as temporary:
        draw_comparison(comparison).savefig(temporary, dpi=300)
