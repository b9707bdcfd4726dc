"""Choosing between decoders by their scores on what was kept aside."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from calibration.design.rig import Rig
from calibration.design.task import Task

_LOWER_IS_BETTER = ("sam_rad", "hidden_error")


def mean_scores(each: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: float(np.mean([scores[name] for scores in each])) for name in each[0]}


def is_better(scores: Mapping[str, float], than: Mapping[str, float]) -> bool:
    """The first score that differs decides."""
    gains = [(scores[name] - than[name]) * (-1 if name in _LOWER_IS_BETTER else 1) for name in scores]
    return next((gain > 0 for gain in gains if gain), False)


def held_out_measurements(task: Task, rig: Rig) -> Iterator[tuple[Tensor, Tensor]]:
    """Batches of the task's held-out examples as `rig` measures them, and their targets. The noise is seeded."""
    for seed, (scenes, targets) in enumerate(task.scored(rig)):
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            values = rig.measure(scenes).values
        yield values, targets


def part_of_the_way(start: Mapping[str, Tensor], end: Mapping[str, Tensor], share: float) -> dict[str, Tensor]:
    """Weights between two sets of a decoder's."""
    return {
        name: start[name].to(value).lerp(value, share) if value.is_floating_point() else value
        for name, value in end.items()
    }
