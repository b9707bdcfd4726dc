"""Running a trained decoder on measurements as they come."""

import torch
from torch import Tensor

from calibration.decoders.problem import usable_data
from calibration.networks.closing import closed
from calibration.networks.interface import Decoder, Measured
from calibration.sensing.operator import Array, Operator, as_tensor


@torch.no_grad()
def decode(
    decoder: Decoder,
    operator: Operator,
    measurement: Array,
    weights: Array | None = None,
    wavelengths_nm: Array | None = None,
    *,
    closing: bool = False,
    device: torch.device | str | None = None,
) -> Tensor:
    """As `tv`: any leading axes, NaN and a weight of 0 leave a pixel out, and the result is where the input was.

    `closing` is for a CASSI whose mask is inexact: see `calibration.networks.closing`.
    """
    given = as_tensor(measurement)
    batch, values, weight = usable_data(operator, given, weights, device)
    is_seen, operator = weight > 0, operator.to(values.device)
    shares = (weight / weight[is_seen].mean()).clamp_max(1) if weight.max() != weight.min() else None
    was_training = decoder.training
    estimates = decoder.to(values.device).eval()(Measured(operator, values, shares, wavelengths_nm))
    decoder.train(was_training)
    if closing:
        estimates = torch.stack([closed(operator, *each) for each in zip(estimates, values, is_seen, strict=True)])
    return estimates.float().reshape(*batch, *estimates.shape[1:]).to(given.device)
