"""The checksums of a run's patterns and readings, which are loaded in parts, and of its progress.

A reading's checksums are written after it and its log entry, and before its `done` flag. Unwritten checksums and both
values of `state` are non-zero, so a zeroed block cannot pass for a run that was interrupted earlier.
"""

from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from labapp.formats.checksums import compute_row_checksums, has_checksums
from labapp.formats.output import PathLike, damaged

CHECKSUMS = np.dtype([("log", "<u4"), ("reading", "<u4")])
"""`log` covers the log entry, `reading` and the index. It comes first, so a partial write never looks pending."""
UNFINISHED, FINISHED = 0x5A, 0xC3
"""The values of the dataset `state`."""
_PENDING = 0x444E4550
"""In `log` until the reading is stored. `reading` then holds a copy of the scheduled pattern index."""


def create_pending_checksums(schedule: NDArray[np.integer]) -> NDArray[np.void]:
    checksums = np.empty(len(schedule), CHECKSUMS)
    checksums["log"], checksums["reading"] = _PENDING, schedule.astype(np.uint32)
    return checksums


def compute_checksums(readings: NDArray[Any], log: NDArray[np.void], first_index: int) -> NDArray[np.void]:
    checksums = np.empty(len(readings), CHECKSUMS)
    checksums["reading"] = compute_row_checksums(readings)
    checksums["log"] = _compute_log_checksums(log, checksums["reading"], first_index)
    return checksums


def is_finished(file: h5py.File) -> bool:
    if not has_checksums(file):
        return bool(file["finished"][0])
    if (state := file["state"][0]) not in (UNFINISHED, FINISHED):
        raise damaged(file.filename, "'state' has an invalid value")
    return bool(state == FINISHED)


def read_series(series: h5py.Group) -> tuple[NDArray[np.void], NDArray[np.uint32] | None]:
    """The verified log of the stored readings, and their checksums, which are None in format version 1."""
    # Read in the reverse order of writing, since a live view reads a run while it is captured.
    is_interrupted, is_done = not is_finished(series.file), series["done"][:] != 0
    if not has_checksums(series.file):
        return series["log"][: _count_leading(is_done)], None
    checksums = series["checksums"][:]
    is_pending = checksums["log"] == _PENDING
    written_count = int(np.flatnonzero(~is_pending | is_done).max(initial=-1)) + 1
    log, written = series["log"][:written_count], checksums[:written_count]
    count = _count_leading(written["log"] == _compute_log_checksums(log, written["reading"], 0))
    # A kill can leave the last checksum half written, and the last flags unset.
    if written_count > count + is_interrupted or is_done[count:].any():
        raise damaged(series.file.filename, f"entry {count} of '{series.name[1:]}/log' does not match its checksum")
    if not is_interrupted and not is_done[:count].all():
        raise damaged(series.file.filename, f"'{series.name[1:]}/done' does not match the checksums")
    return log[:count], checksums["reading"][:count]


def verify_schedule(frames: h5py.Group) -> None:
    """Of a capture that is resumed: the pattern indices of the frames that are still to be taken."""
    if has_checksums(frames.file):
        checksums, schedule = frames["checksums"][:], frames["log"].fields("pattern")[:]
        if ((checksums["log"] == _PENDING) & (checksums["reading"] != schedule.astype(np.uint32))).any():
            raise damaged(frames.file.filename, "the schedule in 'frames/log' does not match its copy")


def read_rows(dataset: h5py.Dataset, part: slice, checksums: NDArray[np.uint32] | None, path: PathLike) -> NDArray[Any]:
    """`dataset[part]`, verified against `checksums[part]` unless `checksums` is None."""
    values = dataset[part]
    if checksums is not None and (is_wrong := compute_row_checksums(values) != checksums[part]).any():
        index = range(len(checksums))[part][int(is_wrong.argmax())]
        raise damaged(path, f"entry {index} of '{dataset.name[1:]}' does not match its checksum")
    return values


def read_pattern_checksums(file: h5py.File) -> NDArray[np.uint32] | None:
    return file["pattern_checksums"][:] if has_checksums(file) else None


def _compute_log_checksums(
    log: NDArray[np.void], reading_checksums: NDArray[np.uint32], first_index: int
) -> NDArray[np.uint32]:
    indices = np.arange(first_index, first_index + len(log), dtype=np.uint32)
    return compute_row_checksums(log, (reading_checksums ^ indices).tolist())


def _count_leading(is_set: NDArray[np.bool_]) -> int:
    return int(np.append(is_set, False).argmin())
