"""Made-up digits, printed and written, white on nearly black and framed as MNIST's are."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import make_interp_spline

from calibration.model import Array
from calibration.training.pictures import Pictures

_SIDE, _CANVAS = 28, 112
_FONTS = (cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_DUPLEX, cv2.FONT_HERSHEY_COMPLEX)
_HANDS = (
    ("40 12 15 28 49 67 74 61 40", "50 22 16 39 67 73 50"),
    ("40 49", "50 39", "22 50, 50 49"),
    ("12 30 61 63 46 19, 19 48 79", "21 50 63 47 19 17 37 79"),
    ("11 40 62 34, 34 66 68 39 18", "10 60, 60 34, 34 66 58 39 18"),
    ("20 15, 15 75, 60 59", "50 06, 06 76, 50 59", "10 14 35 64, 60 69"),
    ("70 20, 20 14, 14 44 66 58 39 18", "80 31 23 55 58 29 07"),
    ("60 32 16 29 59 66 45 17", "40 14 17 49 77 65 37"),
    ("10 70, 70 39", "12 10, 10 60, 60 49", "10 70, 70 39, 25 75"),
    ("61 40 21 23 56 58 39 18 26 53 61", "70 40 22 45 58 29 17 44 70"),
    ("61 40 12 24 44 62, 61 59", "61 40 12 24 44 62, 61 66 49 18"),
)
"""For each digit, ways to write it: strokes through points, each a column and a row from 0 to 9."""


def made_up_digits(count: int, seed: int) -> Pictures:
    random, labels = np.random.default_rng(seed), np.arange(count) % 10
    inks = ((_printed if random.random() < 0.3 else _written)(random, label) for label in labels.tolist())
    return Pictures(np.array([_framed(random, ink) for ink in inks], np.float16), labels)


def _printed(random: np.random.Generator, label: int) -> NDArray[Any]:
    font, thickness = _FONTS[random.integers(len(_FONTS))], int(random.integers(4, 11))
    scale = cv2.getFontScaleFromHeight(font, 70, thickness)
    return cv2.putText(np.zeros((_CANVAS, _CANVAS), np.uint8), str(label), (20, 90), font, scale, 255, thickness)


def _written(random: np.random.Generator, label: int) -> NDArray[Any]:
    ink, thickness = np.zeros((_CANVAS, _CANVAS), np.uint8), int(random.integers(6, 13))
    slips = random.normal(0, 0.4, (10, 10, 2))  # By point, so that strokes which meet go on meeting.
    for stroke in random.choice(_HANDS[label]).split(","):
        points = np.array([divmod(int(point), 10) for point in stroke.split()])
        curve = make_interp_spline(np.linspace(0, 1, len(points)), points + slips[*points.T], min(2, len(points) - 1))
        cv2.polylines(ink, [np.rint(20 + 8 * curve(np.linspace(0, 1, 30))).astype(np.int32)], False, 255, thickness)
    return ink


def _framed(random: np.random.Generator, ink: NDArray[Any]) -> Array:
    left, top, width, height = cv2.boundingRect(ink)
    slant = np.array([[random.uniform(0.8, 1.15), random.normal(-0.07, 0.15)], [random.normal(0, 0.05), 1]])
    linear = slant * random.uniform(0.62, 0.74) * _CANVAS / max(width, height)
    of_mass, of_box = np.argwhere(ink).mean(axis=0)[::-1], np.array([left + width / 2, top + height / 2])
    centre = of_box + random.random() * (of_mass - of_box)
    placed = cv2.warpAffine(ink, np.column_stack([linear, _CANVAS / 2 + 1 - linear @ centre]), ink.shape)
    black = random.uniform(0, 0.05)
    return black + (1 - black) * cv2.resize(placed, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA) / 255
