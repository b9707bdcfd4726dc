"""Several frames that each pixel adds up by its own weights: a shutter over time slots, or a mosaic of filters."""

import numpy as np
import torch
from torch import Tensor

from calibration.errors import DataError
from calibration.sensing.cassi import MaskCubeCassi
from calibration.sensing.operator import Array, Operator, Window, checked_tensor, tiled
from calibration.sensing.stationary import cross_spectra, stationary_whitening
from calibration.sensing.whitening import Whitening, fast_length

_MOST_LAGS, _PIXELS_A_LAG = 400, 200
"""A spectrum from fewer pixels would be mostly chance."""


class Gated(Operator):
    """`frames` measures `(shot * slot, row, column)`, and `gates (shot, slot, row, column)` weigh each shot's slots."""

    def __init__(self, frames: Operator, gates: Array) -> None:
        self.frames, self.gates = frames, checked_tensor(gates, "gates", ("shot", "slot", "row", "column"))
        shots, slots, *sides = self.gates.shape
        if (shots * slots, *sides) != frames.measurement_shape:
            raise DataError(f"Gates of {tuple(self.gates.shape)} do not fit frames of {frames.measurement_shape}.")
        self.cube_shape, self.dispersion = frames.cube_shape, frames.dispersion
        self.measurement_shape = (shots, *sides)

    def cropped(self, window: Window) -> Gated:
        frames = self.frames.cropped(window)
        (top, left), (_, rows, columns) = (part.start or 0 for part in window), frames.measurement_shape
        return Gated(frames, self.gates[..., top : top + rows, left : left + columns])

    def in_subspace(self, basis: Tensor) -> Gated:
        if isinstance(self.frames, MaskCubeCassi):
            return Gated(self._as_mask_cube(self.frames).in_subspace(basis), torch.ones_like(self.gates[:, :1]))
        return Gated(self.frames.in_subspace(basis), self.gates)

    def whitening(self, floor: float) -> Whitening:
        """From what the optics make of white noise."""
        sides = self.measurement_shape[1:]
        lengths, reach = [fast_length(side) for side in sides], 2 * np.subtract(sides, self.cube_shape[1:]) + 1
        reach = np.ceil(reach * min(1, (_MOST_LAGS / reach.prod()) ** 0.5)).astype(int).tolist()
        count = -(-_PIXELS_A_LAG * reach[0] * reach[1] // (sides[0] * sides[1]))
        noise = torch.randn(count, *self.cube_shape, generator=torch.Generator().manual_seed(0))
        with torch.no_grad():
            power = cross_spectra(self(noise.to(self.gates)), lengths, reach)
        return stationary_whitening(power, lengths, floor)

    def _as_mask_cube(self, cassi: MaskCubeCassi) -> MaskCubeCassi:
        """A cell of a band lands on one pixel, so the slots add up to one mask a band, and cost no more than one."""
        _, rows, columns = self.cube_shape
        bands = cassi.masks.expand(-1, *self.cube_shape).unflatten(0, self.gates.shape[:2]).unbind(2)
        masks = [
            (band * self.gates[..., top : top + rows, left : left + columns]).sum(1)
            for band, (top, left) in zip(bands, cassi.offsets.tolist(), strict=True)
        ]
        return MaskCubeCassi(torch.stack(masks, 1), cassi.offsets, cassi.frame_shape)

    def _forward(self, cubes: Tensor) -> Tensor:
        return (self.frames(cubes).unflatten(1, self.gates.shape[:2]) * self.gates.to(cubes)).sum(2)

    def _adjoint(self, measurements: Tensor) -> Tensor:
        return self.frames.adjoint((measurements[:, :, None] * self.gates.to(measurements)).flatten(1, 2))


def shutter_gates(shutter: Array, frame_shape: tuple[int, ...]) -> Tensor:
    """From `(shot, slot, row, column)` of 0 and 1, which repeats over a larger frame. The slots share one exposure."""
    pattern = checked_tensor(shutter, "shutter", ("shot", "slot", "row", "column"))
    return tiled(pattern, frame_shape) / pattern.shape[1]
