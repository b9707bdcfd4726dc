"""NumPy's `.npy` and `.npz`, SciPy's sparse `.npz`, and the IDX files of MNIST. Nothing is ever unpickled."""

import gzip
import math
import zipfile
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from labapp.formats.variables import UNNAMED, Variable, Variables, check_size, check_whole

_MOST_DEFLATION = 1032


def list_npy(path: Path) -> Variables:
    with path.open("rb") as file:
        return {
            UNNAMED: Variable(*_header(file, path, path.stat().st_size), partial(np.load, path, allow_pickle=False))
        }


def list_npz(path: Path) -> Variables:
    variables = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if (name := member.filename).endswith(".npy"):
                with archive.open(member) as file:
                    header = _header(file, path, member.file_size)
                variables[name.removesuffix(".npy")] = Variable(*header, partial(_member, path, name))
    if {"format", "shape", "data"} <= variables.keys() and variables.keys() & {"indptr", "row", "coords", "offsets"}:
        from scipy.sparse import load_npz

        shape = tuple(variables["shape"].load().tolist())
        return {UNNAMED: Variable(shape, variables["data"].dtype, partial(load_npz, path), sparse=True)}
    return variables


def list_idx(path: Path) -> Variables:
    opened: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opened(path, "rb") as file:
        if file.read(3) != b"\x00\x00\x08":
            raise ValueError("not an IDX file of bytes")
        shape = tuple(np.frombuffer(file.read(4 * file.read(1)[0]), ">u4").tolist())
    check_size(shape, str(path))
    check_whole(math.prod(shape), path.stat().st_size * (1 if opened is open else _MOST_DEFLATION))

    def load() -> NDArray[np.uint8]:
        with opened(path, "rb") as file:
            file.seek(4 + 4 * len(shape))
            return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape).copy()

    return {UNNAMED: Variable(shape, np.dtype(np.uint8), load)}


def _header(file: IO[bytes], path: Path, size_bytes: int) -> tuple[tuple[int, ...], np.dtype[Any]]:
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read(file)
    if not dtype.hasobject:
        check_size(shape, str(path))
        check_whole(file.tell() + math.prod(shape) * dtype.itemsize, size_bytes)
    return shape, dtype


def _member(path: Path, member: str) -> NDArray[Any]:
    with zipfile.ZipFile(path) as archive, archive.open(member) as file:
        return npy.read_array(file, allow_pickle=False)
