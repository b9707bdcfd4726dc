"""The prior: total variation that charges less for a change of brightness than for a change of colour.

Shading and most texture scale a spectrum without turning it. So at each cell the gradient is split into its part along
the local spectrum and the rest, and each part has its own weight.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from calibration.sensing.compiled import Floats, can_compile, compiled, plain

_BRIGHTNESS_WEIGHT = 0.45
"""Relative to a change of colour."""
_DUAL_STEP = 0.15
_TINY = 1e-12
_CHUNK_CELLS = 1024


class ColourLineTv:
    """The prior's proximal map on `(batch, rank, row, column)`, as one dual step that goes on from the last call's."""

    def __init__(self, like: Tensor) -> None:
        self.down, self.across = like.new_zeros(like.shape), like.new_zeros(like.shape)

    def advance(self, target: Tensor, last: Tensor, strength: Tensor, momentum: float) -> tuple[Tensor, Tensor]:
        """Smooth `target` with a `strength` for each item of the batch, taking the local spectra from `last`.

        Returns the result, and the point `momentum` further along from `last`. Both inputs may be overwritten.
        """
        if not (can_compile(target, last, strength, self.down) and target.is_contiguous() and last.is_contiguous()):
            latest = self._step(target, last, strength[:, None, None, None], momentum)
            return latest, last.lerp(latest, 1 + momentum)
        planes = (plain(tensor.flatten(2)) for tensor in (target, last, self.down, self.across))
        for ahead, latest, down, across, weight in zip(*planes, plain(strength), strict=True):
            _advance(ahead, latest, down, across, weight, momentum, target.shape[-1])
        return last, target

    def _step(self, target: Tensor, guide: Tensor, strength: Tensor, momentum: float) -> Tensor:
        # Letting the duals see the motion as well as the position damps them; without that, momentum makes them ring.
        trial = ((target - momentum * guide) / strength + self._divergence()) * _DUAL_STEP
        down, across = pad(trial.diff(dim=-2), (0, 0, 0, 1)), pad(trial.diff(dim=-1), (0, 1))
        dual = torch.stack([self.down + down, self.across + across])
        direction = guide * (guide.square().sum(1, keepdim=True) + _TINY).rsqrt()
        brightness = (dual * direction).sum(2, keepdim=True) * direction
        self.down, self.across = _at_most(brightness, _BRIGHTNESS_WEIGHT) + _at_most(dual - brightness, 1.0)
        return target + strength * self._divergence()

    def _divergence(self) -> Tensor:
        return self.down - self.down.roll(1, -2) + self.across - self.across.roll(1, -1)


def _at_most(dual: Tensor, radius: float) -> Tensor:
    return dual * radius * dual.square().sum((0, 2), keepdim=True).clamp_min(radius**2).rsqrt()


# Below is `ColourLineTv.advance` again on flattened planes (rank, cell), a few rows at a time so that each array is
# read from memory once. The duals are zero in the last row and column, so differences may run on from row to row.


@compiled
def _advance(
    target: Floats, last: Floats, down: Floats, across: Floats, strength: float, pace: float, width: int
) -> None:
    momentum = np.float32(pace)
    rank, cells = target.shape
    chunk, step = max(1, _CHUNK_CELLS // width) * width, np.float32(_DUAL_STEP) / strength
    trials, smooth = np.zeros((rank, chunk + width), np.float32), np.empty(chunk, np.float32)
    for k in range(rank):
        _add_divergence(target[k], down[k], across[k], strength, width, 0, trials[k, chunk:])
        trials[k, chunk:] -= momentum * last[k, :width]
    for start in range(0, cells, chunk):
        stop = min(start + chunk, cells)
        inner = min(stop, cells - width) - start
        for k in range(rank):
            # The first row's trial needs duals that have changed since, so it is carried over.
            here, below, right, d, a = (
                trials[k],
                trials[k, width:],
                trials[k, 1:],
                down[k, start:],
                across[k, start:stop],
            )
            for x in range(width):
                here[x] = here[chunk + x]
            _add_divergence(target[k], down[k], across[k], strength, width, start + width, below[:inner])
            before = last[k, start + width :]
            for x in range(inner):
                below[x] -= momentum * before[x]
            for x in range(inner):
                d[x] += step * (below[x] - here[x])
            for x in range(len(a)):
                a[x] += step * (right[x] - here[x])
            a[width - 1 :: width] = 0
        _limit_duals(last, down, across, start, stop)
        for k in range(rank):
            ahead, latest = target[k, start:stop], last[k, start:stop]
            _add_divergence(target[k], down[k], across[k], strength, width, start, smooth[: stop - start])
            for x in range(len(ahead)):
                ahead[x] = smooth[x] + momentum * (smooth[x] - latest[x])
                latest[x] = smooth[x]


@compiled
def _add_divergence(
    target: Floats, down: Floats, across: Floats, strength: float, width: int, start: int, out: Floats
) -> None:
    if start == 0:
        for x in range(width):
            out[x] = target[x] + strength * (down[x] + across[x] - across[x - 1])
        start, out = width, out[width:]
    given, here, above = target[start:], down[start:], down[start - width :]
    right, left = across[start:], across[start - 1 :]
    for x in range(len(out)):
        out[x] = given[x] + strength * (here[x] - above[x] + right[x] - left[x])


@compiled
def _limit_duals(guide: Floats, down: Floats, across: Floats, start: int, stop: int) -> None:
    one, radius, sums = np.float32(1), np.float32(_BRIGHTNESS_WEIGHT), np.zeros((4, stop - start), np.float32)
    guide_energy, dual_energy, down_along, across_along = sums[0], sums[1], sums[2], sums[3]
    for k in range(len(guide)):
        d, a, g = down[k, start:stop], across[k, start:stop], guide[k, start:stop]
        for x in range(len(g)):
            guide_energy[x] += g[x] * g[x]
            dual_energy[x] += d[x] * d[x] + a[x] * a[x]
            down_along[x] += d[x] * g[x]
            across_along[x] += a[x] * g[x]
    keep = dual_energy
    for x in range(len(keep)):
        inverse = one / (guide_energy[x] + np.float32(_TINY))
        brightness = (down_along[x] * down_along[x] + across_along[x] * across_along[x]) * inverse
        keep[x] = one / np.sqrt(max(dual_energy[x] - brightness, one))
        change = (radius / np.sqrt(max(brightness, radius * radius)) - keep[x]) * inverse
        down_along[x] *= change
        across_along[x] *= change
    for k in range(len(guide)):
        d, a, g = down[k, start:stop], across[k, start:stop], guide[k, start:stop]
        for x in range(len(g)):
            d[x] = keep[x] * d[x] + down_along[x] * g[x]
            a[x] = keep[x] * a[x] + across_along[x] * g[x]
