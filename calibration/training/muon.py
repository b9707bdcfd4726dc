"""Muon (Jordan and others, 2024), with the precision of the orthogonalization chosen for the hardware.

`torch.optim.Muon` always orthogonalizes in bfloat16. On a CPU that emulates it, that is most of a training step.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from calibration.networks.interface import has_bfloat16

_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_ITERATIONS = 5
_ADAM_UPDATE_RMS = 0.2


class Muon(torch.optim.Optimizer):
    """Orthogonalized Nesterov momentum for matrices, scaled so that Adam's learning rate applies."""

    def __init__(self, matrices: Iterable[Tensor], learning_rate: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": learning_rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for matrix in (each for each in group["params"] if each.grad is not None):
                momentum = self.state[matrix].setdefault("momentum_buffer", torch.zeros_like(matrix))
                update = _orthogonalize_matrix(matrix.grad.lerp(momentum.lerp_(matrix.grad, 1 - _MOMENTUM), _MOMENTUM))
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(update, alpha=group["lr"] * _ADAM_UPDATE_RMS * max(matrix.shape) ** 0.5)


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Move all singular values close to 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize_matrix(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / matrix.norm().clamp_min(1e-7)
    matrix = matrix.bfloat16() if has_bfloat16(matrix.device.type) else matrix
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
