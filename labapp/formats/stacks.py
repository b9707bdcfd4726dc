"""Apertures, masks and frames: stacks of pictures, `(shot, row, column)` whichever way they were saved."""

import math
import os
import re
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from labapp.errors import AmbiguousError, LabappError
from labapp.formats.arrays import Source, Stored, read_array
from labapp.formats.design_folder import design_apertures
from labapp.formats.hdf5 import format_of
from labapp.formats.variables import check_size, spoken_shape

APERTURE_NAMES = ("apertures", "aperture", "patterns", "masks", "mask")
_FRAME_NAMES = ("frames", "frame", "meas", "meas_real", "measurement", "measurements")


def read_apertures(source: Source, size: tuple[int, int] | None = None) -> NDArray[Any]:
    """Read `(shot, row, column)`: booleans for on and off, int8 for -1 and 1, and float32 for grey, never rounded.

    `size` is the rows and columns that the apertures must have. A design's folder or a run stands for its own.
    """
    stored = _stored_apertures(source, size)
    values = _transmittances(stored, as_stack(stored, size, "apertures"))
    if values.dtype == np.float32 and (values.min() < -1 or values.max() > 1):
        raise LabappError(
            f"{stored.origin} has values from {values.min():g} to {values.max():g}. "
            "Scale apertures to run from 0 to 1, or from -1 to 1."
        )
    return values


def read_mask(source: Source) -> NDArray[np.float32]:
    """Read a measured mask `(row, column)`, or several `(shot, row, column)`. Real values keep their scale."""
    stored = read_array(source, APERTURE_NAMES)
    masks = _transmittances(stored, as_stack(stored, None, "masks")).astype(np.float32, copy=False)
    return masks[0] if len(masks) == 1 else masks


def read_frames(source: Source, shape: tuple[int, int] | None = None, are_raw: bool = False) -> NDArray[np.float32]:
    """Read `(shot, row, column)` as saved, NaN included. `shape` is the rows and columns that they must have.

    `are_raw` refuses a file which says that its dark has been subtracted.
    """
    stored = read_array(source, _FRAME_NAMES)
    if are_raw and stored.note("dark") == "subtracted":
        raise LabappError(f"{stored.origin} holds exported readings, less their dark. Give the run itself.")
    return np.ascontiguousarray(as_stack(stored, shape, "frames"), np.float32)


def as_stack(stored: Stored, size: tuple[int, int] | None, what: str) -> NDArray[Any]:
    """A view with the shots first."""
    values = three_axes(stored, what)
    axis = 0 if stored.as_saved.ndim == 2 else stated_axis(stored)
    if axis is None:
        fitting = [axis for axis in (0, 2) if size is not None and _picture(values.shape, axis) == tuple(size)]
        from_matlab = stored.path is not None and stored.path.suffix.lower() == ".mat"
        if len(fitting) == 1:
            axis = fitting[0]
        elif stored.path is None or (size is not None and not fitting):
            axis = 0
        else:
            axis = guess_axis(stored, values.shape, None if from_matlab else 0, what)
    stack = np.moveaxis(values, axis, 0)
    if size is not None and stack.shape[1:] != tuple(size):
        remedy = "Give ones of that size, or correct the size."
        if stored.as_saved.ndim == 2 and math.prod(size) in stored.as_saved.shape:
            remedy = "If each row or column is a flattened pattern, reshape them to (shot, row, column) first."
        elif stack.shape[:0:-1] == tuple(size):
            remedy = "Rows and columns seem to be swapped: transpose them."
        found, wanted = spoken_shape(stored.as_saved.shape), spoken_shape(size)
        raise LabappError(f"{stored.origin} is {found}, but the {what} must be {wanted} (rows x columns). {remedy}")
    return stack


def three_axes(stored: Stored, what: str) -> NDArray[Any]:
    """A view with three axes: a picture is a stack of one, and spare axes of length 1 are dropped."""
    values = stored.as_saved
    if stored.colour:
        raise LabappError(
            f"{stored.origin} is in colour, or partly transparent. Save the {what} in grey, or in black and white. "
            f"If its channels are the {what}, give '{stored.origin}:stack=last'."
        )
    while values.ndim > 3 and 1 in values.shape:
        values = values.squeeze(values.shape.index(1))
    if values.ndim not in (2, 3):
        raise LabappError(f"{stored.origin} is {spoken_shape(values.shape)}. Save the {what} with two or three axes.")
    return values[np.newaxis] if values.ndim == 2 else values


def stated_axis(stored: Stored) -> int | None:
    """The axis of shots or bands, if the user, the format or our own note in the file says which it is."""
    if stored.stack_axis is not None:
        return stored.stack_axis
    return {"shot,row,column": 0, "band,row,column": 0, "row,column,band": 2}.get(stored.note("axis_order"))


def guess_axis(stored: Stored, shape: tuple[int, ...], usual_axis: int | None, what: str) -> int:
    """The usual axis unless the shape speaks against it. Where none is usual, the shape has to speak for one."""
    first, last = (max(picture) / min(picture) for picture in (_picture(shape, 0), _picture(shape, 2)))
    squarer = 0 if first == 1 < last or 2 * first < last else 2 if last == 1 < first or 2 * last < first else None
    if usual_axis is not None and squarer is None and first != last:
        # A slightly squarer picture along the shortest axis is too little to go by, but enough to doubt the custom.
        leaning = 0 if first < last else 2
        squarer = leaning if shape[leaning] < min(_picture(shape, leaning)) else None
    favoured = {usual_axis, squarer} - {None}
    if shape[0] == 1 or shape[2] == 1:
        favoured = {0 if shape[0] == 1 else 2}
    if len(favoured) == 1:
        return 2 if 2 in favoured else 0
    choices = [f"{stored.origin}:stack=first", f"{stored.origin}:stack=last"]
    raise AmbiguousError(
        f"{stored.origin} could be {shape[0]} {what} of {spoken_shape(shape[1:])}, or {shape[2]} of "
        f"{spoken_shape(shape[:2])}. Choose with '{choices[0]}' or '{choices[1]}'.",
        choices,
    )


def binary_code(values: NDArray[Any]) -> NDArray[Any] | None:
    """Booleans for 0 with 1, 255 or 65535; int8 for -1 and 1, with or without 0; None for grey."""
    if values.dtype == np.bool_:
        return np.ascontiguousarray(values)
    low, high = values.min().item(), values.max().item()
    if low not in (-1, 0, high) or high not in (-1, 0, 1, 255, 65535) or (low == -1 and high > 1):
        return None
    # Counting one level at a time keeps the temporaries at a byte for each cell.
    if sum(np.count_nonzero(values == level) for level in {low, high} - {0}) != np.count_nonzero(values):
        return None
    return np.ascontiguousarray(values, np.int8 if low == -1 else np.bool_)


def _stored_apertures(source: Source, size: tuple[int, int] | None) -> Stored:
    if format_of(source):
        return _run_apertures(source)
    flat = isinstance(source, str | os.PathLike) and re.fullmatch(r"(?i)(.+):flat=(rows|columns)", os.fspath(source))
    stored = read_array(flat[1] if flat else design_apertures(source) or source, APERTURE_NAMES)
    shape = stored.as_saved.shape
    if flat:
        return _unflattened(stored, size or (math.isqrt(shape[-1]),) * 2, "C" if flat[2].lower() == "rows" else "F")
    if (
        stored.path is not None
        and size is not None
        and len(shape) == 2
        and shape != tuple(size)
        and math.prod(size) in shape
    ):
        choices = [f"{stored.origin}:flat=rows", f"{stored.origin}:flat=columns"]
        raise AmbiguousError(
            f"{stored.origin} holds flattened patterns of {spoken_shape(size)}: row after row as from NumPy, or column "
            f"after column as from MATLAB. Choose with '{choices[0]}' or '{choices[1]}'.",
            choices,
        )
    return stored


def _unflattened(stored: Stored, size: tuple[int, int], order: Literal["C", "F"]) -> Stored:
    """Each row of the matrix is a pattern, or each column if only that fits."""
    matrix, cells = stored.as_saved, math.prod(size)
    if matrix.ndim > 2 or cells not in matrix.shape:
        raise LabappError(
            f"{stored.origin} is {spoken_shape(matrix.shape)}, so it holds no flattened patterns of "
            f"{spoken_shape(size)}. Check the size, or save (shot, row, column)."
        )
    rows = matrix if matrix.shape[-1] == cells else matrix.T
    return replace(stored, as_saved=rows.reshape(-1, *size, order=order), stack_axis=0)


def _run_apertures(source: Any) -> Stored:
    from labapp.formats.run import Run

    run = Run(source)
    if run.header.filters:
        raise LabappError(f"{source} was taken through colour filters. Give the folder of its design.")
    check_size((run.aperture_count, *run.fingerprint.size), str(source))
    return Stored(run.apertures(), str(source), run.path, 1.0, 0, False, {})


def _transmittances(stored: Stored, stack: NDArray[Any]) -> NDArray[Any]:
    if (code := binary_code(stack)) is not None:
        return code
    if stack.dtype == np.uint8 and stack.min() == 1 and ((stack == 1) | (stack == 255)).all():
        raise LabappError(f"{stored.origin} holds only 1 and 255, as -1 and 1 become in bytes. Save them as int8.")
    if not np.isfinite(stack).all():
        raise LabappError(f"{stored.origin} holds NaN or infinite values. Replace them, with 0 where no light passes.")
    return np.divide(stack, stored.full_scale, dtype=np.float32, order="C")


def _picture(shape: tuple[int, ...], stack_axis: int) -> tuple[int, ...]:
    return shape[1:] if stack_axis == 0 else shape[:2]
