"""Decoders with no prior."""

import torch
from torch import Tensor

from calibration.decoders.problem import usable_data
from calibration.sensing.operator import Array, Operator, as_tensor, split_batch
from calibration.sensing.single_pixel import Hadamard
from calibration.sensing.walsh import scatter_and_transform


def minimum_norm(
    operator: Operator,
    measurement: Array,
    weights: Array | None = None,
    *,
    iterations: int = 200,
    device: torch.device | str | None = None,
) -> Tensor:
    """The smallest cube among those that explain the measurement best, by conjugate gradients."""
    given = as_tensor(measurement)
    batch, residual, weight = usable_data(operator, given, weights, device)
    operator = operator.to(residual.device)
    scale = residual.abs().max().clamp_min(1e-30)
    residual = residual / scale
    direction = operator.adjoint(weight * residual)
    cubes = torch.zeros_like(direction)
    slope = direction.square().sum()
    enough = 1e-12 * slope
    for _ in range(iterations):
        if slope <= enough:
            break
        change = operator(direction)
        step = slope / (weight * change.square()).sum()
        cubes += step * direction
        residual -= step * change
        gradient = operator.adjoint(weight * residual)
        slope, last_slope = gradient.square().sum(), slope
        direction = gradient + slope / last_slope * direction
    return (cubes * scale).reshape(*batch, *operator.cube_shape).to(given.device)


def hadamard_inverse(operator: Hadamard, measurement: Array) -> Tensor:
    """The minimum-norm cube from Hadamard patterns in one fast transform; exact when all patterns were shown.

    Repeats of a pattern are averaged. A NaN spoils its whole band. In memory the cube has its bands last.
    """
    batch, data = split_batch(as_tensor(measurement), operator.measurement_shape, "measurement")
    shares = 1 / (operator.cells * torch.bincount(operator.indices)[operator.indices].double())
    return scatter_and_transform(data, operator.indices, shares, operator.cells).mT.reshape(
        *batch, *operator.cube_shape
    )
