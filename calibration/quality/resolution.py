"""Spectral resolution: the width of a narrow line after an operator and a decoder."""

import numpy as np
from numpy.typing import ArrayLike


def measure_fwhm_nm(wavelengths_nm: ArrayLike, spectrum: ArrayLike) -> float:
    """Return the full width at half maximum of the highest peak, by linear interpolation between the bands.

    Parameters
    ----------
    wavelengths_nm
        Band centres `(band,)`, in any order.
    spectrum
        Values `(band,)`. Where they do not fall to half the peak on one side, the width extends to the last band.
    """
    order = np.argsort(wavelengths_nm)
    centres_nm, values = np.asarray(wavelengths_nm, float)[order], np.asarray(spectrum, float)[order]
    peak = int(values.argmax())
    half_maximum, edges_nm = values[peak] / 2, []
    for side in (slice(peak, None, -1), slice(peak, None)):
        side_nm, side_values = centres_nm[side], values[side]
        if len(below := np.flatnonzero(side_values < half_maximum)) and below[0]:
            pair = [below[0], below[0] - 1]
            edges_nm.append(np.interp(half_maximum, side_values[pair], side_nm[pair]))
        else:
            edges_nm.append(side_nm[-1])
    return float(edges_nm[1] - edges_nm[0])
