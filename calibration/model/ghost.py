"""A ghost reflection: a displaced, magnified and blurred copy of the direct light."""

from dataclasses import dataclass

import cv2
import numpy as np

from calibration.model import Array

GEOMETRY_SIZE = 7
_REMOVAL_ITERATIONS = 3


@dataclass(frozen=True)
class GhostImage:
    geometry: Array
    """As for `project_ghost`."""
    fraction: float
    """The ghost's light divided by the direct light."""

    @property
    def total_fraction(self) -> float:
        """The ghost's light divided by that of both images."""
        return self.fraction / (1 + self.fraction)

    def render(self, direct: Array) -> Array:
        """Return the ghost of the frame `direct`."""
        return np.float32(self.fraction) * project_ghost(direct, self.geometry)

    def remove_from(self, frame: Array) -> Array:
        """Return the direct light of `frame`, which is that light plus its ghost, by fixed-point iteration."""
        direct = frame
        for _ in range(_REMOVAL_ITERATIONS):
            direct = frame - self.render(direct)
        return direct


def project_ghost(frame: Array, geometry: Array) -> Array:
    """Warp and blur a frame, conserving its light.

    Parameters
    ----------
    frame
        `(row, column)`.
    geometry
        In samples of `frame`: the shift of the centre (2 values), the change of that shift down and across half the
        frame (4 values), and the logarithm of the Gaussian blur's sigma.
    """
    half = np.array(frame.shape) / 2
    linear = np.eye(2) + geometry[2:6].reshape(2, 2) / half
    shift = geometry[:2] + (np.eye(2) - linear) @ (half - 0.5)
    warped = cv2.warpAffine(frame, np.column_stack([linear[::-1, ::-1], shift[::-1]]), frame.shape[::-1])
    sigma = float(np.exp(np.clip(geometry[6], -2, 4)))
    return np.asarray(cv2.GaussianBlur(warped, (0, 0), sigma) / max(abs(float(np.linalg.det(linear))), 0.1))


def compute_displacements(geometry: Array, points: Array, frame_shape: tuple[int, ...]) -> Array:
    """Return how far the ghost of each of `points` `(point, 2)` lies from it, in samples of the frame."""
    half = np.array(frame_shape) / 2
    return np.hypot(*(geometry[:2] + (points - half + 0.5) / half @ geometry[2:6].reshape(2, 2).T).T)


def rescale_geometry(geometry: Array, scales: Array) -> Array:
    """Return `geometry` for frames with `scales` `(row, column)` times as many samples."""
    interpolation_variance = 1 / 6  # Of the warp's bilinear interpolation, at any resolution.
    variance = scales.prod() * (np.exp(2 * geometry[6]) + interpolation_variance) - interpolation_variance
    return np.r_[geometry[:2] * scales, geometry[2:6] * scales.repeat(2), np.log(max(variance, 0.02)) / 2]
