"""A task: the data, the loss and the scores."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from calibration.design.labels import require_matching_labels
from calibration.design.rig import Rig
from calibration.metrics import psnr_db, sam_rad, ssim
from calibration.model import Array
from calibration.training.scenes import Patches, Scene, made_up_scenes

Batch = tuple[Tensor, Tensor]
"""What the optics see, and what the decoder should make of it."""

_BEST_ERROR = 1e-5
_SCORED_MADE_UP = 3
_DARK = 0.05
_RELATIVE_SHARE = 0.25


class Task:
    """`examples` is what its reader gave, or nothing for made-up ones. `held_out` is the share not trained on."""

    output = "cubes"
    """What its decoder must give."""
    classes: int | None = None

    def __init__(self, examples: Any, held_out: float, seed: int) -> None:
        self.examples, self.held_out, self.seed = examples, held_out, seed

    def get_labels(self) -> list[int]:
        """The distinct labels in the data. Empty for a task without classes."""
        return []

    def draw(self, random: np.random.Generator, count: int, rig: Rig) -> Batch:
        raise NotImplementedError

    def scored(self, rig: Rig) -> Iterator[Batch]:
        """Whole examples that `draw` never gives."""
        raise NotImplementedError

    def loss(self, estimates: Tensor, targets: Tensor) -> Tensor:
        """The error in decibels, so that dark and easy scenes count as much as bright and hard ones."""
        return 10 * ((estimates - targets).square().flatten(1).mean(1) + _BEST_ERROR).log10().mean()

    def scores(self, estimates: Tensor, targets: Tensor) -> dict[str, Sequence[Any]]:
        """Each score of each item, the chief one first."""
        pairs = list(zip(estimates.numpy(), targets.numpy(), strict=True))
        measures = {"psnr_db": psnr_db, "ssim": ssim} | ({"sam_rad": sam_rad} if targets.shape[1] > 1 else {})
        return {name: [measure(*pair) for pair in pairs] for name, measure in measures.items()}

    def summary(self, gathered: dict[str, list[Any]]) -> dict[str, float]:
        """Of what `scores` gave for all the items."""
        return {name: float(np.mean(values)) for name, values in gathered.items()}

    def pictures(self, scene: Tensor, target: Tensor, estimate: Tensor) -> dict[str, Array]:
        """Of one example, by caption: cubes, RGB bytes, or grey pictures from 0 to 1."""
        return {"Scene": target.numpy(), "Reconstruction": estimate.numpy()}

    def split(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The examples to train on, and those to score. Of fewer than four, none is held out."""
        order = np.random.default_rng(self.seed).permutation(count)
        kept = count if self.held_out == 1 else int(np.ceil(self.held_out * count)) * (count >= 4)
        return np.sort(order[kept:]), np.sort(order[:kept])


class Spectral(Task):
    """Reconstruct cubes. Its examples are a list of `Scene`."""

    def __init__(self, examples: Sequence[Scene] | None, held_out: float, seed: int) -> None:
        super().__init__(examples or [], held_out, seed)
        trained, scored = ([self.examples[index] for index in part] for part in self.split(len(self.examples)))
        self._scored = scored or made_up_scenes(_SCORED_MADE_UP, seed + 1)
        self._patches = None if held_out == 1 else Patches(trained, made_up_scenes(24, seed + 2))

    def draw(self, random: np.random.Generator, count: int, rig: Rig) -> Batch:
        assert self._patches is not None
        patches = self._patches.draw(random, count, rig.operator.cube_shape, rig.wavelengths_nm)
        return patches, patches

    def loss(self, estimates: Tensor, targets: Tensor) -> Tensor:
        """A part of it is the error relative to each cell's brightness, which is what the spectral angle sees."""
        relative = (estimates - targets) * (targets.square().mean(1, keepdim=True) + _DARK**2).rsqrt()
        return torch.lerp(super().loss(estimates, targets), super().loss(relative, 0 * relative), _RELATIVE_SHARE)

    def scored(self, rig: Rig) -> Iterator[Batch]:
        for scene in self._scored:
            cube = scene.whole(rig.operator.cube_shape, rig.wavelengths_nm)[None]
            if cube.any():  # The crop of a scene that is dark in the middle has nothing to score.
                yield cube, cube


def require_matching_classes(task: Task, rig: Rig, decoder: torch.nn.Module, device: torch.device) -> None:
    """Raise `DataError` if the trained `decoder`, which is on `device`, predicts other classes than `task` has."""
    if not (labels := task.get_labels()):
        return
    # A user's module declares no class count, so it is read from one prediction.
    scenes, _ = next(task.scored(rig))
    with torch.no_grad():
        class_count = decoder.eval()(rig.measure(scenes[:1].to(device))).shape[1]
    require_matching_labels(labels, class_count)


def score(
    task: Task,
    rig: Rig,
    decoder: torch.nn.Module,
    device: torch.device,
    report: Callable[[int, int], None] | None = None,
) -> dict[str, float]:
    """Each score over the held-out examples, with the same noise every time."""
    gathered: dict[str, list[Any]] = {}
    was_training = decoder.training
    decoder.eval()
    with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(0)
        for done, (scenes, targets) in enumerate(task.scored(rig)):
            if report is not None:
                report(done, max(done + 1, len(task.examples or ())))
            for name, values in task.scores(decoder(rig.measure(scenes.to(device))).float().cpu(), targets).items():
                gathered.setdefault(name, []).extend(values)
    decoder.train(was_training)
    return task.summary(gathered)
