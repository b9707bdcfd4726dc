"""Finding runs of consecutive readings that a flash or a dip shifted, among half-open patterns."""

import numpy as np
from scipy.fft import dctn
from scipy.ndimage import binary_propagation

from calibration.bucket.averages import estimate_robust_std
from calibration.model import Array, Mask
from calibration.patterns import Patterns

_MAX_BURST_LENGTH = 32
_WINDOW_LENGTHS = (1, 2, 4, 8, 16, _MAX_BURST_LENGTH)
_MAX_FEATURE_SIDE = 32
_MAX_BATCH_SIZE = 512
_MAX_BURST_COUNT = 4
"""In a batch."""
_MIN_T_STATISTIC = 7.0


def find_scatter_bursts(deviations: Array, min_deviation: float) -> Mask:
    """Return the bursts among the `deviations` from their median of the readings of random patterns.

    Windows whose mean is improbable are flagged shortest first, so that a strong burst keeps its own extent.
    """
    std = np.quantile(np.abs(deviations), 0.85) / 1.44
    is_burst = np.zeros(len(deviations), np.bool_)
    for length in (length for length in _WINDOW_LENGTHS if 4 * length <= len(deviations)):
        means = np.convolve(np.where(is_burst, 0, deviations), np.full(length, 1 / length), "valid")
        threshold = max(5.5 * std / np.sqrt(length), 5.5 * estimate_robust_std(means), min_deviation)
        is_burst |= np.convolve(np.abs(means) > threshold, np.ones(length)) > 0
    # The rest of a weak burst lies beside the readings that were found.
    return np.asarray(binary_propagation(is_burst, mask=is_burst | (np.abs(deviations) > 2.5 * std)))


def compute_features(patterns: Patterns) -> Array:
    """Return `(pattern, feature)`, whose inner products are the readings' covariance for scenes with a 1/f spectrum.

    The first feature belongs to the scene's mean. The last is the norm of the detail that the others leave out.
    """
    spectra = dctn(patterns.astype(np.float32), axes=(1, 2), norm="ortho")
    spectra /= np.hypot(np.hypot.outer(*(np.arange(side) / side for side in patterns.shape[1:])), 0.1)
    coarse = spectra[:, :_MAX_FEATURE_SIDE, :_MAX_FEATURE_SIDE].reshape(len(patterns), -1).copy()
    spectra[:, :_MAX_FEATURE_SIDE, :_MAX_FEATURE_SIDE] = 0
    return np.column_stack([coarse, np.linalg.norm(spectra, axis=(1, 2))])


def find_prediction_bursts(levels: Array, features: Array, noise: float, min_deviation: float) -> Mask:
    """Return the bursts among `levels` that disagree with what a Gaussian process predicts from all the others.

    Parameters
    ----------
    features
        `compute_features` of each level's pattern.
    noise
        Standard deviation of a level.
    min_deviation
        A smaller shift is not a burst.
    """
    is_burst = np.zeros(len(levels), np.bool_)
    for batch in np.array_split(np.arange(len(levels)), -(-len(levels) // _MAX_BATCH_SIZE)):
        means, coarse, detail = np.split(features[batch].astype(np.float64), [1, -1], axis=1)
        covariance = coarse @ coarse.T
        noise_ratio = noise**2 / max(estimate_robust_std(levels[batch] / means[:, 0] * means.mean()) ** 2, 1e-300)
        nugget = (1e-3 + min(noise_ratio, 1e3)) * covariance.diagonal().mean()
        covariance += 100 * means @ means.T + np.diag(detail[:, 0] ** 2 + nugget)
        for _ in range(_MAX_BURST_COUNT):
            kept = np.flatnonzero(~is_burst[batch])
            window = _find_worst_window(levels[batch[kept]], covariance[np.ix_(kept, kept)], min_deviation)
            if window is None:
                break
            is_burst[batch[kept[window]]] = True
    return is_burst


def _find_worst_window(levels: Array, covariance: Array, min_deviation: float) -> slice | None:
    """Fit an offset, and a gain, to every window by generalized least squares, and return the most significant."""
    precision = np.linalg.inv(covariance)
    whitened = precision @ levels
    lengths = np.arange(1, min(_MAX_BURST_LENGTH, len(levels) // 4) + 1)[:, None]
    starts = np.arange(len(levels))
    stops = np.minimum(starts + lengths, len(levels))
    best_t_squared, best_window = _MIN_T_STATISTIC**2, None
    for shape in (np.ones(len(levels)), levels / max(np.abs(levels).mean(), 1e-300)):
        # Summed-area tables give each window's projection and its variance.
        projections = np.append(0, (shape * whitened).cumsum())
        table = np.pad((precision * np.outer(shape, shape)).cumsum(axis=0).cumsum(axis=1), (1, 0))
        variances = np.maximum(table[stops, stops] - 2 * table[starts, stops] + table[starts, starts], 1e-300)
        shifts = (projections[stops] - projections[starts]) / variances
        explained = np.where(np.abs(shifts) > min_deviation, shifts * (projections[stops] - projections[starts]), 0)
        length_index, start = np.unravel_index(explained.argmax(), explained.shape)
        t_squared = explained.max() * (len(levels) - 1) / max(levels @ whitened - explained.max(), 1e-300)
        if t_squared > best_t_squared:
            best_t_squared, best_window = t_squared, slice(start, stops[length_index, start])
    return best_window
