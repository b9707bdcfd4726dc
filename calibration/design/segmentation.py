"""The task of naming each pixel's class, in scenes that have a depth."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from calibration.design.rig import Rig
from calibration.design.task import Batch, Task
from calibration.errors import DataError
from calibration.model import Array, Size
from calibration.training.rooms import MADE_UP_CLASSES, ROOM_SIZE, UNLABELLED, Room, made_up_room
from calibration.training.windows import random_window

_TRAINED_ROOMS, _SCORED_ROOMS = 256, 12
_TRIED_WINDOWS = 3
_GAMMA = 2.2
_LINEAR = (np.arange(256, dtype=np.float32) / 255) ** _GAMMA
_GOLDEN = (5**0.5 - 1) / 2


class Segmentation(Task):
    """Its examples are a list of `Room`. A scene is linear red, green and blue, and then the depth in metres."""

    output = "labels"
    classes: int

    def __init__(self, examples: Sequence[Room] | None, held_out: float, seed: int) -> None:
        super().__init__(examples or [], held_out, seed)
        self.classes = max((int(room.labels.max()) + 1 for room in self.examples), default=len(MADE_UP_CLASSES))
        self._trained, self._scored = self.split(len(self.examples))
        self._prefix = "training_" if self.examples and not len(self._scored) else ""
        self._room = cache(self._room_at)

    def get_labels(self) -> list[int]:
        labels = {int(label) for room in self.examples for label in np.unique(room.labels)}
        return sorted(labels - {UNLABELLED} if self.examples else range(self.classes))

    def draw(self, random: np.random.Generator, count: int, rig: Rig) -> Batch:
        patch, made_up = rig.operator.cube_shape[1:], _SCORED_ROOMS + np.arange(_TRAINED_ROOMS)
        # A made-up room's things have the same size in pixels whatever its own, so small ones will do.
        size = rig.scene_size if self.examples else (max(patch[0], ROOM_SIZE[0]), max(patch[1], ROOM_SIZE[1]))
        assert size is not None
        pairs = []
        for index in random.choice(self._trained if self.examples else made_up, count):
            room, windows = self._room(index, size), [random_window(random, size, patch) for _ in range(_TRIED_WINDOWS)]
            # Most of a room is wall, from which there is little to learn.
            scene, labels = _as_pair(
                room, windows[np.argmax([len(np.unique(room.labels[at][::4, ::4])) for at in windows])]
            )
            scene[:3] *= torch.from_numpy(random.uniform(0.7, 1, (3, 1, 1)))
            pairs.append((scene.flip(-1), labels.flip(-1)) if random.random() < 0.5 else (scene, labels))
        scenes, targets = zip(*pairs, strict=True)
        return torch.stack(scenes), torch.stack(targets)

    def scored(self, rig: Rig) -> Iterator[Batch]:
        indices = (self._trained if self._prefix else self._scored) if self.examples else range(_SCORED_ROOMS)
        for index in indices:
            scene, labels = _as_pair(self._room(index, rig.operator.cube_shape[1:]), (slice(None), slice(None)))
            yield scene[None], labels[None]

    def loss(self, estimates: Tensor, targets: Tensor) -> Tensor:
        total = cross_entropy(estimates, targets, ignore_index=UNLABELLED, reduction="sum")
        return total / (targets != UNLABELLED).sum().clamp_min(1)

    def scores(self, estimates: Tensor, targets: Tensor) -> dict[str, Sequence[Any]]:
        known = estimates.shape[1]
        true, claimed = (each[targets != UNLABELLED] for each in (targets, estimates.argmax(1)))
        pixels = {"right": true[true == claimed], "true": true, "claimed": claimed}
        return {name: [classes.bincount(minlength=known).numpy()] for name, classes in pixels.items()}

    def summary(self, gathered: dict[str, list[Any]]) -> dict[str, float]:
        """Over all labelled pixels together. The means are over the classes that these hold."""
        counts = np.array([np.sum(gathered[name], axis=0) for name in ("right", "true", "claimed")])
        right, true, claimed = counts[:, counts[1] > 0]
        if not len(true):
            raise DataError("No pixel of the scored scenes is labelled. Give more scenes, or check data.unlabelled.")
        scores = {
            "accuracy": right.sum() / true.sum(),
            "mean_accuracy": np.mean(right / true),
            "mean_iou": np.mean(right / (true + claimed - right)),
        }
        return {self._prefix + name: float(value) for name, value in scores.items()}

    def pictures(self, scene: Tensor, target: Tensor, estimate: Tensor) -> dict[str, Array]:
        return {
            "Scene": srgb_bytes(scene[:3]),
            "Depth, with the nearest white": (scene[3].min() / scene[3]).numpy(),
            "Classes": _coloured(target),
            "Segmentation": _coloured(estimate.argmax(0)),
        }

    def _room_at(self, index: int, size: Size) -> Room:
        if self.examples:
            return self.examples[index].filling(size)
        return made_up_room(np.random.default_rng([self.seed, index]), size)


def srgb_bytes(linear: Tensor) -> Array:
    """From `(3, row, column)` to `(row, column, 3)`."""
    return (255 * linear.clamp(0, 1) ** (1 / _GAMMA)).round().byte().permute(1, 2, 0).numpy()


def _as_pair(room: Room, window: tuple[slice, slice]) -> Batch:
    planes = np.concatenate([np.moveaxis(_LINEAR[room.image[window]], -1, 0), room.depth_m[window][None]])
    return torch.from_numpy(planes).contiguous(), torch.from_numpy(room.labels[window]).long()


def _coloured(labels: Tensor) -> Array:
    hues = labels[..., None] * _GOLDEN + torch.arange(3) / 3
    return ((150 + 100 * torch.cos(2 * torch.pi * hues)) * (labels != UNLABELLED)[..., None]).byte().numpy()
