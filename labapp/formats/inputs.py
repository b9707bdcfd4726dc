"""The input files of the public call in progress, which `labapp.formats.output` never replaces."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from labapp.errors import LabappError

_PATH_ATTRIBUTES = ("path", "sources", "config", "cubes")
"""Where objects of labapp (`Run`, `Calibration`, `Cube`, `Bench`, `Comparison` and others) name their files."""
_RECURSIVE_PARAMETERS = ("data", "folder", "runs")
"""Parameters whose directory is read with its subdirectories. Any other directory is one stack of images."""
_ENVI_SUFFIXES = (".hdr", ".img", ".raw", ".bsq", ".bil", ".bip")

type _FileKey = str | tuple[int, int]


@dataclass
class _Inputs:
    arguments: dict[str, object]
    files: dict[_FileKey, Path] | None = None
    """Listed on first use: only an output that already exists can be an input."""


_current_inputs: ContextVar[_Inputs | None] = ContextVar("current_inputs", default=None)


@contextmanager
def protect_inputs(arguments: Mapping[str, object]) -> Iterator[None]:
    """Within the block, every file that `arguments` refer to, by parameter name, is an input."""
    token = _current_inputs.set(_Inputs(dict(arguments)))
    try:
        yield
    finally:
        _current_inputs.reset(token)


def add_inputs(**arguments: object) -> None:
    """Protect files that are named inside another input, such as the starting decoder of a recipe."""
    if (inputs := _current_inputs.get()) is not None:
        inputs.arguments |= arguments
        inputs.files = None


def is_in_public_call() -> bool:
    return _current_inputs.get() is not None


def find_input(path: str | os.PathLike[str]) -> Path | None:
    """Return the input that is the same file as `path`, through any link or spelling, or None."""
    inputs, keys = _current_inputs.get(), _get_file_keys(path)
    if inputs is None or not keys:
        return None
    if inputs.files is None:
        files = [file for name, value in inputs.arguments.items() for file in _list_argument_files(name, value)]
        inputs.files = {key: file for file in files for key in _get_file_keys(file)}
    return next((inputs.files[key] for key in keys if key in inputs.files), None)


def _get_file_keys(path: str | os.PathLike[str]) -> list[_FileKey]:
    """The resolved path, and the inode where the file system has one. Empty if `path` does not exist."""
    try:
        resolved = os.path.realpath(path)
        status = Path(resolved).stat()
    except OSError, ValueError:
        return []
    return [os.path.normcase(resolved), *([(status.st_dev, status.st_ino)] if status.st_ino else [])]


def _list_argument_files(parameter: str, value: object) -> Iterator[Path]:
    if isinstance(value, str | os.PathLike):
        # A string that is no readable source is an option's value, or is rejected by its reader.
        with suppress(LabappError, OSError):
            yield from _list_source_files(parameter, os.fspath(value))
    elif isinstance(value, Mapping | list | tuple | set | frozenset):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _list_argument_files(parameter, item)
    elif type(value).__module__.startswith("labapp."):
        for name in _PATH_ATTRIBUTES:
            yield from _list_argument_files(parameter, getattr(value, name, None))


def _list_source_files(parameter: str, source: str) -> Iterator[Path]:
    # These modules import `labapp.formats.output`, which imports this one, and they load numpy.
    from labapp.formats import arrays, decoder, frames_folder
    from labapp.formats.design_folder import DesignFolder

    if parameter == "decoder":
        yield decoder.decoder_path(decoder.SHIPPED if source == "auto" else source)
    path, choice, _ = arrays.split_source(source)
    if not path.is_dir():
        yield from _list_file_parts(path)
        if parameter == "folder" and frames_folder.find_table(path):
            yield from _list_data_files(path.parent)
        return
    if (design := DesignFolder(path)).is_one():
        yield from (*design.list_results(), design.recipe)
    if parameter in _RECURSIVE_PARAMETERS:
        yield from _list_data_files(path)
    elif choice or not design.is_one():
        yield from arrays.list_stack_files(path, arrays.split_directory_choice(choice)[0])


def _list_file_parts(path: Path) -> Iterator[Path]:
    """`path`, with the other half of an ENVI pair or the other files of an OME or Micro-Manager set."""
    from labapp.formats.arrays import TIFF_SUFFIXES, format_suffix
    from labapp.formats.variables import explained

    yield path
    if (suffix := format_suffix(path)) in TIFF_SUFFIXES:
        from labapp.formats.tiff import list_member_names

        with explained(str(path)):
            yield from map(path.with_name, list_member_names(path))
    elif suffix in _ENVI_SUFFIXES:
        names = {path.name.lower(), path.stem.lower()}
        for sibling in path.parent.iterdir():
            is_namesake = not names.isdisjoint({sibling.name.lower(), sibling.stem.lower()})
            if is_namesake and format_suffix(sibling) in (_ENVI_SUFFIXES if suffix == ".hdr" else (".hdr",)):
                yield sibling


def _list_data_files(directory: Path) -> Iterator[Path]:
    """Runs and array files at any depth. A calibration is read only when it is named, so it can be replaced there."""
    from labapp.formats.arrays import format_suffix
    from labapp.formats.hdf5 import CALIBRATION, HDF5_SUFFIXES, format_of

    for path in directory.rglob("[!.]*"):
        with suppress(LabappError):
            if path.suffix.lower() in HDF5_SUFFIXES and format_of(path) == CALIBRATION:
                continue
        if path.is_file() and format_suffix(path):
            yield path
