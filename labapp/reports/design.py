"""The page in a design's folder: the element, the curves, and an example."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from calibration.colour import true_colour
from labapp.reports.page import Picture, Section, curve_plots, heat_map, new_axes, picture, plot, write_page
from labapp.reports.scores import spoken_scores

if TYPE_CHECKING:
    from calibration.design.end_to_end import EndToEnd
    from labapp.workflows.design import Design

_MOST_PICTURES = 8
_SHOWN_PLANES = 5


def write_design_report(design: Design, objective: EndToEnd, path: Path) -> None:
    recipe = design.recipe
    sections = [
        Section("The element", "Exactly as it was saved.", _element(design)),
        Section("A held-out example", "The scores are means over all that were held out.", _example(objective)),
        Section("Training", "The element is quantised for good before the end.", curve_plots(design.curves)),
    ]
    facts = {
        "System": recipe.system.kind,
        **({"Aperture": recipe.aperture.method} if "apertures" in design.arrays else {}),
        "Decoder": recipe.decoder.kind,
        "Training": f"{design.steps} steps in {design.seconds:.0f} s",
        "Quantising cost": f"{design.quantising_cost:.3f} of {next(iter(design.scores))}",
    }
    headlines = spoken_scores(design.scores | design.facts)
    write_page(path, True, title="Design", simulated=True, headlines=headlines, sections=sections, facts=facts)


def _element(design: Design) -> list[Picture]:
    pictures = []
    for name, values in design.arrays.items():
        if name == "apertures":
            lowest, shown = min(values.min(), 0), enumerate(values[:_MOST_PICTURES], 1)
            pictures += [picture(f"Aperture {number}", (each - lowest) / (1.0 - lowest)) for number, each in shown]
        elif name == "filters":
            axes = new_axes("Wavelength (nm)", "Transmission")
            axes.plot(values[0], values[1:].T)
            pictures.append(plot("Filters", axes))
        elif name == "shutter":
            pictures += [
                picture(f"Shutter, slot {n}", 1.0 * each) for n, each in enumerate(values[0, :_MOST_PICTURES], 1)
            ]
        elif values.ndim >= 2:
            planes = values.reshape(-1, *values.shape[-2:])
            for index in np.unique(np.linspace(0, len(planes) - 1, _SHOWN_PLANES).astype(int)):
                place = ", ".join(map(str, np.unravel_index(index, values.shape[:-2])))
                pictures.append(heat_map(f"{name}[{place}]" if place else name, planes[index]))
    return pictures


@torch.no_grad()
def _example(objective: EndToEnd) -> list[Picture]:
    rig = objective.system.rig(objective.code())
    scenes, targets = next(objective.task.scored(rig))
    measured = rig.measure(scenes[:1].to(objective.pulls.device))
    shown = objective.task.pictures(scenes[0], targets[0], objective.decoder.eval()(measured)[0].float().cpu())
    if measured.values.ndim == 4:
        frame = measured.values[0, 0].cpu().clamp_min(0)
        shown["The first frame"] = (frame / frame.max().clamp_min(1e-30)).sqrt().numpy()
    return [
        picture(
            caption,
            true_colour(values, rig.wavelengths_nm) if values.ndim == 3 and values.dtype != np.uint8 else values,
        )
        for caption, values in shown.items()
    ]
