"""CRC-32 checksums of the datasets in our HDF5 files. HDF5 itself checks the metadata of these files."""

import json
import math
from collections.abc import Collection, Iterable
from typing import Any

import h5py
import numpy as np
from imagecodecs import zlibng_crc32  # The values of zlib.crc32, seven times as fast.
from numpy.typing import NDArray

from labapp.formats.hdf5 import text_of, write_text
from labapp.formats.output import damaged

_MANIFEST = "checksums"
_FIRST_VERSION_WITH_CHECKSUMS = 2
_MAX_DATASET_BYTES = 2 << 30


def has_checksums(file: h5py.File) -> bool:
    return int(file.attrs["format_version"]) >= _FIRST_VERSION_WITH_CHECKSUMS or _MANIFEST in file


def write_checksums(file: h5py.File, excluded: Collection[str] = ()) -> None:
    """Store the checksum of every dataset that `file` holds so far, except those named in `excluded`."""
    names: list[str] = []
    file.visit(names.append)
    datasets = {name: file[name] for name in names if isinstance(file[name], h5py.Dataset) and name not in excluded}
    checksums = {name: _compute_checksum(dataset) for name, dataset in datasets.items()}
    write_text(file, _MANIFEST, json.dumps(checksums, indent=0))


def verify_checksums(file: h5py.File) -> None:
    """Raise if a dataset differs from what `write_checksums` recorded. A file of format version 1 passes."""
    if not has_checksums(file):
        return
    for name, expected in json.loads(text_of(file, _MANIFEST)).items():
        if file[name].nbytes > _MAX_DATASET_BYTES or _compute_checksum(file[name]) != expected:
            raise damaged(file.filename, f"'{name}' does not match its checksum")


def compute_row_checksums(values: NDArray[Any], seeds: Iterable[int] | None = None) -> NDArray[np.uint32]:
    """The CRC-32 of each `values[index]`, starting from its entry in `seeds` or from 0."""
    rows = np.ascontiguousarray(values).reshape(len(values), math.prod(values.shape[1:])).view(np.uint8)
    checksums = map(zlibng_crc32, rows) if seeds is None else map(zlibng_crc32, rows, seeds, strict=True)
    return np.fromiter(checksums, np.uint32, len(rows))


def _compute_checksum(dataset: h5py.Dataset) -> int:
    if dataset.dtype.hasobject:
        raise TypeError(f"{dataset.name} has a variable length, which HDF5 stores in an unchecked heap.")
    return zlibng_crc32(np.ascontiguousarray(dataset[...]).reshape(-1).view(np.uint8))
