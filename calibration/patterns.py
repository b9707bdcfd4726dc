"""Apertures as the binary patterns that a DMD can show, made on demand. It needs numpy alone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calibration.errors import DataError

Patterns = NDArray[np.bool_]
"""`(pattern, row, column)`."""

MAX_STEPS = 1024
"""Grey levels may be whole multiples of up to this fraction of the largest: 10 bits."""
MAX_UNEVEN_LEVELS = 10
_LEVEL_TOLERANCE = 3e-7
"""Two units in the last place of a float32, so that k / 255 counts as exact however it was stored."""
_CHUNK_CELLS = 1 << 21


@dataclass(frozen=True)
class Codes:
    """`count` apertures of `size` cells. Each is the sum of its own `len(weights)` binary patterns times `weights`."""

    count: int
    size: tuple[int, int]
    weights: NDArray[np.float64]
    make: Callable[[slice], NDArray[np.bool_]]
    """The patterns of a stretch of the apertures, `(aperture, weight, row, column)`."""

    def chunks(self) -> Iterator[Patterns]:
        """Every pattern, aperture after aperture, a few megabytes at a time."""
        for part in chunked(self.count, len(self.weights) * self.size[0] * self.size[1]):
            yield self.make(part).reshape(-1, *self.size)

    def apertures(self, part: slice = slice(None)) -> NDArray[np.float32]:
        wanted = range(self.count)[part]
        apertures = np.zeros((len(wanted), *self.size), np.float32)
        for chunk in chunked(len(wanted), len(self.weights) * self.size[0] * self.size[1]):
            first, last = sorted((wanted[chunk][0], wanted[chunk][-1]))
            planes = self.make(slice(first, last + 1))[:: wanted.step]
            for index, weight in enumerate(self.weights.astype(np.float32)):
                apertures[chunk] += weight * planes[:, index]
        return apertures


def chunked(count: int, values_each: int) -> Iterator[slice]:
    """Cut `count` items into runs of a few million values."""
    step = max(1, _CHUNK_CELLS // max(1, values_each))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def random_codes(size: tuple[int, int], count: int, seed: int = 0) -> Codes:
    """Codes of 0 and 1, half open on average. A longer set starts with the shorter one of the same seed."""

    def make(part: slice) -> NDArray[np.bool_]:
        generators = (np.random.default_rng([seed, index]) for index in range(count)[part])
        return np.array([each.integers(2, size=size, dtype=np.bool_) for each in generators]).reshape(-1, 1, *size)

    return Codes(count, size, np.ones(1), make)


def blue_noise_codes(size: tuple[int, int], count: int, seed: int = 0) -> Codes:
    """Half-open codes whose open cells keep apart. Each pair of them is complementary."""
    from calibration.design.baselines import blue_noise_apertures

    def make(part: slice) -> NDArray[np.bool_]:
        wanted = range(count)[part]
        generators = {pair: np.random.default_rng([seed, pair]) for pair in {n // 2 for n in wanted}}
        pairs = {pair: blue_noise_apertures(each, (2, *size), 0.5) > 0 for pair, each in generators.items()}
        return np.array([pairs[n // 2][n % 2] for n in wanted]).reshape(-1, 1, *size)

    return Codes(count, size, np.ones(1), make)


def hadamard_codes(size: tuple[int, int], count: int | None = None) -> Codes:
    """Codes of -1 and 1: every row of the Sylvester matrix in natural order, or the `count` coarsest rows."""
    cells = size[0] * size[1]
    if not _is_power_of_two(cells):
        raise DataError(
            f"Hadamard patterns need sides that are powers of two, not {size[0]}x{size[1]}. "
            "Change the aperture's size, or use random patterns."
        )
    if count is not None and not 0 < count <= cells:
        raise DataError(f"{size[0]}x{size[1]} cells have {cells} Hadamard patterns, not {count}. Ask for 1 to {cells}.")
    rows = np.arange(cells) if count is None else coarsest_first(size)[:count]

    def make(part: slice) -> NDArray[np.bool_]:
        positive = hadamard_patterns(rows[part], size)
        return np.stack([positive, ~positive], axis=1)

    return Codes(len(rows), size, np.array([1.0, -1.0]), make)


def hadamard_patterns(rows: ArrayLike, size: tuple[int, int]) -> Patterns:
    """True where each of these `rows` of the natural-order Sylvester matrix, reshaped row-major, is +1."""
    down, across = np.divmod(np.asarray(rows), size[1])
    return _is_negative(down, size[0])[:, :, None] == _is_negative(across, size[1])[:, None, :]


def coarsest_first(size: tuple[int, int]) -> NDArray[np.intp]:
    """Hadamard rows by rising spatial frequency. On a square, the first n * n give the image of n x n blocks."""
    down, across = (_sign_changes(length) / length for length in size)
    return np.lexsort((np.add.outer(down, across).ravel(), np.maximum.outer(down, across).ravel()))


def recognise_hadamard(patterns: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int8]]:
    """The Hadamard row that each pattern shows, and its sign: 1, -1 for the row's complement, or 0 if it is neither.

    Patterns are `(pattern, row, column)`, of booleans, or of 1 with 0 or -1. An all-off pattern is row 0 with sign -1.
    """
    count, *sides = patterns.shape
    size, cells = (sides[0], sides[1]), sides[0] * sides[1]
    rows, signs = np.zeros(count, np.int64), np.zeros(count, np.int8)
    if not _is_power_of_two(cells):
        return rows, signs
    powers = 1 << np.arange(cells.bit_length() - 1)
    for part in chunked(count, cells):
        values = patterns[part].reshape(-1, cells)
        is_on = values if values.dtype == np.bool_ else values == 1
        # Bit b of a row's number says whether its entry 2**b differs from its entry 0.
        rows[part] = (is_on[:, powers] != is_on[:, :1]) @ powers
        matches = (hadamard_patterns(rows[part], size).reshape(-1, cells) == (is_on == is_on[:, :1])).all(axis=1)
        if values.dtype != np.bool_:
            matches &= (is_on | (values == 0)).all(axis=1) | (np.abs(values) == 1).all(axis=1)
        signs[part] = np.where(is_on[:, 0], 1, -1) * matches
    return rows, signs


def as_codes(apertures: ArrayLike) -> Codes:
    """Split apertures, `(shot, row, column)` with values from -1 to 1, into binary patterns, without rounding."""
    values = np.asarray(apertures)
    values = values[None] if values.ndim == 2 else values
    if values.ndim != 3 or not values.size or values.dtype.kind not in "biuf":
        raise DataError(
            f"Apertures are real numbers, (shot, row, column), not {values.dtype} of shape {np.shape(apertures)}."
        )
    lowest, highest = float(values.min()), float(values.max())
    if not -1 <= lowest <= highest <= 1:
        raise DataError(f"The apertures hold values from {lowest:g} to {highest:g}. Scale them to 0 to 1, or -1 to 1.")
    levels = _magnitudes(values)
    weights, is_shown = _planes(levels)

    def make(part: slice) -> NDArray[np.bool_]:
        chosen = values[part]
        if len(levels) == 2:
            planes = (chosen != 0)[:, None]
        else:
            planes = np.moveaxis(is_shown[:, np.searchsorted(levels, np.abs(chosen))], 0, 1)
        if lowest >= 0:
            return planes
        is_negative = chosen[:, None] < 0
        return np.stack([planes & ~is_negative, planes & is_negative], axis=2).reshape(len(chosen), -1, *size)

    size = (values.shape[1], values.shape[2])
    return Codes(len(values), size, weights if lowest >= 0 else np.outer(weights, [1, -1]).ravel(), make)


def _magnitudes(values: NDArray[Any]) -> NDArray[np.float64]:
    """The distinct absolute values, rising from 0. Apertures that are all closed count as codes of 0 and 1."""
    levels = np.zeros(1)
    for part in chunked(len(values), values[0].size):
        magnitudes = np.abs(values[part])
        is_open = magnitudes == 1
        levels = np.union1d(levels, np.append(magnitudes[~is_open & (magnitudes != 0)], float(is_open.any())))
        if len(levels) > 4 * MAX_STEPS:
            raise _too_many_levels(f"over {4 * MAX_STEPS}")
    return levels if len(levels) > 1 else np.array([0.0, 1.0])


def _planes(levels: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The fewest weights that add up to every level, and which of them each level takes, `(weight, level)`."""
    ways = []
    if len(levels) - 1 <= MAX_UNEVEN_LEVELS:
        ways.append((np.diff(levels), levels >= levels[1:, None]))
    for steps in range(1, MAX_STEPS + 1):
        step = levels[-1] / steps
        multiples = np.rint(levels / step).astype(np.int64)
        if np.abs(multiples * step - levels).max() <= _LEVEL_TOLERANCE * levels[-1]:
            powers = 1 << np.arange(steps.bit_length())
            bits = (multiples & powers[:, None]) != 0
            used = bits.any(axis=1)
            ways.append((step * powers[used], bits[used]))
            break
    if not ways:
        raise _too_many_levels(str(len(levels) - 1))
    return min(ways, key=lambda way: len(way[0]))


def _too_many_levels(count: str) -> DataError:
    return DataError(
        f"The apertures hold {count} grey levels that are not whole steps of 10 bits or fewer, so binary frames "
        "cannot add up to them exactly. Round them first: apertures > 0.5 for on and off, or "
        "numpy.round(apertures * 255) / 255 for grey."
    )


def _is_negative(rows: NDArray[np.integer], length: int) -> NDArray[np.bool_]:
    return (np.bitwise_count(rows[:, None] & np.arange(length)) & 1).view(np.bool_)


def _sign_changes(length: int) -> NDArray[np.intp]:
    """Of each row of the Sylvester matrix. Doubling it puts an even and an odd count in the place of each."""
    changes = np.zeros(1, np.intp)
    while len(changes) < length:
        changes = np.concatenate([2 * changes + changes % 2, 2 * changes + 1 - changes % 2])
    return changes


def _is_power_of_two(number: int) -> bool:
    return number.bit_count() == 1
