"""The fast Walsh-Hadamard transform along the cells of `(batch, cell, channel)`, in natural (Sylvester) order."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from calibration.sensing.compiled import Floats, can_compile, compiled, plain


def walsh_hadamard(values: Tensor) -> Tensor:
    """Multiply by the Sylvester matrix."""
    batch, cells, _ = values.shape
    if can_compile(values):
        return scatter_and_transform(values, torch.arange(cells), torch.ones(cells), cells)
    for level in range(cells.bit_length() - 1):
        upper, lower = values.reshape(batch << level, 2, -1).unbind(1)
        values = torch.stack([upper + lower, upper - lower], 1).reshape(values.shape)
    return values


def scatter_and_transform(shots: Tensor, indices: Tensor, factors: Tensor, cells: int) -> Tensor:
    """Add each shot times its factor at its index among `cells` zeros, then multiply by the Sylvester matrix."""
    shape = (len(shots), cells, shots.shape[2])
    if not can_compile(shots):
        scaled = shots * factors.to(shots)[:, None]
        return walsh_hadamard(shots.new_zeros(shape).index_add(1, indices.to(shots.device), scaled))
    # numpy asks the system for large pages, which are much quicker to touch for the first time.
    result = np.empty(shape, np.float32)
    order = indices.argsort().numpy()
    for given, out in zip(plain(shots), result, strict=True):
        _scatter_and_transform(given, order, indices.numpy(), plain(factors.float()), out)
    return torch.from_numpy(result)


@compiled
def _scatter_and_transform(
    shots: Floats, order: NDArray[np.int64], indices: NDArray[np.int64], factors: Floats, out: Floats
) -> None:
    cells, channels = out.shape
    flat, taken = out.ravel(), 0
    for cell in range(cells):
        out[cell] = 0
        while taken < len(order) and indices[order[taken]] == cell:
            shot, factor = shots[order[taken]], factors[order[taken]]
            for channel in range(channels):
                out[cell, channel] += factor * shot[channel]
            taken += 1
        # Each block of 4, 16, 64... cells is combined as soon as it is complete, while it is still in the cache.
        size = 4
        while (cell + 1) % size == 0:
            _combine_quarters(flat[(cell + 1 - size) * channels : (cell + 1) * channels])
            size *= 4
        if cell + 1 == cells == size // 2:
            upper, lower = flat[: len(flat) // 2], flat[len(flat) // 2 :]
            for x in range(len(upper)):
                upper[x], lower[x] = upper[x] + lower[x], upper[x] - lower[x]


@compiled
def _combine_quarters(block: Floats) -> None:
    quarter = len(block) // 4
    a, b, c, d = block, block[quarter:], block[2 * quarter :], block[3 * quarter :]
    for x in range(quarter):
        p, q, r, s = a[x] + b[x], a[x] - b[x], c[x] + d[x], c[x] - d[x]
        a[x], b[x], c[x], d[x] = p + r, q + s, p - r, q - s
