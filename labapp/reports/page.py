"""What the reports share: figures as text, and the template. Users' text is escaped on its way in."""

import base64
import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from labapp.formats.output import PathLike, written_aside


@dataclass(frozen=True)
class Picture:
    caption: str
    address: str
    is_pixels: bool = False
    """Shown enlarged without smoothing."""


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    pictures: list[Picture]


def picture(caption: str, values: NDArray[Any]) -> Picture:
    """Of RGB bytes, or of grey values from 0 to 1."""
    pixels = (
        values if values.dtype == np.uint8 else np.rint(255 * np.clip(np.nan_to_num(values), 0, 1)).astype(np.uint8)
    )
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "png")
    return Picture(caption, _address(encoded), is_pixels=max(pixels.shape) < 300)


def new_axes(x_label: str = "", y_label: str = "") -> Axes:
    figure = Figure(figsize=(3.6, 3.0), dpi=150)
    axes = figure.add_axes((0.18, 0.15, 0.78, 0.81), xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    return axes


def plot(caption: str, axes: Axes) -> Picture:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False, fontsize=8)
    encoded = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(encoded, format="png")
    return Picture(caption, _address(encoded))


def curve_plots(curves: list[dict[str, float]]) -> list[Picture]:
    pictures = []
    for name in [name for name in (curves[-1] if curves else ()) if name != "step"]:
        caption = name.replace("_", " ").capitalize()
        axes = new_axes("Step", caption)
        axes.plot(*np.transpose([(point["step"], point[name]) for point in curves if name in point]))
        pictures.append(plot(caption, axes))
    return pictures


def heat_map(caption: str, values: NDArray[Any], colours: str = "magma", **limits: Any) -> Picture:
    axes = new_axes()
    axes.set_position((0.02, 0.03, 0.9, 0.94))
    axes.set_axis_off()
    axes.figure.colorbar(axes.imshow(values, cmap=colours, **limits), shrink=0.8).ax.tick_params(labelsize=8)
    return plot(caption, axes)


def write_page(
    path: PathLike,
    overwrite: bool,
    *,
    title: str,
    simulated: bool,
    headlines: dict[str, str],
    sections: list[Section],
    facts: dict[str, str],
) -> None:
    templates = Environment(loader=PackageLoader("labapp.reports"), autoescape=True, undefined=StrictUndefined)
    page = templates.get_template("page.html")
    text = page.render(title=title, simulated=simulated, headlines=headlines, sections=sections, facts=facts)
    with written_aside(path, overwrite) as temporary:
        temporary.write_text(text, encoding="utf-8")


def _address(png: io.BytesIO) -> str:
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
