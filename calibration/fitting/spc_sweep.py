"""What a single-pixel camera is shown of the white target to calibrate it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from calibration.model import Array, Mask, Size
from calibration.patterns import Codes, Patterns, hadamard_patterns

MOST_BLOCKS = 32
"""Along a side. The field is measured in blocks, so the sweep is no longer for a finer aperture."""
GROUPS = 8
HELD_OUT = 48

_RUNGS = 28
_SEED = 7


@dataclass(frozen=True)
class SpcSweep:
    """Its patterns are numbered: Hadamard pairs of blocks, rungs, held-out patterns, all-on, all-off.

    A *rung* opens some of `GROUPS` interleaved groups of cells. The groups' light must add up, whatever the field,
    so a *ladder* of rungs shows what the detector does to it.
    """

    size: Size

    @cached_property
    def edges(self) -> tuple[NDArray[np.intp], ...]:
        """Of the blocks, down and across."""
        return tuple(np.rint(np.linspace(0, side, min(side, MOST_BLOCKS) + 1)).astype(np.intp) for side in self.size)

    @property
    def hadamard_size(self) -> Size:
        """The blocks, padded to powers of two."""
        down, across = (1 << (len(edges) - 2).bit_length() for edges in self.edges)
        return down, across

    @property
    def pairs(self) -> slice:
        return slice(0, 2 * self.hadamard_size[0] * self.hadamard_size[1])

    @property
    def held_out(self) -> slice:
        return slice(self.pairs.stop + _RUNGS, self.all_on)

    @property
    def all_on(self) -> int:
        return self.pairs.stop + _RUNGS + HELD_OUT

    @property
    def all_off(self) -> int:
        return self.all_on + 1

    @cached_property
    def held_out_patterns(self) -> Patterns:
        return np.random.default_rng([_SEED, 0]).integers(2, size=(HELD_OUT, *self.size), dtype=np.bool_)

    @cached_property
    def groups(self) -> NDArray[np.intp]:
        """The group of each cell."""
        return np.random.default_rng([_SEED, 1]).permutation(self.size[0] * self.size[1]).reshape(self.size) % GROUPS

    def open_groups(self, patterns: NDArray[np.integer]) -> Mask:
        """`(pattern, group)`, for rungs, all-on and all-off."""
        counts = np.arange(_RUNGS) % (GROUPS - 1) + 1
        rungs = np.random.default_rng([_SEED, 2]).permuted(np.arange(GROUPS) < counts[:, None], axis=1)
        is_uniform = patterns >= self.all_on
        chosen = rungs[np.where(is_uniform, 0, patterns - self.pairs.stop)]
        return np.where(is_uniform[:, None], (patterns == self.all_on)[:, None], chosen)

    def pattern(self, number: int) -> Mask:
        if number < self.pairs.stop:
            blocks = hadamard_patterns([number // 2], self.hadamard_size)[0] != bool(number % 2)
            down, across = (np.diff(edges) for edges in self.edges)
            return blocks[: len(down), : len(across)].repeat(down, axis=0).repeat(across, axis=1)
        if self.held_out.start <= number < self.held_out.stop:
            return self.held_out_patterns[number - self.held_out.start]
        return self.open_groups(np.array([number]))[0][self.groups]

    def codes(self) -> Codes:
        """Every pattern but all-on and all-off."""

        def make(part: slice) -> Mask:
            return np.array([self.pattern(n) for n in range(self.all_on)[part]]).reshape(-1, 1, *self.size)

        return Codes(self.all_on, self.size, np.ones(1), make)

    def ladder(self) -> NDArray[np.int32]:
        """The rungs in a jumping order, among full steps that are held for a few frames. It begins and ends dark."""
        rungs = self.pairs.stop + np.random.default_rng([_SEED, 3]).permutation(_RUNGS)
        on, off = self.all_on, self.all_off
        steps = [off, on, on, on, off, off, on]
        return np.array([*steps, *rungs[::2], *steps, *rungs[1::2], *steps, off], np.int32)

    def field_schedule(self, averages: int) -> NDArray[np.int32]:
        """A rest in the dark, the pairs, all-off, and each held-out pattern twice, among all-on references."""
        pairs, held_out = np.arange(self.pairs.stop), np.arange(self.held_out.start, self.held_out.stop)
        pairs = np.insert(pairs, range(0, len(pairs), 16), self.all_on)
        held_out = np.insert(held_out, range(0, HELD_OUT + 1, 2), self.all_on).repeat(2)
        closed = [self.all_off] * 8
        return np.concatenate([closed, pairs, [self.all_on], closed, held_out]).repeat(averages).astype(np.int32)

    def block_sums(self, spectrum: Array) -> Array:
        """The light of each block, from the difference within each pair."""
        down, across = (2.0 * hadamard_patterns(np.arange(side), (1, side))[:, 0] - 1 for side in self.hadamard_size)
        sums = down @ spectrum.reshape(self.hadamard_size) @ across / spectrum.size
        return sums[: len(self.edges[0]) - 1, : len(self.edges[1]) - 1]
