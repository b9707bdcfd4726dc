"""What fine-tuning needs to know of a kind of bench, and choosing the weights to keep."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from calibration.colour import true_colour
from calibration.decoders import default_device
from calibration.model import Array
from calibration.training.loop import Objective
from calibration.tuning.scores import is_better, part_of_the_way
from labapp.formats.decoder import StoredGhost, TrainedDecoder
from labapp.workflows.finetune.stopwatch import Stopwatch

PICTURED_SCENES = 2

Pictures = dict[str, NDArray[Any]]
"""RGB bytes by caption."""


@dataclass(frozen=True)
class Judgement:
    """Of a decoder, on what was kept aside. Captions have a `{}` for when it was."""

    scores: dict[str, float]
    """The deciding one first."""
    pictures: Pictures = field(default_factory=dict)
    references: Pictures = field(default_factory=dict)

    @classmethod
    def of_scenes(
        cls, scores: dict[str, float], cubes: Iterable[tuple[Array, Array | None]], wavelengths_nm: Array | None = None
    ) -> Judgement:
        """From each scene's estimate, and its truth if that is known."""
        judged = cls(scores)
        for number, (cube, truth) in enumerate(cubes, 1):
            caption, peak = f"Scene {number}: {{}}", None if truth is None else float(truth.max())
            judged.pictures[caption] = true_colour(cube, wavelengths_nm, peak)
            if truth is not None:
                judged.references[caption] = true_colour(truth, wavelengths_nm, peak)
        return judged

    def beside(self, after: Judgement) -> Pictures:
        sides = {"before": self.pictures, "after": after.pictures, "reference": self.references}
        return {
            caption.format(when): side[caption]
            for caption in self.pictures
            for when, side in sides.items()
            if caption in side
        }


class Plan(ABC):
    method: str
    objective: Objective
    kept_aside: str
    """What `judge` looks at, in words."""
    learning_rate = 2e-4
    most_steps = 10**9
    shares: tuple[float, ...] = (1.0, 0.5)
    """Of the change of the weights. Halfway is often better than either end, on what neither was trained on."""
    first_ghost: StoredGhost | None = None
    """The starting decoder's, if it is of this bench."""
    ghost: StoredGhost | None = None

    def __init__(self, start: TrainedDecoder, watch: Stopwatch) -> None:
        self._start, self._watch = start, watch
        self.decoder = copy.deepcopy(start.network).to(default_device())
        """The copy that `objective` trains."""
        self.notes: list[str] = []

    @abstractmethod
    def judge(self, ghost: StoredGhost | None) -> Judgement:
        """`decoder` as it is now, with `ghost` taken out of real snapshots."""

    def keep_the_best(self, before: Judgement) -> Judgement:
        """Leave `decoder` and `ghost` as they score best. That may be as they came, and then it returns `before`."""
        untrained, trained = self._start.network.state_dict(), copy.deepcopy(self.decoder.state_dict())
        best, best_weights = before, untrained
        # With a new ghost, the old weights are a candidate too.
        for share in (*self.shares, *[0.0] * (self.ghost != self.first_ghost)):
            weights = self.decoder.as_saved(part_of_the_way(untrained, trained, share))
            self.decoder.load_state_dict(weights)
            judged = self.judge(self.ghost)
            if self._beats(judged.scores, best.scores):
                best, best_weights = judged, weights
        self.decoder.load_state_dict(best_weights)
        if best is before:
            self.ghost = self.first_ghost
        return best

    def _beats(self, scores: dict[str, float], best: dict[str, float]) -> bool:
        return is_better(scores, best)
