"""Made-up spectral scenes: overlapping, shaded and textured shapes in paint-like colours."""

import cv2
import numpy as np

from calibration.model import Array

_SHAPES = 60


def made_up_cube(random: np.random.Generator, shape: tuple[int, int], bands: int) -> Array:
    """`(band, row, column)` with a peak of 1. The shapes' sizes follow the power law of natural pictures."""
    fine = 2 * shape[0], 2 * shape[1]
    paint = np.zeros(fine, np.uint8)
    radii = np.sort(max(fine) * 0.02 / (random.uniform(0.06, 1, _SHAPES) ** random.uniform(0.9, 1.3)))[::-1]
    for index, radius in enumerate(radii[: random.integers(_SHAPES // 4, _SHAPES)], 1):
        centre = random.uniform(0, fine[::-1]).tolist()
        sides = (2 * radius * random.uniform(0.4, 1.4, 2)).tolist()
        box = centre, sides, float(random.choice([0, random.uniform(0, 180)]))
        if random.random() < 0.6:
            cv2.ellipse(paint, box, index, cv2.FILLED)
        else:
            cv2.fillConvexPoly(paint, cv2.boxPoints(box).astype(np.int32), index)
    count = _SHAPES + 1
    layers = np.stack([_mottle(random, fine, cells) for cells in (6, 24, 96)])
    strengths = random.normal(size=(3, count)) * [[0.35], [0.12], [0.12]] * (random.random((3, count)) < 0.6)
    shade = np.exp((strengths.astype(np.float32)[:, paint] * layers).sum(0))
    paints = paint_spectra(random, count, bands) * random.uniform(0.15, 1, (count, 1)) ** 1.5
    paints[0] *= random.choice([0.1, 1])
    cube = cv2.resize(paints.astype(np.float32)[paint] * shade[..., None], shape[::-1], interpolation=cv2.INTER_AREA)
    cube = cv2.GaussianBlur(cube, (5, 5), random.uniform(0.3, 0.9)).reshape(*shape, bands)
    return np.ascontiguousarray(np.moveaxis(cube, -1, 0)) / cube.max()


def paint_spectra(random: np.random.Generator, count: int, bands: int) -> Array:
    """`(count, band)`: pigments absorb in a few broad bands, which leaves edges, humps and greys."""
    position = np.linspace(0, 1, bands)
    centres, widths = random.uniform(-0.1, 1, (count, 3, 1)), random.uniform(0.08, 0.35, (count, 3, 1))
    depths = random.exponential(1.0, (count, 3, 1)) * (random.random((count, 3, 1)) < 0.65)
    absorbance = (depths * np.exp(-(np.abs((position - centres) / widths) ** random.uniform(2, 4, centres.shape)))).sum(
        1
    )
    spectra = 0.04 + np.exp(-1.5 * absorbance)
    return spectra / spectra.max(axis=1, keepdims=True)


def _mottle(random: np.random.Generator, shape: tuple[int, int], cells: int) -> Array:
    knots = random.normal(size=np.rint(cells * random.uniform(0.5, 1.5, 2)).astype(int)).astype(np.float32)
    return cv2.resize(knots, shape[::-1], interpolation=cv2.INTER_CUBIC).astype(np.float32, copy=False)
