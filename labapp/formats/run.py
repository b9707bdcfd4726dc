"""Reading a run."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import DTypeLike, NDArray

from calibration.patterns import Codes, Patterns, chunked, recognise_hadamard
from calibration.photometry import find_saturated
from labapp.api import wrap_public_class
from labapp.errors import LabappError
from labapp.formats.checksums import verify_checksums
from labapp.formats.hdf5 import RUN, format_of, open_stamped, text_of
from labapp.formats.output import PathLike, damaged
from labapp.formats.run_checksums import is_finished, read_pattern_checksums, read_rows, read_series
from labapp.formats.run_layout import FORMAT_VERSION, Flag, Role, check_loadable
from labapp.formats.run_structure import check_numbers, checked_header

Readings = NDArray[np.floating]
ALL = slice(None)


@wrap_public_class
class Run:
    """A run as it was when it was read, finished or not. It keeps no file open, and loads arrays when asked.

    A *frame* is one reading of the sensor, a *pattern* one binary picture on the DMD, and an *aperture* one of the
    user's codes: a weighted sum of patterns. What has not been measured yet reads as NaN.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).absolute()
        with open_stamped(path, RUN, FORMAT_VERSION) as file:
            self.header = checked_header(file)
            self._header_text = text_of(file, "header")
            self.bench_text = text_of(file, "bench_file")
            self.aperture_count = int(file.attrs["apertures"])
            self.weights: NDArray[np.float64] = file["weights"][:]
            self.pattern_roles: NDArray[np.uint8] = file["pattern_roles"][:]
            self.wavelengths_nm: NDArray[np.float64] | None = (
                file["wavelengths_nm"][:] if "wavelengths_nm" in file else None
            )
            """Of each value of a spectrometer's reading."""
            readings = file["frames/readings"]
            self.reading_shape: tuple[int, ...] = readings.shape[1:]
            self._dtype = np.result_type(readings.dtype, np.float32)
            was_finished = is_finished(file)
            log, frame_checksums = read_series(file["frames"])
            self.log: NDArray[np.void] = log
            """Of each finished frame: pattern, flags, time_s, exposure_ms, wavelength_nm and bandwidth_nm."""
            check_numbers(file, self.log["pattern"])
            self.dark_log, dark_checksums = read_series(file["darks"])
            self.frames_total = len(self.log) if was_finished else len(readings)
            self._checksums = {
                "patterns": read_pattern_checksums(file),
                "frames/readings": frame_checksums,
                "darks/readings": dark_checksums,
            }
        self.fingerprint = self.header.fingerprint
        self.simulated = self.header.simulated
        self.frames_done = len(self.log)
        self.complete = self.frames_done == self.frames_total

    def __repr__(self) -> str:
        return f"<Run {self.path.name}: {self.frames_done} of {self.frames_total} frames>"

    def patterns(self, part: slice = ALL) -> Patterns:
        """As shown, `(pattern, row, column)`."""
        self._check_loadable(len(self.pattern_roles[part]), self.fingerprint.size)
        return unpacked(self._load("patterns", part), self.fingerprint.size)

    def codes(self) -> Codes:
        """The apertures as patterns that are loaded on demand, for a set too large to hold."""
        each, size = len(self.weights), self.fingerprint.size

        def make(part: slice) -> NDArray[np.bool_]:
            patterns = self.patterns(slice(part.start * each, part.stop * each))
            return patterns.reshape(-1, each, *size)

        return Codes(self.aperture_count, size, self.weights, make)

    def apertures(self, part: slice = ALL) -> NDArray[np.float32]:
        """As the user gave them, `(shot, row, column)`."""
        self._check_loadable(len(range(self.aperture_count)[part]), self.fingerprint.size)
        return self.codes().apertures(part)

    def shows(self, codes: Codes) -> bool:
        """Whether these are the apertures that the run was started with."""
        own = self.codes()
        if (own.count, own.size, own.weights.tolist()) != (codes.count, codes.size, codes.weights.tolist()):
            return False
        return all(np.array_equal(*pair) for pair in zip(own.chunks(), codes.chunks(), strict=True))

    def hadamard_rows(self) -> tuple[NDArray[np.int64], NDArray[np.int8]]:
        """`recognise_hadamard` of every pattern, in little memory."""
        parts = chunked(len(self.pattern_roles), int(np.prod(self.fingerprint.size)))
        with self._opened() as file:
            chunks = (self._read_rows(file, "patterns", part) for part in parts)
            found = [recognise_hadamard(unpacked(packed, self.fingerprint.size)) for packed in chunks]
        rows, signs = zip(*found, strict=True)
        return np.concatenate(rows), np.concatenate(signs)

    def raw_frames(self, part: slice = ALL) -> NDArray[Any]:
        self._check_loadable(len(self.log[part]), self.reading_shape)
        return self._load("frames/readings", slice(*part.indices(self.frames_done)))

    def raw_darks(self) -> NDArray[Any]:
        self._check_loadable(len(self.dark_log), self.reading_shape)
        return self._load("darks/readings", slice(len(self.dark_log)))

    def lights(self) -> tuple[NDArray[np.float64], NDArray[np.void], NDArray[np.float64]] | None:
        """What a spectrometer saw of a CASSI sweep's lights: its wavelengths, their log, and linear counts per ms."""
        with self._opened() as file:
            if "lights" not in file:
                return None
            verify_checksums(file)
            lights, (log, checksums) = file["lights"], read_series(file["lights"])
            self._check_loadable(len(log), lights["wavelengths_nm"].shape)
            readings = read_rows(lights["readings"], slice(len(log)), checksums, self.path)
            return lights["wavelengths_nm"][:], log, readings

    def verify_checksums(self) -> None:
        """Read all stored patterns and readings, a part at a time. Other methods verify only what they load.

        Raises
        ------
        LabappError
            If the file is damaged. A run of format version 1 has no checksums, and passes.
        """
        with self._opened() as file:
            for name, checksums in self._checksums.items():
                for part in () if checksums is None else chunked(len(checksums), math.prod(file[name].shape[1:])):
                    self._read_rows(file, name, part)
        self.lights()

    def dark(self, exposure_ms: float | None = None) -> Readings:
        """The mean dark; for an exposure that has none, on the line through those of the shortest and the longest."""
        return self._dark_at(self._mean_darks(), exposure_ms or self.header.exposure_ms or 0.0)

    def frame_readings(self) -> Readings:
        """Each finished frame less its dark, and linearised if it is a spectrum: `(frame, ...)`."""
        readings = self._zeros(self.frames_done, self._dtype)
        for part, corrected in self._corrected_chunks():
            readings[part] = corrected
        return readings

    def pattern_readings(self) -> Readings:
        """The mean of `frame_readings` for each pattern: `(pattern, ...)`."""
        sums = self._zeros(len(self.pattern_roles), self._dtype)
        for part, corrected in self._corrected_chunks():
            for pattern, reading in zip(self.log["pattern"][part], corrected, strict=True):
                sums[pattern] += reading
        return self._means(sums)

    def pattern_times_s(self) -> Readings:
        """The mean time of each pattern's frames."""
        sums = np.bincount(self.log["pattern"], self.log["time_s"], len(self.pattern_roles))
        return self._means(sums.astype(np.float64))

    def aperture_readings(self) -> Readings:
        """What each aperture measured: `(shot, ...)`."""
        return self.combine(self.pattern_readings())

    def combine(self, per_pattern: Readings) -> Readings:
        """From one value for each pattern to one for each aperture."""
        return np.einsum("w,aw...->a...", self.weights.astype(per_pattern.dtype), self._by_aperture(per_pattern))

    def frame_roles(self) -> NDArray[np.uint8]:
        """The `Role` of each finished frame's pattern, which picks out the references."""
        return self.pattern_roles[self.log["pattern"]]

    def has(self, flag: Flag) -> NDArray[np.bool_]:
        """For each finished frame."""
        return self.log["flags"] & flag.value != 0

    def pattern_saturation(self) -> NDArray[np.bool_]:
        """True where any of a pattern's frames was at full scale: `(pattern, ...)`."""
        mask = self._zeros(len(self.pattern_roles), np.bool_)
        if not self.reading_shape:
            mask[self.log["pattern"][self.has(Flag.SATURATED)]] = True
        elif self.header.full_scale is not None:
            for part, raw in self._raw_chunks():
                is_saturated = find_saturated(raw, self.header.full_scale)
                for pattern, is_clipped in zip(self.log["pattern"][part], is_saturated, strict=True):
                    mask[pattern] |= is_clipped
        return mask

    def aperture_saturation(self) -> NDArray[np.bool_]:
        """True where `aperture_readings` must not be trusted: `(shot, ...)`."""
        return np.asarray(self._by_aperture(self.pattern_saturation()).any(axis=1))

    def describe(self) -> dict[str, Any]:
        header, exposures_ms = self.header, self.log["exposure_ms"]
        varies = self.frames_done and np.ptp(exposures_ms) > 0
        return {
            "kind": "run",
            "purpose": header.purpose,
            "system": self.fingerprint.system,
            "simulated": self.simulated,
            "created": header.created.isoformat(timespec="seconds"),
            "complete": self.complete,
            "frames_done": self.frames_done,
            "frames_total": self.frames_total,
            "apertures": self.aperture_count,
            "aperture_size": list(self.fingerprint.size),
            "patterns": int(np.count_nonzero(self.pattern_roles == Role.CODE)),
            "averages": header.acquisition.averages,
            "sensor": header.sensor,
            "reading_shape": list(self.reading_shape),
            "exposure_ms": [exposures_ms.min().item(), exposures_ms.max().item()] if varies else header.exposure_ms,
            "darks": len(self.dark_log),
            "dark_method": header.dark_method,
            "saturated_frames": int(self.has(Flag.SATURATED).sum()),
            "retried_frames": int(self.has(Flag.RETRIED).sum()),
            "source_files": list(header.source_files),
            "instruments": {kind: str(device) for kind, device in self.fingerprint.instruments.items()},
        }

    @contextmanager
    def _opened(self) -> Iterator[h5py.File]:
        with open_stamped(self.path, RUN, FORMAT_VERSION) as file:
            if text_of(file, "header") != self._header_text:
                raise LabappError(f"{self.path} has been replaced by another run. Read it again.")
            yield file

    def _check_loadable(self, count: int, shape: tuple[int, ...]) -> None:
        check_loadable((count, *shape), f"What is asked of {self.path}")

    def _zeros(self, count: int, dtype: DTypeLike) -> NDArray[Any]:
        self._check_loadable(count, self.reading_shape)
        return np.zeros((count, *self.reading_shape), dtype)

    def _load(self, name: str, part: slice) -> NDArray[Any]:
        with self._opened() as file:
            return self._read_rows(file, name, part)

    def _read_rows(self, file: h5py.File, name: str, part: slice) -> NDArray[Any]:
        return read_rows(file[name], part, self._checksums[name], self.path)

    def _raw_chunks(self, series: str = "frames") -> Iterator[tuple[slice, NDArray[Any]]]:
        count = len(self.log if series == "frames" else self.dark_log)
        with self._opened() as file:
            for part in chunked(count, int(np.prod(self.reading_shape))):
                raw = self._read_rows(file, f"{series}/readings", part)
                if raw.dtype.kind == "f" and not np.isfinite(raw).all():  # No sensor's reading is filed like that.
                    raise damaged(self.path, f"some of its {series} are not numbers")
                yield part, raw

    def _corrected_chunks(self) -> Iterator[tuple[slice, Readings]]:
        darks = self._mean_darks()
        for part, raw in self._raw_chunks():
            corrected = raw.astype(self._dtype)
            exposures_ms = np.nan_to_num(self.log["exposure_ms"][part])
            for exposure_ms in np.unique(exposures_ms):
                corrected[exposures_ms == exposure_ms] -= self._dark_at(darks, exposure_ms)
            if self.header.nonlinearity != (1.0,):
                corrected /= np.polynomial.polynomial.polyval(corrected, self.header.nonlinearity)
            yield part, corrected

    def _mean_darks(self) -> dict[float, Readings]:
        exposures_ms, which, counts = np.unique(
            np.nan_to_num(self.dark_log["exposure_ms"]), return_inverse=True, return_counts=True
        )
        sums = self._zeros(len(exposures_ms), np.float64)
        for part, raw in self._raw_chunks("darks"):
            for index, dark in zip(which[part], raw, strict=True):
                sums[index] += dark
        return {
            ms: (each / count).astype(self._dtype) for ms, each, count in zip(exposures_ms, sums, counts, strict=True)
        }

    def _dark_at(self, darks: dict[float, Readings], exposure_ms: float) -> Readings:
        if not darks:
            raise LabappError(f"{self.path} holds no darks yet. Finish the run first.")
        shortest, longest = min(darks), max(darks)
        if exposure_ms in darks or shortest == longest:
            return darks.get(exposure_ms, darks[shortest])
        share = float((exposure_ms - shortest) / (longest - shortest))
        return darks[shortest] + share * (darks[longest] - darks[shortest])

    def _means(self, sums: Readings) -> Readings:
        counts = np.bincount(self.log["pattern"], minlength=len(sums))
        sums /= np.where(counts, counts, np.nan).astype(sums.dtype).reshape(-1, *[1] * (sums.ndim - 1))
        return sums

    def _by_aperture(self, per_pattern: NDArray[Any]) -> NDArray[Any]:
        shape = (self.aperture_count, len(self.weights))
        return per_pattern[: shape[0] * shape[1]].reshape(shape + per_pattern.shape[1:])


def read_run(path: PathLike) -> Run:
    return Run(path)


def as_run(source: Any) -> Run | None:
    """None for an array or another program's file. A file of ours that is no run is refused."""
    if isinstance(source, Run):
        return source
    return Run(source) if format_of(source) else None


def unpacked(packed: NDArray[np.uint8], size: tuple[int, int]) -> Patterns:
    return np.unpackbits(packed, axis=-1, count=size[1]).view(np.bool_)
