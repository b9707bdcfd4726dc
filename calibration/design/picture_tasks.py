"""The tasks on grey pictures: reconstructing them, and telling their class."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from calibration.design.rig import Rig
from calibration.design.task import Batch, Task
from calibration.model import Array, Size
from calibration.training.made_up import made_up_cube
from calibration.training.made_up_digits import made_up_digits
from calibration.training.pictures import Pictures, as_views, varied
from calibration.training.scenes import Patches, Scene

_SCORED_CELLS = 1 << 18
_MADE_UP_DIGITS, _SCORED_DIGITS = 3000, 500
_MADE_UP_PICTURES, _SCORED_PICTURES = 128, 16
_MOST_MADE_UP_SIDE = 256
_FULL_VARIATION_SHOTS, _LEAST_VARIATION = 40, 0.7
_LABEL_SMOOTHING = 0.03


class _Stack:
    """Pictures that each fill the view, at whatever size the optics have."""

    def __init__(self, pictures: Pictures) -> None:
        self.count, self._at = len(pictures), cache(pictures.cropped_for)

    def draw(self, random: np.random.Generator, count: int, rig: Rig) -> tuple[Tensor, Pictures]:
        size, shots = rig.operator.cube_shape[1:], rig.operator.measurement_shape[0]
        chosen = self._at(size).part(random.integers(self.count, size=count))
        # A few shots cannot tell all the variations apart, and would be spent on trying.
        strength = np.clip((shots / _FULL_VARIATION_SHOTS) ** 0.5, _LEAST_VARIATION, 1)
        return varied(chosen.images, size, random, float(strength)), chosen

    def whole(self, size: Size) -> Iterator[tuple[Tensor, Pictures]]:
        step = max(1, _SCORED_CELLS // (size[0] * size[1]))
        for first in range(0, self.count, step):
            chosen = self._at(size).part(np.arange(first, min(first + step, self.count)))
            yield as_views(chosen.images, size), chosen


class Classes(Task):
    """Tell what a picture shows. Its examples are labelled `Pictures`."""

    output = "classes"
    classes: int

    def __init__(self, examples: Pictures | None, held_out: float, seed: int) -> None:
        super().__init__(examples, held_out, seed)
        if examples is None:
            trained = made_up_digits(_MADE_UP_DIGITS if held_out < 1 else 0, seed + 2)
            scored = made_up_digits(_SCORED_DIGITS, seed + 1)
        else:
            trained, scored = (examples.part(part) for part in self.split(len(examples)))
        self.classes = 10 if examples is None else int(_labels(examples).max()) + 1
        self.trained, self._score_name = trained, "accuracy" if len(scored) else "training_accuracy"
        self._trained, self._scored = _Stack(trained), _Stack(scored or trained)

    def get_labels(self) -> list[int]:
        return list(range(self.classes)) if self.examples is None else _labels(self.examples).unique().tolist()

    def draw(self, random: np.random.Generator, count: int, rig: Rig) -> Batch:
        views, chosen = self._trained.draw(random, count, rig)
        return views, _labels(chosen)

    def scored(self, rig: Rig) -> Iterator[Batch]:
        return ((views, _labels(chosen)) for views, chosen in self._scored.whole(rig.operator.cube_shape[1:]))

    def loss(self, estimates: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(estimates, targets, label_smoothing=_LABEL_SMOOTHING)

    def scores(self, estimates: Tensor, targets: Tensor) -> dict[str, Sequence[float]]:
        return {self._score_name: (estimates.argmax(1) == targets).tolist()}

    def pictures(self, scene: Tensor, target: Tensor, estimate: Tensor) -> dict[str, Array]:
        sureness, label = estimate.softmax(0).max(0)
        return {f"Class {int(target)}, read as {int(label)} with {float(sureness):.0%}": scene[0].numpy()}


class GreyImages(Task):
    """Reconstruct grey pictures. Its examples are `Pictures`, or a list of `Scene` of one band to cut views from."""

    def __init__(self, examples: Pictures | Sequence[Scene] | None, held_out: float, seed: int) -> None:
        super().__init__(examples or [], held_out, seed)
        trained, scored = self.split(len(self.examples))
        self._stacks: tuple[_Stack, _Stack] | None = None
        if isinstance(examples, Pictures):
            self._stacks = _Stack(examples.part(trained)), _Stack(examples.part(scored))
            trained = scored = trained[:0]
        self._trained, self._scored = ([self.examples[index] for index in part] for part in (trained, scored))
        self._patches = cache(self._patches_for)

    def draw(self, random: np.random.Generator, count: int, rig: Rig) -> Batch:
        shape = rig.operator.cube_shape
        if self._stacks is None:
            views = self._patches(max(shape)).draw(random, count, shape, None)
        else:
            views = self._stacks[0].draw(random, count, rig)[0]
        return views, views

    def scored(self, rig: Rig) -> Iterator[Batch]:
        shape = rig.operator.cube_shape
        if self._stacks is not None and self._stacks[1].count:
            batches = (views for views, _ in self._stacks[1].whole(shape[1:]))
        else:
            scenes = self._scored or _made_up(_SCORED_PICTURES, max(shape), self.seed + 1)
            batches = (scene.whole(shape, None)[None] for scene in scenes)
        lit = (views[views.flatten(1).amax(1) > 0] for views in batches)  # A black picture has no PSNR.
        return ((views, views) for views in lit if len(views))

    def pictures(self, scene: Tensor, target: Tensor, estimate: Tensor) -> dict[str, Array]:
        return {"Scene": target[0].numpy(), "Reconstruction": estimate[0].numpy()}

    def _patches_for(self, side: int) -> Patches:
        """A view takes in a good part of a scene, as a camera of so few cells would."""
        shrunk = []
        for scene in self._trained:
            scale = min(1, 2 * side / min(scene.cube.shape[1:]))
            rows, columns = np.rint(np.multiply(scene.cube.shape[1:], scale)).astype(int).tolist()
            shrunk.append(Scene(scene.whole((1, rows, columns), None).numpy()))
        return Patches(shrunk, _made_up(_MADE_UP_PICTURES, side, self.seed + 2))


def _made_up(count: int, view_side: int, seed: int) -> list[Scene]:
    side = int(np.clip(2 * view_side, 16, _MOST_MADE_UP_SIDE))
    return [Scene(made_up_cube(np.random.default_rng([seed, index]), (side, side), 1)) for index in range(count)]


def _labels(pictures: Pictures) -> Tensor:
    assert pictures.labels is not None
    return torch.from_numpy(pictures.labels)
