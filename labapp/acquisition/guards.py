"""Guard patterns, which show whether the readings of a triggered block line up with its patterns.

A spurious trigger adds a reading, so the sensor has its count before the sequence ends and every later reading belongs
to the pattern before. Each block therefore ends with all-on, all-off, all-off. No shift maps that onto itself.
"""

import numpy as np
from numpy.typing import NDArray

from drivers import Reading

GUARD_STATES = (True, False, False)
"""Whether each guard pattern is all-on."""
LEAD_IN_COUNT = 2
"""A block starts with repeats of the pattern before it, so that the guards leave no carry-over in its first reading."""
EXTRA_COUNT = LEAD_IN_COUNT + len(GUARD_STATES)

_MIN_BLOCK_CONTRAST = 0.4
_MIN_TEST_CONTRAST = 0.7


def are_guards_aligned(readings: Reading, expected_contrast: float | None = None) -> bool:
    """Return whether the last `readings` `(count, ...)` of a block are those of the guard patterns.

    `expected_contrast` is what all-on should add to all-off. By default it is the range of the block's readings, which
    is too high if the light fell during the block.
    """
    levels = _sum_readings(readings)
    contrast = np.ptp(levels) if expected_contrast is None else expected_contrast
    return bool(levels[-3] - levels[-2:].max() > _MIN_BLOCK_CONTRAST * contrast)


def measure_guard_contrast(readings: Reading) -> float:
    """Return how far all-on stands out in a test sequence of an all-off lead-in and the guards, even if it is late.

    Returns 0 if no reading stands out clearly, as with no light or a slow detector.
    """
    levels = _sum_readings(readings)
    contrast = float(np.diff(np.sort(levels)[-2:])[0])
    return contrast if levels.argmax() >= LEAD_IN_COUNT and contrast > _MIN_TEST_CONTRAST * np.ptp(levels) else 0.0


def _sum_readings(readings: Reading) -> NDArray[np.float64]:
    return np.asarray(readings.reshape(len(readings), -1).sum(axis=1, dtype=np.float64))
