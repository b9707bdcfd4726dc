"""What lies on the simulated stage: a user's cube, or a made-up scene that needs no download."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from drivers import UnsupportedError
from sim_backend.optics import Array, Size

_SUPERSAMPLING = 4


@dataclass(frozen=True, eq=False)
class Scene:
    """Reflectance as `(band, row, column)`: linear between the bands, and constant beyond the first and last."""

    reflectance: Array
    wavelengths_nm: Array

    def resized(self, size: Size) -> Scene:
        """Fill `size` without stretching: what overhangs is cropped evenly."""
        rows, columns = self.reflectance.shape[1:]
        scale = min(rows / size[0], columns / size[1])
        top, left = round((rows - size[0] * scale) / 2), round((columns - size[1] * scale) / 2)
        cropped = self.reflectance[:, top : rows - top, left : columns - left]
        method = cv2.INTER_AREA if scale >= 1 else cv2.INTER_LINEAR
        bands = np.empty((len(cropped), *size), np.float32)
        for band, resized in zip(cropped, bands, strict=True):
            resized[:] = cv2.resize(band.astype(np.float32), size[::-1], interpolation=method)
        return Scene(bands, np.asarray(self.wavelengths_nm, float))

    def filtered(self, wavelengths_nm: ArrayLike, transmission: ArrayLike) -> Scene:
        """As it looks through a colour filter."""
        given_nm = np.asarray(wavelengths_nm, float)
        knots_nm = np.union1d(self.wavelengths_nm, given_nm)
        shares = self.band_shares(knots_nm) * np.interp(knots_nm, given_nm, np.asarray(transmission, float))[:, None]
        return Scene(np.tensordot(shares.astype(np.float32), self.reflectance, 1), knots_nm)

    def band_position(self, wavelengths_nm: ArrayLike) -> Array:
        """Wavelengths as fractional band numbers."""
        return np.interp(np.asarray(wavelengths_nm, float), self.wavelengths_nm, np.arange(len(self.wavelengths_nm)))

    def band_shares(self, wavelengths_nm: ArrayLike) -> Array:
        """`(wavelength, band)`: what each band adds to the reflectance at each wavelength."""
        distance = self.band_position(wavelengths_nm)[:, None] - np.arange(len(self.wavelengths_nm))
        return np.maximum(1 - np.abs(distance), 0)


def white_target(size: Size, seed: int = 0) -> Scene:
    return _grey(np.ones(size))


def colour_chart(size: Size, seed: int = 0) -> Scene:
    """The 24 patches of a ColorChecker on a black card."""
    patch = np.zeros(_fine(size), np.intp)
    inside = np.ones(_fine(size), bool)
    for axis, (count, stride) in enumerate([(4, 6), (6, 1)]):
        position = np.expand_dims(np.linspace(-0.1, count + 0.1, _fine(size)[axis]), 1 - axis)
        patch += stride * np.clip(position.astype(np.intp), 0, count - 1)
        inside &= (np.abs(position % 1 - 0.5) < 0.42) & (position > 0) & (position < count)
    return _painted(np.where(inside, patch, 23), np.where(inside, 1.0, 0.6), _chart()[1:], size)


def resolution_target(size: Size, seed: int = 0) -> Scene:
    """A star of 18 spokes inside rings that grow finer outwards."""
    rows, columns = _centred_grid(size)
    radius = np.hypot(rows, columns)
    is_white = np.where(radius < 0.6, np.sin(18 * np.arctan2(rows, columns)), np.sin(45 * radius**2)) > 0
    return _grey(_shrunk(0.04 + 0.85 * is_white, size))


def textured_objects(size: Size, seed: int = 0) -> Scene:
    """Shaded, striped balls on a mottled cloth, painted with mixtures of the chart's pigments."""
    random = np.random.default_rng(seed)
    rows, columns = _centred_grid(size)
    paint = np.zeros(_fine(size), np.uint8)
    shade = 0.3 + 0.05 * cv2.resize(random.normal(size=(14, 14)), paint.shape[::-1], interpolation=cv2.INTER_CUBIC)
    count = 12
    for ball in range(1, count + 1):
        radius = random.uniform(0.18, 0.36)
        down = (rows - random.uniform(-0.75, 0.75) * rows.max()) / radius
        across = (columns - random.uniform(-0.75, 0.75) * columns.max()) / radius
        box = tuple(slice(*np.searchsorted(each.ravel(), [-1, 1])) for each in (down, across))
        down, across = np.broadcast_arrays(down[box[0]], across[:, box[1]])
        inside = down**2 + across**2 < 1
        down, across = down[inside], across[inside]
        lit = 0.35 + 0.65 * np.maximum(0.8 * np.sqrt(1 - down**2 - across**2) - 0.4 * (down + across), 0)
        stripes = 1 - random.uniform(0, 0.15) * (1 + np.sin(random.normal(0, 7) * down + random.normal(0, 7) * across))
        paint[box][inside], shade[box][inside] = ball, lit * stripes
    pigments = _chart()[1:19]
    paints = 0.85 * pigments[random.permutation(18)[: count + 1]] + 0.15 * pigments[random.integers(18, size=count + 1)]
    return _painted(paint, shade, 0.9 * paints / paints.max(axis=1, keepdims=True), size)


def digit(size: Size, seed: int = 0) -> Scene:
    """The last digit of the seed, white on black, slanted and placed by the rest of it."""
    random = np.random.default_rng(seed)
    font, text, side = cv2.FONT_HERSHEY_SIMPLEX, str(seed % 10), 256
    scale = cv2.getFontScaleFromHeight(font, 170, 18)
    glyph = cv2.putText(
        np.zeros((2 * side, 2 * side), np.uint8), text, (side // 2, side + side // 2), font, scale, 255, 18
    )
    left, top, width, height = cv2.boundingRect(glyph)
    linear = (np.eye(2) + random.normal(0, 0.07, (2, 2))) * 0.65 * side / height
    shift = side / 2 + random.normal(0, 6, 2) - linear @ [left + width / 2, top + height / 2]
    picture = cv2.warpAffine(glyph, np.column_stack([linear, shift]), (side, side))
    return _grey(0.02 + 0.88 * picture / 255).resized(size)


def made_up(size: Size, seed: int, label: int | None = None) -> Scene:
    """Another scene for every seed: objects, or the digit that `label` names."""
    if label is None:
        return textured_objects(size, seed)
    if not 0 <= label <= 9:
        raise UnsupportedError(f"The simulated stage has the digits 0 to 9, not {label}. Set [simulation] scenes.")
    return digit(size, 10 * seed + label)


SCENES: dict[str, Callable[[Size, int], Scene]] = {
    "colour-chart": colour_chart,
    "resolution-target": resolution_target,
    "textured-objects": textured_objects,
    "digit": digit,
    "white": white_target,
}


@cache
def _chart() -> Array:
    """A row of wavelengths, then one row for each patch."""
    with (files("sim_backend") / "data" / "colour_chart.csv").open() as table:
        return np.loadtxt(table, delimiter=",")


def _fine(size: Size) -> Size:
    return size[0] * _SUPERSAMPLING, size[1] * _SUPERSAMPLING


def _centred_grid(size: Size) -> list[Array]:
    """Supersampled coordinates that run from -1 to 1 along the shorter side."""
    axes = [np.linspace(-1, 1, fine) * side / min(size) for fine, side in zip(_fine(size), size, strict=True)]
    return list(np.meshgrid(*axes, indexing="ij", sparse=True))


def _shrunk(fine: Array, size: Size) -> Array:
    return np.asarray(cv2.resize(fine.astype(np.float32, copy=False), size[::-1], interpolation=cv2.INTER_AREA))


def _painted(paint: NDArray[np.integer], shade: Array, paints: Array, size: Size) -> Scene:
    shade = shade.astype(np.float32)
    coverage = np.empty((len(paints), *size), np.float32)
    for index, share in enumerate(coverage):
        share[:] = _shrunk(shade * (paint == index), size)
    return Scene(np.tensordot(paints.T.astype(np.float32), coverage, 1), _chart()[0])


def _grey(picture: Array) -> Scene:
    return Scene(np.stack([picture, picture]).astype(np.float32), np.array([400.0, 700.0]))
