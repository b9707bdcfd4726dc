"""What holds for every public call: no output replaces an input, and `LabappError` catches each of our errors."""

import inspect
import os
from annotationlib import Format
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, wraps
from typing import Any

from labapp.errors import convert_to_labapp_error
from labapp.formats.inputs import is_in_public_call, protect_inputs
from labapp.formats.output import check_not_input

_OUTPUT_PARAMETERS = ("output", "path", "save", "update")
"""Every other parameter of a public function counts as an input."""
_OTHER_OUTPUT_PARAMETERS = {"collect": ("folder",), "reconstruct_folder": ("output", "folder")}
"""A batch reads only the runs in `folder`, and may write its cubes beside them."""


def wrap_public_function[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Protect the files that the arguments of `function` refer to, and convert its errors to `LabappError`."""
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    output_parameters = _OTHER_OUTPUT_PARAMETERS.get(function.__name__, _OUTPUT_PARAMETERS)

    @wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError:
            return function(*args, **kwargs)  # Raises Python's own message, which names the function.
        # An iterator, such as `Path.glob` returns, can be consumed only once.
        bound.arguments |= {name: list(value) for name, value in bound.arguments.items() if isinstance(value, Iterator)}
        inputs = dict(bound.arguments)
        outputs = [inputs.pop(name, None) for name in output_parameters]
        try:
            with protect_inputs(inputs):
                for output in outputs:
                    # Resuming only appends to a run, which can therefore supply its own apertures.
                    if isinstance(output, str | os.PathLike) and not inputs.get("resume"):
                        check_not_input(output)
                return function(*bound.args, **bound.kwargs)
        except Exception as error:
            convert_to_labapp_error(error)
            raise

    return call


def wrap_public_class[Class: type](cls: Class) -> Class:
    """Convert the errors of the methods and properties of `cls` to `LabappError`, when a user's code calls them."""
    for name, member in list(vars(cls).items()):
        if name.startswith("_") and name != "__exit__":
            continue
        if isinstance(member, cached_property):
            member.func = wrap_public_method(member.func)
        elif isinstance(member, property) and member.fget is not None:
            setattr(cls, name, member.getter(wrap_public_method(member.fget)))
        elif inspect.isfunction(member):
            is_context_manager = inspect.isgeneratorfunction(getattr(member, "__wrapped__", None))
            setattr(cls, name, (_wrap_context_manager if is_context_manager else wrap_public_method)(member))
    return cls


def wrap_public_method[**Parameters, Result](method: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Convert the errors of a method, or of a function that workflows call too, when a user's code calls it."""

    @wraps(method)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        try:
            return method(*args, **kwargs)
        except Exception as error:
            _convert_outside_workflows(error)
            raise
        finally:
            if method.__name__ == "__exit__" and isinstance(args[2], Exception):
                _convert_outside_workflows(args[2])  # The error that leaves the `with` block.

    return call


def _wrap_context_manager(method: Callable[..., Any]) -> Callable[..., Any]:
    @contextmanager
    @wraps(method)
    def enter(*args: Any, **kwargs: Any) -> Iterator[Any]:
        try:
            with method(*args, **kwargs) as value:
                yield value
        except Exception as error:
            _convert_outside_workflows(error)
            raise

    return enter


def _convert_outside_workflows(error: Exception) -> None:
    """Inside a workflow, `except LabappError` must not catch a lost device or a cancellation."""
    if not is_in_public_call():
        convert_to_labapp_error(error)
