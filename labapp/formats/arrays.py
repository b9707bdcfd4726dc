"""The one reader of arrays, under those of apertures, masks, frames, cubes and spectra.

A source is an array, a file or a folder. `file.mat:name` chooses a variable, `folder:*.png` chooses files, and
`:stack=first` or `:stack=last` says which axis counts the shots or bands.
"""

import math
import os
import pkgutil
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from natsort import natsorted, ns
from numpy.typing import NDArray

from labapp.errors import AmbiguousError, LabappError
from labapp.formats.output import PathLike, check_version
from labapp.formats.variables import (
    UNNAMED,
    Variable,
    Variables,
    candidates,
    check_size,
    checked_sparse,
    choose_variable,
    constant,
    explained,
    load_values,
    spoken_shape,
)

Source = PathLike | NDArray[Any]

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
TIFF_SUFFIXES = (".tif", ".tiff")
TORCH_SUFFIXES = (".pt", ".pth")
# By name, so that reading a .npy file does not wait for the libraries of every other format to load.
_LISTERS = {
    suffix: f"labapp.formats.{lister}"
    for lister, suffixes in {
        "numpy_files:list_npy": [".npy"],
        "numpy_files:list_npz": [".npz"],
        "matlab:list_mat": [".mat"],
        "matlab:list_hdf5": [".h5", ".hdf5"],
        "torch_files:list_torch": TORCH_SUFFIXES,
        "tiff:list_tiff": TIFF_SUFFIXES,
        "pictures:list_picture": [".png", ".bmp"],
        "envi:list_envi": [".hdr", ".img", ".raw", ".bsq", ".bil", ".bip"],
        "numpy_files:list_idx": [".gz"],
        "numeric_tables:list_text": TEXT_SUFFIXES,
    }.items()
    for suffix in suffixes
}
READ_SUFFIXES = tuple(_LISTERS)
CUBE_SUFFIXES = (".npy", ".npz", ".mat", ".tif", ".tiff", ".hdr", ".h5", ".hdf5", *TORCH_SUFFIXES)
"""Of the files that can hold a whole cube, with one for ENVI's pair."""
_LAYER_SUFFIXES = (".png", ".bmp", ".tif", ".tiff", ".npy", ".npz", ".mat", *TORCH_SUFFIXES)
_MAX_NOTE_BYTES = 2**24
_STACK_AXES = {"stack=first": 0, "stack=last": 2}


@dataclass(frozen=True)
class Stored:
    """An array as it was saved, and what its file says about it."""

    as_saved: NDArray[Any]
    """In the file's own memory order, so that a reader which moves the axes copies only once."""
    origin: str
    """The source as the user gave it, for messages."""
    path: Path | None
    full_scale: float
    """The value that stands for 1: the top of the range of 8 and 16 bit integers, and otherwise 1."""
    stack_axis: int | None
    colour: bool
    beside: Variables = field(repr=False)

    @cached_property
    def values(self) -> NDArray[Any]:
        return np.ascontiguousarray(self.as_saved)

    def note(self, name: str) -> str:
        """A short text or a single value stored beside the array, or ""."""
        variable = self.beside.get(name)
        if variable is None or variable.dtype.kind not in "biufU" or (variable.numeric and variable.long_axes):
            return ""
        if math.prod(variable.shape) * max(variable.dtype.itemsize, 4) > _MAX_NOTE_BYTES:
            return ""
        return "".join(map(str, self.load(name).ravel().tolist()))

    def is_ours(self, format_name: str, newest_version: int) -> bool:
        """Whether the file is of that format of ours. A version that is too new is refused."""
        if self.note("format") != format_name:
            return False
        with explained(self.origin):
            check_version(self.origin, int(float(self.note("format_version") or 0)), newest_version)
        return True

    def load(self, name: str) -> NDArray[Any]:
        check_size(self.beside[name].shape, self.origin)
        with explained(self.origin):
            return np.asarray(self.beside[name].load())


def read_array(source: Source, usual_names: Sequence[str] = (), axes: int = 2) -> Stored:
    """Read one dense array.

    Among several variables, it takes the only one with at least `axes` axes, or the only one of `usual_names`.
    """
    path, name, stack_axis = split_source(source) if isinstance(source, str | os.PathLike) else (None, None, None)
    origin = "The array" if path is None else str(source)
    if path is None:
        variables = {UNNAMED: constant(source)}
    elif path.is_dir():
        variables, name = list_folder(path, name, usual_names), None
    else:
        variables = list_variables(path)
    variable = variables[choose_variable(variables, name, str(path or origin), usual_names, axes)]
    if stack_axis is not None:
        variable = replace(variable, stack_axis=stack_axis, colour=False)
    values, colour = load_values(variable, origin)
    full_scale = variable.full_scale or {"u1": 255.0, "u2": 65535.0}.get(variable.dtype.str[1:], 1.0)
    return Stored(values, origin, path, full_scale, variable.stack_axis, colour, variables)


def read_matrix(source: PathLike) -> Any:
    """Read a matrix, sparse or dense in the file, as a `scipy.sparse.csr_array`."""
    from scipy.sparse import csr_array

    path, name, _ = split_source(source)
    variables = list_variables(path)
    variable = variables[choose_variable(variables, name, str(path), ["h"])]
    check_size((max(variable.shape),) if variable.sparse else variable.shape, str(source))
    with explained(str(source)):
        return csr_array(checked_sparse(variable.load()))


def is_sparse(source: PathLike) -> bool:
    """Whether `source` chooses a sparse matrix, or holds no other."""
    path, name, _ = split_source(source)
    variables = {} if path.is_dir() or holds_text(path) else list_variables(path)
    found = [variables.get(each) for each in ([name] if name else candidates(variables))]
    return len(found) == 1 and found[0] is not None and found[0].sparse


def split_source(source: PathLike) -> tuple[Path, str | None, int | None]:
    """The existing path, the variable's name and the stack axis in `path[:name][:stack=first|last]`."""
    text, name, stack_axis = os.fspath(source), None, None
    # A colon may also belong to the path, as a drive's does, so a path that exists is taken whole.
    while not os.path.exists(os.path.expanduser(text)):  # noqa: PTH110, PTH111 (pathlib raises for odd names)
        text, _, choice = text.rpartition(":")
        if choice.lower() in _STACK_AXES and text:
            stack_axis = _STACK_AXES[choice.lower()]
        elif name is None and text and not os.path.splitdrive(f"{text}:")[0].endswith(f"{text}:"):
            name = choice or None
        else:
            raise LabappError(f"{source} does not exist. Check the name and the folder.")
    return Path(text).expanduser(), name, stack_axis


def list_variables(path: Path) -> Variables:
    """The variables of a file, from its headers alone where the format has any."""
    if (suffix := format_suffix(path)) is None:
        raise LabappError(f"{path} is of no kind that labapp reads. Use .npy, .npz, .mat, .pt, TIFF, PNG, ENVI or CSV.")
    lister = pkgutil.resolve_name(_LISTERS[suffix])
    with explained(str(path)):
        return lister(path)


def format_suffix(path: Path) -> str | None:
    """The suffix that stands for the file's format, or None if that is none of the array formats."""
    if path.name.lower().endswith(("-ubyte", "_ubyte", ".ubyte")):
        return ".gz"
    suffix = path.suffix.lower()
    if suffix in _LISTERS:
        return suffix
    if any(path.with_name(base + header).exists() for base in (path.stem, path.name) for header in (".hdr", ".HDR")):
        from labapp.formats.envi import is_data_file

        if is_data_file(path):
            return ".img"
    return ".txt" if suffix in (".dat", ".asc") else None


def holds_text(path: Path) -> bool:
    """Spectrometers' programs have suffixes of their own, so any file that is of no other format counts."""
    return not path.is_dir() and format_suffix(path) in (None, *TEXT_SUFFIXES)


def files_in(folder: Path, suffixes: Collection[str] | None = None) -> list[Path]:
    """In natural order, without hidden files. `suffixes` are in lower case."""
    paths = (path for path in folder.iterdir() if suffixes is None or path.suffix.lower() in suffixes)
    shown = (path for path in paths if not path.name.startswith(".") and path.is_file())
    return natsorted(shown, key=lambda path: (path.stem, path.suffix), alg=ns.IGNORECASE)


def list_folder(folder: Path, choice: str | None, usual_names: Sequence[str] = ()) -> Variables:
    """A folder as one stack. `choice` is a pattern such as `*.png`, or the variable to take from each file."""
    pattern, name = split_directory_choice(choice)
    paths = list_stack_files(folder, pattern)
    if _is_tiff_set(paths):
        variables = list_variables(paths[0])
        return {UNNAMED: variables[choose_variable(variables, name, str(folder))]}

    def layer(path: Path) -> Variable:
        variables = list_variables(path)
        variable = variables[choose_variable(variables, name, str(folder), usual_names)]
        if variable.long_axes > 2 + variable.colour:
            raise LabappError(f"{path} is a whole stack or cube. Give that file, or a folder of single pictures.")
        return variable

    first = layer(paths[0])
    size = _picture_size(first.shape[:-1] if first.colour else first.shape)

    def load() -> NDArray[Any]:
        stack = np.empty((len(paths), *size), first.dtype.newbyteorder("="))
        for index, path in enumerate(paths):
            variable = layer(path)
            values, colour = load_values(variable, str(path))
            if colour or _picture_size(values.shape) != size or variable.dtype.name != first.dtype.name:
                raise LabappError(
                    f"{path} ({spoken_shape(values.shape)} {variable.dtype.name}) does not fit a stack of grey "
                    f"{spoken_shape(size)} {first.dtype.name}. Move it away, or choose files as '{folder}:*.png'."
                )
            stack[index] = values.reshape(size)
        return stack

    stack = replace(first, shape=(len(paths), *size), load=load, sparse=False, stack_axis=0, colour=False)
    named = [re.search(r"(\d+(?:[.,]\d+)?)[ _-]?nm", path.stem, re.IGNORECASE) for path in paths]
    wavelengths_nm = [float(match[1].replace(",", ".")) for match in named if match]
    is_of_bands = len(set(wavelengths_nm)) == len(paths)
    return {UNNAMED: stack} | ({"wavelengths": constant(wavelengths_nm)} if is_of_bands else {})


def split_directory_choice(choice: str | None) -> tuple[str, str | None]:
    """The glob pattern and the variable name that the `choice` in `directory:choice` selects."""
    return (choice, None) if choice and re.search(r"[*?.]", choice) else ("*", choice)


def list_stack_files(folder: Path, pattern: str) -> list[Path]:
    """The files that match `pattern` and form the stack, in natural order."""
    for suffixes in (_LAYER_SUFFIXES, TEXT_SUFFIXES):
        # Scenes of the CAVE database come with a colour preview beside their bands.
        paths = [path for path in files_in(folder, suffixes) if not path.stem.endswith("_RGB")]
        paths = [path for path in paths if fnmatchcase(path.name.lower(), pattern.lower())]
        if len({path.stem for path in paths}) < len(paths):
            choices = sorted({f"{folder}:*{path.suffix.lower()}" for path in paths})
            listed = " or ".join(f"'{choice}'" for choice in choices)
            raise AmbiguousError(f"{folder} holds the same names in several formats. Choose {listed}.", choices)
        if paths:
            return paths
    wanted = "" if pattern == "*" else f" named {pattern}"
    raise LabappError(f"{folder} holds no pictures or array files{wanted}. Give the folder that has them.")


def _is_tiff_set(paths: list[Path]) -> bool:
    """Whether `paths` are the files of one OME or Micro-Manager acquisition, which any one of them opens in full."""
    if paths[0].suffix.lower() not in TIFF_SUFFIXES:
        return False
    from labapp.formats.tiff import list_member_names

    with explained(str(paths[0])):
        return list_member_names(paths[0]) == {path.name for path in paths}


def _picture_size(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape if len(shape) <= 2 else tuple(length for length in shape if length > 1)
