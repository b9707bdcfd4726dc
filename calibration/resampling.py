"""Linear interpolation as a matrix. It needs numpy alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def interpolation(wanted: NDArray[Any], given: NDArray[Any]) -> NDArray[np.float64]:
    """`(wanted, given)`: linear between the given positions, in any order, and constant beyond them."""
    order = np.argsort(given)
    return np.stack([np.interp(wanted, given[order], order == index) for index in range(len(given))], axis=1)
