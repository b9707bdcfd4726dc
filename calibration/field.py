"""The polynomial by which a calibrated kernel varies over the frame. Needs numpy alone."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

FIELD_TERMS = 6


def field_terms(rows: ArrayLike, columns: ArrayLike, frame_shape: tuple[int, int]) -> NDArray[np.float64]:
    """The monomials 1, u, v, u^2, uv, v^2 at the given frame coordinates, as `(..., 6)`.

    u runs from -1 at the frame's first row to 1 at its last, and v likewise over its columns.
    """
    u, v = np.broadcast_arrays(_centred(rows, frame_shape[0]), _centred(columns, frame_shape[1]))
    return np.stack([np.ones_like(u), u, v, u * u, u * v, v * v], axis=-1)


def _centred(position: ArrayLike, length: int) -> NDArray[np.float64]:
    return (2 * np.asarray(position, dtype=np.float64) - (length - 1)) / max(length - 1, 1)
