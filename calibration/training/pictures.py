"""Stacks of grey pictures that each fill the view, such as digits, and endless slight variations of them."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate

from calibration.model import Size
from calibration.patterns import chunked

_KNOTS = 4
_SHIFT, _STRETCH, _TURN, _BEND = 0.04, 0.07, 0.08, 0.07
"""Standard deviations, with the view running from -1 to 1."""
_THICKENING = 0.25
_LIGHTEST_BLACK = 0.04
"""No print is quite black, and over the whole view that adds up to a good part of a digit's light."""


@dataclass(frozen=True, eq=False)
class Pictures:
    images: NDArray[np.float16]
    """`(picture, row, column)`, from 0 to 1."""
    labels: NDArray[np.int64] | None = None

    def __len__(self) -> int:
        return len(self.images)

    def part(self, indices: NDArray[Any]) -> Pictures:
        return Pictures(self.images[indices], None if self.labels is None else self.labels[indices])

    def cropped_for(self, size: Size) -> Pictures:
        """Cropped evenly to the proportions of `size`, and shrunk to it if they are larger."""
        own = np.array(self.images.shape[1:])
        rows, columns = np.maximum(np.rint(np.multiply(size, min(own / size))).astype(int), 1).tolist()
        top, left = (own - (rows, columns)) // 2
        images = self.images[:, top : top + rows, left : left + columns]
        if rows > size[0]:
            parts = (as_views(images[part]) for part in chunked(len(images), rows * columns))
            images = torch.cat([interpolate(each, size, mode="area")[:, 0].half() for each in parts]).numpy()
        return Pictures(images, self.labels)


def as_views(images: NDArray[np.float16], size: Size | None = None) -> Tensor:
    """`(picture, 1, row, column)`, enlarged to `size`."""
    views = torch.from_numpy(np.ascontiguousarray(images))[:, None].float()
    return views if size is None else interpolate(views, size, mode="bilinear")


def varied(images: NDArray[np.float16], size: Size, random: np.random.Generator, strength: float) -> Tensor:
    """Like `as_views`, with each picture moved, bent and thickened a little. A `strength` of 1 is a writer's range."""
    count, (still, moves) = len(images), _warps(size)
    amounts = random.standard_normal((count, len(moves) + 1), np.float32)
    drawn = torch.from_numpy(amounts * random.uniform(0, 1.5 * strength, (count, 1)).astype(np.float32))
    grid = torch.addmm(still, drawn[:, 1:], moves).view(count, *size, 2)
    views = grid_sample(as_views(images), grid, padding_mode="border", align_corners=False)
    # A parabola through black and white moves the grey of the strokes' edges.
    views.addcmul_(views - views.square(), (3 * _THICKENING * drawn[:, :1, None, None]).clamp(-1, 1))
    blacks = np.maximum(random.uniform(-_LIGHTEST_BLACK, _LIGHTEST_BLACK, (count, 1, 1, 1)), 0)
    return views.lerp_(torch.ones(()), torch.from_numpy(blacks).float())


@cache
def _warps(size: Size) -> tuple[Tensor, Tensor]:
    """The grid that changes nothing, and the displacements that a variation mixes: `(displacement, 2 * cell)`."""
    y, x = torch.meshgrid(*((2 * torch.arange(n) + 1) / n - 1 for n in size), indexing="ij")
    knots = torch.linspace(-0.7, 0.7, _KNOTS)
    bumps = [_BEND * torch.exp(-((x - a) ** 2 + (y - b) ** 2) / (2 * 0.28**2)) for a in knots for b in knots]
    shapes, zero = [_SHIFT * torch.ones(size), _STRETCH * x, _STRETCH * y, *bumps], torch.zeros(size)
    pairs = [(_TURN * y, -_TURN * x), *((each, zero) for each in shapes), *((zero, each) for each in shapes)]
    return torch.stack([x, y], -1).flatten(), torch.stack([torch.stack(pair, -1).flatten() for pair in pairs])
