"""A spectrum as a few wavelengths with weights."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh_tridiagonal

from calibration.model import Array
from calibration.model.optics import Optics

_MOST_RAYS = 28


@dataclass(frozen=True)
class Rays:
    wavelengths_nm: Array
    weights: Array

    @property
    def centre_nm(self) -> float:
        return float(np.average(self.wavelengths_nm, weights=self.weights))

    @property
    def spread_nm(self) -> float:
        return float(np.sqrt(np.average((self.wavelengths_nm - self.centre_nm) ** 2, weights=self.weights)))

    def enough_for(self, optics: Optics) -> Rays:
        """The fewest rays that land closer together than a sharp lens can tell apart."""
        near, far = optics.shifts(self.centre_nm + np.array([0, self.spread_nm]))
        return self.fewer(min(int(np.ceil(1.3 + 11 * np.hypot(*(far - near)))), len(self.weights), _MOST_RAYS))

    def fewer(self, count: int) -> Rays:
        """Gauss's quadrature for this spectrum, by the Lanczos recurrence."""
        total, offsets_nm = self.weights.sum(), self.wavelengths_nm - self.centre_nm
        diagonal, beside = np.zeros(count), np.zeros(count)
        current, previous = np.sqrt(self.weights / total), np.zeros_like(self.weights)
        for k in range(count):
            diagonal[k] = current**2 @ offsets_nm
            following = (offsets_nm - diagonal[k]) * current - beside[k - 1] * previous
            beside[k] = np.linalg.norm(following)
            current, previous = following / max(beside[k], 1e-12), current
        nodes_nm, vectors = eigh_tridiagonal(diagonal, beside[:-1])
        return Rays(self.centre_nm + nodes_nm, total * vectors[0] ** 2)
