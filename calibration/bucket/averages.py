"""Means of readings in which NaN stands for what is saturated or not yet measured."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from calibration.model import Array
from calibration.patterns import chunked

Indices = NDArray[np.integer]


def means_by(groups: Indices, values: Array, count: int) -> Array:
    """The mean of the finite `values` `(item, channel)` in each of `count` groups; NaN where there is none."""
    members = csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))), shape=(count, len(groups)))
    means = np.empty((count, values.shape[1]), values.dtype)
    for part in chunked(values.shape[1], len(values)):
        known = values[:, part].astype(np.float64)
        if (is_known := np.isfinite(known)).all():
            is_known = is_known[:, :1]  # One column of counts then serves all.
        else:
            known[~is_known] = 0
        counts = members @ is_known.astype(np.float64)
        means[:, part] = (members @ known) / np.where(counts, counts, np.nan)
    return means


def known_mean(values: Array) -> Array:
    """The mean of the finite `values` `(item, channel)` in each channel; NaN where there is none."""
    return means_by(np.zeros(len(values), np.intp), values, 1)[0]


def estimate_robust_std(values: Array) -> float:
    """Return the standard deviation that the median absolute deviation of the finite `values` implies; 0 if none."""
    values = values[np.isfinite(values)]
    return float(1.4826 * np.median(np.abs(values - np.median(values)))) if len(values) else 0.0
