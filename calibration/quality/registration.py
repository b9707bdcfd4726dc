"""Bringing the frames of a calibrated CASSI into register with their operator, and testing that they match it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from calibration.correlation import MaskCorrelation, compute_peak_score, is_inverted
from calibration.decoders import tv
from calibration.decoders.drift import (
    MAX_ALONG_CELLS,
    MAX_SHIFT_CELLS,
    MIN_SIDE_CELLS,
    NO_DRIFT,
    Drift,
    DriftEstimate,
    DriftEstimator,
)
from calibration.metrics import relative_residual
from calibration.model.cell_grid import Snapshots
from calibration.quality.assessment import QualityTest
from calibration.quality.mask_match import (
    MIN_SCORE,
    check_mask_correlation,
    check_narrow_band_correlation,
    compute_score_thresholds,
)
from calibration.sensing import Operator

_MIN_RELIABLE_SCORE = 15.0
_MAX_VERIFIED_SHIFT_CELLS = 0.6
_MAX_VERIFIED_CELL_COUNT = 128**2
_MIN_RELIABLE_BAND_COUNT = 16
_VERIFICATION_ITERATIONS = 25
_MAX_RESIDUAL_RATIO = 1.15
_REMEDY = (
    "Check that the apertures belong to the frames and are in their order. If the bench has moved by more than "
    f"{MAX_ALONG_CELLS} cells, or lost its focus, calibrate it again."
)


@dataclass(frozen=True)
class Registration:
    snapshots: Snapshots
    drift: Drift | None
    """The motion that was corrected; None if it was not estimated."""
    test: QualityTest


class FrameRegistrar:
    """Registers any number of frames that share `operator`. Without `find_drift` it only tests them."""

    def __init__(self, operator: Operator, *, find_drift: bool) -> None:
        self._operator = operator
        can_estimate = find_drift and min(operator.cube_shape[1:]) >= MIN_SIDE_CELLS
        self._estimator = DriftEstimator(operator) if can_estimate else None
        self._correlation = self._estimator.correlation if self._estimator else MaskCorrelation.from_operator(operator)

    def register(self, resample: Callable[[Drift], Snapshots]) -> Registration:
        """Estimate the drift and test the mask's correlation. `resample` reads the frames with a drift undone."""
        resample = lru_cache(2)(resample)
        as_captured = resample(NO_DRIFT)
        frames = as_captured.masked_values
        scores = self._correlation.compute_scores(frames)
        thresholds = compute_score_thresholds(self._correlation, frames, as_captured.noise_std.astype(np.float32))
        drift, snapshots, registered_scores = NO_DRIFT, as_captured, scores
        if self._estimator and compute_peak_score(scores, MAX_SHIFT_CELLS) > MIN_SCORE and not is_inverted(scores):
            start = self._estimator.find_start(scores)
            estimate = self._estimator.refine(lambda trial: resample(trial).masked_values, start).shrink()
            if any(drift := self._verify_along_shift(estimate, resample)):
                snapshots = resample(drift)
                registered_scores = self._correlation.compute_scores(snapshots.masked_values)
            # In very noisy frames the estimate's standard error is too small, so the correlation must confirm it.
            if compute_peak_score(registered_scores, 0) < min(compute_peak_score(scores, 0), _MIN_RELIABLE_SCORE):
                drift, snapshots, registered_scores = NO_DRIFT, as_captured, scores
        test = check_mask_correlation(registered_scores, thresholds, "aperture", _REMEDY)
        if test.failure and (passed := check_narrow_band_correlation(self._operator, frames)):
            drift, snapshots, test = NO_DRIFT, as_captured, passed
        return Registration(snapshots, drift if self._estimator else None, test)

    def _verify_along_shift(self, estimate: DriftEstimate, resample: Callable[[Drift], Snapshots]) -> Drift:
        """Return the drift, without its part along the dispersion if a short reconstruction fits clearly better so.

        That part is biased where the scene has few smooth blocks, or the bands are too few to describe its spectra.
        """
        drift, (band_count, rows, columns) = estimate.drift, self._operator.cube_shape
        is_reliable = rows * columns > _MAX_VERIFIED_CELL_COUNT and band_count >= _MIN_RELIABLE_BAND_COUNT
        if is_reliable or not 0.1 < abs(estimate.parameters[0]) < _MAX_VERIFIED_SHIFT_CELLS:
            return drift
        without = estimate.drift_without_along
        residuals = []
        for seen in map(resample, (drift, without)):
            cube = tv(self._operator, seen.values, seen.is_usable, seen.noise_std, iterations=_VERIFICATION_ITERATIONS)
            residuals.append(relative_residual(self._operator(cube), seen.values, seen.is_usable))
        return without if residuals[0] > _MAX_RESIDUAL_RATIO * residuals[1] else drift
