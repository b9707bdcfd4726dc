"""Making a network's cube give the snapshot back where a measured mask is not quite the true one.

A network leaves the mask's error in the residual, where TV takes it into the cube. The part of a residual that its
neighbours foretell is no noise, and the smallest change of the cube that explains it is added.
"""

import torch
from torch import Tensor
from torch.nn.functional import conv2d, unfold

from calibration.decoders import minimum_norm
from calibration.sensing.operator import Operator

_SIDE = 9
_SAMPLED_ROWS = 48
_LEAST_RESIDUAL = 0.035
"""Of the snapshot. Less than this is not worth the time."""
_FILLING_ROUNDS = 5


def closed(operator: Operator, cube: Tensor, frames: Tensor, is_seen: Tensor) -> Tensor:
    """`frames` and `is_seen` are `(shot, row, column)`."""
    residual = (frames - operator(cube)).where(is_seen, 0)
    if residual.norm() < _LEAST_RESIDUAL * frames.where(is_seen, 0).norm() or min(frames.shape[1:]) < 3 * _SIDE:
        return cube
    return cube + minimum_norm(operator, foretold(residual, is_seen), iterations=6, device=cube.device)


def foretold(residual: Tensor, is_seen: Tensor) -> Tensor:
    """Each pixel from its neighbours, by the linear rule that suits this residual best. Gradients pass the rule by."""
    known, seen = residual.where(is_seen, 0)[:, None], is_seen[:, None]
    filled = known
    for _ in range(_FILLING_ROUNDS):
        guess = conv2d(filled, _rule(filled.detach(), seen), padding=_SIDE // 2)
        filled = known.where(seen, guess)
    return guess[:, 0]


def _rule(filled: Tensor, is_seen: Tensor) -> Tensor:
    stride, middle = (max(1, filled.shape[-2] // _SAMPLED_ROWS), 1), _SIDE**2 // 2
    patches, seen = (unfold(each, _SIDE, stride=stride).mT.flatten(0, 1) for each in (filled, is_seen.to(filled)))
    patches = (patches * seen[:, middle, None]).double()
    products = patches.T @ patches
    # The row of the inverse that belongs to the middle pixel holds its regression on all the others.
    inverse = torch.linalg.inv(
        products + (1e-4 * products.diagonal().mean() + 1e-300) * torch.eye(_SIDE**2).to(products)
    )
    rule = -inverse[middle] / inverse[middle, middle]
    rule[middle] = 0
    return rule.view(1, 1, _SIDE, _SIDE).to(filled)
