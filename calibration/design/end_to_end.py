"""The objective of eq. 5: the task's loss through optics and decoder, and the regularizers on the element."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from calibration.design import regularizers
from calibration.design.element import Code, Element
from calibration.design.rig import Rig
from calibration.design.system import System
from calibration.design.task import Task, score
from calibration.networks.interface import Decoder
from calibration.sensing import Operator
from calibration.training.loop import Objective

_LEARNING_SHARE = 0.85
"""Of the training. In the rest the decoder gets used to the element as it will be built."""
_GRAM_SHARE = 0.3
_TERMS = ("task", "correlation", "conditioning", "inversion", "isometry", "kl")


class EndToEnd(Objective):
    """Each term's gradient on the element is scaled to its weight, so that no weight depends on a size or a unit."""

    pulls: Tensor
    quantising_cost: Tensor

    def __init__(self, system: System, element: Element, decoder: Decoder, task: Task) -> None:
        super().__init__()
        self.system, self.element, self.decoder, self.task = system, element, decoder, task
        self.register_buffer("pulls", torch.zeros(len(_TERMS)))
        self.register_buffer("quantising_cost", torch.zeros(()))
        self._is_data_free = system.recipe.aperture.method == "gram"

    def forward(self, random: np.random.Generator, share: float) -> Tensor:
        recipe, weights = self.system.recipe, self.system.recipe.regularizers
        share /= _GRAM_SHARE if self._is_data_free else _LEARNING_SHARE
        if share >= 1:
            self.snap()
        values, place = self.element.values(), random.integers(2**62)

        def rig_with(values: Tensor) -> Rig:
            return self._rig(self.element.code(values), np.random.default_rng(place))

        rig = rig_with(values.detach() if self._is_data_free else self._pulled(values, "task", 1))
        scenes, targets = (each.to(values.device) for each in self.task.draw(random, recipe.batch, rig))
        self.decoder.keep_shots(self.element.is_kept)
        loss = self.task.loss(self.decoder(rig.measure(scenes)), targets)
        if self.element.is_fixed:
            return loss

        def linear(values: Tensor) -> tuple[Operator, Tensor]:
            return rig_with(values).operator.facing(scenes)

        def conditioning(operator: Operator, light: Tensor) -> Tensor:
            return regularizers.conditioning(operator, torch.randn_like(light) if self._is_data_free else light)

        is_pairwise = weights.correlation_form == "pairwise"
        correlation = regularizers.pairwise_correlation if is_pairwise else regularizers.product_correlation
        terms: dict[str, Callable[[Tensor], Tensor]] = {
            "correlation": lambda each: correlation(self.element.by_shot(each)),
            "conditioning": lambda each: conditioning(*linear(each)),
            "inversion": lambda each: regularizers.inversion(*linear(each), weights.inversion_gamma),
            "isometry": lambda each: regularizers.isometry(*linear(each)),
            "kl": lambda each: regularizers.kl_divergence(
                Operator.forward(*linear(each)), weights.kl_mean, weights.kl_std
            ),
        }
        growing = regularizers.growing_weight(share, weights.first_weight, weights.last_weight, weights.updates)
        extra = self.element.constraint(values, growing)
        for name, term in terms.items():
            if weight := getattr(weights, name) or (self._is_data_free and name == "conditioning"):
                extra = extra + term(self._pulled(values, name, weight))
        return loss + (extra - extra.detach())  # The regularizers steer, and the curve shows the task's loss alone.

    def snap(self) -> dict[str, float] | None:
        """Quantise the element, and note what that alone takes off the chief score. The scores, if it took them."""
        after = None
        if not self.element.is_fixed:
            before = self.scores()
            self.element.snap()
            after = self.scores()
            self.quantising_cost.fill_(next(before[name] - after[name] for name in before))
        self.decoder.keep_code(self.code())
        return after

    def code(self) -> Code:
        return self.element.code(self.element.values().detach())

    def scores(self) -> dict[str, float]:
        self.decoder.keep_shots(self.element.is_kept)
        return score(self.task, self.system.rig(self.code()), self.decoder, self.pulls.device)

    def curves(self) -> dict[str, float]:
        return self.element.curves()

    def settle(self) -> None:
        self.element.settle()

    def _rig(self, code: Code, random: np.random.Generator) -> Rig:
        error = self.system.recipe.noise.manufacturing
        return self.system.rig(code, self.element.manufactured(code, error) if error else None, random)

    def _pulled(self, values: Tensor, term: str, weight: float) -> Tensor:
        """`values`, whose gradient is scaled to a root mean square of `weight` over the last few dozen steps."""
        if not values.requires_grad:
            return values
        usual = self.pulls[_TERMS.index(term)]

        def scaled(gradient: Tensor) -> Tensor:
            size = gradient.square().mean().sqrt()
            if not size.isfinite() or size == 0:
                return gradient
            usual.copy_(usual.lerp(size.minimum(3 * usual), 0.05) if usual > 0 else size)
            return gradient * (weight / usual.maximum(size / 3))

        branch = values.clone()
        branch.register_hook(scaled)
        return branch
