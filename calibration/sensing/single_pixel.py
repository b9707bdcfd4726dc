"""Single-pixel operators: each shot gives one number for each band."""

import copy
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from calibration.errors import DataError
from calibration.sensing.operator import Array, Operator, as_tensor, checked_tensor
from calibration.sensing.walsh import scatter_and_transform, walsh_hadamard
from calibration.sensing.whitening import Whitening, shot_whitening


class BandwiseOperator(Operator):
    """An operator that treats every band alike and keeps them apart: measurements are `(shot, band)`."""

    def with_bands(self, bands: int) -> Self:
        """The same patterns, for another number of bands."""
        other = copy.copy(self)
        other._lay_out(self.measurement_shape[0], bands, self.cube_shape[1:])
        return other

    def _lay_out(self, shots: int, bands: int, shape: tuple[int, int]) -> None:
        if bands < 1:
            raise DataError(f"A cube needs at least one band, not {bands}.")
        self.cube_shape, self.measurement_shape = (bands, *shape), (shots, bands)


class SinglePixel(BandwiseOperator):
    """Any real codes `(shot, row, column)`: a shot is the sum of code times band, lit by `field`."""

    def __init__(self, apertures: Array, bands: int = 1, field: Array | None = None) -> None:
        self.codes = checked_tensor(apertures, "apertures", ("shot", "row", "column"))
        self.apertures = self.codes if field is None else self.codes * as_tensor(field).to(self.codes)
        shots, rows, columns = self.apertures.shape
        self._lay_out(shots, bands, (rows, columns))

    def whitening(self, floor: float) -> Whitening:
        return shot_whitening(self.apertures, floor)

    def _forward(self, cubes: Tensor) -> Tensor:
        return (cubes.flatten(2) @ self.apertures.to(cubes).flatten(1).T).mT

    def _adjoint(self, measurements: Tensor) -> Tensor:
        return measurements.mT.contiguous() @ self.apertures.to(measurements).flatten(1)


class Hadamard(BandwiseOperator):
    """Rows of the natural-order Sylvester matrix (+1 and -1), each reshaped row by row to `shape`.

    `indices` names the row shown in each shot; by default all of them, in order. The matrix is never built.
    """

    def __init__(self, shape: tuple[int, int], indices: ArrayLike | None = None, bands: int = 1) -> None:
        rows, columns = int(shape[0]), int(shape[1])
        self.cells = rows * columns
        if min(rows, columns) < 1 or self.cells.bit_count() != 1:
            raise DataError(f"Hadamard patterns need sides that are powers of two, not {rows}x{columns}.")
        shown = np.arange(self.cells) if indices is None else np.asarray(indices)
        if shown.ndim != 1 or shown.size == 0 or not np.isin(shown, np.arange(self.cells)).all():
            raise DataError(f"Give the Hadamard patterns as a list of whole numbers from 0 to {self.cells - 1}.")
        self.indices = torch.from_numpy(shown.astype(np.int64))
        self._lay_out(len(shown), bands, (rows, columns))

    def _forward(self, cubes: Tensor) -> Tensor:
        return walsh_hadamard(cubes.flatten(2).mT)[:, self.indices.to(cubes.device)]

    def _adjoint(self, measurements: Tensor) -> Tensor:
        return scatter_and_transform(measurements, self.indices, torch.ones(len(self.indices)), self.cells).mT
