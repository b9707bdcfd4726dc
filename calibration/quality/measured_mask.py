"""Bringing a measured mask into register with its snapshots, and testing that they belong together.

The mask is moved and the snapshots are not, so the cube keeps the snapshots' coordinates and reproduces them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from calibration.correlation import MAX_LAG, Frames, MaskCorrelation, compute_peak_score, is_inverted
from calibration.decoders.drift import MIN_SIDE_CELLS, NO_DRIFT, Drift, DriftEstimator
from calibration.quality.assessment import QualityTest
from calibration.quality.mask_match import (
    MIN_SCORE,
    check_band_step,
    check_mask_correlation,
    check_narrow_band_correlation,
    compute_score_thresholds,
)
from calibration.sensing import MaskCubeCassi, TextbookCassi

_ORIENTATIONS: dict[str, Callable[[Frames], Frames]] = {
    "transposed": lambda masks: masks.mT,
    "flipped vertically": lambda masks: masks[..., ::-1, :],
    "flipped horizontally": lambda masks: masks[..., ::-1],
    "rotated by 180 degrees": lambda masks: masks[..., ::-1, ::-1],
    "rotated by 90 degrees anticlockwise": lambda masks: np.rot90(masks, 1, (-2, -1)),
    "rotated by 90 degrees clockwise": lambda masks: np.rot90(masks, -1, (-2, -1)),
    "transposed and rotated by 180 degrees": lambda masks: masks.mT[..., ::-1, ::-1],
}
_MIN_SEARCH_SCORE = 7.5
"""A search over orientations and shifts has thousands of chances of a false match."""
_MAX_UNKNOWN_FRACTION = 0.04
_MAX_UNEXPLAINED_RATIO = 0.7
_MIN_SCORE_RATIO = 1.35
_MAX_ALONG_PIXELS = 1.5
_MIN_SHIFT_PIXELS = 0.05
_REMEDY = "Give the mask that the snapshot was taken through, cropped like the snapshot."


@dataclass(frozen=True)
class MaskRegistration:
    operator: MaskCubeCassi
    is_usable: NDArray[np.bool_]
    is_measured: NDArray[np.bool_]
    """`(row, column)`: false for the cells that lie more than one pixel outside the moved mask."""
    drift: Drift | None
    """The motion that was applied to the mask; None if it was not estimated."""
    tests: tuple[QualityTest, ...]
    corrections: tuple[str, ...]


def register_mask(operator: MaskCubeCassi, frames: Frames, *, find_drift: bool) -> MaskRegistration:
    """Test the masks of `operator` against `frames` `(shot, row, column)`, which are NaN at unusable pixels.

    With `find_drift`, a flip, transposition, shift or rotation of the masks is corrected first.
    """
    correlation = MaskCorrelation.from_operator(operator)
    scores, thresholds = correlation.compute_scores(frames), compute_score_thresholds(correlation, frames, None)
    can_correct = find_drift and min(operator.cube_shape[1:]) >= MIN_SIDE_CELLS
    is_usable, is_measured, corrections = np.isfinite(frames), np.ones(operator.cube_shape[1:], bool), []
    is_weak = np.any(scores[:, MAX_LAG, MAX_LAG] < 1.5 * thresholds)
    if can_correct and is_weak and (match := _find_orientation(operator, frames, scores)):
        orientation, operator, scores = match
        corrections.append(f"The mask was {orientation} to match the snapshot.")
    tests = _check_step(operator, frames)
    drift = _estimate_drift(operator, frames, scores, thresholds) if can_correct else None
    if drift is not None and any(drift):
        operator, is_known = _move_masks(operator, drift)
        unknown_fractions = _compute_unknown_fractions(operator, is_known)
        tests += [_check_along_shift(drift, operator.dispersion), _check_overlap(unknown_fractions, drift)]
        is_usable &= unknown_fractions <= 0.5
        is_measured = ndimage.binary_dilation(is_known, np.ones((3, 3)))
        scores = MaskCorrelation.from_operator(operator).compute_scores(frames)
    test = check_mask_correlation(scores, thresholds, "mask", _REMEDY)
    tests.append((test.failure and check_narrow_band_correlation(operator, frames)) or test)
    return MaskRegistration(operator, is_usable, is_measured, drift, tuple(tests), tuple(corrections))


def _check_step(operator: MaskCubeCassi, frames: Frames) -> list[QualityTest]:
    if not isinstance(operator, TextbookCassi) or len(operator.offsets) < 2:
        return []
    steps = operator.offsets[1] - operator.offsets[0]
    axis = int(np.abs(steps).argmax())
    if operator.cube_shape[2 - axis] < 3:  # The test takes second differences across the dispersion.
        return []
    return [check_band_step(operator.apertures[0].numpy(), frames[0], axis, int(steps[axis]))]


def _find_orientation(
    operator: MaskCubeCassi, frames: Frames, scores: NDArray[np.float64]
) -> tuple[str, MaskCubeCassi, NDArray[np.float64]] | None:
    """Return the other orientation that matches best, with its operator and scores; None if none matches."""
    masks, candidates = operator.masks.numpy(), []
    for name, reorient in _ORIENTATIONS.items():
        if (reoriented := reorient(masks)).shape == masks.shape:
            candidate = _replace_masks(operator, reoriented)
            candidates.append((name, candidate, MaskCorrelation.from_operator(candidate).compute_scores(frames)))
    best = max(candidates, key=lambda candidate: compute_peak_score(candidate[2]))
    required = max(_MIN_SEARCH_SCORE, 1.5 * compute_peak_score(np.abs(scores)))
    return best if compute_peak_score(best[2]) > required else None


def _estimate_drift(
    operator: MaskCubeCassi, frames: Frames, scores: NDArray[np.float64], thresholds: NDArray[np.float64]
) -> Drift:
    in_register, peak_score = scores[:, MAX_LAG, MAX_LAG], compute_peak_score(scores)
    if peak_score < (MIN_SCORE if np.all(in_register >= thresholds) else _MIN_SEARCH_SCORE) or is_inverted(scores):
        return NO_DRIFT
    is_near = compute_peak_score(scores, 0) > 0.5 * peak_score
    estimator, resample = DriftEstimator(operator), lru_cache(2)(partial(Drift.undo, frames=frames))
    estimate = estimator.refine(resample, estimator.find_start(scores, 2 if is_near else MAX_LAG, MAX_LAG))
    # A mask is typically off by whole pixels or not at all, and a binary one does not survive interpolation.
    prior = np.r_[estimate.parameters[:2].round(), 0]
    shrunk = estimate.shrink(prior).parameters
    estimate = replace(estimate, parameters=np.where(np.abs(shrunk - prior) < _MIN_SHIFT_PIXELS, prior, shrunk))
    drift, without_along = estimate.drift, estimate.drift_without_along
    if drift == without_along:
        return drift
    # Real spectra fade out at both ends, and then a shift along the dispersion would only relabel the bands.
    score, baseline_score = (
        scores[:, *np.clip(np.rint(each[:2]).astype(int) + MAX_LAG, 0, 2 * MAX_LAG)].sum()
        for each in (drift, without_along)
    )
    is_clearly_better = score > _MIN_SCORE_RATIO * baseline_score or (
        estimate.unexplained_fraction
        < _MAX_UNEXPLAINED_RATIO * estimator.measure_unexplained_fraction(resample(without_along))
    )
    return drift if is_clearly_better else without_along


def _replace_masks(operator: MaskCubeCassi, masks: Frames) -> MaskCubeCassi:
    if isinstance(operator, TextbookCassi):
        return TextbookCassi(masks[:, 0], len(operator.offsets), offsets=operator.offsets)
    return MaskCubeCassi(masks, operator.offsets, operator.frame_shape)


def _move_masks(operator: MaskCubeCassi, drift: Drift) -> tuple[MaskCubeCassi, NDArray[np.bool_]]:
    """Return the moved operator, and which cells `(row, column)` have a known transmittance. Others get the mean."""
    masks = operator.masks.numpy()
    shape = masks.shape[-2:]
    rows, columns = np.arange(shape[0])[:, None], np.arange(shape[1])
    points = Drift(0, 0, -drift.turn_deg).apply(rows - drift.rows, columns - drift.columns, shape)
    is_known = np.asarray(np.all((points > -0.75) & (points < np.reshape(shape, (2, 1, 1)) - 0.25), axis=0))
    moved = np.empty_like(masks)
    for index in np.ndindex(masks.shape[:2]):
        ndimage.map_coordinates(masks[index], points, moved[index], order=3, mode="nearest")
        moved[index][~is_known] = masks[index].mean()
    return _replace_masks(operator, moved), is_known


def _compute_unknown_fractions(operator: MaskCubeCassi, is_known: NDArray[np.bool_]) -> Frames:
    """Return the fraction of each pixel's bands `(row, column)` that come through cells of unknown transmittance."""
    cells = np.array([~is_known, np.ones_like(is_known)], np.float32)
    counter = TextbookCassi(cells, len(operator.offsets), offsets=operator.offsets, frame_shape=operator.frame_shape)
    unknown_count, total_count = counter(np.ones(operator.cube_shape, np.float32)).numpy()
    return unknown_count / total_count.clip(1)


def _check_along_shift(drift: Drift, dispersion: tuple[int, int]) -> QualityTest:
    along = abs(float(np.dot(drift[:2], dispersion) / max(np.hypot(*dispersion), 1)))
    return QualityTest.at_most(
        "shift_along_dispersion",
        along,
        _MAX_ALONG_PIXELS,
        f"The mask matches the snapshot best when shifted by {along:.1f} pixels along the dispersion, which would "
        "relabel the bands. Crop the mask like the snapshot or, if the scene's spectrum has a sharp edge or line, "
        "give --no-find-drift.",
    )


def _check_overlap(unknown_fractions: Frames, drift: Drift) -> QualityTest:
    # The errors of a pixel's unknown cells add in quadrature.
    error = float(np.sqrt(unknown_fractions).mean())
    return QualityTest.at_most(
        "mask_overlap",
        error,
        _MAX_UNKNOWN_FRACTION,
        f"The mask matches the snapshot only when shifted by {drift.rows:z.1f} rows and {drift.columns:z.1f} columns, "
        f"and then does not cover {np.mean(unknown_fractions > 0):.0%} of it fully. Crop the mask like the snapshot.",
    )
