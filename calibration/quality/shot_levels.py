"""The test of whether the shots of a CASSI had the same light."""

import numpy as np
import torch
from torch.nn.functional import avg_pool2d

from calibration.correlation import Frames, blur_frames
from calibration.model import Array, Mask
from calibration.quality.assessment import QualityTest
from calibration.sensing import Operator

_SMOOTHING_CELLS = 1.5
_BLOCK_SIDE = 8
_MAX_DIFFERENCE = 0.05
_SIGNIFICANCE = 8.0


def check_shot_levels(operator: Operator, cube: Frames, values: Array, is_usable: Mask) -> QualityTest:
    """Compare the brightness of each shot with that which the smoothed cube predicts.

    A decoder explains unequal shots by copying the apertures' pattern into the cube, which smoothing removes.

    Parameters
    ----------
    operator
        The operator of two or more shots.
    cube
        The reconstruction `(band, row, column)`.
    values, is_usable
        The snapshots `(shot, row, column)`, and the pixels that count.
    """
    predicted = operator(blur_frames(np.ascontiguousarray(cube), _SMOOTHING_CELLS)).numpy(force=True)
    measured, expected = (
        avg_pool2d(torch.from_numpy(np.where(is_usable, each, 0)).double(), _BLOCK_SIDE, ceil_mode=True)
        .flatten(1)
        .numpy()
        for each in (values, predicted)
    )
    totals = expected.sum(axis=1)
    lit_shots = np.flatnonzero(totals >= 0.2 * np.median(totals))
    measured, expected, totals = measured[lit_shots], expected[lit_shots], totals[lit_shots].clip(1e-300)
    levels = measured.sum(axis=1) / totals
    # What smoothing does to all shots alike, as at an edge, is no uncertainty of their difference.
    errors = (measured - levels[:, None] * expected) / totals[:, None]
    brightest, dimmest = levels.argmax(), levels.argmin()
    difference = 1 - levels[dimmest] / max(levels[brightest], 1e-300)
    threshold = max(_MAX_DIFFERENCE, _SIGNIFICANCE * float(np.linalg.norm(errors[brightest] - errors[dimmest])))
    return QualityTest.at_most(
        "shot_levels",
        difference,
        threshold,
        f"Snapshot {lit_shots[dimmest] + 1} had about {difference:.0%} less light than snapshot "
        f"{lit_shots[brightest] + 1}, so the lamp, the exposure or the scene changed between the shots. "
        "Keep them constant, and give all snapshots one scale.",
    )
