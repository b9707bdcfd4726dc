"""Apertures that are made without data, as `(shot, row, column)` of 0 and 1."""

import numpy as np
from scipy.ndimage import gaussian_filter, maximum_filter

from calibration.model import Array

_BLUE_ROUNDS = 24
_BLUE_SIGMA = 1.5
_FINEST_CYCLES_A_BAND = 0.2


def random_apertures(random: np.random.Generator, shape: tuple[int, ...], transmittance: float) -> Array:
    return _opened(random.random(shape), transmittance)


def blue_noise_apertures(random: np.random.Generator, shape: tuple[int, ...], transmittance: float) -> Array:
    """Open cells keep apart from each other, also across the edges, and each shot opens those least open so far."""
    apertures, uses = np.empty(shape, np.float32), np.zeros(shape[-2:], np.float32)
    for shot in np.ndindex(*shape[:-2]):
        apertures[shot] = _spread_out(_opened(uses + random.random(uses.shape), transmittance), uses, random)
        uses += apertures[shot]
    return apertures


def _spread_out(cells: Array, cost: Array, random: np.random.Generator) -> Array:
    """Void and cluster (Ulichney, 1993), moving many cells at once: from the tightest clusters to the widest voids."""
    for left in range(_BLUE_ROUNDS, 0, -1):
        crowding = gaussian_filter(cells, _BLUE_SIGMA, mode="wrap") + cost + 1e-4 * random.random(cells.shape)
        ranked = []
        for score in (np.where(cells > 0, crowding, -np.inf), np.where(cells > 0, -np.inf, -crowding)):
            peaks = np.flatnonzero((score == maximum_filter(score, 5, mode="wrap")) & np.isfinite(score))
            ranked.append(peaks[np.argsort(-score.flat[peaks])])
        count = int(np.ceil(min(map(len, ranked)) * left / (2 * _BLUE_ROUNDS)))
        closing, opening = (each[:count] for each in ranked)
        gains = crowding.flat[closing] > crowding.flat[opening]
        cells.flat[closing[gains]], cells.flat[opening[gains]] = 0, 1
    return cells


def streaked_apertures(random: np.random.Generator, shape: tuple[int, ...], transmittance: float, step: Array) -> Array:
    """Short runs along a dispersion of `step` cells a band, which alternate quickly across it.

    The sum over a smooth spectrum wipes out fine detail along the dispersion, so a code gains nothing from having any.
    """
    frequencies = np.stack(np.meshgrid(*map(np.fft.fftfreq, shape[-2:]), indexing="ij"), axis=-1)
    across = frequencies @ [step[1], -step[0]] / max(np.hypot(*step), 1e-9)
    gains = np.exp(-((frequencies @ step / _FINEST_CYCLES_A_BAND) ** 4)) * np.sin(np.pi * across) ** 2 + 0.03
    return _opened(np.fft.ifft2(np.fft.fft2(random.normal(size=shape)) * gains).real, transmittance)


def _ranks(values: Array) -> Array:
    """From 0 to below 1, over the last two axes."""
    flat = values.reshape(*values.shape[:-2], -1)
    return (flat.argsort().argsort() / flat.shape[-1]).reshape(values.shape)


def _opened(order: Array, transmittance: float) -> Array:
    return (_ranks(order) < transmittance).astype(np.float32)
