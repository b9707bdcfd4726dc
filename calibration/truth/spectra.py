"""From a spectrometer's counts to reflectance in a cube's bands."""

import numpy as np
from scipy.interpolate import make_lsq_spline

from calibration.model import Array

_LEAST_WHITE = 0.01
"""Of the white's peak. Under it, a ratio to the white target would be mostly noise and stray light."""
_POINTS_PER_BAND = 8


def reflectance(counts: Array, white: Array) -> Array:
    """Both are less their darks, and per ms. It is NaN where the white target gave no light."""
    peak = float(np.nanquantile(white, 0.99))  # A hot pixel is no peak.
    return np.divide(counts, white, out=np.full(len(white), np.nan), where=white > max(_LEAST_WHITE * peak, 0))


def at_bands(wavelengths_nm: Array, values: Array, bands_nm: Array) -> Array:
    """The spectrum as a cube holds it, or NaN in the bands that it does not reach.

    A cube's spectrum runs straight from band to band, so this is the closest such curve, by least squares. A mean over
    each band's triangle would blur it once more than the cube is, and a sample would keep one channel's noise.
    """
    result, is_known = np.full(len(bands_nm), np.nan), np.isfinite(values)
    if not is_known.any():
        return result
    known_nm, values = wavelengths_nm[is_known], values[is_known]
    slack_nm = np.median(np.diff(wavelengths_nm))
    is_reached = (bands_nm >= wavelengths_nm[0] - 1) & (bands_nm <= wavelengths_nm[-1] + 1)
    is_reached &= np.abs(bands_nm[:, None] - known_nm).min(axis=1) <= 2 * slack_nm
    knots_nm = np.unique(bands_nm[is_reached])
    if len(knots_nm) < 2:
        return result
    between_nm = np.linspace(knots_nm[:-1], knots_nm[1:], _POINTS_PER_BAND + 1)
    points_nm = np.union1d(between_nm, known_nm[(known_nm > knots_nm[0]) & (known_nm < knots_nm[-1])])
    spectrum, weights = np.interp(points_nm, known_nm, values), np.sqrt(np.gradient(points_nm))
    curve = make_lsq_spline(points_nm, spectrum, np.pad(knots_nm, 1, "edge"), k=1, w=weights)
    result[is_reached] = curve(bands_nm[is_reached])
    return result
