"""The name and version that each of our HDF5 files carries, and a clear message for whatever goes wrong with one."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import h5py
import numpy as np

from labapp.errors import LabappError
from labapp.formats.hdf5_probe import is_metadata_damaged
from labapp.formats.output import PathLike, check_version, damaged, reason, unwritable, written_aside

RUN = "labapp-run"
CALIBRATION = "labapp-calibration"
HDF5_SUFFIXES = (".h5", ".hdf5")

_MOST_TEXT_BYTES = 64 << 20
_STAMP = "labapp_format"
"""A fixed-length copy of the attribute `format`. HDF5 keeps variable-length strings in a heap that has no checksum."""
_CHECKSUMMED_START = re.compile(rb"\x89HDF\r\n\x1a\n\x02.{39}OHDR.{0,4096}?" + _STAMP.encode(), re.DOTALL)
"""A version 2 superblock, a version 2 root object header and our stamp: HDF5 verifies all the metadata that we read."""
_START_BYTES = 64 << 10
_READ_ERRORS = (LookupError, ValueError, TypeError, AttributeError, OverflowError, OSError, RuntimeError)


class InUseError(LabappError):
    """Another program has the file open."""


@contextmanager
def new_stamped(path: PathLike, name: str, version: int, overwrite: bool = False) -> Iterator[h5py.File]:
    """A file of the format `name`, which appears at `path` once the block has ended well."""
    with written_aside(path, overwrite, is_result=name != RUN) as temporary:
        try:
            with h5py.File(h5py.h5f.create(os.fsencode(temporary), fapl=_unbuffered(h5py.h5f.LIBVER_V18))) as file:
                file.attrs.update({_STAMP: np.bytes_(name), "format": name, "format_version": version})
                yield file
        except RuntimeError as error:
            # What HDF5 fails to write on closing comes as this, with the system's number in its text.
            if number := re.search(r"errno = (\d+)", str(error)):
                raise OSError(int(number[1]), str(error)) from error
            raise


@contextmanager
def open_stamped(path: PathLike, name: str, version: int) -> Iterator[h5py.File]:
    """A file of the format `name`, written as `version` or earlier. What the block cannot read of it is damage."""
    with open_hdf5(path, expected=f"a {_spoken(name)} file") as file, _damage_named(path):
        found = stamped_name(file)
        if found != name:
            kind = f"a {_spoken(found)} file" if found else "another program's HDF5 file"
            raise LabappError(f"{path} is {kind}. Give a {_spoken(name)} file here.")
        check_version(path, int(file.attrs.get("format_version", 0)), version)
        yield file


def stamped_name(file: h5py.File) -> str | None:
    """The name of the file's format, or None if it is not one of ours."""
    if _STAMP in file.attrs:
        return file.attrs[_STAMP].decode()
    name = file.attrs.get("format")
    name = name if isinstance(name, str) and name.startswith("labapp-") else None
    if name not in (RUN, CALIBRATION) and "header" in file and ("bench_file" in file or "held_out_error" in file):
        raise damaged(file.filename, "its attribute 'format' is unreadable")
    return name


def write_text(file: h5py.File, name: str, text: str) -> None:
    """Store `text` as a UTF-8 string of fixed length."""
    encoded = text.encode()
    file[name] = np.array(encoded, h5py.string_dtype("utf-8", max(1, len(encoded))))


def text_of(file: h5py.File, name: str) -> str:
    dataset = file[name]
    if dataset.shape != () or dataset.dtype.itemsize > _MOST_TEXT_BYTES:
        raise damaged(file.filename, f"'{name}' is no text")
    return dataset.asstr()[()]


def format_of(source: object) -> str | None:
    """The name of the format, if `source` is the path of one of our HDF5 files."""
    if not isinstance(source, str | os.PathLike) or not Path(source).is_file() or not is_hdf5(Path(source)):
        return None
    with open_hdf5(source) as file, _damage_named(source):
        return stamped_name(file)


def is_hdf5(path: Path) -> bool:
    """Whether the file is named as HDF5, or is HDF5 under any name."""
    return path.suffix.lower() in HDF5_SUFFIXES or h5py.is_hdf5(path)


def open_hdf5(path: PathLike, mode: Literal["r", "r+"] = "r", expected: str = "an HDF5 file") -> h5py.File:
    """Open anybody's HDF5 file, unless its metadata is so damaged that reading it could hang or crash."""
    if not Path(path).is_file():
        problem = f"is a folder, not {expected}" if Path(path).is_dir() else "does not exist"
        raise LabappError(f"{path} {problem}. Check the name.")
    try:
        _check_metadata(Path(path))
        if mode == "r":
            return h5py.File(path)
        return h5py.File(h5py.h5f.open(os.fsencode(path), h5py.h5f.ACC_RDWR, _unbuffered()))
    except OSError as error:
        # HDF5 tells these cases apart only in its wording.
        if error.errno == errno.EAGAIN or "lock file" in str(error) or "already open" in str(error):
            message = f"{path} is in use. Wait for the capture or the program that has it open, or close that."
            raise InUseError(message) from error
        if error.errno and mode == "r+":
            raise unwritable(path, error) from error
        if error.errno:
            message = f"Cannot open {path}: {reason(error)}. Check its permissions, or work on a copy."
        elif "signature not found" in str(error):
            message = f"{path} is damaged, or is not {expected}: its contents are not HDF5. Check the name."
        else:
            message = f"{path} is cut short or damaged. Copy it again from where it was made."
        raise LabappError(message) from error
    except _READ_ERRORS as error:
        raise damaged(path) from error


def _check_metadata(path: Path) -> None:
    try:
        with path.open("rb") as file:
            first_bytes = file.read(_START_BYTES)
    except OSError:
        return  # HDF5 reports the cause. On Windows, its lock on a run that is being captured is one.
    if not _CHECKSUMMED_START.match(first_bytes) and is_metadata_damaged(path, first_bytes):
        raise damaged(path, "its HDF5 metadata cannot be read")


def _unbuffered(oldest_format: int = h5py.h5f.LIBVER_EARLIEST) -> h5py.h5p.PropFAID:
    """HDF5 crashes after closing a file whose buffered writes a full disk has refused.

    The format of HDF5 1.8 has checksums on its metadata. Later ones refuse to open a file whose writer was killed.
    """
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_sieve_buf_size(0)
    access.set_libver_bounds(oldest_format, h5py.h5f.LIBVER_V18)
    return access


@contextmanager
def _damage_named(path: PathLike) -> Iterator[None]:
    try:
        yield
    except _READ_ERRORS as error:
        raise damaged(path) from error


def _spoken(name: str) -> str:
    return name.replace("-", " ")
