"""ENVI cubes, a text header beside a file of raw values, through Spectral Python."""

import math
import re
import tempfile
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
from numpy.typing import NDArray
from spectral.io import envi

from labapp.errors import AmbiguousError, LabappError
from labapp.formats.output import write_files_atomically
from labapp.formats.tables import read_text
from labapp.formats.variables import UNNAMED, Variable, Variables, check_size, check_whole, constant, explained

Header = dict[str, Any]

_DATA_SUFFIXES = ("", ".img", ".raw", ".dat", ".bsq", ".bil", ".bip", ".bin", ".cube")
"""A file with any other suffix is the data file only if it has the size that the header describes."""
_IMAGE_CLASSES = {"bsq": envi.BsqFile, "bil": envi.BilFile, "bip": envi.BipFile}
_NOTE_PREFIX = "labapp "


def list_envi(path: Path) -> Variables:
    """`path` is either the header or the data file."""
    header_path = path if path.suffix.lower() == ".hdr" else _find_header(path)
    if header_path is None:
        raise LabappError(f"{path} is one half of an ENVI cube. Put the other half, {path.stem}.hdr, beside it.")
    header = _read_header(header_path)
    data_path = _find_data_file(path, header) if path == header_path else path
    params, image_class = envi.gen_params(header), _IMAGE_CLASSES[header["interleave"].lower()]
    params.filename, shape = str(data_path), (params.nrows, params.ncols, params.nbands)
    check_size(shape, str(path))
    check_whole(_get_expected_bytes(header), data_path.stat().st_size)
    if not _has_expected_size(data_path, header):
        raise LabappError(
            f"{data_path} has {data_path.stat().st_size:,} bytes, but {header_path.name} describes "
            f"{_get_expected_bytes(header):,}. Check the header's samples, lines, bands, data type and header offset."
        )
    ignore_values = _get_numbers(header, "data ignore value")
    gains, offsets = (_get_band_values(header, f"data {kind} values", header_path) for kind in ("gain", "offset"))
    is_converted = ignore_values or gains or offsets
    dtype = np.result_type(params.dtype, np.float32) if is_converted else np.dtype(params.dtype)

    def load() -> NDArray[Any]:
        values = np.array(image_class(params, header).open_memmap(interleave="bip"), dtype)
        for ignore_value in ignore_values:
            values[values == ignore_value] = np.nan
        if gains or offsets:
            values *= gains or 1
            values += offsets or 0
        return values

    full_scale = float(header.get("reflectance scale factor") or 0) or 1.0
    variables = {UNNAMED: Variable(shape, dtype, load, stack_axis=2, full_scale=full_scale)}
    if wavelengths_nm := _get_wavelengths_nm(header):
        variables["wavelengths"] = constant(wavelengths_nm)
    notes = {key.removeprefix(_NOTE_PREFIX): text for key, text in header.items() if key.startswith(_NOTE_PREFIX)}
    return variables | {key: constant(unquote(text)) for key, text in notes.items()}


def is_data_file(path: Path) -> bool:
    """Whether `path` holds the values that an ENVI header beside it describes."""
    if (header_path := _find_header(path)) is not None:
        with suppress(LabappError), explained(str(header_path)):
            return path.suffix.lower() in _DATA_SUFFIXES or _has_expected_size(path, _read_header(header_path))
    return False


def save_envi(
    path: Path,
    bands: NDArray[np.float32],
    wavelengths_nm: NDArray[Any] | None,
    notes: Mapping[str, Any],
    overwrite: bool,
) -> None:
    """Write `(band, row, column)` as the pair of files that `envi_pair` names."""
    header = dict(zip(("bands", "lines", "samples"), bands.shape, strict=True)) | {
        "header offset": 0,
        "data type": 4,
        "interleave": "bsq",
        "byte order": 0,
    }
    if wavelengths_nm is not None:
        header |= {"wavelength units": "Nanometers", "wavelength": wavelengths_nm}
    # Percent-encoded, because braces and line breaks are header syntax, and outer spaces are stripped.
    for key, note in notes.items():
        header[_NOTE_PREFIX + key] = re.sub(r"^ | $", "%20", quote(str(note), safe=" /:,"))
    header_path, data_path = envi_pair(path)
    with write_files_atomically([data_path, header_path], overwrite) as (temporary_data_path, temporary_header_path):
        envi.write_envi_header(temporary_header_path, header)
        temporary_data_path.write_bytes(np.ascontiguousarray(bands, "<f4").data)


def envi_pair(path: Path) -> tuple[Path, Path]:
    """The header and the file of values that writing to `path` makes."""
    return (path, path.with_suffix(".img")) if path.suffix.lower() == ".hdr" else (path.with_suffix(".hdr"), path)


def _read_header(path: Path) -> Header:
    text = read_text(path)
    # A header that has lost its last lines would still parse, with another byte order or without its wavelengths.
    if re.fullmatch(r" *[a-z][a-z ]*", text.rpartition("\n")[2]):
        raise EOFError("the header ends within a key")
    # Spectral Python parses only a file in the locale's encoding, and requires a byte order, of which the last counts.
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore", category=UserWarning):
        copy_path = Path(directory, "header.hdr")
        text = re.sub(r"=\s*\{", "= {", re.sub(r"(?m)^[ \t]+", "", text))
        copy_path.write_text(f"ENVI\nbyte order = 0\n{text}", encoding="ascii", errors="replace")
        header = envi.read_envi_header(copy_path)
    try:
        envi.check_compatibility(header)
    except (envi.MissingEnviHeaderParameter, envi.EnviFeatureNotSupported) as error:
        raise LabappError(f"Cannot read {path}: {error} Correct the header, or export the cube again.") from error
    return header


def _find_header(data_path: Path) -> Path | None:
    """`cube.bil.hdr` belongs to `cube.bil` alone, so it takes precedence over `cube.hdr`."""
    siblings = {path.name.lower(): path for path in data_path.parent.iterdir()}
    return siblings.get(f"{data_path.name}.hdr".lower()) or siblings.get(f"{data_path.stem}.hdr".lower())


def _is_header_of(header_path: Path, data_path: Path) -> bool:
    own_header_path = _find_header(data_path)
    return own_header_path is not None and own_header_path.samefile(header_path)


def _find_data_file(header_path: Path, header: Header) -> Path:
    stem = header_path.stem.lower()
    namesakes = [path for path in header_path.parent.iterdir() if stem in (path.name.lower(), path.stem.lower())]
    paths = [
        path
        for path in sorted(namesakes)
        if path.is_file() and path.suffix.lower() != ".hdr" and _is_header_of(header_path, path)
    ]
    standard_paths = [path for path in paths if path.suffix.lower() in _DATA_SUFFIXES]
    matches = [path for path in standard_paths or paths if _has_expected_size(path, header)] or standard_paths[:1]
    if not matches:
        raise LabappError(
            f"{header_path} is one half of an ENVI cube. Put the other half, such as {stem}.img, beside it."
        )
    if len(matches) > 1:
        names = " and ".join(path.name for path in matches)
        raise AmbiguousError(
            f"{header_path} fits {names}. Give the data file in place of the header.", map(str, matches)
        )
    return matches[0]


def _get_expected_bytes(header: Header) -> int:
    params = envi.gen_params(header)
    return params.offset + math.prod((params.nrows, params.ncols, params.nbands)) * np.dtype(params.dtype).itemsize


def _has_expected_size(data_path: Path, header: Header) -> bool:
    """Padding that is shorter than one line of one band is tolerated."""
    line_bytes = int(header["samples"]) * np.dtype(envi.gen_params(header).dtype).itemsize
    return 0 <= data_path.stat().st_size - _get_expected_bytes(header) < line_bytes


def _get_numbers(header: Header, key: str) -> list[float]:
    value = header.get(key, "")
    return [float(text) for text in (value if isinstance(value, str) else " ".join(value)).replace(",", " ").split()]


def _get_band_values(header: Header, key: str, header_path: Path) -> list[float]:
    values = _get_numbers(header, key)
    if len(values) not in (0, 1, int(header["bands"])):
        raise LabappError(f"{header_path} lists {len(values)} {key} for {header['bands']} bands. Give one for each.")
    return values


def _get_wavelengths_nm(header: Header) -> list[float]:
    """Empty if the header lists none, or lists another quantity such as wavenumbers or band indices."""
    values = _get_numbers(header, "wavelength") or _get_numbers(header, "wavelengths")
    units = (header.get("wavelength units") or "unknown").lower()
    if units == "unknown" and all(value.is_integer() and value < 30 for value in values):
        return []
    if not re.fullmatch(r"[nu?]m|(nano|micro)\w*|unknown", units):  # The micro sign has become a question mark.
        return []
    return [1000 * value for value in values] if max(values, default=0) < 30 else values
