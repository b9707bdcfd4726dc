"""Looking over an open run before anything large is loaded from it, or written to it."""

import math

import h5py
import numpy as np
from numpy.typing import NDArray

from labapp.formats.checksums import verify_checksums
from labapp.formats.hdf5 import text_of
from labapp.formats.output import damaged
from labapp.formats.run_layout import LOG, MAX_FRAMES, MAX_PATTERN_BYTES, MAX_READING_VALUES, RunHeader

_MOST_WEIGHTS = 1024
_MOST_LIGHTS = 1024


def checked_header(file: h5py.File) -> RunHeader:
    """The header, once the checksums match, and the datasets' shapes fit it, each other and the limits."""
    verify_checksums(file)
    header = RunHeader.model_validate_json(text_of(file, "header"))
    patterns, weights = file["patterns"], file["weights"]
    (rows, columns), reading_shape = header.fingerprint.size, file["frames/readings"].shape[1:]
    fits = {
        "header": header.sensor in header.settings,
        "weights": weights.size <= _MOST_WEIGHTS and weights.ndim == 1 and np.isfinite(weights[:]).all(),
        "patterns": patterns.shape[1:] == (rows, math.ceil(columns / 8))
        and patterns.dtype == np.uint8
        and 0 < int(file.attrs["apertures"]) * weights.size <= len(patterns) <= MAX_FRAMES
        and patterns.size <= MAX_PATTERN_BYTES,
        "pattern_roles": file["pattern_roles"].shape == (len(patterns),),
        "wavelengths_nm": "wavelengths_nm" not in file or file["wavelengths_nm"].shape == reading_shape,
        "frames": _is_series(file["frames"], reading_shape, MAX_FRAMES),
        "darks": _is_series(file["darks"], reading_shape, MAX_FRAMES),
    }
    if "lights" in file:
        fits["lights"] = _is_series(file["lights"], file["lights/wavelengths_nm"].shape, _MOST_LIGHTS)
    if wrong := [name for name, does_fit in fits.items() if not does_fit]:
        raise damaged(file.filename, f"'{wrong[0]}' does not fit the rest of it, or is past a run's limits")
    return header


def check_numbers(file: h5py.File, patterns: NDArray[np.integer]) -> None:
    if len(patterns) and not 0 <= patterns.min() <= patterns.max() < len(file["patterns"]):
        raise damaged(file.filename, "its log names patterns that it does not hold")


def _is_series(group: h5py.Group, reading_shape: tuple[int, ...], most: int) -> bool:
    readings, log, count = group["readings"], group["log"], len(group["done"])
    return bool(
        count <= most
        and len(reading_shape) <= 2
        and math.prod(reading_shape) <= MAX_READING_VALUES
        and (readings.shape, log.shape, group["done"].shape) == ((count, *reading_shape), (count,), (count,))
        and readings.dtype.kind in "iuf"
        and log.dtype.names == LOG.names
        and ("checksums" not in group or group["checksums"].shape == (count,))
    )
