"""A CASSI operator written out as a sparse matrix, for MATLAB and other people's decoders."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from calibration.errors import DataError
from calibration.sensing.cassi import MaskCubeCassi
from calibration.sensing.colour_coded import ColourCoded
from calibration.sensing.gated import Gated
from calibration.sensing.kernel_cassi import KernelCassi
from calibration.sensing.operator import Operator

MAX_ENTRIES = 170_000_000
"""At 12 bytes an entry, what fits the 2 GB of one variable in a MATLAB v7 file."""


def to_sparse(operator: Operator, order: Literal["C", "F"] = "C") -> sparse.csc_array:
    """The matrix `H` with `H @ cube.ravel() == operator(cube).ravel()`, of a plain, colour-coded or gated CASSI.

    With `order="F"` each band and each frame is read column by column, so that in MATLAB `H * f(:)` is `y(:)` for
    `f(row, column, band)` and `y(row, column, shot)`.
    """
    if (entries := _count_entries(operator)) > MAX_ENTRIES:
        raise DataError(
            f"The sparse matrix would have {entries:,} entries, and the limit is {MAX_ENTRIES:,}. "
            "Use fewer shots or a smaller region, or export a mask cube."
        )
    return sparse.hstack([_build_band_block(operator, band, order) for band in range(operator.cube_shape[0])], "csc")


def interleave_shots(matrix: sparse.csc_array, shot_count: int) -> sparse.csc_array:
    """Reorder the rows of `to_sparse(operator, "F")` in place, into MATLAB's `y(:)` for `y(shot, row, column)`."""
    frame_size = matrix.shape[0] // shot_count
    row_indices = np.arange(matrix.shape[0], dtype=matrix.indices.dtype).reshape(frame_size, shot_count).T.ravel()
    matrix.indices[:] = row_indices[matrix.indices]
    matrix.has_sorted_indices = False
    matrix.sort_indices()
    return matrix


def _count_entries(operator: Operator) -> int:
    """An upper bound."""
    match operator:
        case KernelCassi():
            return int(operator.transmittance().count_nonzero()) * int(operator.kernels.any(0).count_nonzero())
        case MaskCubeCassi():
            return int(operator.masks.count_nonzero()) * operator.cube_shape[0] // operator.masks.shape[1]
        case ColourCoded():
            return _count_merged_entries(operator.parts, 1)
        case Gated():
            return _count_merged_entries([operator.frames], operator.gates.shape[1])
    raise DataError(f"A {type(operator).__name__} has no sparse form. Give the operator of a CASSI.")


def _count_merged_entries(parts: Sequence[Operator], slot_count: int) -> int:
    """Summed exposures share their entries, so the sum has no more than a fully open aperture would."""
    first = parts[0]
    shot_count, cell_count = first.measurement_shape[0] // slot_count, math.prod(first.cube_shape[1:])
    separate_count = sum(map(_count_entries, parts))
    if not isinstance(first, KernelCassi):
        return separate_count
    return min(separate_count, shot_count * cell_count * int(first.kernels.any(0).count_nonzero()))


def _build_band_block(operator: Operator, band: int, order: Literal["C", "F"]) -> sparse.csc_array:
    """The columns of one band."""
    if isinstance(operator, ColourCoded):
        transmissions = operator.filters[:, band].tolist()
        pairs = zip(operator.parts, transmissions, strict=True)
        return reduce(add, (_build_band_block(part, band, order) * transmission for part, transmission in pairs))
    if isinstance(operator, Gated):
        gates = _numpy(operator.gates if order == "C" else operator.gates.transpose(2, 3))
        sums = sparse.block_diag([sparse.hstack([sparse.diags_array(slot.ravel()) for slot in shot]) for shot in gates])
        return sparse.csc_array(sums) @ _build_band_block(operator.frames, band, order)
    assert isinstance(operator, MaskCubeCassi | KernelCassi)
    return _band_block(operator, band, order)


def _band_block(operator: MaskCubeCassi | KernelCassi, band: int, order: Literal["C", "F"]) -> sparse.csc_array:
    _, rows, columns = operator.cube_shape
    shots, frame_size = operator.measurement_shape[0], operator.frame_shape[0] * operator.frame_shape[1]
    cells = np.arange(rows * columns, dtype=np.int32).reshape((rows, columns), order=order)
    pixels = np.arange(frame_size, dtype=np.int32).reshape(operator.frame_shape, order=order)
    parts = [(np.zeros(0), np.zeros(0, np.int32), np.zeros(0, np.int32))]
    for top, left, values in _taps(operator, band):
        shot, row, column = np.nonzero(values)
        pixel = (shot * frame_size + pixels[row + top, column + left]).astype(np.int32)
        parts.append((values[shot, row, column], pixel, cells[row, column]))
    data, pixel, cell = map(np.concatenate, zip(*parts, strict=True))
    return sparse.csc_array((data, (pixel, cell)), shape=(shots * frame_size, rows * columns))


def _taps(operator: MaskCubeCassi | KernelCassi, band: int) -> Iterator[tuple[int, int, NDArray[Any]]]:
    """Each offset at which a band's cells land, with their weights `(shot, row, column)` there."""
    _, rows, columns = operator.cube_shape
    if isinstance(operator, MaskCubeCassi):
        top, left = operator.offsets[band]
        yield top, left, _numpy(operator.masks.expand(-1, *operator.cube_shape)[:, band])
        return
    kernels, field, transmittance = map(_numpy, (operator.kernels[:, band], operator.field, operator.transmittance()))
    for tap in np.argwhere(kernels.any(axis=0)):
        top, left = operator.offsets[band] + tap
        weight = np.tensordot(kernels[:, tap[0], tap[1]], field[:, top : top + rows, left : left + columns], 1)
        yield top, left, weight * transmittance


def _numpy(tensor: Tensor) -> NDArray[Any]:
    return tensor.numpy(force=True)
