"""The height map of a diffractive element, from Zernike polynomials."""

import numpy as np
import torch
from scipy.special import eval_jacobi
from torch import Tensor, nn

from calibration.design.element import Element
from calibration.model import Array
from calibration.sensing.diffraction import disc

DEFOCUS = 1
"""Its place among `zernikes`."""


def zernikes(cells: int, radial_order: int) -> Array:
    """`(term, row, column)` in the order of ANSI Z80.28, each with a mean square of 1 over the disc.

    Piston and the two tilts are left out, since they change no point spread function's shape.
    """
    across = np.linspace(-1, 1, 2 * cells + 1)[1::2]
    radius, angle = np.hypot(across[:, None], across), np.arctan2(across[:, None], across)
    terms = []
    for order in range(2, radial_order + 1):
        for turns in range(-order, order + 1, 2):
            radial = radius ** abs(turns) * eval_jacobi((order - abs(turns)) // 2, 0, abs(turns), 2 * radius**2 - 1)
            around = np.sin(-turns * angle) if turns < 0 else np.cos(turns * angle)
            terms.append(np.sqrt((order + 1) * (2 if turns else 1)) * radial * around)
    return np.array(terms, np.float32)


class Heights(Element):
    """Heights `(shot, row, column)` in µm: a surface in waves, wrapped at one wave and cut into `levels` steps.

    Training always sees the steps as they will be etched, and the gradient takes the surface for smooth.
    """

    terms: Tensor
    is_inside: Tensor
    snapped: Tensor

    def __init__(self, start: Tensor, terms: Array, wave_um: float, levels: int, learning_rate: float) -> None:
        """`start` is `(shot, term)` in waves, and `wave_um` the height that delays light by one."""
        super().__init__(len(start))
        self._wave_um, self._levels, self.learning_rate = wave_um, levels, learning_rate
        self.register_buffer("terms", torch.from_numpy(terms), persistent=False)
        self.register_buffer("is_inside", torch.from_numpy(disc(terms.shape[-1]) > 0), persistent=False)
        self.coefficients = nn.Parameter(start.clone())
        self.register_buffer("snapped", torch.zeros_like(start))

    def values(self) -> Tensor:
        return (self.snapped if self.is_fixed else self.coefficients)[self.is_kept]

    def code(self, values: Tensor) -> Tensor:
        waves = torch.tensordot(values, self.terms, 1)
        steps = (waves.detach() * self._levels).round() % self._levels
        return (steps / self._levels + (waves - waves.detach())) * self._wave_um * self.is_inside

    def manufactured(self, code: Tensor, error: float) -> Tensor:
        return super().manufactured(code, error * self._wave_um)

    @torch.no_grad()
    def snap(self) -> None:
        if not self.is_fixed:
            self.snapped.copy_(self.coefficients)
        super().snap()
