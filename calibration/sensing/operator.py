"""The interface between optics and decoders: a linear map from a cube to a measurement, with its adjoint."""

import copy
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from calibration.errors import DataError
from calibration.sensing.whitening import Whitening

Array = NDArray[Any] | Tensor
Window = tuple[slice, slice]
"""Rows and columns of cells."""
WHOLE: Window = (slice(None), slice(None))


def window_shape(window: Window, size: tuple[int, ...]) -> tuple[int, int]:
    return len(range(size[0])[window[0]]), len(range(size[1])[window[1]])


def tiled(pattern: Tensor, size: tuple[int, ...]) -> Tensor:
    """Repeated over its last two axes, and cut to `size`."""
    tiles = [-(-side // period) for side, period in zip(size, pattern.shape[-2:], strict=True)]
    return pattern.tile(tiles)[..., : size[0], : size[1]]


def as_tensor(values: Array | float) -> Tensor:
    """A contiguous real tensor: float64 stays, everything else becomes float32. Gradients pass through."""
    if isinstance(values, Tensor):
        return (values if values.dtype == torch.float64 else values.float()).contiguous()
    array = np.asarray(values)
    dtype = np.float64 if array.dtype == np.float64 else np.float32
    # Torch takes neither negative strides nor read-only memory.
    return torch.from_numpy(np.require(array, dtype, ["C_CONTIGUOUS", "WRITEABLE"]))


def checked_tensor(values: Array, name: str, axes: tuple[str, ...]) -> Tensor:
    """`as_tensor` for a part of an operator, which must have the given axes and finite values."""
    tensor = as_tensor(values)
    if tensor.ndim != len(axes) or tensor.numel() == 0:
        raise DataError(f"The {name} must have the axes ({', '.join(axes)}), not the shape {tuple(tensor.shape)}.")
    if not tensor.detach().sum().isfinite():
        raise DataError(f"There are NaN or infinite values in the {name}. Replace them, for example by 0.")
    return tensor


class Operator(ABC):
    """A linear map from cubes `(..., band, row, column)` to measurements `(..., *measurement_shape)`.

    Both directions take numpy arrays or tensors, compute on their input's device and in its precision, and pass
    gradients to the input and to the apertures. A new optical system sets the two shapes and writes `_forward`;
    the other methods have defaults that it may replace with faster ones.
    """

    cube_shape: tuple[int, int, int]
    measurement_shape: tuple[int, ...]
    dispersion: tuple[int, int] = (0, 0)
    """The rows and columns by which the last band lands further on than the first."""

    def forward(self, cube: Array) -> Tensor:
        """The measurement that a cube gives."""
        batch, cubes = split_batch(as_tensor(cube), self.cube_shape, "cube")
        return self._forward(cubes).reshape(*batch, *self.measurement_shape)

    def __call__(self, cube: Array) -> Tensor:
        return self.forward(cube)

    def adjoint(self, measurement: Array) -> Tensor:
        """The exact transpose of `forward`."""
        batch, measurements = split_batch(as_tensor(measurement), self.measurement_shape, "measurement")
        return self._adjoint(measurements).reshape(*batch, *self.cube_shape)

    def to(self, device: torch.device | str, dtype: torch.dtype = torch.float32) -> Self:
        """A copy whose arrays are already on `device` and of `dtype`, which saves converting them at every call."""
        moved = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, Operator) or (isinstance(value, Tensor) and value.is_floating_point()):
                setattr(moved, name, value.to(device, dtype))
        return moved

    def facing(self, scenes: Tensor) -> tuple[Operator, Tensor]:
        """The linear map that a batch of scenes goes through, and their light. Most optics treat all scenes alike."""
        return self, scenes

    def cropped(self, window: Window) -> Operator:
        """The same optics for a part of the scene alone. Its frame starts where the window does in the whole frame."""
        raise DataError(f"A {type(self).__name__} cannot be cut into patches.")

    def in_subspace(self, basis: Tensor) -> Operator:
        """The operator on coefficients `(rank, row, column)` of the spectra in the columns of `basis` (band, rank)."""
        return Subspace(self, basis)

    def whitening(self, floor: float) -> Whitening:
        """A symmetric, positive map on batches of measurements, roughly proportional to the inverse of `A A^T + floor`.

        `floor` is relative to the strong part of `A A^T`. A rough map only makes decoders converge more slowly.
        """
        return lambda measurements: measurements

    @abstractmethod
    def _forward(self, cubes: Tensor) -> Tensor:
        """`forward` with exactly one batch axis."""

    def _adjoint(self, measurements: Tensor) -> Tensor:
        """`adjoint` with exactly one batch axis. The gradient of a linear map is its transpose, at twice the cost."""
        _, transpose, *_ = torch.func.vjp(self._forward, measurements.new_zeros(len(measurements), *self.cube_shape))
        return transpose(measurements)[0]


class Subspace(Operator):
    """An operator that is fed the spectral coefficients of a cube."""

    def __init__(self, operator: Operator, basis: Tensor) -> None:
        self.operator, self.basis = operator, basis
        self.cube_shape = (basis.shape[1], *operator.cube_shape[1:])
        self.measurement_shape = operator.measurement_shape

    def whitening(self, floor: float) -> Whitening:
        return self.operator.whitening(floor)

    def _forward(self, cubes: Tensor) -> Tensor:
        return self.operator.forward(mix_bands(self.basis, cubes))

    def _adjoint(self, measurements: Tensor) -> Tensor:
        return mix_bands(self.basis.T, self.operator.adjoint(measurements))


def mix_bands(matrix: Tensor, cubes: Tensor) -> Tensor:
    """Multiply every cell's spectrum by `matrix` (new band, band)."""
    return (matrix.to(cubes) @ cubes.flatten(-2)).unflatten(-1, cubes.shape[-2:])


def split_batch(values: Tensor, shape: tuple[int, ...], name: str) -> tuple[torch.Size, Tensor]:
    """The leading axes of `values`, and `values` with those axes merged into one."""
    if values.shape[-len(shape) :] != shape:
        raise DataError(f"The {name} has the shape {tuple(values.shape)}, but this operator needs {shape}.")
    return values.shape[: -len(shape)], values.reshape(-1, *shape)
