"""MATLAB files, v4 to v7.3, with their axes as MATLAB shows them, and other programs' plain HDF5 files."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
import scipy.sparse

from labapp.errors import LabappError
from labapp.formats.hdf5 import open_hdf5, stamped_name
from labapp.formats.variables import Variable, Variables, check_whole

V5_LIMIT_BYTES = 2**31 - 2**16
"""MATLAB reads no larger variable from a v5 file."""

_DTYPES = {"double": "f8", "single": "f4", "logical": "?", "char": "U", "sparse": "f8"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def list_mat(path: Path) -> Variables:
    if h5py.is_hdf5(path):
        return list_hdf5(path)
    listed = _whos(path)
    _check_last_variable(path)
    return {
        name: Variable(shape, np.dtype(_DTYPES.get(kind, "O")), partial(_load_v5, path, name), sparse=kind == "sparse")
        for name, shape, kind in listed
        if not name.startswith("__")
    }


def list_hdf5(path: Path) -> Variables:
    variables = {}

    def add(name: str, node: h5py.Dataset | h5py.Group) -> None:
        load = partial(_load_hdf5, path, name)
        if name.startswith("#") or "MATLAB_sparse" in node.parent.attrs or "MATLAB_empty" in node.attrs:
            return
        if "MATLAB_sparse" in node.attrs:
            variables[name] = Variable(_sparse_shape(node), np.dtype(np.float64), load, sparse=True)
        elif isinstance(node, h5py.Dataset) and node.shape is not None:
            kind = _matlab_class(node)
            if kind is None:
                variables[name] = Variable(node.shape, node.dtype, load)
            else:
                variables[name] = Variable(node.shape[::-1], np.dtype(_DTYPES.get(kind, "O")), load)

    with open_hdf5(path) as file:
        if ours := stamped_name(file):
            raise LabappError(f"{path} is a {ours} file, not a file of arrays. 'labapp info' says what it holds.")
        file.visititems(add)
    return variables


def save_mat(path: Path, variables: Mapping[str, Any]) -> None:
    """Write v5, which everything reads, unless an array is too large for it."""
    if any(getattr(value, "nbytes", 0) > V5_LIMIT_BYTES for value in variables.values()):
        import hdf5storage

        hdf5storage.savemat(str(path), dict(variables), store_python_metadata=False)
    else:
        scipy.io.savemat(path, variables)


def _whos(path: Path) -> list[tuple[str, tuple[int, ...], str]]:
    with path.open("rb") as file:
        with suppress(TypeError):
            return scipy.io.whosmat(file)
        # SciPy cannot list a MATLAB object (a string, a table), which must not hide the arrays beside it.
        found = []
        for _, single in scipy.io.matlab.varmats_from_mat(file):
            with suppress(TypeError):
                found += scipy.io.whosmat(single)
        return found


def _check_last_variable(path: Path) -> None:
    """Each variable of a v5 file starts with its length, so a file that was cut short ends before its last."""
    with path.open("rb") as file:
        if (mark := file.read(128)[126:]) in (b"IM", b"MI"):
            while tag := file.read(8):
                file.seek(int.from_bytes(tag[4:], "little" if mark == b"IM" else "big"), os.SEEK_CUR)
            check_whole(file.tell(), path.stat().st_size)


def _load_v5(path: Path, name: str) -> Any:
    with path.open("rb") as file:
        return scipy.io.loadmat(file, variable_names=[name], spmatrix=False)[name]


def _load_hdf5(path: Path, name: str) -> Any:
    with open_hdf5(path) as file:
        node = file[name]
        if "MATLAB_sparse" in node.attrs:
            entries = (node.get("data", np.empty(0))[()], node.get("ir", np.empty(0, int))[()], node["jc"][()])
            return scipy.sparse.csc_array(entries, shape=_sparse_shape(node))
        values, kind = np.asarray(node[()]), _matlab_class(node)
    if kind == "char":
        return np.array(values.astype("<u2").tobytes().decode("utf-16-le"))
    return values if kind is None else values.T  # MATLAB stores its first axis fastest.


def _matlab_class(node: h5py.Dataset) -> str | None:
    return str(np.asarray(node.attrs["MATLAB_class"], str)) if "MATLAB_class" in node.attrs else None


def _sparse_shape(node: h5py.Group) -> tuple[int, int]:
    return int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1
