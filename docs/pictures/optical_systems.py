"""Draws the designs that `python -m benchmarks.optical_systems --folder DIR` kept, on made-up scenes.

`python -m docs.pictures.optical_systems DIR`
"""

import sys
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import labapp
from benchmarks.optical_systems import SYSTEMS, design_folder
from calibration.colour import true_colour
from calibration.design.segmentation import srgb_bytes
from labapp.formats.datasets import Dataset
from labapp.formats.design_folder import DesignFolder
from labapp.workflows.design.parts import build_system, build_task

GREY = {"cmap": "gray", "vmin": 0, "vmax": 1}


@torch.no_grad()
def panels(system, folder):
    """Each picture and how to show it, by its title."""
    arrays, recipe = DesignFolder(folder).read_arrays(), labapp.read_recipe(folder / "recipe.toml", {"seed": 1000})
    optics, task = build_system(recipe, None), build_task(recipe, Dataset(None, {}), 1)
    rig = optics.rig(optics.imported(arrays))
    scenes, targets = next(task.scored(rig))
    measured = rig.measure(scenes)
    estimate = labapp.read_decoder(folder).network(measured)[0]
    if system == "depth":
        shown = task.pictures(scenes[0], targets[0], estimate)
        return {
            "Mask": (arrays["apertures"][0], GREY),
            "Spread at 8.3 m": (arrays["psfs"][0, 0, 1], {}),
            "At 0.8 m": (arrays["psfs"][0, -1, 1], {}),
            "Frame": (srgb_bytes(measured.values[0] / measured.values.quantile(0.995)), {}),
            "Segmentation": (shown["Segmentation"], {}),
            "Truth": (shown["Classes"], {}),
        }
    result = {
        "Reconstruction": (true_colour(estimate.numpy(), rig.wavelengths_nm), {}),
        "Error, 0 to 0.08": ((estimate - targets[0]).square().mean(0).sqrt(), {"vmin": 0, "vmax": 0.08}),
    }
    if system == "doe":
        spreads = {
            f"Spread at {400 + 10 * band} nm": (arrays["psfs"][0, band, 20:-20, 20:-20], {}) for band in (5, 15, 25)
        }
        return {"Heights": (arrays["heights_um"][0], {"cmap": "viridis"})} | spreads | result
    shutter = arrays.get("shutter", np.ones((1, 1, 32, 32)))
    return {
        "First aperture, a corner": (arrays["apertures"][0, :32, :32], GREY),
        "Its shutter": (shutter[0, 0, :32, :32], GREY),
        "Frame": (measured.values[0, 0], {"cmap": "gray"}),
    } | result


for system, elements in SYSTEMS.items():
    rows = {element: panels(system, design_folder(Path(sys.argv[1]), system, element, 0)) for element in elements}
    shapes = [values.shape[1] / values.shape[0] for values, _ in next(iter(rows.values())).values()]
    figure = Figure(figsize=(1.5 * sum(shapes) + 0.4, 1.5 * len(rows) + 0.3), dpi=100, layout="constrained")
    grid = figure.subplots(len(rows), len(shapes), width_ratios=shapes)
    for row, (element, pictures) in zip(grid, rows.items(), strict=True):
        row[0].set_ylabel(element, fontsize=8)
        for axes, top, (title, (values, style)) in zip(row, grid[0], pictures.items(), strict=True):
            axes.imshow(values, **{"cmap": "magma"} | style)
            axes.set(xticks=[], yticks=[])
            top.set_title(title, fontsize=8)
    figure.savefig(Path(__file__).with_name(f"{system}.png"))
