"""Fitting a ghost reflection to the narrow-band frames of a sweep."""

from dataclasses import replace

import cv2
import numpy as np

from calibration.fitting.darks import is_usable, signal
from calibration.fitting.estimate import Estimate
from calibration.fitting.sweep import Exposure, Roles
from calibration.metrics import best_scale
from calibration.model import Array
from calibration.model.ghost import GhostImage, compute_displacements, rescale_geometry
from calibration.truth.ghost import fit_ghost

_MIN_EXPLAINED_FRACTION = 0.04
"""Of the squared residual, noise included."""
_MIN_DISPLACEMENT_CELLS = 2.0
"""A copy that lies closer to the image everywhere is part of the point spread function."""
_MAX_SAMPLE_COUNT = 300_000
_MAX_LINE_COUNT = 3


def update_ghost(estimate: Estimate, roles: Roles) -> Estimate:
    """Search for a ghost, or refine the one that `estimate` has.

    The fit uses differences of complementary patterns, in which a ghost cannot be confused with leakage, a halo or the
    cells' gains, and the coarse pattern, which widens the basin of convergence and shows a strongly defocused ghost.

    Returns
    -------
    Estimate
        `estimate` itself if no ghost explains a significant part of the residual.
    """
    camera_shape = np.array(estimate.imager.camera_shape)
    rows, columns = np.rint(camera_shape / max(estimate.optics.pixels_per_cell, 1)).astype(int)
    scales = camera_shape / (rows, columns)

    def downsample(images: Array) -> Array:
        return np.stack([cv2.resize(image, (columns, rows), interpolation=cv2.INTER_AREA) for image in images])

    line_count = np.clip(_MAX_SAMPLE_COUNT // (rows * columns), 1, _MAX_LINE_COUNT)
    frames = [downsample(_decompose_frame(estimate, roles.locator))]
    for first, second, *_ in list(roles.fitted.values())[:line_count]:
        frames.append(downsample(_decompose_frame(estimate, first) - _decompose_frame(estimate, second)))
    direct, excess = np.stack(frames, axis=1)
    is_used = np.isfinite(excess)
    previous = estimate.stray.ghost
    initial_shape = None if previous is None else rescale_geometry(previous.geometry, 1 / scales)
    ghost = fit_ghost(
        direct, direct, np.nan_to_num(excess), is_used, _MIN_EXPLAINED_FRACTION, initial_shape=initial_shape
    )
    if ghost is None:
        return estimate
    lit_points = np.argwhere(direct[0] > 0.3 * direct[0].max()).astype(float)
    if compute_displacements(ghost.shape, lit_points, (rows, columns)).max() < _MIN_DISPLACEMENT_CELLS:
        return estimate
    image = GhostImage(rescale_geometry(ghost.shape, scales), ghost.share)
    return replace(estimate, stray=replace(estimate.stray, ghost=image))


def _decompose_frame(estimate: Estimate, exposure: Exposure) -> Array:
    """Return the predicted direct light and the light in excess of it, relative to an open cell. NaN is unusable."""
    imager, is_valid = estimate.imager, is_usable(estimate.sensor, exposure)
    direct = imager.direct_light(imager.cells.transmittance(exposure.pattern[None]), estimate.rays(exposure.line))[0]
    frame = imager.sensor.flattened(signal(imager.sensor, exposure))
    level = np.float32(best_scale(direct[is_valid], imager.stray.remove_from(frame)[is_valid]))
    excess = (frame - imager.stray.within(frame)) / level - direct
    return np.stack([direct, np.where(is_valid, excess, np.float32(np.nan))])
