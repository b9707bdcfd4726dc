"""Compiled inner loops of the operators, for float32 on the CPU. Each has a torch twin that is tested against it."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Floats = NDArray[np.float32]
Offsets = NDArray[np.int64]

# One thread: numba's default thread pool aborts the process when two threads of ours enter it at once.
compiled = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


def can_compile(*tensors: Tensor) -> bool:
    """Whether a compiled loop may stand in for torch: it knows neither other devices nor gradients."""
    return all(
        tensor.is_cpu and tensor.dtype == torch.float32 and not (tensor.requires_grad and torch.is_grad_enabled())
        for tensor in tensors
    )


def plain(tensor: Tensor) -> Floats:
    """A contiguous array, which shares the memory of a contiguous tensor."""
    return tensor.detach().contiguous().numpy()


def linear(apply: Callable[[Tensor], Tensor], transpose: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """`apply(values)` for a fixed linear map that autograd cannot look into. Its gradient is its `transpose`."""
    return _Linear.apply(values, apply, transpose) if values.requires_grad else apply(values)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, apply: Callable[[Tensor], Tensor], transpose: Any) -> Tensor:
        ctx.transpose = transpose
        return apply(values)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transpose(gradient), None, None


# Masks are (shot, band or 1, row, column). Unsigned indices spare numba its check for negative ones.


@compiled
def _add_to_frames(light: Floats, masks: Floats, offsets: Offsets, band: int, row: int, frames: Floats) -> None:
    code, top, left = min(band, masks.shape[1] - 1), row + offsets[band, 0], np.uint64(offsets[band, 1])
    for shot in range(len(masks)):
        for x in range(np.uint64(len(light))):
            frames[shot, top, left + x] += masks[shot, code, row, x] * light[x]


@compiled
def _take_from_frames(frames: Floats, masks: Floats, offsets: Offsets, band: int, row: int, light: Floats) -> None:
    code, top, left = min(band, masks.shape[1] - 1), row + offsets[band, 0], np.uint64(offsets[band, 1])
    for x in range(np.uint64(len(light))):
        light[x] = masks[0, code, row, x] * frames[0, top, left + x]
    for shot in range(1, len(masks)):
        for x in range(np.uint64(len(light))):
            light[x] += masks[shot, code, row, x] * frames[shot, top, left + x]


@compiled
def shift_and_sum(cubes: Floats, masks: Floats, offsets: Offsets, frames: Floats) -> None:
    """Add the snapshots of `cubes` to `frames`. Four bands in one row under one mask take a single pass."""
    batch, bands, rows, columns = cubes.shape
    for item, group in np.ndindex(batch, (bands + 3) // 4):
        first, tops, lefts = 4 * group, offsets[4 * group : 4 * group + 4, 0], offsets[4 * group : 4 * group + 4, 1]
        if len(tops) == 4 and masks.shape[1] == 1 and np.ptp(tops) == 0 and np.ptp(lefts) < columns:
            for shot in range(len(masks)):
                _add_four(cubes[item, first : first + 4], masks[shot, 0], lefts, frames[item, shot, tops[0] :])
        else:
            for band, row in np.ndindex(len(tops), rows):
                _add_to_frames(cubes[item, first + band, row], masks, offsets, first + band, row, frames[item])


@compiled
def _add_four(bands: Floats, mask: Floats, lefts: Offsets, frame: Floats) -> None:
    rows, columns = mask.shape
    start, stop = lefts.max(), lefts.min() + columns
    at, skips = np.uint64(start), (start - lefts).astype(np.uint64)
    a, b, c, d = skips[0], skips[1], skips[2], skips[3]
    for row in range(rows):
        for x in range(np.uint64(stop - start)):
            pair = mask[row, a + x] * bands[0, row, a + x] + mask[row, b + x] * bands[1, row, b + x]
            pair += mask[row, c + x] * bands[2, row, c + x] + mask[row, d + x] * bands[3, row, d + x]
            frame[row, at + x] += pair
        for band, left in enumerate(lefts):
            for edge in range(start - left):
                frame[row, left + edge] += mask[row, edge] * bands[band, row, edge]
            for edge in range(stop - left, columns):
                frame[row, left + edge] += mask[row, edge] * bands[band, row, edge]


@compiled
def shift_back(frames: Floats, masks: Floats, offsets: Offsets, cubes: Floats) -> None:
    """The adjoint of `shift_and_sum`, written into `cubes`."""
    for item, band, row in np.ndindex(cubes.shape[:3]):
        _take_from_frames(frames[item], masks, offsets, band, row, cubes[item, band, row])


@compiled
def add_mask_gradient(cubes: Floats, frames: Floats, offsets: Offsets, gradient: Floats) -> None:
    """Add the derivative by the masks of the inner product of `frames` with the snapshots of `cubes`."""
    batch, bands, rows, columns = cubes.shape
    in_fours = bands // 4 * 4 if gradient.shape[1] == 1 else 0
    for item, shot in np.ndindex(batch, len(gradient)):
        cube, frame = cubes[item], frames[item, shot]
        for n in range(0, in_fours, 4):
            (ta, a), (tb, b), (tc, c), (td, d) = offsets[n : n + 4].astype(np.uint64)
            for row in range(np.uint64(rows)):
                for x in range(np.uint64(columns)):
                    pair = cube[n, row, x] * frame[ta + row, a + x] + cube[n + 1, row, x] * frame[tb + row, b + x]
                    pair += cube[n + 2, row, x] * frame[tc + row, c + x] + cube[n + 3, row, x] * frame[td + row, d + x]
                    gradient[shot, 0, row, x] += pair
        for n in range(in_fours, bands):
            code, top, left = min(n, gradient.shape[1] - 1), offsets[n, 0], np.uint64(offsets[n, 1])
            for line in range(rows):
                for x in range(np.uint64(columns)):
                    gradient[shot, code, line, x] += cube[n, line, x] * frame[top + line, left + x]


@compiled
def _weighted_sum(weights: Floats, planes: Floats, row: int, total: Floats) -> None:
    """`total = weights @ planes[:, row]`, four planes at a time to save loads and stores."""
    total[:] = 0
    whole = len(weights) // 4 * 4
    for n in range(0, whole, 4):
        a, b, c, d = planes[n, row], planes[n + 1, row], planes[n + 2, row], planes[n + 3, row]
        wa, wb, wc, wd = weights[n], weights[n + 1], weights[n + 2], weights[n + 3]
        for x in range(len(total)):
            total[x] += wa * a[x] + wb * b[x] + wc * c[x] + wd * d[x]
    for n in range(whole, len(weights)):
        a, wa = planes[n, row], weights[n]
        for x in range(len(total)):
            total[x] += wa * a[x]


@compiled
def expand_shift_and_sum(coefficients: Floats, basis: Floats, masks: Floats, offsets: Offsets, frames: Floats) -> None:
    """Add the snapshots of `basis @ coefficients` to `frames`, holding only one row of one band at a time."""
    batch, _, rows, columns = coefficients.shape
    light = np.empty(columns, np.float32)
    for item in range(batch):
        for row in range(rows):
            for band in range(len(basis)):
                _weighted_sum(basis[band], coefficients[item], row, light)
                _add_to_frames(light, masks, offsets, band, row, frames[item])


@compiled
def shift_back_and_project(
    frames: Floats, spectra: Floats, masks: Floats, offsets: Offsets, coefficients: Floats
) -> None:
    """The adjoint of `expand_shift_and_sum`, written into `coefficients`; `spectra` is the basis transposed."""
    batch, rank, rows, columns = coefficients.shape
    bands = np.empty((len(offsets), 1, columns), np.float32)
    for item in range(batch):
        for row in range(rows):
            for band in range(len(offsets)):
                _take_from_frames(frames[item], masks, offsets, band, row, bands[band, 0])
            for k in range(rank):
                _weighted_sum(spectra[k], bands, 0, coefficients[item, k, row])
