"""Tests of whether CASSI snapshots were taken through the masks of their operator."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.linalg import toeplitz

from calibration.correlation import MAX_LAG, Frames, MaskCorrelation, blur_frames, fill_gaps
from calibration.quality.assessment import QualityTest
from calibration.sensing import Operator

MIN_SCORE = 6.0
"""Unrelated masks stay below this correlation score, and the published real snapshots have 10 or more."""
_MIN_FRACTION_OF_ATTAINABLE = 0.4
_MAX_CALIBRATED_THRESHOLD = 11.0
_SCORE_MARGIN = 2.5
_DIFFERENCE_CORRELATION = 2.0
"""Second differences of white noise are correlated, which doubles the variance of a sum of their products."""
_MAX_PROBED_BAND_COUNT = 40
_MIN_LINE_COEFFICIENT = 0.7
_MAX_STEP = 8
_MAX_LINE_FRACTION = 0.4
_MIN_COMB_CONTRAST = 0.65
_MAX_COMB_SCORE = 4.5


def compute_score_thresholds(
    correlation: MaskCorrelation, frames: Frames, noise_std: Frames | None
) -> NDArray[np.float64]:
    """Return the correlation score `(shot,)` that each of `frames` must reach.

    It follows the test's power, so that noisy frames and apertures without a fine pattern are not rejected. `noise_std`
    is None for a measured mask, which is only approximately the true one and so gets a lower threshold.
    """
    attainable = correlation.compute_attainable_scores(frames, noise_std)
    ceiling = MIN_SCORE if noise_std is None else _MAX_CALIBRATED_THRESHOLD
    return np.minimum(_MIN_FRACTION_OF_ATTAINABLE * attainable - _SCORE_MARGIN, ceiling)


def check_mask_correlation(
    scores: NDArray[np.float64], thresholds: NDArray[np.float64], noun: str, remedy: str
) -> QualityTest:
    """Test the shot that is furthest below its threshold.

    Parameters
    ----------
    scores
        From `MaskCorrelation.compute_scores`, once any drift is corrected.
    thresholds
        From `compute_score_thresholds`.
    noun
        What the message calls the mask.
    remedy
        The sentence that ends the message, unless the mask is inverted.
    """
    in_register = scores[:, MAX_LAG, MAX_LAG]
    shot = int(np.argmin(in_register - thresholds))
    score, threshold = in_register[shot], thresholds[shot]
    subject = "The snapshot" if len(scores) == 1 else f"Snapshot {shot + 1} of {len(scores)}"
    figures = f"the correlation score is {score:.1f}, and at least {threshold:.1f} is expected"
    if score < -MIN_SCORE:
        failure = (
            f"{subject} shows the inverse of its {noun}: {figures}. Swap the open and closed cells, or check which "
            "state of the mirrors sends light to the camera."
        )
    else:
        failure = f"{subject} does not show the pattern of its {noun}: {figures}. {remedy}"
    return QualityTest.at_least("mask_correlation", score, threshold, failure)


def check_narrow_band_correlation(operator: Operator, frames: Frames) -> QualityTest | None:
    """Return a passed test if the masks of a single band explain most of the fine pattern of `frames`, otherwise None.

    A laser or an LED correlates weakly with the image of a grey scene.
    """
    band_count = operator.cube_shape[0]
    coefficient = max(
        float(MaskCorrelation.from_operator(operator, band).compute_coefficients(frames).min())
        for band in range(0, band_count, -(-band_count // _MAX_PROBED_BAND_COUNT))
    )
    if coefficient < _MIN_LINE_COEFFICIENT:
        return None
    return QualityTest("line_correlation", coefficient, _MIN_LINE_COEFFICIENT)


def check_band_step(mask: Frames, frame: Frames, axis: int, step: int) -> QualityTest:
    """Test whether a single mask appears only at multiples of another step than the one assumed.

    A prism spreads the mask over every shift, so any step passes on real data. Simulated data have one exact step.

    Parameters
    ----------
    mask, frame
        `(row, column)`. The snapshot `frame` is NaN at unusable pixels.
    axis
        The axis of the dispersion.
    step
        The assumed step in pixels.
    """
    weights, covariance = _estimate_shift_weights(mask, frame, axis)
    spread, total = len(weights) - 1, weights.sum()
    is_broadband = total > 0 and weights.max() < _MAX_LINE_FRACTION * total
    data_step, significance = abs(step), 0.0
    for candidate in range(2, min(_MAX_STEP, spread // 3) + 1) if is_broadband else ():
        # The contrast is 0 for weights that vary smoothly, and their total for weights on this comb alone.
        contrast = np.where(np.arange(len(weights)) % candidate, -1 / (candidate - 1), 1)
        score = float(contrast @ weights / np.sqrt(contrast @ covariance @ contrast))
        if not spread % candidate and contrast @ weights > _MIN_COMB_CONTRAST * total and score > _MAX_COMB_SCORE:
            data_step, significance = candidate, score
    return QualityTest.at_most(
        "band_step",
        significance if data_step != abs(step) else 0.0,
        _MAX_COMB_SCORE,
        f"The snapshot shows the mask only at multiples of {data_step} pixels, but the step is {step}. "
        f"Use --step {data_step * (1 if step > 0 else -1)} --bands {spread // data_step + 1}.",
    )


def _estimate_shift_weights(mask: Frames, frame: Frames, axis: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Regress the fine pattern of `frame` on that of `mask` at each whole-pixel shift: weights and their covariance."""
    if axis == 0:
        mask, frame = mask.T, frame.T
    # Differences across the dispersion remove most of the scene and leave the shifts along it independent.
    pattern, detail = (np.diff(each, 2, axis=0).astype(np.float64) for each in (mask, frame))
    brightness = np.abs(blur_frames(fill_gaps(np.ascontiguousarray(frame[None])), 3)[0, 1:-1])
    detail = np.nan_to_num(detail) / (brightness + 0.5 * brightness.mean() + 1e-30)
    length, shift_count = frame.shape[1], frame.shape[1] - mask.shape[1] + 1
    pattern_spectrum = fft.rfft(pattern, length)
    autocorrelation, correlation = (
        fft.irfft((spectrum * pattern_spectrum.conj()).sum(axis=0), length)[:shift_count]
        for spectrum in (pattern_spectrum, fft.rfft(detail))
    )
    inverse = np.linalg.inv(toeplitz(autocorrelation) + (1e-4 * autocorrelation[0] + 1e-30) * np.eye(shift_count))
    weights = inverse @ correlation
    residual_variance = max(np.square(detail).sum() - weights @ correlation, 1e-30) / detail.size
    return weights, _DIFFERENCE_CORRELATION * residual_variance * inverse
