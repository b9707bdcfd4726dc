"""Endless, varied patches from a few spectral cubes."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from calibration.model import Array
from calibration.resampling import interpolation
from calibration.training.made_up import made_up_cube

_MADE_UP_SIDE = 160
_VISIBLE_NM = np.linspace(400, 700, 31)


@dataclass(frozen=True, eq=False)
class Scene:
    cube: Array
    """`(band, row, column)`."""
    wavelengths_nm: Array | None = None

    def band_mix(self, bands: int, wavelengths_nm: Array | None) -> Array:
        """`(band, own band)`: linear interpolation. Unknown or uncovered wavelengths take the scene's whole range."""
        own = np.arange(len(self.cube), dtype=float)
        if not self.covers(wavelengths_nm):
            return interpolation(np.linspace(0, own[-1], bands), own)
        assert wavelengths_nm is not None
        return interpolation(wavelengths_nm, self.wavelengths_nm)  # type: ignore[arg-type]

    def covers(self, wavelengths_nm: Array | None) -> bool:
        if wavelengths_nm is None or self.wavelengths_nm is None:
            return False
        margin_nm = 0.1 * np.ptp(wavelengths_nm)
        return bool(
            self.wavelengths_nm.min() - margin_nm <= wavelengths_nm.min()
            and wavelengths_nm.max() <= self.wavelengths_nm.max() + margin_nm
        )

    def whole(self, shape: tuple[int, int, int], wavelengths_nm: Array | None) -> Tensor:
        """Shrunk or enlarged to fill `shape`, cropped evenly, with a peak of 1."""
        scale = min(np.divide(self.cube.shape[1:], shape[1:]))
        extent = np.maximum(np.rint(np.multiply(shape[1:], scale)).astype(int), 1)
        cube = self.window(
            (self.cube.shape[1:] - extent) // 2, extent, shape[1:], self.band_mix(shape[0], wavelengths_nm)
        )
        return torch.from_numpy(cube / max(float(cube.max()), 1e-30))

    def window(self, corner: Array, extent: Array, shape: tuple[int, ...], mix: Array) -> Array:
        cut = self.cube[:, corner[0] : corner[0] + extent[0], corner[1] : corner[1] + extent[1]]
        if cut.shape[1:] != tuple(shape):
            method = cv2.INTER_AREA if extent[0] > shape[0] else cv2.INTER_LINEAR
            cut = np.stack([cv2.resize(band, shape[::-1], interpolation=method) for band in cut])
        return np.tensordot(mix.astype(np.float32), cut, 1)


def made_up_scenes(count: int, seed: int, side: int = _MADE_UP_SIDE) -> list[Scene]:
    cubes = (
        made_up_cube(np.random.default_rng([seed, index]), (side, side), len(_VISIBLE_NM)) for index in range(count)
    )
    return [Scene(cube, _VISIBLE_NM) for cube in cubes]


class Patches:
    """Scenes are cropped, zoomed, turned, recoloured and laid over each other, so that a dozen go a long way."""

    def __init__(self, scenes: Sequence[Scene], made_up: Sequence[Scene] = (), made_up_share: float = 0.2) -> None:
        self._scenes, self._made_up = list(scenes or made_up), list(made_up or scenes)
        self._made_up_share = made_up_share
        self._peaks = {scene: max(float(scene.cube.max()), 1e-30) for scene in (*scenes, *made_up)}

    def draw(
        self, random: np.random.Generator, count: int, shape: tuple[int, int, int], wavelengths_nm: Array | None
    ) -> Tensor:
        """`(count, *shape)`, on the scale on which each scene has a peak of 1."""
        patches = np.empty((count, *shape), np.float32)
        for patch in patches:
            patch[:] = self._one(random, shape, wavelengths_nm)
            if random.random() < 0.3:
                other = self._one(random, shape, wavelengths_nm)
                np.copyto(patch, other, where=other.sum(0) > patch.sum(0))
        return torch.from_numpy(patches)

    def _one(self, random: np.random.Generator, shape: tuple[int, int, int], wavelengths_nm: Array | None) -> Array:
        pool = self._made_up if random.random() < self._made_up_share else self._scenes
        scene, transposes = pool[random.integers(len(pool))], random.random() < 0.5
        size = shape[:0:-1] if transposes else shape[1:]
        zoom = min(random.choice([0.6, 1, 1, 1, 1, 1.5, 2]), *np.divide(scene.cube.shape[1:], size))
        extent = np.maximum(np.multiply(size, zoom).astype(int), 1)
        # Public scenes are mostly dark background, so the brightest of a few places is taken.
        corners = random.integers(scene.cube.shape[1:] - extent + 1, size=(2, 2))
        middle = scene.cube[len(scene.cube) // 2]
        corner = max(corners, key=lambda at: middle[at[0] : at[0] + extent[0], at[1] : at[1] + extent[1]].std())
        mix = scene.band_mix(shape[0], wavelengths_nm) @ _recolouring(random, len(scene.cube)) / self._peaks[scene]
        patch = scene.window(corner, extent, size, mix)
        return np.flip(
            patch.swapaxes(1, 2) if transposes else patch, tuple(axis for axis in (1, 2) if random.random() < 0.5)
        )


def _recolouring(random: np.random.Generator, bands: int) -> Array:
    """`(band, band)`: slides and stretches spectra a little, tints them, and now and then reverses them."""
    position = np.linspace(-1, 1, bands)
    if random.random() < 0.3:
        return np.eye(bands)
    moved = position * random.uniform(0.8, 1.15) * random.choice([1, -1], p=[0.9, 0.1]) + random.normal(0, 0.12)
    tint = np.exp(np.cos(np.pi * (position[:, None] + 1) / 2 * [1, 2, 3]) @ random.normal(0, [0.2, 0.15, 0.08]))
    return tint[:, None] / tint.max() ** 0.5 * interpolation(moved, position)
