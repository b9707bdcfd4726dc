"""The regularizers of Bacca, Gelvez and Arguello (2021), by their equation numbers, and those of Arguello's slides.

`codes` is `(shot, ...)`. Terms that hold H first scale it so that it keeps the energy of what it is applied to.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from calibration.decoders.data_term import per_item
from calibration.sensing.operator import Operator

_TINY = 1e-20


def quantisation(codes: Tensor, levels: Sequence[float], powers: Sequence[float] | None = None) -> Tensor:
    """Eq. 8, of which eq. 6 and 7 are the cases of the levels (0, 1) and (-1, 1)."""
    factors = (
        (codes - level).abs() ** (2 * power) for level, power in zip(levels, powers or [1] * len(levels), strict=True)
    )
    return math.prod(factors, start=torch.ones_like(codes)).sum() / len(codes)


def transmittance(codes: Tensor, target: float) -> Tensor:
    """Eq. 9."""
    return (codes.flatten(1).mean(1) - target).square().mean()


def shot_count(codes: Tensor) -> Tensor:
    """Eq. 10. At a closed shot its gradient is 0, as eq. 11 asks."""
    return torch.linalg.vector_norm(codes.flatten(1), dim=1).sum()


def kept_shots(codes: Tensor, least_transmittance: float) -> Tensor:
    """Eq. 19 as its text means it: a shot that passes less light than this is dropped."""
    return codes.flatten(1).mean(1) >= least_transmittance


def product_correlation(codes: Tensor) -> Tensor:
    """Eq. 12. Over many shots the product underflows, and gives no gradient."""
    return codes.prod(0).mean()


def pairwise_correlation(codes: Tensor) -> Tensor:
    """The mean square of Pearson's coefficient over all pairs of shots."""
    centred = codes.flatten(1) - codes.flatten(1).mean(1, keepdim=True)
    units = centred * (centred.square().sum(1, keepdim=True) + _TINY).rsqrt()
    return (units @ units.T).triu(1).square().sum() / max(math.comb(len(codes), 2), 1)


def conditioning(operator: Operator, scenes: Tensor) -> Tensor:
    """Eq. 13. With white noise for `scenes` it estimates the data-free `|H^T H - I|^2`."""
    measured = operator(scenes)
    return _mean_energy(operator.adjoint(measured) * _unit_scale(measured, scenes) - scenes)


def inversion(operator: Operator, scenes: Tensor, gamma: float, iterations: int = 8) -> Tensor:
    """`|f - (G + gamma I)^-1 G f|^2` with `G = H^T H`, by conjugate gradients."""
    measured = operator(scenes)
    scale = _unit_scale(measured, scenes)
    residual = direction = operator.adjoint(measured) * scale
    solution, energy = torch.zeros_like(scenes), _products(residual, residual)
    for _ in range(iterations):
        change = operator.adjoint(operator(direction)) * scale + gamma * direction
        length = energy / (_products(direction, change) + _TINY)
        solution, residual, last_energy = solution + length * direction, residual - length * change, energy
        energy = _products(residual, residual)
        direction = residual + energy / (last_energy + _TINY) * direction
    return _mean_energy(scenes - solution)


def isometry(operator: Operator, scenes: Tensor) -> Tensor:
    """`(|H (f_i - f_j)| / |f_i - f_j| - 1)^2`, as the mean over all pairs of different scenes."""
    seen, apart = torch.pdist(operator(scenes).flatten(1)), torch.pdist(scenes.flatten(1))
    ratios = (seen * _unit_scale(seen, apart).sqrt())[apart > 0] / apart[apart > 0]
    return (ratios - 1).square().sum() / max(len(ratios), 1)


def kl_divergence(measured: Tensor, mean: float, std: float) -> Tensor:
    """From a Gaussian fitted to each shot's readings to the prior, once all readings have a mean square of 1."""
    readings = (measured * (measured.square().mean() + _TINY).rsqrt()).transpose(0, 1).flatten(1)
    variance, centre = torch.var_mean(readings, dim=1, correction=0)
    ratio = variance / std**2 + 1e-12
    return 0.5 * (ratio + ((centre - mean) / std).square() - 1 - ratio.log()).mean()


def growing_weight(share: float, first: float, last: float, updates: int) -> float:
    """Eq. 17 and 18, when `share` of the training is done: `updates` equal factors lead from `first` to `last`."""
    return first * (last / first) ** (min(math.floor(share * (updates + 1)), updates) / updates)


def _unit_scale(measured: Tensor, scenes: Tensor) -> Tensor:
    """The factor on `H^T H`."""
    return scenes.square().sum() / (measured.square().sum() + _TINY)


def _products(first: Tensor, second: Tensor) -> Tensor:
    return per_item((first * second).flatten(1).sum(1), first)


def _mean_energy(errors: Tensor) -> Tensor:
    return errors.square().sum() / len(errors)
