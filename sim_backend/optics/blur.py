"""The image of one cell on the sensor, as a transfer function."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from sim_backend.optics import Array
from sim_backend.settings import SimulationSettings


def transfer_functions(
    settings: SimulationSettings, down: Array, across: Array, pixel_axes: Array
) -> Iterator[NDArray[Any]]:
    """The lens at its sharpest and at its softest, at frequencies in cycles per cell.

    Each is the square cell, the square pixel, diffraction, an elliptical disc of defocus and coma.
    """
    random = settings.random("blur")

    def along(vector: Array) -> Array:
        return down * float(vector[0]) + across * float(vector[1])

    squares = np.sinc(down) * np.sinc(across) * np.sinc(along(pixel_axes[0])) * np.sinc(along(pixel_axes[1]))
    # Rounding off the peak of a round pupil's transfer function ends its rings before they wrap around the grid.
    relative = np.minimum((np.sqrt(down**2 + across**2 + 0.05**2) - 0.05) / random.uniform(4, 7), 1)
    diffraction = (np.arccos(relative) - relative * np.sqrt(1 - relative**2)) * (2 / np.pi)
    for radius in (random.uniform(0.35, 0.55), random.uniform(0.7, 0.95)):
        ellipse = (radius + settings.defocus_cells) * (np.eye(2) + random.normal(0, 0.07, (2, 2)))
        phase = 2 * np.pi * np.hypot(along(ellipse[0]), along(ellipse[1])) + 1e-6
        flare = 2 * np.pi * along(random.normal(0, 0.14 * radius, 2))
        # A one-sided tail, moved back so that its centroid stays put: exp(i flare) / (1 + i flare), in fast arithmetic.
        coma = (np.cos(flare) + 1j * np.sin(flare)) * (1 - 1j * flare) * (1 / (1 + flare**2))
        yield squares * diffraction * 2 * special.j1(phase) / phase * coma
