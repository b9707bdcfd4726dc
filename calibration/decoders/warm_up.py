"""Loading the compiled loops ahead of a solve that is to be timed."""

from functools import cache

import numpy as np

from calibration.decoders.linear import hadamard_inverse
from calibration.decoders.total_variation import tv
from calibration.sensing import Hadamard, KernelCassi, MaskCubeCassi, Operator, TextbookCassi


@cache
def warm_up(kind: type[Operator]) -> None:
    """Decode a toy problem of this kind. The first time on a machine that compiles for some seconds."""
    aperture = np.eye(8, dtype=np.float32)[None]
    toy: Operator
    if kind is Hadamard:
        toy = Hadamard((8, 8))
        hadamard_inverse(toy, np.ones(toy.measurement_shape, np.float32))
    elif issubclass(kind, MaskCubeCassi):
        toy = TextbookCassi(aperture, 2)
    else:  # Filters and shutters come with a calibration's kernels.
        toy = KernelCassi(aperture, np.ones((6, 2, 3, 3), np.float32), [[0, 0], [0, 1]])
    tv(toy, np.ones(toy.measurement_shape, np.float32), iterations=1)
