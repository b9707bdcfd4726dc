"""An optical element: from parameters that training may change to a code that can be built."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from calibration.design import regularizers
from calibration.design.recipe import ApertureSettings, RegularizerSettings
from calibration.sensing.operator import tiled

_MOST_LEVELS_IN_ONE_POLYNOMIAL = 5
_CLOSE_ENOUGH = 0.003
"""Of the transmittance."""
_ONE_PULLED_IN = 4
"""Of the shots, by eq. 10. On all of them at once, it dims them alike until they are dropped together."""

Code = Any
"""A tensor, or a tuple of one for each part of an `Assembly`."""


class Element(nn.Module):
    """`values` are what is learned, and `code` lays them out as the optics see them. `snap` makes them buildable."""

    learning_rate: float
    is_fixed: Tensor
    is_kept: Tensor

    def __init__(self, shots: int) -> None:
        super().__init__()
        self.register_buffer("is_fixed", torch.tensor(False))
        self.register_buffer("is_kept", torch.ones(shots, dtype=torch.bool))

    def values(self) -> Tensor:
        raise NotImplementedError

    def code(self, values: Tensor) -> Code:
        return values

    def manufactured(self, code: Code, error: float) -> Code:
        """Eq. 16, for an `error` of up to this share of the range."""
        return code + error * torch.rand_like(code)

    def by_shot(self, values: Tensor) -> Tensor:
        """With the shots on the first axis."""
        return values

    def constraint(self, values: Tensor, weight: float) -> Tensor:
        """What drives the values towards ones that can be built, with a slope of about `weight` for each."""
        return values.new_zeros(())

    def settle(self) -> None:
        """Bring the parameters back within their bounds."""

    def snap(self) -> None:
        """Quantise for good."""
        self.is_fixed.fill_(True)

    def curves(self) -> dict[str, float]:
        return {}


class Aperture(Element):
    """Codes `(shot, ..., row, column)` of a few levels, from a kernel that is tiled over `size` (eq. 14)."""

    levels: Tensor
    snapped: Tensor

    def __init__(
        self, start: Tensor, size: tuple[int, int], settings: ApertureSettings, weights: RegularizerSettings
    ) -> None:
        """`start` is the kernel, from 0 for the lowest level to 1 for the highest."""
        super().__init__(len(start))
        self._size, self._settings, self._weights = size, settings, weights
        self.learning_rate, self._lowest, self._highest = (
            settings.learning_rate,
            settings.levels[0],
            settings.levels[-1],
        )
        self.register_buffer("levels", torch.tensor(settings.levels, dtype=torch.float32))
        self.register_buffer("snapped", torch.zeros_like(start))
        self.kernel = nn.Parameter(start.asin() if settings.parameterisation == "sine" else start.clone())
        probe = torch.linspace(self._lowest, self._highest, 4001, requires_grad=True)
        self._steepest = float(torch.autograd.grad(self._unevenness(probe[None]), probe)[0].abs().max())

    def values(self) -> Tensor:
        if self.is_fixed:
            return self.snapped[self.is_kept]
        values = self._smooth_values()[self.is_kept]
        if self._settings.method == "threshold":
            return values + (self._nearest(values) - values).detach()
        return values

    def code(self, values: Tensor) -> Tensor:
        return tiled(values, self._size)

    def manufactured(self, code: Tensor, error: float) -> Tensor:
        return super().manufactured(code, error * (self._highest - self._lowest))

    def constraint(self, values: Tensor, weight: float) -> Tensor:
        total, passed, count = values.new_zeros(()), self.passed(values), len(values)
        if self._settings.method != "threshold":
            total = total + weight * count / self._steepest * self._unevenness(values)
        if self._weights.shot_count:
            darkest, passed = passed[passed.flatten(1).mean(1).argsort()].tensor_split([(count + 2) // _ONE_PULLED_IN])
            total = total + self._weights.shot_count * values[0].numel() ** 0.5 * regularizers.shot_count(darkest)
        if (target := self._settings.transmittance) is not None:
            total = total + 10 * max(weight, 1) * passed.numel() * regularizers.transmittance(passed, target)
        return total

    def passed(self, values: Tensor) -> Tensor:
        """The share of the light. A signed code is shown as a pair of patterns, of which this is the first."""
        return (values + 1) / 2 if self._lowest < 0 else values

    @torch.no_grad()
    def settle(self) -> None:
        self.kernel.clamp_(0, torch.pi if self._settings.parameterisation == "sine" else 1)
        if self._weights.shot_count and not self.is_fixed:
            self._drop_dark_shots(self._smooth_values())

    @torch.no_grad()
    def snap(self) -> None:
        if self.is_fixed:
            return
        values = self._smooth_values()
        self.snapped.copy_(self._nearest(values))
        if (target := self._settings.transmittance) is not None:
            is_off = (self._transmittances(self.snapped) - target).abs() > _CLOSE_ENOUGH
            self.snapped[is_off] = self._nearest_that_passes(values, target)[is_off]
        if self._weights.shot_count:
            self._drop_dark_shots(self.snapped)
        super().snap()

    @torch.no_grad()
    def curves(self) -> dict[str, float]:
        values = self.values()
        return {
            "transmittance": float(self.passed(values).mean()),
            "unquantised": float((values - self._nearest(values)).abs().mean() / (self._highest - self._lowest)),
        } | ({"shots": float(len(values))} if self._weights.shot_count else {})

    def _smooth_values(self) -> Tensor:
        shares = self.kernel.sin() if self._settings.parameterisation == "sine" else self.kernel
        return self._lowest + (self._highest - self._lowest) * self._mirrored(shares)

    def _mirrored(self, kernel: Tensor) -> Tensor:
        return (kernel + kernel.flip(-2, -1)) / 2 if self._settings.symmetric else kernel

    def _unevenness(self, values: Tensor) -> Tensor:
        if len(self.levels) <= _MOST_LEVELS_IN_ONE_POLYNOMIAL:
            return regularizers.quantisation(values, self._settings.levels, self._weights.powers)
        # Between many levels the polynomial is too flat to pull, so each value sees only its two neighbours.
        below = (torch.bucketize(values.detach(), self.levels) - 1).clamp(0, len(self.levels) - 2)
        return regularizers.quantisation((values - self.levels[below]) / self.levels.diff()[below], (0, 1))

    def _nearest(self, values: Tensor) -> Tensor:
        return self.levels[torch.bucketize(values.detach().contiguous(), (self.levels[1:] + self.levels[:-1]) / 2)]

    def _transmittances(self, values: Tensor) -> Tensor:
        return self.passed(self.code(values)).flatten(1).mean(1)

    def _nearest_that_passes(self, values: Tensor, target: float) -> Tensor:
        """Round after adding, to each shot, the amount that makes it pass `target`."""
        ties = torch.from_numpy(np.random.default_rng(0).random(values.shape)).to(values)
        values = values + 1e-3 * self._mirrored(ties)
        shift, reach = values.new_zeros(len(values), *[1] * (values.ndim - 1)), self._highest - self._lowest
        for halving in range(1, 25):
            shortfall = target - self._transmittances(self._nearest(values + shift))
            shift += shortfall.sign().view_as(shift) * reach / 2**halving
        darker, brighter = (self._nearest(values + shift + nudge) for nudge in (-1e-6, 1e-6))
        is_darker_nearer = self._transmittances(darker) + self._transmittances(brighter) > 2 * target
        return darker.where(is_darker_nearer.view_as(shift), brighter)

    def _drop_dark_shots(self, values: Tensor) -> None:
        is_kept = self.is_kept & regularizers.kept_shots(self.passed(values), self._weights.least_transmittance)
        if is_kept.any():
            self.is_kept.copy_(is_kept)
