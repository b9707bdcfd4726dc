"""PyTorch's `.pt` and `.pth` files: a tensor, or a container of tensors such as a state dict. No code is run."""

import pickle
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from labapp.errors import LabappError
from labapp.formats.variables import UNNAMED, Variable, Variables, constant, convert_to_array


def list_torch(path: Path) -> Variables:
    """The entries of nested containers are named by their keys, joined with slashes as in HDF5."""
    return {name: _make_variable(path, name, value) for name, value in _read_entries(path).items()}


def _make_variable(path: Path, name: str, value: Any) -> Variable:
    if not isinstance(value, torch.Tensor):
        return constant(value)
    dtype = np.dtype(object) if value.is_quantized else convert_to_array(torch.empty(0, dtype=value.dtype)).dtype
    return Variable(tuple(value.shape), dtype, partial(_load_tensor, path, name))


def _load_tensor(path: Path, name: str) -> NDArray[Any]:
    return convert_to_array(_read_entries(path)[name]).copy()  # The copy releases the memory-mapped file.


def _read_entries(path: Path) -> dict[str, Any]:
    try:
        with torch.sparse.check_sparse_tensor_invariants():
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        raise LabappError(
            f"{path} is damaged, or holds Python objects, such as a whole module, which cannot be loaded without "
            "running code. Save a tensor or a state_dict()."
        ) from error
    return _flatten_entries(content, "")


def _flatten_entries(value: Any, name: str) -> dict[str, Any]:
    if isinstance(value, list | tuple) and not all(isinstance(item, int | float) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, Mapping):
        return {name or UNNAMED: value}
    entries: dict[str, Any] = {}
    for key, item in value.items():
        entries |= _flatten_entries(item, f"{name}/{key}" if name else str(key))
    return entries
