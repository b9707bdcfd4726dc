"""A camera that blurs each part of a scene by its depth, with nearer parts covering those behind them."""

import copy
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from calibration.errors import DataError
from calibration.sensing.operator import Array, Operator, checked_tensor
from calibration.sensing.whitening import fast_length

_FAINTEST_REACH = 1e-3


class _Layers(NamedTuple):
    """The planes that one scene fills, from far to near."""

    masks: Tensor
    spectra: Tensor
    weights: Tensor
    """How much of each plane's blurred light each pixel sees."""


class LayeredDefocus(Operator):
    """`psfs` is `(shot, plane, colour, row, column)`, of odd sides, and the measurement `(shot * colour, row, column)`.

    It is linear once the depths are known, which `facing` tells it. Until then all is in the sharpest plane.
    """

    def __init__(self, psfs: Array, depths_m: Array, size: tuple[int, int]) -> None:
        self.psfs = checked_tensor(psfs, "point spread functions", ("shot", "plane", "colour", "row", "column"))
        self.depths_m = checked_tensor(depths_m, "depths", ("plane",))
        shots, planes, colours, *sides = self.psfs.shape
        if len(self.depths_m) != planes or (self.depths_m.diff() >= 0).any() or not all(n % 2 for n in sides):
            raise DataError(f"Give {planes} depths from far to near, and point spread functions with a middle pixel.")
        self.cube_shape, self.measurement_shape = (colours, *size), (shots * colours, *size)
        self._middle = [side // 2 for side in sides]
        self._lengths = [fast_length(max(n + side // 2, side)) for n, side in zip(size, sides, strict=True)]
        self._scenes: list[_Layers] = []

    def facing(self, scenes: Tensor) -> tuple[Self, Tensor]:
        """`scenes` is `(batch, colour + 1, row, column)`, and the last of its planes the depth in metres."""
        depths_m = self.depths_m.to(scenes)
        planes = torch.bucketize(-scenes[:, -1].detach(), -(depths_m[1:] + depths_m[:-1]) / 2)
        faced = copy.copy(self)
        faced._scenes = self._layered(planes, scenes)
        return faced, scenes[:, :-1]

    def _layered(self, planes: Tensor, like: Tensor) -> list[_Layers]:
        """Each plane is spread over those behind it, as if these went on unchanged where it hides them.

        That is the model of Ikoma and others (ICCP 2021), with the shares scaled so that white stays white.
        """
        psfs = self.psfs.to(like)
        light = psfs.sum((3, 4), keepdim=True).clamp_min(1e-20)
        every, scenes = torch.fft.rfft2(psfs / light, self._lengths), []
        for scene in planes:
            present = scene.unique()
            masks, spectra = (scene == present[:, None, None, None]).to(like), every[:, present]
            reach = self._blurred(masks.cumsum(0), spectra).clamp_min(_FAINTEST_REACH)
            covers = self._blurred(masks, spectra) / reach
            uncovered = [torch.ones_like(covers[:, 0])]
            for cover in covers.unbind(1)[:0:-1]:
                uncovered.append(uncovered[-1] * (1 - cover))
            seen = torch.stack(uncovered[::-1], 1)
            total = (seen * covers).sum(1, keepdim=True).clamp_min(_FAINTEST_REACH)
            scenes.append(_Layers(masks, spectra, seen * light[:, present] / (reach * total)))
        return scenes

    def _layers_of(self, batch: Tensor) -> list[_Layers]:
        scenes = self._scenes
        if not scenes:
            sharpest = self.psfs.detach().square().sum((0, 2, 3, 4)).argmax()
            scenes = self._layered(sharpest.expand(1, *self.cube_shape[1:]).to(batch.device), batch)
        return scenes * len(batch) if len(scenes) == 1 else scenes

    def _blurred(self, planes: Tensor, spectra: Tensor) -> Tensor:
        (top, left), (_, rows, columns) = self._middle, self.cube_shape
        whole = torch.fft.irfft2(torch.fft.rfft2(planes, self._lengths) * spectra, self._lengths)
        return whole[..., top : top + rows, left : left + columns]

    def _forward(self, cubes: Tensor) -> Tensor:
        pairs = zip(cubes, self._layers_of(cubes), strict=True)
        shots = [(each.weights * self._blurred(each.masks * cube, each.spectra)).sum(1) for cube, each in pairs]
        return torch.stack(shots).flatten(1, 2)

    def _adjoint(self, measurements: Tensor) -> Tensor:
        (top, left), (colours, rows, columns), cubes = self._middle, self.cube_shape, []
        for frames, each in zip(measurements, self._layers_of(measurements), strict=True):
            seen = pad(each.weights * frames.unflatten(0, (-1, 1, colours)), (left, 0, top, 0))
            light = (torch.fft.rfft2(seen, self._lengths) * each.spectra.conj()).sum(0)
            cubes.append((each.masks * torch.fft.irfft2(light, self._lengths)[..., :rows, :columns]).sum(0))
        return torch.stack(cubes)
