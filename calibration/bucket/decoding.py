"""Pictures from one reading for each pattern: the operator that suits the patterns, and its decoder.

Readings are `(pattern, band)`, with the light of closed cells taken off, and NaN where they are not known.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from calibration.bucket.averages import Indices, known_mean, means_by
from calibration.decoders import hadamard_inverse, minimum_norm, tv
from calibration.decoders.subspace import measured_basis
from calibration.errors import DataError
from calibration.model import Array, Size
from calibration.networks.decoding import decode
from calibration.networks.interface import Decoder, Measured
from calibration.patterns import chunked
from calibration.sensing import Hadamard, Operator, SinglePixel

Report = Callable[[int, int], None]

_MEASURED_TOTAL_ERROR = 2e-3
"""How far the all-on reading may lie from twice the half-open level, as a share, through noise and non-linearity."""
_GUESSED_TOTAL_ERROR = 0.1
_NETWORK_WIDTH = 16
"""About how many values a network holds for each cell."""


@dataclass(frozen=True)
class Decoded:
    pictures: Array
    """`(band, row, column)`: what each cell adds to a reading."""
    residual: float
    decoder: str
    spectral_basis: Array | None = None
    """`(band, rank)`: the spectra that TV built the pictures from. The other decoders keep every band."""
    inpainted_fraction: float = 0.0
    """The norm of the rows that TV filled into a full Hadamard set, relative to that of all rows."""


def decode_hadamard(
    readings: Array, rows: Indices, signs: Indices, size: Size, total: Array | None, decoder: str, report: Report
) -> Decoded:
    """For patterns that show Hadamard `rows`, or with `signs` of -1 their complements. It overwrites `readings`.

    `total` is what the references read. None asks for the textbook treatment, which trusts the all-on pattern alone.
    """
    cells = size[0] * size[1]
    shown, places = np.unique(np.append(0, rows), return_inverse=True)
    places = places[1:]
    all_on = known_mean(readings[(rows == 0) & (signs > 0)])
    for better in (total, _pair_total(readings, places, signs)):
        if better is not None:
            all_on = np.where(np.isfinite(better), better, all_on)
    is_measured = np.isfinite(all_on)
    if not is_measured.all():
        all_on = np.where(is_measured, all_on, 2 * known_mean(readings[rows != 0]))
    readings *= 2 * signs[:, None]
    for sign in (1, -1):
        np.subtract(readings, sign * all_on, out=readings, where=(signs == sign)[:, None], casting="same_kind")
    spectrum = means_by(places, readings, len(shown))
    spectrum[0] = np.where(np.isfinite(spectrum[0]), spectrum[0], all_on)
    operator = Hadamard(size, shown, readings.shape[1])

    # A pattern that comes without its complement leans on the total, and any error of that is the same in them all.
    leaning = np.nan_to_num(means_by(places, np.where(rows, signs, 0.0)[:, None], len(shown)))
    if np.abs(leaning).mean() > 0.25 and (total is not None or not is_measured.all()):
        doubt = np.abs(all_on) * np.where(is_measured, _MEASURED_TOTAL_ERROR, _GUESSED_TOTAL_ERROR)
        excess = _smoothest_excess(operator, spectrum, leaning, doubt)
        spectrum -= leaning * excess
        readings -= (signs * (rows != 0))[:, None] * excess
        spectrum[0] += np.where(is_measured, 0, excess)

    is_full_set = decoder == "auto" and len(shown) == cells
    if decoder == "auto":
        decoder = "hadamard" if is_full_set and np.isfinite(spectrum).all() else "tv"
    pictures = _tv(operator, spectrum, report) if decoder == "tv" else _inverse(operator, spectrum, report)
    inpainted_fraction = 0.0
    if is_full_set and decoder == "tv":
        # TV only fills in the rows that were dropped or saturated. The measured ones are kept as they are.
        predicted = operator(pictures).numpy().astype(np.float64)
        pictures += _inverse(operator, spectrum - predicted, lambda *_: None)
        inpainted_fraction = float(np.linalg.norm(predicted[np.isnan(spectrum)]) / np.linalg.norm(predicted))
    basis = None if is_full_set else _find_basis(spectrum, decoder)

    def predict(bands: slice) -> Array:
        return operator.with_bands(len(pictures[bands]))(pictures[bands]).numpy()[places]

    return Decoded(pictures, _residual(predict, readings), decoder, basis, inpainted_fraction)


def decode_codes(readings: Array, codes: Array, total: Array | None, decoder: str, report: Report) -> Decoded:
    """For any `codes` `(shot, row, column)`, with one reading for each. It overwrites both."""
    flat = codes.reshape(len(codes), -1)
    means = flat.mean(axis=1)
    contrast = float(np.sqrt(max(np.einsum("sc,sc->", flat, flat) / flat.size - np.mean(means**2), 0)))
    mean_strength = float(np.linalg.norm(means))
    if mean_strength > contrast > 0:
        # The light that all shots share would be sqrt(shots) times stronger than the rest, and hold any solver back.
        # Turning that one combination of shots down, in the codes and the readings alike, leaves the solution as it is.
        direction, cut = means / mean_strength, 1 - contrast / mean_strength
        _turn_down(flat, direction, cut)
        _turn_down(readings, direction, cut)
    elif total is not None and np.isfinite(total).all() and contrast > 0:
        # Balanced codes hardly see the picture's mean, which the references do.
        codes = np.concatenate([codes, np.full_like(codes[:1], contrast)])
        readings = np.concatenate([readings, contrast * total[None]])
    operator = SinglePixel(codes, readings.shape[1])
    if decoder == "minimum-norm":
        report(0, 1)
        pictures = minimum_norm(operator, readings).numpy()
    else:
        decoder, pictures = "tv", _tv(operator, readings, report)
    predicted = operator(pictures).numpy()
    return Decoded(
        pictures, _residual(lambda bands: predicted[:, bands], readings), decoder, _find_basis(readings, decoder)
    )


def decode_learned(measured: Measured, network: Decoder, name: str, report: Report) -> Decoded:
    """For a batch with one item for each band. The pictures are in the units of the operator's scenes."""
    operator, values = measured.operator, measured.values
    values = values if measured.weights is None else values.where(measured.weights > 0, np.nan)
    pictures = np.empty((len(values), *operator.cube_shape[1:]), np.float32)
    for part in chunked(len(pictures), _NETWORK_WIDTH * pictures[0].size):
        report(part.start, len(pictures))
        pictures[part] = decode(network, operator, values[part])[:, 0].numpy()
    readings, predicted = (each[..., 0].T.numpy().copy() for each in (values, operator(pictures[:, None])))
    predicted[np.isnan(readings)] = np.nan
    shared = operator(np.ones(operator.cube_shape, np.float32))[:, 0].numpy()
    if len(shared) > 1 and shared.any():
        for each in (readings, predicted):
            _turn_down(each, shared / np.linalg.norm(shared), 1 - len(shared) ** -0.5)
    return Decoded(pictures, _residual(lambda bands: predicted[:, bands], readings), name)


def _pair_total(readings: Array, places: Indices, signs: Indices) -> Array | None:
    """What a pattern and its complement add up to, where most patterns have one."""
    count, is_positive = places.max() + 1, signs > 0
    if 2 * len(np.intersect1d(places[is_positive], places[~is_positive])) < count:
        return None
    total = np.empty(readings.shape[1])
    for part in chunked(len(total), len(readings)):
        positive, negative = (
            means_by(places[side], readings[side, part], count) for side in (is_positive, ~is_positive)
        )
        total[part] = known_mean(positive + negative)
    return total


def _turn_down(values: Array, direction: Array, cut: float) -> None:
    """Take `cut` of the part along `direction` out of each column. NaN stays, and counts as the others suggest."""
    for part in chunked(values.shape[1], len(values)):
        columns = values[:, part]
        is_known = np.isfinite(columns)
        along = (direction @ np.where(is_known, columns, 0)) / np.maximum(direction**2 @ is_known, 1e-12)
        columns -= np.outer(cut * direction, along)


def _smoothest_excess(operator: Hadamard, spectrum: Array, leaning: Array, doubt: Array) -> Array:
    """The multiple of `leaning` that best explains each band's roughness, given that it is about `doubt` at most.

    With plain 0/1 rows it is a spike in the first cell, which is open in every pattern.
    """

    def slopes(values: Array) -> Array:
        pictures = _inverse(operator, values, lambda *_: None).astype(np.float64)
        return np.concatenate([np.diff(pictures, axis=axis).reshape(len(pictures), -1) for axis in (1, 2)], axis=1)

    spike, excess = slopes(leaning)[0], np.zeros(spectrum.shape[1])
    for part in chunked(len(excess), len(spike)):
        rough = slopes(spectrum[:, part])
        share = np.nan_to_num(doubt[part]).astype(np.float64) ** 2
        plain = rough - np.outer(rough @ spike / (spike @ spike), spike)
        excess[part] = share * (rough @ spike) / (share * (spike @ spike) + np.mean(plain**2, axis=1) + 1e-300)
    return excess


def _inverse(operator: Hadamard, spectrum: Array, report: Report) -> Array:
    pictures = np.empty((spectrum.shape[1], *operator.cube_shape[1:]), np.float32)
    for part in chunked(len(pictures), operator.cells):
        report(part.start, len(pictures))
        known = np.nan_to_num(spectrum[:, part])
        pictures[part] = hadamard_inverse(operator.with_bands(known.shape[1]), known).numpy()
    return pictures


def _tv(operator: Operator, readings: Array, report: Report) -> Array:
    return tv(operator, readings, progress=report).numpy()


def _find_basis(readings: Array, decoder: str) -> Array | None:
    if decoder != "tv" or readings.shape[1] == 1:
        return None
    values = torch.from_numpy((readings / np.nanmax(np.abs(readings))).astype(np.float32))[None]
    return measured_basis(values.nan_to_num(), values.isfinite().float())[0].numpy()


def _residual(predict: Callable[[slice], Array], measured: Array) -> float:
    missed = energy = 0.0
    for part in chunked(measured.shape[1], len(measured)):
        values = measured[:, part].astype(np.float64)
        missed += float(np.nansum((predict(part) - values) ** 2))
        energy += float(np.nansum(values**2))
    if not energy:
        raise DataError("The readings hold no light. Check the lamp and the shutter.")
    return float(np.sqrt(missed / energy))
