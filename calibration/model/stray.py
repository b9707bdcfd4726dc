"""Light that the lens scatters and the housing reflects: the wings of the spot, a halo, a veil and a ghost."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from calibration.model import Array, Size
from calibration.model.ghost import GhostImage

_NARROWEST_CELLS = 1.3


@dataclass(frozen=True)
class StrayLight:
    """A frame is its direct light plus blurred copies of itself, so stray light can be read off any frame."""

    widths_px: Array
    shares: Array
    """One for each width, and last the veil."""
    ghost: GhostImage | None = None
    """In pixels. `blurs` and `within` do not include it."""

    @classmethod
    def none(cls, shape: Size, pixels_per_cell: float) -> Self:
        narrowest_px = _NARROWEST_CELLS * pixels_per_cell
        widths_px = narrowest_px * 2.5 ** np.arange(int(np.log(max(shape) / 3 / narrowest_px) / np.log(2.5)) + 1)
        return cls(widths_px, np.zeros(len(widths_px) + 1))

    def blurs(self, frame: Array) -> Iterator[Array]:
        for blur in _reduced_blurs(frame, self.widths_px):
            yield _resized(blur, frame.shape)
        yield np.broadcast_to(frame.mean(), frame.shape)

    def within(self, frame: Array) -> Array:
        sums: dict[tuple[int, ...], Array] = {}
        for share, blur in zip(self.shares, _reduced_blurs(frame, self.widths_px), strict=False):
            sums[blur.shape] = sums.get(blur.shape, 0) + np.float32(share) * blur
        stray = np.full(frame.shape, self.shares[-1] * frame.mean(), np.float32)
        for total in sums.values():
            stray += _resized(total, frame.shape)
        return stray

    def added_to(self, direct: Array) -> Array:
        frame = imaged = direct if self.ghost is None else direct + self.ghost.render(direct)
        for _ in range(4):
            frame = imaged + self.within(frame)
        return frame

    def remove_from(self, frame: Array) -> Array:
        """Return the direct light of `frame`: the inverse of `added_to`."""
        imaged = frame - self.within(frame)
        return imaged if self.ghost is None else self.ghost.remove_from(imaged)


def wide_blur(frame: Array, width_px: float) -> Array:
    return _resized(next(_reduced_blurs(frame, np.array([width_px]))), frame.shape)


def _reduced_blurs(frame: Array, widths_px: Array) -> Iterator[Array]:
    """For rising widths. Narrow ones have the frame's size, and the wide ones share one smaller size."""
    coarse: np.ndarray = frame
    shared_shape = None
    for width_px in widths_px:
        if (step := int(width_px / 2.5)) < 2:
            kernel = cv2.getGaussianKernel(2 * int(3.5 * width_px) + 1, width_px).astype(np.float32)
            blur = cv2.sepFilter2D(frame, -1, kernel, kernel, borderType=cv2.BORDER_CONSTANT)
            # The pixel itself is left out, or a fit would explain each pixel's noise by that same noise.
            yield np.asarray(cv2.scaleAdd(frame, -float(kernel.max() ** 2), blur, blur), np.float32)
        else:
            rows, columns = frame.shape
            coarse = cv2.resize(coarse, (-(-columns // step), -(-rows // step)), interpolation=cv2.INTER_AREA)
            shared_shape = shared_shape or coarse.shape
            blur = cv2.GaussianBlur(coarse, (0, 0), width_px / step, borderType=cv2.BORDER_CONSTANT)
            yield _resized(blur, shared_shape)


def _resized(image: np.ndarray, shape: tuple[int, ...]) -> Array:
    return image if image.shape == shape else np.asarray(cv2.resize(image, shape[::-1], interpolation=cv2.INTER_LINEAR))
