"""Decoders that ask the operator once, and leave the rest to a network from cubes to cubes."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize

from calibration.decoders.data_term import peaks, per_item
from calibration.errors import DataError
from calibration.networks.data_step import DataStep
from calibration.networks.interface import Decoder, Measured, mixed_precision
from calibration.sensing.operator import Operator
from calibration.table import Table

_FIRST_STEPS = 3


class Refiner(Decoder):
    """Any module that keeps the shape `(batch, band, row, column)`, given a rough cube with a mean square of 1."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, measured: Measured) -> Tensor:
        peak = peaks(measured.values)
        step = DataStep(measured.operator, measured.values / per_item(peak, measured.values), measured.weights)
        rough = torch.mul(*step(None))
        for _ in range(_FIRST_STEPS - 1):
            rough = rough.addcmul(*step(rough))
        level = per_item(rough.square().flatten(1).mean(1).add(1e-30).sqrt(), rough)
        return self._refined(rough / level) * level * per_item(peak, rough)

    def _refined(self, rough: Tensor) -> Tensor:
        refined = self.network(rough)
        if not isinstance(refined, Tensor) or refined.shape != rough.shape:
            returned = f"shape {tuple(refined.shape)}" if isinstance(refined, Tensor) else f"a {type(refined).__name__}"
            raise DataError(
                f"{type(self.network).__name__}.forward returned {returned} for a cube of shape {tuple(rough.shape)}. "
                "Return one tensor with the input's shape."
            )
        return refined


class _BuiltIn(Refiner):
    class Settings(Table):
        bands: int = Field(ge=1, le=512)
        width: int = Field(default=32, ge=4, le=256, multiple_of=4)
        depth: int = Field(default=3, ge=1, le=8)

    settings: Settings

    def __init__(self, settings: Settings) -> None:
        head, tail = _conv(settings.bands, settings.width), _conv(settings.width, settings.bands)
        tail.weight.data *= 0.1
        super().__init__(nn.Sequential(head, self._body(settings.width, settings.depth), tail))
        self.settings = settings

    def _body(self, width: int, depth: int) -> nn.Module:
        raise NotImplementedError

    def _refined(self, rough: Tensor) -> Tensor:
        with mixed_precision(rough.device) as dtype:
            return rough + self.network(rough.to(dtype, memory_format=torch.channels_last))

    def misfit(self, operator: Operator) -> str | None:
        bands = operator.cube_shape[0]
        return None if bands == self.settings.bands else f"it was built for {self.settings.bands} bands, not {bands}"


class ResidualNetwork(_BuiltIn):
    def _body(self, width: int, depth: int) -> nn.Module:
        return nn.Sequential(*(_block(width) for _ in range(depth)))


class UNet(_BuiltIn):
    def _body(self, width: int, depth: int) -> nn.Module:
        return ULevel(width, depth)


class SpectralTransformer(_BuiltIn):
    def _body(self, width: int, depth: int) -> nn.Module:
        return nn.Sequential(*(layer for _ in range(depth) for layer in (_SpectralAttention(width), _block(width))))


class ULevel(nn.Module):
    """An autoencoder of `depth` resolutions with skip connections. It keeps the channels and takes any size."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        wider = min(2 * width, 128)
        self.before, self.after = _block(width), _block(width)
        self.coarser = None
        if depth > 1:
            down = nn.Conv2d(width, wider, 3, 2, 1)
            self.coarser = nn.Sequential(down, ULevel(wider, depth - 1), nn.Conv2d(wider, width, 1))

    def forward(self, features: Tensor) -> Tensor:
        features = self.before(features)
        if self.coarser is not None:
            coarse = interpolate(self.coarser(features), scale_factor=2)
            features = features + coarse[..., : features.shape[-2], : features.shape[-1]]
        return self.after(features)


class _SpectralAttention(nn.Module):
    """Each channel is a token and attends to the others, so the cost grows only in proportion to the cells."""

    def __init__(self, width: int, heads: int = 2) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.Conv2d(width, 3 * width, 1), _conv(3 * width, 3 * width, groups=3 * width))
        self.sharpness = nn.Parameter(torch.full((heads, 1, 1), 4.0))
        self.out = nn.Conv2d(width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        query, key, value = self.project(features).flatten(2).unflatten(1, (3, len(self.sharpness), -1)).unbind(1)
        attention = (normalize(query, dim=-1) @ normalize(key, dim=-1).mT * self.sharpness).softmax(-1)
        return features + self.out((attention @ value).reshape(features.shape))


class _Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


def _block(width: int) -> nn.Module:
    return _Residual(_conv(width, width), nn.ReLU(inplace=True), _conv(width, width))


def _conv(given: int, made: int, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(given, made, 3, padding=1, groups=groups)
