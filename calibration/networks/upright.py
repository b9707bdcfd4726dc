"""Turning a cube so that its bands spread to the right and less steeply down, which a network need learn only once."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from calibration.sensing.operator import Operator
from calibration.sensing.whitening import Whitening


class Upright(Operator):
    """`operator`, fed with turned cubes. `dispersion` is that of the optics, towards longer wavelengths.

    The cubes' sides are rounded up to a `multiple`, with cells that nothing sees.
    """

    def __init__(self, operator: Operator, dispersion: NDArray[np.int64], multiple: int) -> None:
        self.operator = operator
        self._flips = [axis for axis, cells in zip((-2, -1), dispersion, strict=True) if cells < 0]
        self._transposes = abs(dispersion[0]) > abs(dispersion[1])
        planes, rows, columns = operator.cube_shape
        self._seen = (columns, rows) if self._transposes else (rows, columns)
        self._spare = (-self._seen[0] % multiple, -self._seen[1] % multiple)
        self.cube_shape = (planes, self._seen[0] + self._spare[0], self._seen[1] + self._spare[1])
        self.measurement_shape = operator.measurement_shape

    def turned_back(self, cubes: Tensor) -> Tensor:
        cubes = cubes[..., : self._seen[0], : self._seen[1]]
        cubes = cubes.mT if self._transposes else cubes
        return cubes.flip(self._flips) if self._flips else cubes

    def whitening(self, floor: float) -> Whitening:
        return self.operator.whitening(floor)

    def _forward(self, cubes: Tensor) -> Tensor:
        return self.operator.forward(self.turned_back(cubes))

    def _adjoint(self, measurements: Tensor) -> Tensor:
        cubes = self.operator.adjoint(measurements)
        cubes = cubes.flip(self._flips) if self._flips else cubes
        cubes = cubes.mT if self._transposes else cubes
        return pad(cubes, (0, self._spare[1], 0, self._spare[0])) if any(self._spare) else cubes.contiguous()
