"""What every array format boils down to: named variables whose shape is known before their values are loaded."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labapp.errors import AmbiguousError, LabappError
from labapp.formats.output import reason

MAX_VALUES = 2**31
"""8 GiB as float32: seven times a cube of 1388 x 1038 x 200, eight times a full Hadamard set of 128 x 128."""

UNNAMED = "data"
"""The variable's name in formats that hold just one."""


@dataclass(frozen=True)
class Variable:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    """As its author declared it. MATLAB stores doubles that are small whole numbers as bytes, and so they load."""
    load: Callable[[], Any]
    sparse: bool = False
    stack_axis: int | None = None
    """The axis of the pages or bands, where the format itself tells."""
    colour: bool = False
    """Whether the last axis is red, green and blue, or else grey, and then perhaps opacity."""
    full_scale: float | None = None
    """The value that stands for 1, where the file states one."""

    @property
    def numeric(self) -> bool:
        return self.dtype.kind in "biuf"

    @property
    def long_axes(self) -> int:
        return sum(length > 1 for length in self.shape)


Variables = dict[str, Variable]


def constant(value: Any) -> Variable:
    """A variable for a value that is already in memory."""
    array = convert_to_array(value)
    return Variable(array.shape, array.dtype, lambda: array)


def convert_to_array(value: Any) -> NDArray[Any]:
    """Like `numpy.asarray`, but also for tensors on any device, with gradients or in a list. Does not import torch."""
    if (torch := sys.modules.get("torch")) is None:
        return np.asarray(value)
    if isinstance(value, list | tuple) and any(isinstance(item, torch.Tensor) for item in value):
        return np.asarray([convert_to_array(item) for item in value])
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    if value.is_floating_point() and value.dtype != torch.float64:
        value = value.float()  # NumPy has no bfloat16 or float8.
    return value.detach().to_dense().numpy(force=True)


def candidates(variables: Variables, axes: int = 2) -> list[str]:
    """The numeric variables with at least `axes` axes longer than 1, or failing that with as many as any has."""
    long_axes = {name: each.long_axes for name, each in variables.items() if each.numeric and all(each.shape)}
    needed = min(axes, max(long_axes.values(), default=0))
    return [name for name, count in long_axes.items() if count >= needed]


def choose_variable(
    variables: Variables, name: str | None, origin: str, usual_names: Sequence[str] = (), axes: int = 2
) -> str:
    """`name`, or else the only variable of `usual_names`, or the only one with at least `axes` axes."""
    usable, found = candidates(variables, 0), candidates(variables, axes)
    if name in usable:
        return name
    remedy = "Save a plain array, not objects, cells or structs."
    if not usable:
        raise LabappError(f"{origin} holds no array of real numbers. {remedy}")
    usual = [key for key in usable if key.lower() in usual_names and len(variables[key].shape) >= axes]
    for key, variable in variables.items():
        if variable.dtype.kind == "O" and (key == name if name else key.lower() in usual_names and not usual):
            raise LabappError(f"In {origin}, '{key}' is no array of numbers. {remedy}")
    if name is None and len(usual or found) == 1:
        return (usual or found)[0]
    listed = ", ".join(f"{key} ({spoken_shape(variables[key].shape)})" for key in (usable if name else found))
    problem = f"has no array '{name}', only" if name else "holds several arrays:"
    choices = [f"{origin}:{key}" for key in found]
    raise AmbiguousError(f"{origin} {problem} {listed}. Choose one as '{choices[0]}'.", choices)


def load_values(variable: Variable, origin: str) -> tuple[NDArray[Any], bool]:
    """The dense values, and whether they are in colour. A grey, opaque picture that was saved as colour is grey."""
    if variable.sparse and math.prod(variable.shape) > MAX_VALUES:
        raise LabappError(
            f"{origin} is a sparse matrix of {spoken_shape(variable.shape)}, past the limit of {MAX_VALUES:,} values "
            "for a picture or a stack. If it is a sensing matrix, give the mask that it was made from."
        )
    check_size(variable.shape, origin)
    with explained(origin):
        values = variable.load()
        values = checked_sparse(values).toarray() if hasattr(values, "toarray") else values
        check_whole(1, values.size)
    if values.dtype.kind not in "biuf":
        raise LabappError(f"{origin} holds complex numbers. Save their real part or their magnitude.")
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    if not variable.colour:
        return values, False
    if values.shape[-1] in (2, 4):
        # A mask may be drawn in its transparency alone, which must not pass for black.
        if values[..., -1].min() != values[..., -1].max():
            return values, True
        values = values[..., :-1]
    return (values[..., 0], False) if (values == values[..., :1]).all() else (values, True)


def checked_sparse(matrix: Any) -> Any:
    """Within `explained`. SciPy follows a damaged file's indices out of its memory."""
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    return matrix


@contextmanager
def explained(origin: str) -> Iterator[None]:
    """Each library fails on a broken file in many ways of its own, and to the user they all mean the same."""
    try:
        yield
    except LabappError:
        raise
    except MemoryError as error:
        raise LabappError(f"There is not enough memory to read {origin}. Close other programs, or crop it.") from error
    except PermissionError as error:
        raise LabappError(f"Cannot read {origin}: {reason(error)}. Close what has it open, or copy it.") from error
    except Exception as error:
        raise LabappError(
            f"{origin} is cut short, damaged, or not what its suffix says. Copy or save it again."
        ) from error


def check_whole(needed_bytes: int, present_bytes: int) -> None:
    """Within `explained`. Libraries allocate what a header announces before they notice that it is not there."""
    if needed_bytes > present_bytes:
        raise EOFError(f"{needed_bytes} bytes are announced, and {present_bytes} present")


def check_size(shape: tuple[int, ...], origin: str) -> None:
    if math.prod(shape) > MAX_VALUES:
        raise LabappError(
            f"{origin} is {spoken_shape(shape)}, past the limit of {MAX_VALUES:,} values. Crop it, or split it up."
        )


def spoken_shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape)) or "a single value"
