"""Dataclasses of arrays and numbers as HDF5 groups, field by field. The class says what to read, never the file."""

import dataclasses
import types
import typing
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from labapp.formats.output import damaged


def write_record(group: h5py.Group, record: Any) -> None:
    for field in dataclasses.fields(record):
        _write(group, field.name, getattr(record, field.name))


def read_record[Record](group: h5py.Group, kind: type[Record], most_bytes: int) -> Record:
    """Raises `KeyError` if a field is missing. A dataset that would pass `most_bytes` in all is not loaded."""
    left_bytes = most_bytes

    def read(node: Any, hint: Any) -> Any:
        nonlocal left_bytes
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            return hint(**{name: field(node, name, each) for name, each in typing.get_type_hints(hint).items()})
        if typing.get_origin(hint) is tuple:
            return tuple(read(node[str(index)], typing.get_args(hint)[0]) for index in range(len(node)))
        left_bytes -= node.nbytes
        if left_bytes < 0 or node.dtype.kind not in "biuf":
            raise damaged(node.file.filename, f"'{node.name}' is not numbers, or is past {most_bytes >> 30} GiB")
        return hint(node[()]) if hint in (int, float, bool) else np.asarray(node[()])

    def field(parent: h5py.Group, name: str, hint: Any) -> Any:
        if typing.get_origin(hint) in (types.UnionType, typing.Union):
            return read(parent[name], typing.get_args(hint)[0]) if name in parent else None
        return read(parent[name], hint)

    return read(group, kind)


def numbers_in(record: Any) -> Iterator[Any]:
    """Every number and array of a dataclass, and of those inside it."""
    if dataclasses.is_dataclass(record):
        for field in dataclasses.fields(record):
            yield from numbers_in(getattr(record, field.name))
    elif record is not None:
        yield record


def _write(group: h5py.Group, name: str, value: Any) -> None:
    if dataclasses.is_dataclass(value):
        write_record(group.create_group(name), value)
    elif isinstance(value, tuple):
        items = group.create_group(name)
        for index, item in enumerate(value):
            _write(items, str(index), item)
    elif value is not None:
        group[name] = value
