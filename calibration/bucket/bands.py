"""Gathering a spectrometer's channels into bands, and from pictures to reflectance."""

import numpy as np

from calibration.errors import DataError
from calibration.model import Array, Mask

_LONE_BAND_NM = 10.0
_LEAST_WHITE = 0.002
"""Of the brightest band's. Under it, a ratio to the white target would be noise."""
_LEAST_FIELD = 0.03


def band_weights(channels_nm: Array, bands_nm: Array, is_usable: Mask) -> Array:
    """`(channel, band)`: a band is the mean of the usable channels up to halfway to its neighbours."""
    if bands_nm.ndim != 1 or not len(bands_nm) or not np.isfinite(bands_nm).all() or (np.diff(bands_nm) <= 0).any():
        raise DataError("Give the bands as a list of rising wavelengths in nm.")
    if bands_nm[0] < channels_nm[0] or bands_nm[-1] > channels_nm[-1]:
        raise DataError(
            f"The bands run from {bands_nm[0]:g} to {bands_nm[-1]:g} nm, and the spectrometer sees "
            f"{channels_nm[0]:.0f} to {channels_nm[-1]:.0f} nm. Choose bands inside that."
        )
    band_edges_nm, channel_edges_nm = _edges_nm(bands_nm), _edges_nm(channels_nm)[:, None]
    shared_nm = np.minimum(channel_edges_nm[1:], band_edges_nm[1:]) - np.maximum(
        channel_edges_nm[:-1], band_edges_nm[:-1]
    )
    weights = np.maximum(shared_nm, 0) * is_usable[:, None]
    return (weights / np.maximum(weights.sum(axis=0), 1e-12)).astype(np.float32)


def has_light(white: Array) -> Mask:
    return white > _LEAST_WHITE * white.max()


def as_reflectance(pictures: Array, field: Array, white: Array) -> None:
    """Divide `(band, row, column)` by the white target's, in place. What that left dark becomes 0."""
    pictures *= np.divide(field.size, white, out=np.zeros(len(white)), where=has_light(white))[:, None, None]
    pictures *= np.divide(1, field, out=np.zeros_like(field), where=field > _LEAST_FIELD)


def _edges_nm(centres_nm: Array) -> Array:
    halves_nm = np.diff(centres_nm) / 2 if len(centres_nm) > 1 else np.array([_LONE_BAND_NM / 2])
    return np.concatenate(
        [centres_nm[:1] - halves_nm[0], centres_nm + np.append(halves_nm, halves_nm[-1])[: len(centres_nm)]]
    )
