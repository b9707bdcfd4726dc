"""The default decoder: steps towards the measurement, each followed by a small network, built for speed on a CPU.

The operator is consulted at every stage, so one set of weights serves any aperture, shot count and bench. No layer has
a bias: twice the light gives exactly twice the cube, so counts and watts, and bright and dark parts, are treated alike.
"""

import math
from itertools import pairwise
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d, interpolate

from calibration.decoders import minimum_norm
from calibration.decoders.data_term import peaks, per_item
from calibration.decoders.subspace import cosine_basis
from calibration.networks.data_step import DataStep
from calibration.networks.interface import Decoder, Measured, mixed_precision
from calibration.networks.upright import Upright
from calibration.sensing.operator import mix_bands
from calibration.table import Table

_DETAIL_CELLS = 4
_SMOOTH_SHARE = 0.03
_ERROR_GAIN = 0.12
_MOST_DOUBLINGS = 3
_MOST_LEFT = 0.06


class Unrolled(Decoder):
    class Settings(Table):
        rank: int = Field(default=8, ge=1, le=64)
        """The spectrum is built from so many cosines."""
        stages: int = Field(default=11, ge=1, le=64)
        priors: int = Field(default=6, ge=1, le=64)
        """Networks, which neighbouring stages share."""
        widths: tuple[Annotated[int, Field(ge=4, le=256)], ...] = Field(
            default=(32, 64, 64), min_length=2, max_length=5
        )
        """Channels at a half, a quarter, ... of the resolution."""

    settings: Settings

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        count = min(settings.priors, settings.stages)
        self.priors = nn.ModuleList(_Prior(settings.rank, settings.widths) for _ in range(count))
        self.lengths = nn.Parameter(torch.ones(settings.stages))
        self.momenta = nn.Parameter(torch.full((settings.stages,), 0.5))
        self.gains = nn.Parameter(torch.ones(settings.stages, 2, settings.widths[0], 1, 1))
        # More shots earn longer steps. These say how the stages change with each doubling of their number.
        self.more_length = nn.Parameter(torch.zeros_like(self.lengths))
        self.more_gain = nn.Parameter(torch.zeros_like(self.gains))
        self.more_trust = nn.Parameter(torch.zeros_like(self.lengths))

    def forward(self, measured: Measured) -> Tensor:
        operator, wavelengths_nm, rank = measured.operator, measured.wavelengths_nm, self.settings.rank
        # Nothing depends on the scale but the range of float32, whose limits squares of counts or watts would reach.
        peak = peaks(measured.values)
        values = measured.values / per_item(peak, measured.values)
        basis = cosine_basis(operator.cube_shape[0], rank, wavelengths_nm).to(values)
        basis = nn.functional.pad(basis, (0, rank - basis.shape[1]))
        order = -1 if wavelengths_nm is not None and wavelengths_nm[-1] < wavelengths_nm[0] else 1
        model = Upright(
            operator.in_subspace(basis), order * np.array(operator.dispersion), 2 ** len(self.settings.widths)
        )
        step = DataStep(model, values, measured.weights)

        ahead = last = memory = None
        doublings = min(math.log2(operator.measurement_shape[0]), _MOST_DOUBLINGS)
        lengths, all_gains = self.lengths + doublings * self.more_length, self.gains + doublings * self.more_gain
        trusts = _ERROR_GAIN * (doublings * self.more_trust).exp()
        for stage, (length, momentum, gains) in enumerate(zip(lengths, self.momenta, all_gains, strict=True)):
            change, share = step(ahead)
            stepped = change * (length * share) if ahead is None else torch.addcmul(ahead, change, length * share)
            prior = self.priors[stage * len(self.priors) // len(self.lengths)]
            latest, memory = prior(stepped, change, trusts[stage] * step.to_errors, memory, gains)
            ahead, last = latest if last is None else torch.lerp(latest, last, -momentum), latest
        if not self.training:
            weights = torch.ones_like(values) if measured.weights is None else measured.weights
            latest = torch.stack([_polished(model, *each) for each in zip(latest, values, weights, strict=True)])
        return mix_bands(basis, model.turned_back(latest) * per_item(peak, latest))

    def as_saved(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        # The layers run in bfloat16, which is coarser still.
        return {name: value.half() if name.endswith(".weight") else value for name, value in weights.items()}


def _polished(model: Upright, planes: Tensor, values: Tensor, weights: Tensor) -> Tensor:
    """The network gains little from fitting the smooth part of a snapshot, and so leaves some of it."""
    residual = values - model(planes)
    if (weights * residual).norm() > _MOST_LEFT * (weights * values).norm():
        return planes  # That much is noise or a wrong operator, and fitting it would spoil the cube.
    return planes + minimum_norm(model, residual, weights, iterations=2, device=values.device)


class _Prior(nn.Module):
    """A U-shaped network that sees the planes' detail and a noisy map of their error, and what the last stage made."""

    def __init__(self, rank: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.head = nn.Conv2d(2 * rank, widths[0], 2, 2, bias=False)
        self.firsts = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1, bias=False) for width in widths)
        self.seconds = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1, bias=False) for width in widths)
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 2, 2, bias=False) for fine, coarse in pairwise(widths))
        self.ups = nn.ModuleList(nn.Conv2d(coarse, fine, 1, bias=False) for fine, coarse in pairwise(widths))
        self.tail = nn.ConvTranspose2d(widths[0], rank, 2, 2, bias=False)
        self.tail.weight.data *= 0.05

    def forward(
        self, planes: Tensor, step: Tensor, to_errors: Tensor, memory: Tensor | None, gains: Tensor
    ) -> tuple[Tensor, Tensor]:
        # With most of the smooth part taken out, it learns in a fraction of the steps.
        smooth = avg_pool2d(planes, _DETAIL_CELLS) * (_SMOOTH_SHARE - 1)
        detail = interpolate(smooth, scale_factor=_DETAIL_CELLS, mode="bilinear").add_(planes)
        # Passes over full planes set the pace, so what is linear goes into the head's weights, and nothing is stacked.
        on_detail, on_errors = (self.head.weight * gains[0, :, None]).chunk(2, 1)
        on_step = torch.einsum("oerc,es->osrc", on_errors, to_errors)
        with mixed_precision(planes.device) as dtype:
            gains = gains.to(dtype)
            features, more = (
                conv2d(given.to(dtype).contiguous(memory_format=torch.channels_last), weight, stride=2)
                for given, weight in ((detail, on_detail), (step, on_step))
            )
            features += more
            features = self._level(features if memory is None else features.addcmul(memory, gains[1], value=0.5), 0)
            change = self.tail(features).to(planes.dtype, memory_format=torch.contiguous_format)
        return change.add_(planes), features

    def _level(self, features: Tensor, depth: int) -> Tensor:
        if depth < len(self.downs):
            coarser = self.ups[depth](self._level(self.downs[depth](features), depth + 1))
            features = interpolate(coarser, scale_factor=2).add_(features)
        return self.seconds[depth](self.firsts[depth](features).relu_()).add_(features)
