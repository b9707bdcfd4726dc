"""The order of a single-pixel run's patterns: the apertures, all-on references, and monitor groups.

A *step* is one showing of a pattern, however many frames are averaged. A *monitor group* is ten steps: all-on,
all-off twice, five probe patterns, and all-on twice. The first all-off step measures the detector's carry-over, the
second the background light, the probes the scene's motion, and the last two steps the noise.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from calibration.model import Array, Mask, Size
from calibration.patterns import Patterns

type Steps = NDArray[np.intp]

_PROBE_GRID_SIDES = (3, 5, 7, 11, 16)
PROBE_COUNT = len(_PROBE_GRID_SIDES)
_ALL_ON, _ALL_OFF, _FIRST_PROBE = range(3)
_MONITOR_GROUP = np.array([_ALL_ON, _ALL_OFF, _ALL_OFF, *range(_FIRST_PROBE, 2 + PROBE_COUNT), _ALL_ON, _ALL_ON])
_PREAMBLE = np.array([_ALL_OFF, *[_ALL_ON] * 5])
"""The repeated all-on steps give a noise estimate even to a run with only two monitor groups."""
_MIN_MONITOR_INTERVAL, _MAX_MONITOR_INTERVAL = 64, 256


def create_probe_patterns(size: Size) -> Patterns:
    """Return `PROBE_COUNT` half-open patterns of random blocks, whose readings change when the scene moves."""
    rng, patterns = np.random.default_rng(0), []
    for grid_side in _PROBE_GRID_SIDES:
        rows, columns = (np.arange(side) * min(grid_side, side) // side for side in size)
        ranks = rng.permutation((rows[-1] + 1) * (columns[-1] + 1)).reshape(rows[-1] + 1, -1)
        patterns.append(ranks[np.ix_(rows, columns)] < ranks.size / 2)
    return np.array(patterns)


def build_step_order(pattern_count: int, reference_interval: int) -> NDArray[np.int32]:
    """Return the pattern index of each step.

    Parameters
    ----------
    pattern_count
        Number of the apertures' patterns. All-on, all-off and the probe patterns are numbered after them.
    reference_interval
        Number of patterns between two all-on references. The first and last reference, and one about every 64 to 256
        patterns, is extended to a monitor group.
    """
    positions = np.append(np.arange(0, pattern_count, reference_interval), pattern_count)
    monitor_interval = min(max(pattern_count // 4, _MIN_MONITOR_INTERVAL), _MAX_MONITOR_INTERVAL)
    group_positions = np.append(positions[: -1 : max(1, monitor_interval // reference_interval)], pattern_count)
    group_tail = _MONITOR_GROUP[1:]
    # `insert` keeps the given order among equal positions.
    return np.insert(
        np.arange(pattern_count, dtype=np.int32),
        np.concatenate([np.zeros_like(_PREAMBLE), positions, group_positions.repeat(len(group_tail))]),
        pattern_count
        + np.concatenate([_PREAMBLE, np.full(len(positions), _ALL_ON), np.tile(group_tail, len(group_positions))]),
    )


@dataclass(frozen=True)
class Schedule:
    """The finished steps of a run, with patterns numbered as in `build_step_order`.

    Attributes
    ----------
    patterns, times_s
        Pattern index and mean time of each step.
    code_count
        Number of the apertures' patterns.
    has_pairs
        Whether those are complements, two by two.
    """

    patterns: NDArray[np.integer]
    times_s: Array
    code_count: int
    has_pairs: bool

    @cached_property
    def is_code(self) -> Mask:
        return self.patterns < self.code_count

    @cached_property
    def is_all_on(self) -> Mask:
        return self.patterns == self.code_count + _ALL_ON

    @cached_property
    def is_all_off(self) -> Mask:
        return self.patterns == self.code_count + _ALL_OFF

    @cached_property
    def groups(self) -> Steps:
        """The steps of each complete monitor group, `(group, 10)`."""
        starts = np.flatnonzero(self.patterns == self.code_count + _FIRST_PROBE) - 3
        starts = starts[(starts >= 0) & (starts + len(_MONITOR_GROUP) <= len(self.patterns))]
        return starts[:, None] + np.arange(len(_MONITOR_GROUP))

    @cached_property
    def is_background(self) -> Mask:
        """The all-off steps that do not follow an all-on step, and so hold no carry-over."""
        return self.is_all_off & ~np.append(False, self.is_all_on[:-1])

    @cached_property
    def pair_starts(self) -> Steps:
        """The first step of each complete pair of complements."""
        starts = np.flatnonzero(self.is_code[:-1] & (self.patterns[:-1] % 2 == 0))
        return starts if self.has_pairs else starts[:0]
