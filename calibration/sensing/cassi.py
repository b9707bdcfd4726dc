"""CASSI operators whose bands move by whole cells: the textbook model, and a cube of scanned masks."""

import copy
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from calibration.errors import DataError
from calibration.sensing.compiled import (
    add_mask_gradient,
    can_compile,
    expand_shift_and_sum,
    linear,
    plain,
    shift_and_sum,
    shift_back,
    shift_back_and_project,
)
from calibration.sensing.operator import Array, Operator, Subspace, Window, checked_tensor
from calibration.sensing.whitening import Whitening, frame_whitening


class Cassi(Operator):
    """What every CASSI operator has: a place for each band in a frame, and measurements `(shot, row, column)`."""

    offsets: NDArray[np.int64]
    """`(band, 2)`: the frame's row and column at which each band's first cell lands."""
    frame_shape: tuple[int, int]

    def _lay_out(
        self,
        shots: int,
        cube_shape: tuple[int, int, int],
        offsets: ArrayLike,
        frame_shape: tuple[int, int] | None,
        kernel_shape: tuple[int, int] = (1, 1),
    ) -> None:
        places = np.asarray(offsets)
        if cube_shape[0] < 1:
            raise DataError(f"A cube needs at least one band, not {cube_shape[0]}.")
        if places.shape != (cube_shape[0], 2) or np.any(places < 0) or np.any(places != np.round(places)):
            raise DataError(f"Give each of the {cube_shape[0]} bands a row and a column offset in whole cells from 0.")
        self.offsets = np.ascontiguousarray(places, dtype=np.int64)
        rows, columns = (int(n) for n in self.offsets.max(axis=0) + cube_shape[1:] + kernel_shape - 1)
        self.frame_shape = (rows, columns) if frame_shape is None else (int(frame_shape[0]), int(frame_shape[1]))
        if self.frame_shape[0] < rows or self.frame_shape[1] < columns:
            raise DataError(f"The bands need a frame of at least {(rows, columns)}, not {self.frame_shape}.")
        self.cube_shape = cube_shape
        self.dispersion = tuple((self.offsets[-1] - self.offsets[0]).tolist())
        self.measurement_shape = (shots, *self.frame_shape)

    def _fold(self, kernels: Tensor, basis: Tensor) -> Tensor:
        """Add the bands' kernels `(..., band, row, column)`, each at its offset, into one for each basis spectrum."""
        rows, columns = kernels.shape[-2:]
        extent = self.offsets.max(axis=0) + np.array([rows, columns])
        folded = kernels.new_zeros(*kernels.shape[:-3], basis.shape[1], *extent)
        for share, kernel, (top, left) in zip(basis.to(kernels), kernels.split(1, -3), self.offsets, strict=True):
            folded[..., top : top + rows, left : left + columns] += share[:, None, None] * kernel
        return folded


class MaskCubeCassi(Cassi):
    """Each band is multiplied by its own mask `(shot, band, row, column)` and added to the frame at its offset."""

    def __init__(self, masks: Array, offsets: ArrayLike, frame_shape: tuple[int, int] | None = None) -> None:
        self.masks = checked_tensor(masks, "masks", ("shot", "band", "row", "column"))
        shots, bands, rows, columns = self.masks.shape
        self._lay_out(shots, (bands, rows, columns), offsets, frame_shape)

    def cropped(self, window: Window) -> MaskCubeCassi:
        part = copy.copy(self)
        part.masks = self.masks[..., *window].contiguous()
        part._lay_out(len(part.masks), (self.cube_shape[0], *part.masks.shape[2:]), self.offsets, None)  # type: ignore[arg-type]
        return part

    def in_subspace(self, basis: Tensor) -> Operator:
        return _MaskSubspace(self, basis)

    def _forward(self, cubes: Tensor) -> Tensor:
        return _ShiftAndSum.apply(cubes, self.masks.to(cubes), self)

    def _adjoint(self, measurements: Tensor) -> Tensor:
        return _ShiftBack.apply(measurements, self.masks.to(measurements), self)


class TextbookCassi(MaskCubeCassi):
    """One aperture a shot for all bands. Band `l` moves right by `l * step` cells, or else by `offsets[l]`."""

    def __init__(
        self,
        apertures: Array,
        bands: int,
        step: int = 1,
        *,
        offsets: ArrayLike | None = None,
        frame_shape: tuple[int, int] | None = None,
    ) -> None:
        self.masks = checked_tensor(apertures, "apertures", ("shot", "row", "column"))[:, None]
        shots, _, rows, columns = self.masks.shape
        if offsets is None:
            shifts = np.arange(bands) * step
            offsets = np.outer(shifts - shifts.min(initial=0), [0, 1])
        self._lay_out(shots, (bands, rows, columns), offsets, frame_shape)

    @property
    def apertures(self) -> Tensor:
        return self.masks[:, 0]


class _MaskSubspace(Subspace):
    operator: MaskCubeCassi

    def whitening(self, floor: float) -> Whitening:
        masks = self.operator.masks
        brightness = torch.linalg.vector_norm(masks, dim=(0, 2, 3)).expand(len(self.basis))
        footprints = self.operator._fold(brightness[:, None, None], self.basis)
        return frame_whitening(masks, footprints, self.operator.frame_shape, floor)

    def _forward(self, cubes: Tensor) -> Tensor:
        if not can_compile(cubes.detach(), self.operator.masks, self.basis):
            return super()._forward(cubes)
        return linear(self._compiled_forward, self._compiled_adjoint, cubes)

    def _adjoint(self, measurements: Tensor) -> Tensor:
        if not can_compile(measurements.detach(), self.operator.masks, self.basis):
            return super()._adjoint(measurements)
        return linear(self._compiled_adjoint, self._compiled_forward, measurements)

    def _compiled_forward(self, cubes: Tensor) -> Tensor:
        masks, offsets = self.operator.masks, self.operator.offsets
        frames = cubes.new_zeros(len(cubes), *self.measurement_shape)
        expand_shift_and_sum(plain(cubes), plain(self.basis), plain(masks), offsets, plain(frames))
        return frames

    def _compiled_adjoint(self, measurements: Tensor) -> Tensor:
        masks, offsets = self.operator.masks, self.operator.offsets
        cubes = measurements.new_empty(len(measurements), *self.cube_shape)
        shift_back_and_project(plain(measurements), plain(self.basis.T), plain(masks), offsets, plain(cubes))
        return cubes


# Below, cubes are (batch, band, row, column), frames (batch, shot, row, column) and masks (shot, band or 1, row,
# column). The gradients are written out because autograd would copy the whole frame once for each band.


def _windows(frames: Tensor, layout: Cassi) -> list[Tensor]:
    _, rows, columns = layout.cube_shape
    return [frames[..., top : top + rows, left : left + columns] for top, left in layout.offsets.tolist()]


def _each_band(masks: Tensor, layout: Cassi) -> tuple[Tensor, ...]:
    return masks.expand(-1, *layout.cube_shape).unbind(1)


def _shift_and_sum(cubes: Tensor, masks: Tensor, layout: Cassi) -> Tensor:
    frames = cubes.new_zeros(len(cubes), *layout.measurement_shape)
    if can_compile(cubes, masks):
        shift_and_sum(plain(cubes), plain(masks), layout.offsets, plain(frames))
        return frames
    for window, mask, band in zip(_windows(frames, layout), _each_band(masks, layout), cubes.split(1, 1), strict=True):
        window.addcmul_(mask, band)
    return frames


def _shift_back(frames: Tensor, masks: Tensor, layout: Cassi) -> Tensor:
    cubes = frames.new_empty(len(frames), *layout.cube_shape)
    if can_compile(frames, masks):
        shift_back(plain(frames), plain(masks), layout.offsets, plain(cubes))
        return cubes
    for window, mask, band in zip(_windows(frames, layout), _each_band(masks, layout), cubes.unbind(1), strict=True):
        torch.mul(window[:, 0], mask[0], out=band)
        for shot in range(1, len(masks)):
            band.addcmul_(window[:, shot], mask[shot])
    return cubes


def _mask_gradient(cubes: Tensor, frames: Tensor, masks: Tensor, layout: Cassi) -> Tensor:
    gradient = masks.new_zeros(masks.shape)
    if can_compile(cubes, frames):
        add_mask_gradient(plain(cubes), plain(frames), layout.offsets, plain(gradient))
        return gradient
    for cube, frame in zip(cubes, frames, strict=True):
        for total, window, band in zip(_each_band(gradient, layout), _windows(frame, layout), cube, strict=True):
            total.addcmul_(window, band)
    return gradient


class _ShiftAndSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cubes: Tensor, masks: Tensor, layout: Cassi) -> Tensor:
        ctx.save_for_backward(cubes, masks)
        ctx.layout = layout
        return _shift_and_sum(cubes, masks, layout)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, frames: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        cubes, masks = ctx.saved_tensors
        return (
            _shift_back(frames, masks, ctx.layout) if ctx.needs_input_grad[0] else None,
            _mask_gradient(cubes, frames, masks, ctx.layout) if ctx.needs_input_grad[1] else None,
            None,
        )


class _ShiftBack(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, frames: Tensor, masks: Tensor, layout: Cassi) -> Tensor:
        ctx.save_for_backward(frames, masks)
        ctx.layout = layout
        return _shift_back(frames, masks, layout)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, cubes: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        frames, masks = ctx.saved_tensors
        return (
            _shift_and_sum(cubes, masks, ctx.layout) if ctx.needs_input_grad[0] else None,
            _mask_gradient(cubes, frames, masks, ctx.layout) if ctx.needs_input_grad[1] else None,
            None,
        )
