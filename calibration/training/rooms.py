"""Pictures with a depth and a class for each pixel: users' own, and made-up rooms."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from calibration.model import Array, Size

UNLABELLED = -1
ROOM_SIZE = (240, 320)
"""A larger made-up room has more things, and not larger ones."""


@dataclass(frozen=True, eq=False)
class Room:
    image: NDArray[np.uint8]
    """sRGB, `(row, column, 3)`."""
    depth_m: NDArray[np.float16]
    labels: NDArray[np.int16]

    def filling(self, size: Size) -> Room:
        """Shrunk or enlarged to fill `size`, and cropped evenly."""
        if self.labels.shape == size:
            return self
        extent = np.maximum(np.rint(np.multiply(size, min(np.divide(self.labels.shape, size)))).astype(int), 1)
        corner = (self.labels.shape - extent) // 2
        cut = slice(corner[0], corner[0] + extent[0]), slice(corner[1], corner[1] + extent[1])
        # A mean of two depths or two classes would be neither.
        nearest = np.ix_(
            *(at + (2 * np.arange(n) + 1) * old // (2 * n) for at, old, n in zip(corner, extent, size, strict=True))
        )
        image = cv2.resize(self.image[cut], size[::-1], interpolation=cv2.INTER_AREA)
        return Room(image.astype(np.uint8, copy=False), self.depth_m[nearest], self.labels[nearest])


class _Thing(NamedTuple):
    depths_m: tuple[float, float]
    textures: tuple[str, ...]
    most: int = 0
    sizes: tuple[float, float] = (0, 0)
    """As shares of the height of `ROOM_SIZE`."""
    is_round: bool = False


# Colours are random and each texture belongs to several classes, so telling them apart takes detail and depth.
_THINGS = {
    "wall": _Thing((4.5, 8.3), ("plaster", "stripes")),
    "floor": _Thing((2.5, 8.3), ("tiles", "planks")),
    "picture": _Thing((4.5, 8.3), ("blotches", "dots"), 3, (0.2, 0.45)),
    "cabinet": _Thing((2.8, 4.2), ("planks", "dots"), 2, (0.3, 0.6)),
    "sofa": _Thing((1.7, 2.6), ("plaster", "tiles"), 2, (0.3, 0.55), is_round=True),
    "plant": _Thing((1.1, 1.6), ("blotches", "stripes"), 2, (0.25, 0.45), is_round=True),
    "books": _Thing((0.8, 1.1), ("stripes", "tiles"), 2, (0.2, 0.4)),
}
MADE_UP_CLASSES = tuple(_THINGS)


def made_up_room(random: np.random.Generator, size: Size) -> Room:
    rows, columns = size
    down, across = np.indices(size, np.float32)
    image, depth_m, labels = (
        np.zeros((*size, 3), np.float32),
        np.full(size, np.inf, np.float32),
        np.zeros(size, np.int16),
    )

    def put(name: str, is_inside: NDArray[np.bool_], own_m: Array) -> None:
        is_seen = is_inside & (own_m <= depth_m)
        pattern = _texture(random, random.choice(_THINGS[name].textures), down[is_seen], across[is_seen])
        first, second = random.uniform(0.1, 1, 3), random.uniform(0.1, 1, 3)
        second = (first + second) / 2 * random.uniform(0.35, 0.8)
        image[is_seen] = first + pattern[:, None] * (second - first)
        depth_m[is_seen], labels[is_seen] = np.broadcast_to(own_m, size)[is_seen], MADE_UP_CLASSES.index(name)

    left_m, right_m = random.uniform(*_THINGS["wall"].depths_m, 2)
    wall_m = (1 / (1 / left_m + (1 / right_m - 1 / left_m) * across / columns)).astype(np.float32)
    put("wall", np.ones(size, bool), wall_m)
    horizon = rows * random.uniform(0.2, 0.5)
    floor_m = _THINGS["floor"].depths_m[0] * (rows - horizon) / np.maximum(down - horizon, 1e-3)
    put("floor", down > horizon, floor_m)
    crowd = max(1, round(rows * columns / (ROOM_SIZE[0] * ROOM_SIZE[1])))
    for name, thing in _THINGS.items():
        for _ in range(random.integers(thing.most // 2, thing.most + 1, crowd).sum()):
            middle, halves = random.uniform(0, size), min(rows, ROOM_SIZE[0]) / 2 * random.uniform(*thing.sizes, 2)
            offsets = abs(down - middle[0]) / halves[0], abs(across - middle[1]) / halves[1]
            is_inside = (np.hypot(*offsets) if thing.is_round else np.maximum(*offsets)) < 1
            put(name, is_inside, wall_m if name == "picture" else np.array(random.uniform(*thing.depths_m)))
    light = cv2.resize(random.uniform(0.6, 1, (3, 4)), (columns, rows), interpolation=cv2.INTER_CUBIC)
    return Room(np.uint8(255 * np.clip(image * light[..., None], 0, 1)), depth_m.astype(np.float16), labels)  # type: ignore[arg-type]


def _texture(random: np.random.Generator, kind: str, down: Array, across: Array) -> Array:
    """From 0 to 1. Its scale is random, so that it does not give the depth away."""
    period, turn = random.uniform(4, 12), random.normal(0, 0.12)
    u = (np.cos(turn) * across + np.sin(turn) * down) / period + random.random()
    v = (np.cos(turn) * down - np.sin(turn) * across) / period + random.random()
    table = random.random((64, 64))

    def noise(first: Array, second: Array) -> Array:
        return table[np.floor(first).astype(int) % 64, np.floor(second).astype(int) % 64]

    def ramp(pixels: Array) -> Array:
        return np.clip(0.5 + pixels, 0, 1)

    def off_middle(position: Array) -> Array:
        return period * abs(position % 1 - 0.5)

    if kind == "plaster":
        return 0.6 * noise(down / 2, across / 2)
    if kind == "blotches":
        return noise(u + 0.4 * np.sin(4 * v), v + 0.4 * np.sin(4 * u))
    if kind == "dots":
        return ramp(0.3 * period - np.hypot(off_middle(u), off_middle(v))) * (noise(u, v) < 0.7)
    if kind == "tiles":
        return np.maximum(ramp(np.maximum(off_middle(u), off_middle(v)) - 0.4 * period), 0.4 * noise(u, v))
    along = u if kind == "stripes" else v
    return np.maximum(ramp(off_middle(along) - 0.3 * period), 0.5 * noise(along, 0 * along))
