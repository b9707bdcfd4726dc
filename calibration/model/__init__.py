"""The fitted model of a bench: what a calibration file stores, and what it predicts. None of it needs torch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
Size = tuple[int, int]
