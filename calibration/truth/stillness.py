"""Whether the scene kept still. Readings are compared with readings, so no error of the sensing model can pass for
motion. Each function gives the change beyond noise and the lamp's drift, as a share of the light.
"""

import numpy as np

from calibration.model import Array, Mask
from calibration.resampling import interpolation

MOST_CHANGE = 0.008
_BLOCK_CELLS = 4
_LAMP_KNOTS = 7
_PATCH_BLOCKS = 6
_PATCH_WEIGHT = 0.3
"""A small object that moves changes little of the whole, so the worst patch counts too, at this weight."""


def change_between(whole: Array, parts: Array, variance: Array, is_usable: Mask) -> tuple[float, Array]:
    """`whole` is the frame of all cells; `parts` are later frames that open each cell once, in their order in time.

    `variance` is that of the difference between the one and the sum of the others. Also returns the factor that
    brings each part to the lamp's level during `whole`.
    """
    counts = _sums(is_usable)
    is_seen = counts > 0

    def means(frames: Array) -> Array:
        return np.asarray(_sums(np.where(is_usable, frames, 0))[..., is_seen] / counts[is_seen])

    target, knots = means(whole), np.linspace(0, len(parts) - 1, min(_LAMP_KNOTS, len(parts)))
    level = float(np.sqrt(np.mean(target**2))) + 1e-30
    hats = interpolation(np.arange(len(parts)), knots).T
    blocks = np.stack([means(part) for part in parts])
    # A camera's black level wanders, and its response bends a little.
    terms = np.vstack([hats @ blocks, np.full_like(target, level), target**2 / target.max(initial=1e-30)])
    # Where the scene is dark it says nothing of the lamp, which is then taken to be steady.
    steady = np.diff(np.eye(len(knots), len(terms)), axis=0) * 0.01 * level * np.sqrt(len(target))
    factors = np.linalg.lstsq(np.vstack([terms.T, steady]), np.r_[target, np.zeros(len(steady))])[0]
    misses, noise = np.zeros(counts.shape), np.zeros(counts.shape)
    # Neighbouring points share pixels, which can double the variance of their mean.
    misses[is_seen], noise[is_seen] = (target - factors @ terms) ** 2, 2 * means(variance) / counts[is_seen]
    patches = _sums(misses - 2 * noise, _PATCH_BLOCKS) / _PATCH_BLOCKS**2
    excess = max((misses - noise).mean(), _PATCH_WEIGHT**2 * patches.max(), 0)
    lamp = factors[: len(knots)] @ hats
    return float(np.sqrt(excess)) / level, lamp * target.sum() / (lamp @ blocks).sum()


def change_in_pairs(before: Array, after: Array, rows: np.ndarray) -> float:
    """Each is `(row, 2)`: Hadamard rows and their complements, in the order in which they were read.

    `rows` says where each of `before` is in `after`.
    """
    contrasts, variance = [], 0.0
    for pairs in (before, after):
        # Every pair adds up to all cells, so the sums follow the lamp, and their jitter is the noise.
        sums = pairs.sum(axis=1)
        contrasts.append((pairs[:, 0] - pairs[:, 1]) / sums)
        variance += (1.48 * float(np.nanmedian(np.abs(np.diff(sums, 2)))) / float(np.nanmean(sums))) ** 2 / 6
    count = len(before)
    excess = np.nansum((contrasts[0] - contrasts[1][rows]) ** 2) - count * variance * (1 + 12 / np.sqrt(count))
    return float(np.sqrt(max(excess, 0) / np.nansum(contrasts[0] ** 2)))


def _sums(values: np.ndarray, side: int = _BLOCK_CELLS) -> Array:
    for axis in (-2, -1):
        values = np.add.reduceat(values, np.arange(0, values.shape[axis], side), axis, dtype=float)
    return values
