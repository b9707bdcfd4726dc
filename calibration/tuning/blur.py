"""How far a bench's snapshots are shifted and blurred against its measured mask, so that simulated ones can be too."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn.functional import conv2d

from calibration.model import Array
from calibration.networks.interface import Decoder
from calibration.sensing.operator import Operator, Window, as_tensor
from calibration.truth.ghost import filled
from calibration.tuning.captures import Capture

_REACH = 2
_VEIL_REACH = 6
_SCENE_CELLS = 4.0
_MOST_CAPTURES = 3


class Blurred(Operator):
    """`operator`, and then a correlation of each frame with `kernel`, whose sides are odd."""

    def __init__(self, operator: Operator, kernel: Array | Tensor) -> None:
        self.operator, self.kernel = operator, as_tensor(kernel)
        self.cube_shape, self.measurement_shape = operator.cube_shape, operator.measurement_shape

    def cropped(self, window: Window) -> Blurred:
        return Blurred(self.operator.cropped(window), self.kernel)

    def _forward(self, cubes: Tensor) -> Tensor:
        return _correlated(self.operator.forward(cubes), self.kernel)

    def _adjoint(self, measurements: Tensor) -> Tensor:
        return self.operator.adjoint(_correlated(measurements, self.kernel.flip(0, 1)))


def find_blur(captures: Iterable[Capture], decoder: Decoder) -> Array:
    """A kernel that sums to 1. The grain in the frame of a smoothed cube is the mask's alone."""
    side, equations, answers = 2 * _REACH + 1, [], []
    for each in islice(captures, _MOST_CAPTURES):
        smooth = gaussian_filter(each.decoded(decoder), _SCENE_CELLS, axes=(1, 2))
        frames = each.operator(smooth).numpy(), filled(each.values, each.is_usable)
        expected, seen = (
            (frame - gaussian_filter(frame, _SCENE_CELLS / 2, axes=(1, 2)))[:, each.rows] for frame in frames
        )
        equations.append(sliding_window_view(expected, (side, side), (1, 2))[:, ::2].reshape(-1, side**2))
        answers.append(seen[:, _REACH:-_REACH:2, _REACH:-_REACH].ravel())
    given = np.concatenate(equations).astype(float)
    products = given.T @ given
    taps = np.linalg.solve(products + 1e-3 * products[0, 0] * np.eye(side**2), given.T @ np.concatenate(answers))
    # The light that has lost the grain altogether is spread widely.
    return np.pad(taps.reshape(side, side), _VEIL_REACH - _REACH) + (1 - taps.sum()) / (2 * _VEIL_REACH + 1) ** 2


def _correlated(frames: Tensor, kernel: Tensor) -> Tensor:
    return conv2d(frames.flatten(0, 1)[:, None], kernel.to(frames)[None, None], padding="same").view(frames.shape)
