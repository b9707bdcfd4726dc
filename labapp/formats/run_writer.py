"""Writing a run so that a kill at any moment leaves either no file, or one with every finished frame.

Every dataset is contiguous and has its full size before the file gets its name, so a frame changes nothing of the
file's structure. No write is buffered, and a frame is marked as done only after its reading, its log entry and
their checksums.
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
from numpy.typing import DTypeLike, NDArray

from calibration.bucket.schedule import PROBE_COUNT, create_probe_patterns
from calibration.patterns import Codes, Patterns, chunked
from labapp.errors import LabappError
from labapp.formats import run_checksums
from labapp.formats.checksums import compute_row_checksums, has_checksums, write_checksums
from labapp.formats.hdf5 import RUN, InUseError, new_stamped, open_hdf5, open_stamped, write_text
from labapp.formats.locks import claim_output
from labapp.formats.output import PathLike, check_output, unwritable
from labapp.formats.run import unpacked
from labapp.formats.run_layout import FORMAT_VERSION, LOG, MAX_FRAMES, MAX_PATTERN_BYTES, NO_PATTERN, Role, RunHeader
from labapp.formats.run_structure import check_numbers, checked_header

_READING_AXES = {0: "", 1: ",wavelength", 2: ",row,column"}


@dataclass(frozen=True)
class RunPlan:
    """What a run has room for."""

    codes: Codes
    schedule: NDArray[np.int32]
    """The pattern of each frame; `NO_PATTERN` where that is decided while it runs."""
    darks: int
    reading_shape: tuple[int, ...]
    reading_dtype: DTypeLike
    helpers: tuple[Role, ...] = ()
    """The references and probe patterns that are numbered after those of the codes."""
    lights: int = 0
    light_wavelengths_nm: NDArray[np.float64] | None = None
    """Of a spectrometer that measures each of the `lights`, beside the run's own sensor."""

    @property
    def code_patterns(self) -> int:
        return self.codes.count * len(self.codes.weights)

    @property
    def file_bytes(self) -> int:
        reading_bytes = math.prod(self.reading_shape) * np.dtype(self.reading_dtype).itemsize
        frame_bytes = reading_bytes + LOG.itemsize + run_checksums.CHECKSUMS.itemsize + 1
        return _pattern_bytes(self.codes) + 4 * self.code_patterns + (len(self.schedule) + self.darks) * frame_bytes


class Series:
    """The frames, the darks or the lights of an open run."""

    def __init__(self, group: h5py.Group) -> None:
        self._readings, self._log, self._done = group["readings"], group["log"], group["done"]
        self._path = group.file.filename
        self._checksums = group["checksums"] if has_checksums(group.file) else None
        self.done = len(run_checksums.read_series(group)[0])
        self.total = len(self._done)
        if not self._done[: self.done].all():  # The writer was killed between the checksums and the flags.
            with _writing(self._path):
                self._done[: self.done] = np.ones(self.done, np.uint8)

    def append(self, readings: NDArray[Any], log: NDArray[np.void]) -> None:
        """Store readings, `(count, ...)`, with their entries of the type `LOG`."""
        part = slice(self.done, self.done + len(readings))
        if part.stop > self.total:
            raise LabappError(f"The run has room for {self.total} readings of this kind, not {part.stop}.")
        readings, log = np.asarray(readings, self._readings.dtype), np.asarray(log, LOG)
        with _writing(self._path):
            self._readings[part] = readings
            self._log[part] = log
            if self._checksums is not None:
                self._checksums[part] = run_checksums.compute_checksums(readings, log, part.start)
            self._done[part] = np.ones(len(readings), np.uint8)
        self.done = part.stop

    def schedule(self, part: slice) -> NDArray[np.int32]:
        """The pattern of each of these readings, taken or not."""
        return self._log.fields("pattern")[part]

    def latest_s(self) -> float:
        return float(self._log[self.done - 1]["time_s"]) if self.done else 0.0


class RunWriter:
    """An existing run, locked against other programs until it is closed."""

    def __init__(self, path: PathLike, claim: ExitStack | None = None) -> None:
        """`claim` is that of `path`, if the caller holds it already."""
        self.path = Path(path)
        with claim or claim_output(path) as held:
            with open_stamped(path, RUN, FORMAT_VERSION) as file:
                self.header = checked_header(file)
                if self.header.purpose == "capture":
                    run_checksums.verify_schedule(file["frames"])
                    check_numbers(file, file["frames/log"].fields("pattern")[:])
            self._file = file = open_hdf5(path, "r+")
            held.callback(_close, file)
            self.frames, self.darks = Series(file["frames"]), Series(file["darks"])
            self.lights = Series(file["lights"]) if "lights" in file else None
            self._patterns, self._pattern_checksums = file["patterns"], run_checksums.read_pattern_checksums(file)
            self._held = held.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._held.close()

    def finish(self) -> None:
        """Note that the run has all that it wanted. Any room that is left was spare."""
        with _writing(self.path):
            if has_checksums(self._file):
                self._file["state"][0] = run_checksums.FINISHED
            self._file["finished"][0] = 1

    def patterns(self, part: slice) -> Patterns:
        packed = run_checksums.read_rows(self._patterns, part, self._pattern_checksums, self.path)
        return unpacked(packed, self.header.fingerprint.size)


def check_limits(codes: Codes, frames: int) -> None:
    pattern_bytes = _pattern_bytes(codes)
    if frames > MAX_FRAMES or pattern_bytes > MAX_PATTERN_BYTES:
        raise LabappError(
            f"This run would hold {frames:,} frames and {pattern_bytes / 2**30:.1f} GiB of patterns; "
            f"the limits are {MAX_FRAMES:,} and {MAX_PATTERN_BYTES >> 30} GiB. Use fewer apertures or averages."
        )


def check_room(path: PathLike, plan: RunPlan, overwrite: bool) -> None:
    """Refuse a run that could not be finished at `path`, or that would replace a file that a program has open."""
    path = check_output(path, overwrite, plan.file_bytes)
    if path.exists() and h5py.is_hdf5(path):
        try:
            open_hdf5(path).close()
        except InUseError:
            raise
        except LabappError:
            pass  # A damaged file may be replaced.


def create_run(
    path: PathLike,
    plan: RunPlan,
    header: RunHeader,
    bench_text: str,
    wavelengths_nm: NDArray[np.float64] | None = None,
    overwrite: bool = False,
) -> RunWriter:
    # Claimed from before it exists, or another capture could replace it and leave this one writing to no name.
    with claim_output(path) as claim:
        check_room(path, plan, overwrite)
        with new_stamped(path, RUN, FORMAT_VERSION, overwrite) as file:
            file.attrs.update(
                system=header.fingerprint.system, simulated=int(header.simulated), apertures=plan.codes.count
            )
            write_text(file, "header", header.model_dump_json(indent=2))
            write_text(file, "bench_file", bench_text)
            if wavelengths_nm is not None:
                file["wavelengths_nm"] = wavelengths_nm
            _write_patterns(file, plan)
            if (light_nm := plan.light_wavelengths_nm) is not None:
                file["lights/wavelengths_nm"] = light_nm
            write_checksums(file, excluded=["patterns"])
            # What follows changes during the run, and has the checksums of `run_checksums`.
            file["finished"] = np.zeros(1, np.uint8)
            file["state"] = np.full(1, run_checksums.UNFINISHED, np.uint8)
            if light_nm is not None:
                _allocate_series(file["lights"], np.full(plan.lights, NO_PATTERN), light_nm.shape, np.float64)
            # In the order of writing: NTFS and exFAT first fill with zeros whatever lies before a write.
            for name, schedule in (("darks", np.full(plan.darks, NO_PATTERN)), ("frames", plan.schedule)):
                _allocate_series(file.create_group(name), schedule, plan.reading_shape, plan.reading_dtype)
        return RunWriter(path, claim.pop_all())


def _close(file: h5py.File) -> None:
    # All that closing writes is the file's first bytes, as they were, so a disk that refuses them takes nothing away.
    with suppress(OSError, RuntimeError):
        file.close()


@contextmanager
def _writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unwritable(path, error) from error


def _write_patterns(file: h5py.File, plan: RunPlan) -> None:
    rows, columns = plan.codes.size
    file["weights"] = plan.codes.weights
    file["pattern_roles"] = np.append(np.full(plan.code_patterns, Role.CODE), plan.helpers).astype(np.uint8)
    shape = (plan.code_patterns + len(plan.helpers), rows, math.ceil(columns / 8))
    patterns = _allocate(file, "patterns", shape, np.uint8, "pattern,row,packed_columns")
    probes = iter(create_probe_patterns(plan.codes.size)[:, None])
    helpers = (
        next(probes) if role == Role.PROBE else np.full((1, rows, columns), role == Role.ALL_ON)
        for role in plan.helpers
    )
    start, checksums = 0, []
    for chunk in itertools.chain(plan.codes.chunks(), helpers):
        patterns[start : start + len(chunk)] = packed = np.packbits(chunk, axis=-1)
        checksums.append(compute_row_checksums(packed))
        start += len(chunk)
    file["pattern_checksums"] = np.concatenate(checksums)


def _allocate_series(
    group: h5py.Group, schedule: NDArray[np.integer], shape: tuple[int, ...], dtype: DTypeLike
) -> None:
    count = len(schedule)
    log = _allocate(group, "log", (count,), LOG, "frame")
    for part in chunked(count, LOG.itemsize):
        entries = np.full(len(schedule[part]), np.array((NO_PATTERN, 0, np.nan, np.nan, np.nan, np.nan), LOG))
        entries["pattern"] = schedule[part]
        log[part] = entries
    checksums = _allocate(group, "checksums", (count,), run_checksums.CHECKSUMS, "frame")
    checksums[:] = run_checksums.create_pending_checksums(schedule)
    _allocate(group, "done", (count,), np.uint8, "frame")[:] = np.zeros(count, np.uint8)
    _allocate(group, "readings", (count, *shape), dtype, "frame" + _READING_AXES[len(shape)])


def _allocate(group: h5py.Group, name: str, shape: tuple[int, ...], dtype: DTypeLike, axes: str) -> h5py.Dataset:
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    dataset = group.create_dataset(name, shape, dtype, dcpl=properties)
    dataset.attrs["axes"] = axes  # MATLAB shows them in reverse order.
    return dataset


def _pattern_bytes(codes: Codes) -> int:
    return (codes.count * len(codes.weights) + 2 + PROBE_COUNT) * codes.size[0] * math.ceil(codes.size[1] / 8)
