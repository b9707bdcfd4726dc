"""How scenes meet the apertures on a real bench, found from a few labelled captures.

Fifty captures are far too few to teach a classifier, but plenty for a dozen numbers. Through the right ones, the
simulated readings of each class are spread as the real ones are.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate

from calibration.networks.classifier import proportions

_SHIFT, _TURN, _STRAIN, _SLOPE, _VIGNETTING, _BLUR, _BLACK = slice(2), 2, slice(3, 6), slice(6, 8), 8, 9, 10
_USUAL = torch.tensor([0.2, 0.2, 0.3, 0.1, 0.1, 0.05, 0.15, 0.15, 0.2, 0.7, 0.03])
"""How large each number may well be, with the view running from -1 to 1. The fit works in these units."""
_SHARP = 0.025
_TRIED_TURNS, _TRIED_SHIFTS = 20, (-1.0, 0.0, 1.0)
_STARTS, _ROUGH_STEPS, _FINE_STEPS = 5, 25, 80
_MOST_DIRECTIONS = 40
_FLOOR = 0.01
"""Of a reading: the noise, and what the model lacks."""
_TAILS = 10
"""Student's degrees of freedom, so that an odd or mislabelled capture has little say."""


@dataclass(frozen=True)
class Alignment:
    numbers: Tensor
    is_mirrored: bool = False

    def apertures(self, lit: Tensor) -> Tensor:
        """`(shot, row, column)` as a scene meets them: moved, unevenly lit and blurred."""
        values, (rows, columns) = self.numbers * _USUAL, lit.shape[1:]
        cosine, sine, (wider, taller, shear) = values[_TURN].cos(), values[_TURN].sin(), values[_STRAIN]
        turn = torch.stack([cosine, -sine, sine, cosine]).view(2, 2)
        strain = torch.stack([wider.exp(), shear, shear, taller.exp()]).view(2, 2)
        linear = turn @ strain * torch.tensor([-1.0 if self.is_mirrored else 1.0, 1.0])
        grid = affine_grid(torch.cat([linear, values[_SHIFT, None]], 1)[None], [1, 1, rows, columns], False)
        light = (grid[0] @ values[_SLOPE] - values[_VIGNETTING] * grid[0].square().sum(-1)).exp()
        moved = grid_sample(lit[None], grid, align_corners=False)[0] * light
        down, across = (_blur(side, _SHARP * values[_BLUR].exp()) for side in (rows, columns))
        return down @ moved @ across.T

    def background(self, lit: Tensor) -> Tensor:
        """`(shot,)`: what a black that is not quite black adds."""
        return self.numbers[_BLACK] * _USUAL[_BLACK] * lit.sum((1, 2))


def find_alignment(
    lit: Tensor,
    views: Tensor,
    classes: Tensor,
    values: Tensor,
    labels: Tensor,
    check: Callable[[], None] = lambda: None,
) -> Alignment:
    """`views` of known `classes` stand for the scenes, and may be coarser than the apertures `lit`.

    `values` are the real readings `(capture, shot, 1)` of scenes with these `labels`. `check` is called often,
    and may raise to stop the fit.
    """
    misfit = _Misfit(interpolate(lit[None], views.shape[-2:], mode="area")[0], views, classes, values, labels, check)
    tried = []
    for is_mirrored, turn, *shift in product((False, True), range(_TRIED_TURNS), _TRIED_SHIFTS, _TRIED_SHIFTS):
        numbers = torch.zeros_like(_USUAL)
        numbers[_SHIFT], numbers[_TURN] = torch.tensor(shift), math.tau * (turn / _TRIED_TURNS - 0.5) / _USUAL[_TURN]
        tried.append(Alignment(numbers, bool(is_mirrored)))
    starts = [Alignment(torch.zeros_like(_USUAL)), *sorted(tried, key=misfit.value)[:_STARTS]]
    best = min((_refined(each, misfit, _ROUGH_STEPS) for each in starts), key=misfit.value)
    return _refined(best, misfit, _FINE_STEPS)


class _Misfit:
    """The negative logarithm of an alignment's probability."""

    def __init__(
        self, lit: Tensor, views: Tensor, classes: Tensor, values: Tensor, labels: Tensor, check: Callable[[], None]
    ) -> None:
        self._check = check
        self._lit, self._views, real = lit, views.flatten(1), proportions(values)
        # With many shots, there are too few views to tell the spread in every direction.
        usual = proportions(self._views @ lit.flatten(1).T)
        self._directions = torch.linalg.eigh(usual.T @ usual).eigenvectors[:, -_MOST_DIRECTIONS:]
        self._floor = _FLOOR**2 / len(lit) * torch.eye(self._directions.shape[1])
        shown = [label for label in labels.unique() if (classes == label).any()]
        self._groups = [
            ((classes == label).nonzero()[:, 0], real[labels == label] @ self._directions) for label in shown
        ]

    def __call__(self, alignment: Alignment) -> Tensor:
        self._check()
        readings = self._views @ alignment.apertures(self._lit).flatten(1).T + alignment.background(self._lit)
        simulated = proportions(readings) @ self._directions
        # Turning is free, or an upside-down bench could never be found.
        total = (alignment.numbers.square().sum() - alignment.numbers[_TURN].square()) / 2
        for members, real in self._groups:
            own = simulated[members]
            centred = own - own.mean(0)
            root = torch.linalg.cholesky((centred.T @ centred / len(own)).double() + self._floor).float()
            distances = torch.linalg.solve_triangular(root, (real - own.mean(0)).T, upper=False).square().sum(0)
            total = total + len(real) * root.diagonal().log().sum()
            total = total + (_TAILS + len(root)) / 2 * (distances / _TAILS).log1p().sum()
        return total

    @torch.no_grad()
    def value(self, alignment: Alignment) -> float:
        return float(self(alignment))


def _refined(start: Alignment, misfit: _Misfit, steps: int) -> Alignment:
    numbers = start.numbers.clone().requires_grad_()
    method = torch.optim.Adam([numbers], betas=(0.7, 0.95))
    for step in range(steps):
        method.param_groups[0]["lr"] = 0.2 * (1 - step / steps)
        method.zero_grad()
        misfit(Alignment(numbers, start.is_mirrored)).backward()
        method.step()
    return Alignment(numbers.detach(), start.is_mirrored)


def _blur(side: int, width: Tensor) -> Tensor:
    positions = torch.arange(side) * (2 / side)
    return (-((positions[:, None] - positions) / width).square() / 2).softmax(1)
