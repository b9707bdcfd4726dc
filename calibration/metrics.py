"""Scores for a reconstruction. Cubes are `(band, row, column)`. Needs no torch."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from calibration.errors import DataError

_BEST_PSNR_DB = 100.0
_SSIM_RADIUS = 5


def psnr_db(estimate: ArrayLike, truth: ArrayLike) -> float:
    """The mean over bands, once both are divided by the truth's peak and the estimate is clipped to [0, 1].

    A band counts for at most 100 dB, so that an exact one does not hide the others.
    """
    error = [np.mean((guess - known) ** 2) for guess, known in _scaled_bands(estimate, truth)]
    return float(np.mean(-10 * np.log10(np.maximum(error, 10 ** (-_BEST_PSNR_DB / 10)))))


def ssim(estimate: ArrayLike, truth: ArrayLike) -> float:
    """Structural similarity (Wang and others, 2004) as the mean over bands, scaled and clipped as for the PSNR."""
    return float(np.mean([_similarity(guess, known) for guess, known in _scaled_bands(estimate, truth)]))


def sam_rad(estimate: ArrayLike, truth: ArrayLike) -> float:
    """The mean angle between estimated and true spectra, over the cells where the truth is not dark.

    A dark estimate of such a cell counts as a right angle.
    """
    guess, known = _alike(estimate, truth)
    guess_length, known_length = np.sqrt(_over_bands(guess, guess)), np.sqrt(_over_bands(known, known))
    lit = known_length > 0
    if not lit.any():
        raise DataError("The true cube is dark, so its spectra have no direction to score against.")
    cosine = _over_bands(guess, known)[lit] / np.maximum(guess_length * known_length, np.finfo(float).tiny)[lit]
    return float(np.mean(np.arccos(np.clip(cosine, -1, 1))))


def relative_residual(predicted: ArrayLike, measured: ArrayLike, weights: ArrayLike | None = None) -> float:
    """`|predicted - measured| / |measured|`, where `predicted` is `operator(cube)`.

    `weights` multiply the squares, as in the decoders. Pixels that are not finite in `measured` are left out.
    """
    model, data = _alike(predicted, measured, np.float64)
    weight = np.broadcast_to(np.asarray(1.0 if weights is None else weights, dtype=np.float64), data.shape)
    used = np.isfinite(data) & (weight > 0)
    energy = np.sum(weight[used] * data[used] ** 2)
    if energy == 0:
        raise DataError("The measurement has no light in any usable pixel. Check the exposure and the shutter.")
    return float(np.sqrt(np.sum(weight[used] * (model[used] - data[used]) ** 2) / energy))


def best_scale(estimate: ArrayLike, truth: ArrayLike, axis: int | tuple[int, ...] | None = None) -> NDArray[np.float64]:
    """The factor that brings the estimate closest to the truth along `axis`, shaped to multiply it. 0 if it is dark."""
    guess, known = _alike(estimate, truth, np.float64)
    energy = np.sum(guess**2, axis, keepdims=True)
    return np.sum(guess * known, axis, keepdims=True) / np.maximum(energy, np.finfo(float).tiny)


def at_best_scale(estimate: ArrayLike, truth: ArrayLike, axis: tuple[int, ...] | None = None) -> NDArray[np.float64]:
    """For scoring a cube that has no units."""
    return np.asarray(estimate) * best_scale(estimate, truth, axis)


def _scaled_bands(estimate: ArrayLike, truth: ArrayLike) -> Iterator[tuple[NDArray[np.float64], NDArray[np.float64]]]:
    """One band at a time, so that a large cube is never copied."""
    guess, known = _alike(estimate, truth)
    if not (peak := np.float64(known.max())) > 0:
        raise DataError("The true cube is dark or holds NaN, so there is no peak to score against.")
    for band in np.ndindex(known.shape[:-2]):
        yield np.clip(guess[band] / peak, 0, 1), known[band] / peak


def _similarity(guess: NDArray[np.float64], known: NDArray[np.float64]) -> float:
    one, other, squares, product = (
        cv2.GaussianBlur(each, (2 * _SSIM_RADIUS + 1,) * 2, 1.5, borderType=cv2.BORDER_REFLECT)
        for each in (guess, known, guess * guess + known * known, guess * known)
    )
    brightness = (2 * one * other + 1e-4) / (one**2 + other**2 + 1e-4)
    structure = (2 * (product - one * other) + 9e-4) / (squares - one**2 - other**2 + 9e-4)
    inner = (slice(_SSIM_RADIUS, -_SSIM_RADIUS) if side > 2 * _SSIM_RADIUS else slice(None) for side in known.shape)
    return float(np.mean((brightness * structure)[tuple(inner)]))


def _over_bands(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.float64]:
    return np.einsum("...brc,...brc->...rc", first, second, dtype=np.float64)


def _alike(first: ArrayLike, second: ArrayLike, dtype: DTypeLike | None = None) -> tuple[NDArray[Any], NDArray[Any]]:
    one, other = np.asarray(first, dtype), np.asarray(second, dtype)
    if one.shape != other.shape:
        raise DataError(f"Arrays of the shapes {one.shape} and {other.shape} cannot be compared.")
    return one, other
