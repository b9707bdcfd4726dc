"""Muon for a network's layers and Adam for the rest, which together need far fewer steps than Adam alone."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from calibration.training.muon import Muon

_LAYERS = nn.Conv2d | nn.ConvTranspose2d | nn.Linear
_SMALLEST_MATRIX = 4
_DECAY = 0.25
"""Muon's steps never shrink, so with much less the weights wander far out, and a deep network turns unstable."""
_CLIP = 2.0
"""Times the usual length of the gradient."""


class Optimiser:
    """A module that has a `learning_rate` of its own, such as an optical element, is given that, and is not clipped."""

    def __init__(self, model: nn.Module, learning_rate: float) -> None:
        self._model, self._network, self._matrices = model, [], {}
        others = defaultdict(list)
        for module in model.modules():
            own_rate = getattr(module, "learning_rate", None)
            for parameter in (each for each in module.parameters(recurse=False) if each.requires_grad):
                self._network += [] if own_rate else [parameter]
                is_layer = isinstance(module, _LAYERS) and parameter is module.weight and not own_rate
                if is_layer and parameter.is_contiguous() and min(parameter.shape[:2]) >= _SMALLEST_MATRIX:
                    # Muon takes matrices only. This one shares the layer's memory.
                    self._matrices[parameter] = parameter.detach().flatten(1)
                else:
                    others[own_rate or learning_rate].append(parameter)
        self._methods: list[torch.optim.Optimizer] = []
        if others:
            groups = [{"params": parameters, "lr": rate} for rate, parameters in others.items()]
            self._methods.append(torch.optim.Adam(groups, betas=(0.9, 0.99), eps=1e-12))
        if self._matrices:
            self._methods.append(Muon(self._matrices.values(), learning_rate, _DECAY))
        self._rates = [(group, group["lr"]) for method in self._methods for group in method.param_groups]
        self._usual_length = torch.tensor(torch.inf)

    def step(self, pace: float) -> bool:
        """Update at `pace` times the learning rates and clear the gradients. It skips any that are not finite."""
        gradients = [each.grad for each in self._model.parameters() if each.grad is not None]
        if is_finite := bool(nn.utils.get_total_norm(gradients).isfinite()):
            self._clip()
            for parameter, matrix in self._matrices.items():
                matrix.grad = None if parameter.grad is None else parameter.grad.flatten(1)
            for group, rate in self._rates:
                group["lr"] = rate * pace
            for method in self._methods:
                method.step()
        self._model.zero_grad()
        return is_finite

    def _clip(self) -> None:
        length = nn.utils.get_total_norm([each.grad for each in self._network if each.grad is not None]).cpu()
        limit = _CLIP * self._usual_length
        if length > limit:
            nn.utils.clip_grads_with_norm_(self._network, float(limit), length)
        if length > 0:
            self._usual_length = length if limit.isinf() else self._usual_length.lerp(length.minimum(limit), 0.05)

    def state(self, prefix: str) -> dict[str, Tensor]:
        return {f"{prefix}usual_length": self._usual_length} | {
            f"{prefix}{number}.{index}.{name}": value
            for number, method in enumerate(self._methods)
            for index, entries in method.state_dict()["state"].items()
            for name, value in entries.items()
        }

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._usual_length = state["usual_length"]
        entries: list[dict[int, dict[str, Any]]] = [defaultdict(dict) for _ in self._methods]
        for key in state.keys() - {"usual_length"}:
            number, index, name = key.split(".")
            entries[int(number)][int(index)][name] = state[key]
        for method, own in zip(self._methods, entries, strict=True):
            method.load_state_dict(method.state_dict() | {"state": own})
        groups = [group for method in self._methods for group in method.param_groups]
        self._rates = [(group, rate) for group, (_, rate) in zip(groups, self._rates, strict=True)]
