"""Which terms of the optics are fitted, and how large a real bench may plausibly make each of them."""

from collections.abc import Sequence

import numpy as np

from calibration.fitting.sweep import distinct_lines
from calibration.model import Array, Size
from calibration.model.optics import FIELD_POWERS, LOG_GAIN, LOG_SIGMA, POSITION, QUANTITIES, SHAPE, SPECTRAL_TERMS

_FREE = 1e4


def plausible_sizes(size: Size, lines_nm: Sequence[float]) -> Array:
    """A standard deviation for each of the optics' coefficients; zero for those that are not fitted."""
    radius_cells = float(np.hypot(*size)) / 2
    sizes = np.zeros((QUANTITIES, len(FIELD_POWERS), SPECTRAL_TERMS))
    degrees = FIELD_POWERS.sum(axis=1)

    def allow(quantity: int | slice, *by_spectral_term: list[float]) -> None:
        """Each list holds the size of the field's terms of degree 0, 1 and so on."""
        for term, by_degree in enumerate(by_spectral_term):
            for degree, deviation in enumerate(by_degree):
                sizes[quantity, degrees == degree, term] = deviation

    distortion = [share * radius_cells for share in (2e-2, 1e-2, 5e-4, 2e-4)]
    allow(POSITION, [_FREE, _FREE, *distortion], [_FREE, 0.5, 0.2, 0.02], [_FREE, 0.05, 0.01], [0.5, 0.02], [0.03])
    allow(LOG_SIGMA, [2, 0.3, 0.3, 0.05, 0.05], [0.2, 0.05, 0.05], [0.2, 0.05, 0.05], [0.03, 0.01], [0.02])
    allow(LOG_GAIN, [0, 0.5, 0.5, 0.1, 0.1], [0, 0.1, 0.05, 0.02], [0, 0.02, 0.01])
    allow(SHAPE, [0.02, 0.03, 0.03], [0.01, 0.005], [0.01, 0.005], [0.003], [0.003])
    sizes[..., distinct_lines(lines_nm) - 1 :] = 0
    return sizes
