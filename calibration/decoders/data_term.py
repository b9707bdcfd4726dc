"""The step towards the measurement, preconditioned so that a few dozen of them are enough."""

import torch
from torch import Tensor

from calibration.sensing.operator import Operator, mix_bands
from calibration.sensing.whitening import Whitening

_TINY = 1e-30
_POWER_ITERATIONS = 3
_COARSE_CELLS = 16
_COARSE_SHARE = 0.45
_COARSE_LIMIT = 15.0


def noise_like(shape: tuple[int, ...], like: Tensor, seed: int = 0) -> Tensor:
    """A batch of one white-noise sample, the same on every device and in every run."""
    return torch.randn(1, *shape, generator=torch.Generator().manual_seed(seed)).to(like)


def dot(first: Tensor, second: Tensor) -> Tensor:
    """One inner product for each item of a batch, outside autograd."""
    pairs = zip(first.detach().flatten(1), second.detach().flatten(1), strict=True)
    return torch.stack([one.dot(other) for one, other in pairs])


def peaks(values: Tensor) -> Tensor:
    """The largest magnitude in each item of a batch, outside autograd and never 0."""
    return values.detach().abs().flatten(1).amax(1).clamp_min(_TINY)


def per_item(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (like.ndim - 1))


def weighted_whitening(whiten: Whitening, weight: Tensor, noise: Tensor) -> Whitening:
    """`whiten` for residuals whose pixels count by `weight`, from 0 to 1. `noise` is one white sample of them."""
    if weight.min() == 1:
        return whiten
    trust = weight.sqrt()
    gaps = (1 - trust) * dot(noise, noise) / dot(noise, whiten(noise))

    def weigh(residual: Tensor) -> Tensor:
        # A gap in a smooth residual is a spike, which whitening would blow up. So gaps are first filled from their
        # surroundings, and the transpose of that filling afterwards keeps the whole map symmetric.
        trusted = trust * residual
        whitened = whiten(trusted - gaps * whiten(trusted))
        return trust * (whitened - whiten(gaps * whitened))

    return weigh


class DataTerm:
    """Gradient steps on the whitened residual of `model(coefficients) = data`, each item of the batch by itself.

    `weight` is from 0 to 1, and `lit` marks the pixels that light can reach.
    """

    def __init__(self, model: Operator, data: Tensor, weight: Tensor, lit: Tensor, floor: float) -> None:
        self.model, self.data = model, data
        self._weight = weight
        self._noise = noise_like(model.measurement_shape, data) * lit
        self._coarse = _CoarseStep(model.adjoint(self._noise))
        self._hardest = self._noise.expand_as(data)
        self.set_floor(floor)

    def set_floor(self, floor: float) -> None:
        """Choose how far the residual is whitened, and find the longest stable step by power iteration."""
        self._weigh = weighted_whitening(self.model.whitening(floor), self._weight, self._noise)
        for _ in range(_POWER_ITERATIONS):
            change, curvature, _ = self._direction(self._hardest)
            self._step = 1 / curvature.clamp_min(_TINY)
            self._hardest = self.model(change.detach()).detach() * per_item(self._step, self.data)
        whitened = self._weigh(self._noise.expand_as(self.data))
        spread = self.model.adjoint(whitened)
        self._noise_energy = dot(whitened, whitened).clamp_min(_TINY)
        self._noise_spread = (dot(spread, spread) / spread[0, 0].numel()).sqrt()

    def descend(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """The coefficients after one step, and the standard deviation of white noise that looks like the residual.

        Whitening favours what the model can hardly produce, so that this holds noise and model error but little scene.
        """
        residual = self.data - self.model(coefficients)
        change, curvature, energy = self._direction(residual)
        # Power iteration can miss a small bright patch. Its residual then grows, and shows the true curvature.
        self._step = torch.where(self._step * curvature > 1, 0.8 / curvature, self._step)
        step = per_item(self._step, change)
        reuse = None if change.requires_grad else change
        return torch.addcmul(coefficients, change, step, out=reuse), (energy / self._noise_energy).sqrt()

    def noise_gain(self) -> Tensor:
        """How far white noise of unit size moves a cell's coefficients in one step."""
        return self._step * self._noise_spread

    def _direction(self, residual: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The change that a residual calls for, the curvature along it, and the whitened residual's energy."""
        whitened = self._weigh(residual)
        change = self.model.adjoint(whitened)
        slope = dot(change, change) + self._coarse.lengthen(change)
        return change, slope / dot(residual, whitened).clamp_min(_TINY), dot(whitened, whitened)


class _CoarseStep:
    """Lengthens the smooth part of a gradient for the spectra that the operator sees weakly, which converge last."""

    def __init__(self, spread_noise: Tensor) -> None:
        planes = spread_noise.detach()[0].flatten(1)
        seen, spectra = torch.linalg.eigh(planes @ planes.T)
        extra = _COARSE_SHARE * (seen[-1] / seen.clamp_min(_TINY) - 1)
        self._mix = spectra * extra.clamp(0, _COARSE_LIMIT) @ spectra.T
        rows, columns = spread_noise.shape[-2:]
        # Adding up a few rows first makes the matrix products cheap. Rows left over keep the ordinary step.
        self._block = min(4, rows)
        self._down = hats(rows // self._block, _COARSE_CELLS // self._block).to(planes) / self._block**0.5
        self._across = hats(columns, _COARSE_CELLS).to(planes)

    def lengthen(self, gradient: Tensor) -> Tensor:
        """Change `gradient` in place, and return the inner product of what was added with what was there."""
        blocks = gradient[:, :, : len(self._down) * self._block].unflatten(2, (-1, self._block))
        coarse = self._down.T @ blocks.sum(3) @ self._across
        added = mix_bands(self._mix, coarse)
        blocks += (self._down @ added @ self._across.T)[:, :, :, None]
        return dot(coarse, added)


def hats(length: int, spacing: int) -> Tensor:
    """Linear interpolation `(cell, knot)`, scaled so that going to the knots and back keeps a constant."""
    knots = round(length / spacing) + 1
    shapes = (1 - (torch.linspace(0, knots - 1, length)[:, None] - torch.arange(knots)).abs()).relu()
    return shapes / shapes.sum(0).sqrt()
