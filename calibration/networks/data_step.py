"""The step towards the measurement, scaled so that it looks alike to a network whatever the operator."""

import torch
from torch import Tensor

from calibration.decoders.data_term import dot, noise_like, per_item, weighted_whitening
from calibration.sensing.operator import Operator

_FLOOR = 0.008
_DAMPING = 0.05
_TINY = 1e-30


class DataStep:
    """Whitened gradient steps on `model(planes) = values`, about as long as a projection."""

    def __init__(self, model: Operator, values: Tensor, weights: Tensor | None) -> None:
        self._model, self._values = model, values
        noise = noise_like(model.measurement_shape, self._values)
        whiten = model.whitening(_FLOOR)
        self._weigh = whiten if weights is None else weighted_whitening(whiten, weights, noise)
        with torch.no_grad():
            spread, whitened = model.adjoint(noise), model.adjoint(whiten(noise))
            echo = model(whitened)
            self._length = dot(whitened, whitened) / dot(echo, whiten(echo)).clamp_min(_TINY)
            # How much of an error in each plane one step undoes in each plane, on average over the cells.
            undone = spread[0].flatten(1) @ whitened[0].flatten(1).T * (self._length / spread[0, 0].numel())
            shares, planes = torch.linalg.eigh(undone + undone.T)
            shares = shares.clamp_min(0) / 2 + _DAMPING * shares[-1] / 2 + _TINY
            self.to_errors = planes / shares @ planes.T
            """`(plane, plane)`: turns a step into a noisy estimate of the error that it goes against."""

    def __call__(self, planes: Tensor | None) -> tuple[Tensor, Tensor]:
        """The step from `planes`, or from nothing, and the share of it that comes closest to the scene."""
        residual = self._values if planes is None else self._values - self._model(planes)
        whitened = self._weigh(residual) * self._length
        change = self._model.adjoint(whitened)
        share = dot(residual, whitened) / dot(change, change).clamp_min(_TINY)
        return change, per_item(share.clamp(0, 1), change)
