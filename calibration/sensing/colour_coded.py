"""A colour-coded aperture, as a DMD makes one: an exposure through each filter with its own pattern, summed."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from calibration.sensing.operator import Array, Operator, Window, as_tensor
from calibration.sensing.whitening import Whitening


class _Sum(Operator):
    def __init__(self, parts: Sequence[Operator]) -> None:
        self.parts = list(parts)
        self.cube_shape, self.measurement_shape = parts[0].cube_shape, parts[0].measurement_shape
        self.dispersion = parts[0].dispersion

    def to(self, device: torch.device | str, dtype: torch.dtype = torch.float32) -> Self:
        moved = super().to(device, dtype)
        moved.parts = [part.to(device, dtype) for part in self.parts]
        return moved

    def _forward(self, cubes: Tensor) -> Tensor:
        return torch.stack([part.forward(cubes) for part in self.parts]).sum(0)

    def _adjoint(self, measurements: Tensor) -> Tensor:
        return torch.stack([part.adjoint(measurements) for part in self.parts]).sum(0)


class ColourCoded(_Sum):
    """`parts[v]` holds the patterns that are shown under the filter whose transmission is `filters[v]` (band)."""

    def __init__(self, parts: Sequence[Operator], filters: Array) -> None:
        super().__init__(parts)
        self.filters = as_tensor(filters)

    def cropped(self, window: Window) -> ColourCoded:
        return ColourCoded([part.cropped(window) for part in self.parts], self.filters)

    def in_subspace(self, basis: Tensor) -> Operator:
        tinted = self.filters.to(basis)[:, :, None] * basis
        return _Tinted([part.in_subspace(each) for part, each in zip(self.parts, tinted, strict=True)])

    def _forward(self, cubes: Tensor) -> Tensor:
        pairs = zip(self.parts, self.filters.to(cubes)[:, :, None, None], strict=True)
        return torch.stack([part.forward(cubes * curve) for part, curve in pairs]).sum(0)

    def _adjoint(self, measurements: Tensor) -> Tensor:
        pairs = zip(self.parts, self.filters.to(measurements)[:, :, None, None], strict=True)
        return torch.stack([part.adjoint(measurements) * curve for part, curve in pairs]).sum(0)


class _Tinted(_Sum):
    def whitening(self, floor: float) -> Whitening:
        # The filters are about equally wide, so the middle one's footprint stands for all.
        return self.parts[len(self.parts) // 2].whitening(floor)
