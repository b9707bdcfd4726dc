"""A first geometry, good to a fraction of a cell, with no help from the user."""

from collections.abc import Callable
from itertools import product

import cv2
import numpy as np

from calibration.errors import PoorFitError
from calibration.model import Array, Mask, Size

ToPixels = Callable[[Array], Array]

_THUMBNAIL_SIDE = 44
_LEAST_MATCH = 0.3


def find_aperture(pattern: Mask, frame: Array, open_frame: Array) -> ToPixels:
    """Find a coarse pattern in its frame, under any rotation, flip and scale, to within a few per cent.

    `open_frame` shows the open aperture in the same light. Only its lit pixels are compared, so a field stop may hide
    up to about two thirds of the pattern.
    """
    smooth = cv2.blur(open_frame, (3, 3))
    threshold = 0.3 * np.quantile(smooth[smooth > 0.1 * np.quantile(smooth, 0.9995)], 0.9)
    is_lit = smooth > threshold
    ratio = cv2.blur(frame, (3, 3)) / np.maximum(smooth, threshold)
    contrast = np.where(is_lit, ratio - ratio[is_lit].mean(), 0).astype(np.float32)
    centre_px = np.argwhere(is_lit).mean(axis=0)
    # Vignetting, a field stop and the sensor's edge hide part of the pattern, and blur widens it.
    least_scale = 0.88 * np.sqrt(is_lit.sum() / pattern.size)
    cells_per_step = max(1.0, float(np.sqrt(pattern.size)) / _THUMBNAIL_SIDE)
    thumbnail_size = np.rint(np.array(pattern.shape) / cells_per_step).astype(int)
    thumbnail = cv2.resize(pattern.astype(np.float32), tuple(thumbnail_size[::-1]), interpolation=cv2.INTER_AREA)
    thumbnail = cv2.GaussianBlur(thumbnail - thumbnail.mean(), (0, 0), 0.7)
    blurred = cv2.GaussianBlur(contrast, (0, 0), 0.6 * least_scale * cells_per_step)
    view_size = thumbnail_size + 2 * (thumbnail_size // 3)

    best_score, best_warp = -np.inf, np.eye(2, 3)
    for scale, flip, angle in product(least_scale * 1.1 ** np.arange(9), (1, -1), np.radians(np.arange(0, 360, 5))):
        # OpenCV's warps take (x, y), that is (column, row).
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        linear = scale * cells_per_step * turn * [1, flip]
        warp = np.column_stack([linear, centre_px[::-1] - linear @ (view_size[::-1] - 1) / 2])
        view = cv2.warpAffine(blurred, warp, tuple(view_size[::-1]), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        _, score, _, corner = cv2.minMaxLoc(cv2.matchTemplate(view, thumbnail, cv2.TM_CCORR))
        # Times the area of a step, it is a sum over the same lit pixels at every scale.
        if score * scale**2 > best_score:
            best_score, best_warp = score * scale**2, np.column_stack([linear, warp @ [*corner, 1]])
    try:
        criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 60, 1e-5)
        start = best_warp.astype(np.float32)
        score, refined = cv2.findTransformECC(
            thumbnail, blurred, start, cv2.MOTION_AFFINE, criteria, is_lit.astype(np.uint8), 1
        )
    except cv2.error:
        score = 0
    if score < 0.7:
        raise PoorFitError(
            "The camera's frames do not show the patterns. Check that the white target fills the aperture, that the "
            "DMD is in focus on the camera, and that each frame belongs to its pattern."
        )

    def to_pixels(cells: Array) -> Array:
        steps = (cells + 0.5) * thumbnail_size / pattern.shape - 0.5
        return (steps[..., ::-1] @ refined[:, :2].T + refined[:, 2])[..., ::-1]

    return to_pixels


def find_shift(pattern: Mask, frame: Array, to_pixels: ToPixels, reach_cells: int, illumination: Array) -> Array:
    """How far, in cells, a fine pattern lies from where `to_pixels` expects it.

    It matches the central tile, or the nearest one that `illumination` `(row, column)` shows to be well lit.
    """
    side = np.minimum(pattern.shape, 48)
    tile_light = cv2.boxFilter(illumination.astype(np.float32), -1, tuple(side[::-1]), anchor=(0, 0))
    last_corner = pattern.shape - side
    tile_light = tile_light[: last_corner[0] + 1, : last_corner[1] + 1]
    corners = np.argwhere(tile_light >= 0.7 * tile_light.max())
    corner = corners[np.abs(corners - last_corner // 2).sum(axis=1).argmin()]
    return _match(pattern, frame, to_pixels, corner, side, reach_cells)[0]


def match_tiles(pattern: Mask, frame: Array, to_pixels: ToPixels, reach_cells: int) -> tuple[Array, Array]:
    """The centres of tiles of a fine pattern, `(tile, 2)` in cells, and the pixels where the frame shows them."""
    side = np.minimum(np.array(pattern.shape) // 2, 16)
    starts = [
        np.unique(np.linspace(0, n - s, min(2 * n // s, 8)).astype(int))
        for n, s in zip(pattern.shape, side, strict=True)
    ]
    corners = np.array(list(product(*starts)))
    matches = [_match(pattern, frame, to_pixels, corner, side, reach_cells) for corner in corners]
    is_found = np.array([score > _LEAST_MATCH for _, score in matches])
    centres = corners + (side - 1) / 2
    return centres[is_found], to_pixels(centres + np.array([shift for shift, _ in matches]))[is_found]


def sample_cells(frame: Array, to_pixels: ToPixels, corner: Array, size: Size) -> Array:
    """The frame, read at a block of cells."""
    cells = np.indices(size).reshape(2, -1).T + corner
    pixels = to_pixels(cells).reshape(*size, 2).astype(np.float32)
    return cv2.remap(frame, pixels[..., 1], pixels[..., 0], cv2.INTER_CUBIC).astype(np.float32, copy=False)


def _match(
    pattern: Mask, frame: Array, to_pixels: ToPixels, corner: np.ndarray, side: np.ndarray, reach: int
) -> tuple[Array, float]:
    view = sample_cells(frame, to_pixels, corner - reach, (side[0] + 2 * reach, side[1] + 2 * reach))
    tile = pattern[corner[0] : corner[0] + side[0], corner[1] : corner[1] + side[1]].astype(np.float32)
    # Without the slow changes, the aperture's own edge cannot pass for a match; the constant quietens the unlit parts.
    view, tile = (image - cv2.GaussianBlur(image, (0, 0), 2.5) for image in (view, cv2.GaussianBlur(tile, (0, 0), 0.5)))
    view = view / np.sqrt(cv2.GaussianBlur(view**2, (0, 0), 3) + 0.1 * np.mean(view**2) + 1e-9)
    scores = np.pad(cv2.matchTemplate(view, tile, cv2.TM_CCORR) / np.sqrt(tile.size * np.sum(tile**2)), 1)
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    if min(row, column) == 0:
        return np.zeros(2), 0.0
    around = np.maximum(scores[row - 1 : row + 2, column - 1 : column + 2], 0) ** 2
    fraction = np.array([around.sum(axis=1), around.sum(axis=0)]) @ [-1, 0, 1] / around.sum()
    return np.array([row, column]) - 1 - reach + fraction, float(scores[row, column])
