"""What every decoder does with its inputs first."""

import torch
from torch import Tensor

from calibration.errors import DataError
from calibration.sensing.operator import Array, Operator, as_tensor, split_batch


def default_device() -> torch.device:
    """CUDA when present, otherwise the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def usable_data(
    operator: Operator, measurement: Tensor, weights: Array | None, device: torch.device | str | None
) -> tuple[torch.Size, Tensor, Tensor]:
    """The batch shape, then measurements and weights in float32 with one batch axis; both are 0 at unusable pixels."""
    batch, data = split_batch(measurement, operator.measurement_shape, "measurement")
    data = data.to(device or default_device(), torch.float32)
    weight = per_pixel(1.0 if weights is None else weights, "weights", measurement).to(data).reshape(data.shape)
    usable = data.isfinite() & (weight > 0)
    if not usable.any():
        raise DataError("No pixel of the measurement is usable: all are NaN or have weight 0. Check the exposure.")
    return batch, data.where(usable, 0), weight.where(usable, 0)


def per_pixel(values: Array | float, name: str, measurement: Tensor) -> Tensor:
    """Non-negative `values`, broadcast to the measurement's shape."""
    tensor = as_tensor(values)
    if (tensor < 0).any():
        raise DataError(f"The {name} must not be negative.")
    try:
        return tensor.broadcast_to(measurement.shape)
    except RuntimeError:
        raise DataError(
            f"The shape {tuple(tensor.shape)} of the {name} does not fit the measurement's, {tuple(measurement.shape)}."
        ) from None
