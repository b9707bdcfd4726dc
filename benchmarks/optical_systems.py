"""Learned elements against fixed ones, for coded depth, time-multiplexed apertures and diffractive optics.

Within a system, every element gets the same decoder, steps, scenes, light and noise. The spectral systems train on the
19 CAVE scenes outside the test set and are scored on the five in it. Coded depth trains on made-up rooms, and is scored
on 48 others. A design that `--folder` already holds is not trained again. On one core it all takes about an hour.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np

import labapp
from benchmarks.finetuning import training_folder
from benchmarks.scenes import DATA, TEST_SCENES

TMCA_STEPS = {"steps": 400}
# For each system: the elements, as a recipe and its changes. Margins are those of the first.
SYSTEMS = {
    "depth": {
        "Learned, binary": ("depth-segmentation", {}),
        "Learned, five levels": ("depth-segmentation", {"levels": [0, 0.25, 0.5, 0.75, 1]}),
        "Clear": ("depth-segmentation", {"aperture": "clear"}),
        "Random": ("depth-segmentation", {"aperture": "random"}),
        "Random, 0.75 open": ("depth-segmentation", {"aperture": "random", "transmittance": 0.75}),
    },
    "tmca": {
        "Learned TMCA": ("tmca", TMCA_STEPS),
        "CASSI, learned aperture": ("cassi", TMCA_STEPS),
        "TMCA, random apertures": ("tmca", TMCA_STEPS | {"aperture": "random"}),
    },
    "doe": {
        "Learned": ("doe-spectral", {}),
        "Fresnel lens": ("doe-spectral", {"heights": "fresnel"}),
        "Learned, colour-coded": ("doe-spectral", {"filters": 3}),
    },
}
SCORED_ROOM_SEEDS = range(1000, 1004)


def design_folder(folder, system, element, seed):
    return folder / f"{system} {element} {seed}"


def scores_of(folder, system, element, seed):
    (recipe, changes), output = SYSTEMS[system][element], design_folder(folder, system, element, seed)
    if not (output / "decoder.safetensors").exists():
        data = None if system == "depth" else folder / "training"
        labapp.design(recipe, output, data=data, changes=changes | {"seed": seed, "held_out": 0}, resume=True)
    if system != "depth":
        return labapp.evaluate(output, folder / "test").scores
    parts = [labapp.evaluate(output, changes={"seed": each}).scores for each in SCORED_ROOM_SEEDS]
    return {name: 100 * np.mean([part[name] for part in parts]) for name in parts[0]}


def main(options, folder):
    if set(options.systems) != {"depth"} and not (folder / "test").exists():
        folder.mkdir(parents=True, exist_ok=True)
        training_folder(folder / "training", ())
        (folder / "test").mkdir()
        for name in TEST_SCENES:
            shutil.copy(DATA / "scenes" / f"cave_{name}.npz", folder / "test")
    for system in options.systems:
        chief, first = "mean_iou" if system == "depth" else "psnr_db", None
        print(f"{system}, simulated: means over the seeds {options.seeds}, and each seed's margin in {chief}")
        for element in SYSTEMS[system]:
            runs = [scores_of(folder, system, element, seed) for seed in options.seeds]
            own = np.array([run[chief] for run in runs])
            margins = "" if first is None else " ".join(f"{each:+.2f}" for each in first - own)
            first = own if first is None else first
            means = (f"{name} {np.mean([run[name] for run in runs]):.3f}" for name in runs[0])
            print(f"  {element:26}", *means, margins, sep="  ", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--folder", type=Path, help="keep the designs here")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(chosen, chosen.folder or Path(temporary))
