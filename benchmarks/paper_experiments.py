"""The experiments of Bacca, Gelvez and Arguello (2021), section IV, small enough for a few minutes on one core.

Everything is simulated. Each figure is the mean over the seeds, with half their range. The single-pixel camera trains
on 9,000 digits and is scored on 1,000 others. The CASSI trains on 19 public scenes and is scored on the 5 test ones.
"""

import argparse
import time
from functools import cache

import numpy as np
import torch
from torch import nn

from benchmarks.scenes import DATA, TEST_SCENES
from calibration.design.end_to_end import EndToEnd
from calibration.design.task import Spectral, score
from calibration.networks.interface import Decoder
from calibration.training.loop import Budget, Trainer
from calibration.training.scenes import Scene
from labapp import read_cube, read_recipe
from labapp.workflows.design.parts import build_system, build_task, first_decoder, read_data

CPU = torch.device("cpu")
DIGITS = {"task": "image", "size": 28, "shots": 39, "steps": 400, "batch": 64, "learning_rate": 0.01}
CLASSES = {"steps": 400, "batch": 128, "learning_rate": 0.015, "decoder.width": 64}
CASSI = {"size": 32, "bands": 12, "system.patch": 32, "steps": 200, "batch": 2, "learning_rate": 0.01, "kernel": None}
CASSI |= {"decoder.start": "fresh", "decoder.rank": 4, "decoder.stages": 3, "decoder.widths": [12, 16]}
POWERS = {0.1: (1.8, 1), 0.3: (1.3, 1), 0.7: (1, 1.3), 0.9: (1, 1.8)}
"""The paper's table II."""


class Dense(Decoder):
    """From a digit's readings to its picture, in a fraction of the unrolled network's time."""

    def __init__(self, shots, width=96):
        super().__init__()
        self.is_kept = torch.ones(shots, dtype=torch.bool)
        layers = nn.BatchNorm1d(shots, affine=False), nn.Linear(shots, width), nn.SiLU(), nn.Linear(width, 28 * 28)
        self.layers = nn.Sequential(*layers, nn.Sigmoid(), nn.Unflatten(1, (1, 28, 28)))
        self.layers[3].bias.data -= 2

    def forward(self, measured):
        readings = measured.values.flatten(1)
        return self.layers(readings.new_zeros(len(readings), len(self.is_kept)).masked_scatter(self.is_kept, readings))

    def keep_shots(self, is_kept):
        self.is_kept = is_kept


@cache
def digit_task(name):
    recipe = read_recipe("spc-digits", {"task": name})
    return build_task(recipe, read_data(recipe, DATA / "digits", True), 0.1)


@cache
def scenes(are_for_test):
    """Shrunk to a quarter, so that a patch sees as much of a scene as one of the paper's does."""
    paths = sorted((DATA / "scenes").glob("cave_*.npz"))
    cubes = (read_cube(each) for each in paths if (each.stem.removeprefix("cave_") in TEST_SCENES) == are_for_test)
    return [Scene(Scene(c.data).whole((len(c.data), 64, 64), None).numpy(), c.wavelengths_nm) for c in cubes]


@cache
def scene_task():
    return Spectral(scenes(False), 0, 0)


def trained(recipe, task, module=None):
    """As `labapp.design`, less its files and its report."""
    torch.manual_seed(recipe.seed)
    system = build_system(recipe, None)
    element = system.element(np.random.default_rng(recipe.seed))
    decoder = first_decoder(recipe, system.rig(element.code(element.values()).detach()), task, module and module())
    objective = EndToEnd(system, element, decoder, task)
    for _ in Trainer(objective, Budget(recipe.steps), recipe.learning_rate, recipe.seed):
        pass
    objective.snap()
    return objective


def reconstructing(seed, **changes):
    recipe = read_recipe("spc-image", DIGITS | changes | {"seed": seed})
    objective = trained(recipe, digit_task("image"), lambda: Dense(recipe.shots))
    return {"PSNR": objective.scores()["psnr_db"], "cost": objective.quantising_cost, "shots": len(objective.code())}


def classifying(seed, **changes):
    objective = trained(read_recipe("spc-digits", CLASSES | changes | {"seed": seed}), digit_task("classes"))
    return {"accuracy": 100 * objective.scores()["accuracy"], "transmittance": objective.code().mean()}


def cassi(seed, **changes):
    return trained(read_recipe("cassi", CASSI | changes | {"seed": seed}), scene_task())


def on_scenes(objective, are_for_test=True, error=0.0):
    torch.manual_seed(1)
    code = objective.code()
    rig = objective.system.rig(code, objective.element.manufactured(code, error))
    scores = score(Spectral(scenes(are_for_test), 1, 0), rig, objective.decoder, CPU)
    return {"PSNR": scores["psnr_db"], "SAM": scores["sam_rad"]}


def show(label, measure, seeds):
    rows = [measure(seed) for seed in seeds]
    columns = {name: np.array([float(row[name]) for row in rows]) for name in rows[0]}
    texts = (
        f"{name} {each.mean():.{3 if name in ('SAM', 'transmittance') else 2}f} ± {np.ptp(each) / 2:.3f}"
        for name, each in columns.items()
    )
    print(f"  {label:44}", "   ".join(texts), flush=True)
    return columns


def weight(seeds):
    """Figures 8 and 9, and the thresholding of figure 5: reconstructing digits from 39 shots."""
    cases = {f"fixed at {each:g}": {"first_weight": each, "last_weight": each} for each in (0.003, 0.1, 1, 30)}
    cases |= {"growing, 1 update": {"updates": 1}, "growing, the default": {}}
    cases |= {name: {"aperture": name} for name in ("threshold", "hadamard", "random")}
    for label, changes in cases.items():
        show(label, lambda seed, changes=changes: reconstructing(seed, **changes), seeds)


def transmittance(seeds):
    """Figure 12: classifying digits from 39 shots."""
    for target, powers in POWERS.items():
        family, regularizer = {"powers": powers}, {"transmittance": target}
        for label, changes in {"powers": family, "regularizer": regularizer, "both": family | regularizer}.items():
            show(f"{target}, {label}", lambda seed, changes=changes: classifying(seed, **changes), seeds)


def shots(seeds):
    """Figure 13: reconstructing digits from what is left of 100 shots, and from as many fixed at the start."""
    for each in (0.1, 0.3, 0.6):
        left = show(f"learned, {each}", lambda seed, w=each: reconstructing(seed, shots=100, shot_count=w), seeds)[
            "shots"
        ]
        show("fixed", lambda seed, left=left: reconstructing(seed, shots=int(left[seeds.index(seed)])), seeds)


def kernel(seeds):
    """Figure 14: a colour-coded CASSI with 5 filters, on 32x32 cells."""

    def measure(seed, side):
        objective = cassi(seed, kernel=side, **{"system.filters": 5})
        seen, unseen = (on_scenes(objective, each)["PSNR"] for each in (False, True))
        return {"training": seen, "test": unseen, "gap": seen - unseen}

    for side in (4, 8, 32):
        show(f"{side}x{side}", lambda seed, side=side: measure(seed, side), seeds)


def manufacturing(seeds):
    """Figure 15: a CASSI with 4 shots at 20 dB, scored with an aperture that is off by 0 to 0.2 in each cell."""
    for label, error in {"without eq. 16": 0, "with eq. 16": 0.2}.items():
        changes = {"shots": 4, "snr_db": 20, "read": 0, "photons": None, "manufacturing": error}
        show(label, lambda seed, changes=changes: on_scenes(cassi(seed, **changes), error=0.2), seeds)


def regularizers(seeds):
    """Figure 16: classifying digits from 16 shots, and a CASSI with 2."""
    correlation, conditioning = {"correlation": 0.3}, {"conditioning": 0.3}
    cases = {"random": {"aperture": "random"}, "binary": {}, "and correlation": correlation}
    cases |= {"and conditioning": conditioning, "and both": correlation | conditioning}
    for label, changes in cases.items():
        show(f"SPC, {label}", lambda seed, changes=changes: classifying(seed, shots=16, **changes), seeds)
    for label, changes in cases.items():
        show(f"CASSI, {label}", lambda seed, changes=changes: on_scenes(cassi(seed, shots=2, **changes)), seeds)


def main():
    known = {each.__name__: each for each in (weight, transmittance, shots, kernel, manufacturing, regularizers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="*", metavar="NAME", help=f"{', '.join(known)}; all by default")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    if unknown := set(options.experiments) - set(known):
        parser.error(f"there is no experiment {', '.join(unknown)}")
    for name in options.experiments or known:
        print(f"{name} (simulated). {known[name].__doc__}")
        started_s = time.process_time()
        known[name](options.seeds)
        print(f"  {time.process_time() - started_s:.0f} s of CPU")


if __name__ == "__main__":
    main()
