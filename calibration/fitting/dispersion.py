"""Testing each line's wavelength against the dispersion curve of the other lines."""

from dataclasses import dataclass

import numpy as np

from calibration.model import Array
from calibration.model.optics import Optics

_WAVELENGTH_STD_NM = 0.5
"""Of a dial or a filter's label, independently for each line."""
_POSITION_STD_CELLS = 0.01
_SEARCH_RANGE_NM = 100
_RELATIVE_TERM_STDS = np.array([1e2, 1e2, 0.3, 0.025, 0.002])
"""The prior on each spectral term, relative to the main one. It covers crown and flint prisms, and gratings."""


@dataclass(frozen=True)
class LineOutlier:
    index: int
    predicted_nm: float
    """The wavelength that the other lines' curve gives to this line's position."""
    z_score: float


def find_line_outlier(optics: Optics, nominal_nm: Array, fitted_nm: Array) -> LineOutlier:
    """Return the line that a leave-one-out prediction of its position misses by the most standard deviations.

    A curve through all lines bends to follow an error in the first or last one, so its residuals do not show that.

    Parameters
    ----------
    optics
        The fitted optics.
    nominal_nm
        Each line's stated centre.
    fitted_nm
        The wavelength that `optics` maps to each line's measured position.
    """
    shifts = optics.shifts(fitted_nm)
    span = shifts[nominal_nm.argmax()] - shifts[nominal_nm.argmin()]
    direction = span / np.hypot(*span)
    positions = (shifts - shifts.mean(axis=0)) @ direction
    cells_per_nm = (optics.shifts(fitted_nm + 0.5) - optics.shifts(fitted_nm - 0.5)) @ direction

    def compute_terms(wavelengths_nm: Array) -> Array:
        return np.array([optics.spectral_terms(nm)[0] for nm in wavelengths_nm]) * _RELATIVE_TERM_STDS * positions.std()

    terms = compute_terms(nominal_nm)
    noise_variance = (_WAVELENGTH_STD_NM * cells_per_nm) ** 2 + _POSITION_STD_CELLS**2
    precision = np.linalg.inv(terms @ terms.T + np.diag(noise_variance))
    # The leave-one-out identities of Gaussian process regression.
    weights = precision @ positions
    z_scores = np.abs(weights) / np.sqrt(np.diag(precision))
    index = int(z_scores.argmax())
    other_weights = weights - precision[index] * weights[index] / precision[index, index]
    candidates_nm = nominal_nm[index] + np.arange(-_SEARCH_RANGE_NM, _SEARCH_RANGE_NM + 1)
    curve = compute_terms(candidates_nm) @ (other_weights @ terms)
    predicted_nm = candidates_nm[np.abs(curve - positions[index]).argmin()]
    return LineOutlier(index, float(predicted_nm), float(z_scores[index]))
