"""The child process of `hdf5_probe`: it reads the metadata of HDF5 files, and exits if one of them is damaged.

It is run as a script and imports nothing of labapp. Each input line is a path as JSON, and gets one line in reply.
"""

import faulthandler
import json
import math
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import h5py

TIMEOUT_S = 3.0
"""For one group or dataset, whose metadata takes about a millisecond."""
_TIMEOUT_PER_CHUNK_S = 2e-4
_MIN_CHUNK_BYTES = 32
_MAX_SAMPLE_BYTES = 16 << 20


def read_metadata(path: str) -> str:
    """Return "intact", or "unopened" if HDF5 reports why it cannot open the file. Damage raises, crashes or hangs."""
    _restart_watchdog()
    try:
        file = h5py.File(path)
    except OSError:
        return "unopened"
    visited, file_bytes = set[int](), Path(path).stat().st_size

    def read_node(_name: str, node: h5py.Group | h5py.Dataset) -> None:
        if hash(node.id) in visited:
            raise RecursionError("the groups form a cycle")
        visited.add(hash(node.id))
        _restart_watchdog()
        for name in node.attrs:
            with suppress(OSError, TypeError):  # A type that h5py cannot convert is no damage.
                node.attrs[name]
        if isinstance(node, h5py.Dataset) and node.size and not (node.is_virtual or node.external):
            with suppress(OSError, TypeError):  # Nor is a compression filter that is not installed.
                _read_sample(node, file_bytes)

    with file:
        read_node("/", file["/"])
        file.visititems(read_node)
    return "intact"


def _read_sample(dataset: h5py.Dataset, file_bytes: int) -> None:
    """Traverse the chunk index, and convert one element."""
    chunk_size = math.prod(dataset.chunks or ())
    if dataset.chunks:
        _restart_watchdog(_TIMEOUT_PER_CHUNK_S * min(dataset.size / chunk_size, file_bytes / _MIN_CHUNK_BYTES))
        dataset.id.get_num_chunks()
    if chunk_size * dataset.dtype.itemsize <= _MAX_SAMPLE_BYTES:
        dataset[(0,) * dataset.ndim]


def _restart_watchdog(extra_s: float = 0.0) -> None:
    # faulthandler's thread needs no GIL, which h5py holds while HDF5 loops.
    faulthandler.dump_traceback_later(TIMEOUT_S + extra_s, exit=True)


def serve_requests() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    print("ready", flush=True)
    for line in sys.stdin:
        try:
            reply = read_metadata(json.loads(line))
        except Exception:
            os._exit(1)  # HDF5 may hang on closing the damaged file at exit.
        faulthandler.cancel_dump_traceback_later()
        print(reply, flush=True)


if __name__ == "__main__":
    serve_requests()
