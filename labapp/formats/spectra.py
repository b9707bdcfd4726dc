"""Spectra from spectrometer exports, JCAMP-DX, plain columns of text, or files of arrays."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from labapp.errors import AmbiguousError, LabappError
from labapp.formats.arrays import format_suffix, holds_text, list_variables, read_array, split_source
from labapp.formats.export import save_array
from labapp.formats.jcamp import is_jcamp, parse_jcamp
from labapp.formats.numeric_tables import NumericTable
from labapp.formats.output import PathLike, check_suffix
from labapp.formats.spectrometer_exports import parse_export
from labapp.formats.tables import column_name, read_text
from labapp.formats.wavelengths import RANGE_NM, WAVELENGTH_NAMES, are_nanometres

_OTHER_AXIS_NAMES = ("pixel", "wavenumber")


@dataclass(frozen=True, eq=False)
class Spectrum:
    wavelengths_nm: NDArray[np.float64]
    """Strictly rising."""
    values: NDArray[np.float64]
    exposure_ms: float | None = None


def read_spectrum(source: PathLike) -> Spectrum:
    """Read a spectrum. `file:name` chooses among several columns of values, or among JCAMP blocks (`file.jdx:dark`)."""
    path, choice, _ = split_source(source)
    if not holds_text(path):
        return _read_array_spectrum(source, path, choice)
    text = read_text(path)
    if is_jcamp(text):
        return _make_spectrum(parse_jcamp(text, choice, path), None, path, None)
    table, exposure_ms = parse_export(text, path)
    return _make_spectrum(table, choice, path, exposure_ms)


def write_spectrum(spectrum: Spectrum, path: PathLike, overwrite: bool = False) -> None:
    check_suffix(path, [".mat", ".npz"], "a spectrum")
    save_array(path, "values", spectrum.values, {"wavelengths_nm": spectrum.wavelengths_nm}, overwrite)


def is_spectrum(path: Path) -> bool:
    """Whether a file is text that is meant as a spectrum, rather than as a picture or as nothing that we read."""
    if not holds_text(path):
        return False
    try:
        if is_jcamp(text := read_text(path)):
            return True
        table, _ = parse_export(text, path)
    except LabappError:
        if format_suffix(path) is None:
            return False
        raise
    columns = len(table.names)
    return columns == 2 or _is_transposed(table) or (columns > 2 and _find_wavelength_column(table) is not None)


def _read_array_spectrum(source: PathLike, path: Path, choice: str | None) -> Spectrum:
    """Of a variable of wavelengths beside others of its length, or else of one array with two columns or rows."""
    variables = {} if path.is_dir() else list_variables(path)
    lengths = {name: max(each.shape) for name, each in variables.items() if each.numeric and each.long_axes == 1}
    axis = next((name for name in lengths if name.lower() in WAVELENGTH_NAMES), None)
    if axis is not None and (choice is None or choice in lengths):
        names = [axis, *(name for name in lengths if name != axis and lengths[name] == lengths[axis])]
        columns = [read_array(f"{path}:{name}").values.ravel() for name in names]
        return _make_spectrum(NumericTable(np.column_stack(columns).astype(np.float64), names), choice, path, None)
    values = read_array(source).values.astype(np.float64).squeeze()
    if values.ndim != 2 or 2 not in values.shape:
        raise LabappError(
            f"{source} is no spectrum. Save two columns, wavelengths in nm and values, or a variable 'wavelengths' "
            "beside that of the values."
        )
    return _make_spectrum(NumericTable(values if values.shape[1] == 2 else values.T, ["1", "2"]), None, path, None)


def _find_wavelength_column(table: NumericTable) -> int | None:
    """The column that is named as wavelengths, or else the first that runs one way through plausible ones."""
    for column, name in enumerate(table.names):
        if {"wavelength", "wavelengths", "lambda", "wl"} & set(column_name(name).split("_")):
            return column
    # Only a count of the rows may stand before them; further right, a picture's column could pass by chance.
    return next((column for column, values in enumerate(table.values.T[:2]) if _are_wavelengths(values)), None)


def _is_transposed(table: NumericTable) -> bool:
    return len(table.values) == 2 < len(table.names) and _are_wavelengths(table.values[0])


def _are_wavelengths(values: NDArray[np.float64]) -> bool:
    steps = np.diff(values)
    return bool(are_nanometres(values).all() and ((steps > 0).all() or (steps < 0).all()))


def _make_spectrum(table: NumericTable, choice: str | None, path: Path, exposure_ms: float | None) -> Spectrum:
    if _is_transposed(table):
        table = NumericTable(table.values.T, ["1", "2"])
    column = _find_wavelength_column(table) or 0
    if "wavenumber" in (name := column_name(table.names[column])) or name.endswith(("raman_shift", "cm_1")):
        raise LabappError(f"{path} is plotted against {table.names[column]}. Export it against nanometres.")
    wavelengths_nm = table.values[:, column]
    values = table.values[:, _choose_value_column(table, column, choice, path)]
    if not (plausible := are_nanometres(wavelengths_nm)).all():
        raise LabappError(
            f"{path} has the wavelength {wavelengths_nm[~plausible][0]:g}. Save the spectrum against nanometres "
            f"({RANGE_NM[0]:g} to {RANGE_NM[1]:g}), not pixels or another unit."
        )
    order = np.argsort(wavelengths_nm)
    if (repeated := np.diff(wavelengths_nm[order]) == 0).any():
        raise LabappError(f"{path} lists {wavelengths_nm[order][1:][repeated][0]:g} nm twice. Keep one value for each.")
    return Spectrum(wavelengths_nm[order], values[order], exposure_ms)


def _choose_value_column(table: NumericTable, wavelengths: int, choice: str | None, path: Path) -> int:
    columns = [column for column in range(len(table.names)) if column != wavelengths]
    if not columns or len(table.values) < 2:
        raise LabappError(f"{path} is no spectrum. It needs rows of two numbers: a wavelength in nm, and a value.")
    if choice is not None:
        chosen = [c for c in columns if column_name(choice) in (column_name(table.names[c]), str(c + 1))]
    else:
        # Spreadsheets and pandas put a count of the rows in front.
        chosen = [c for c in columns if c > wavelengths or (np.diff(table.values[:, c]) != 1).any()]
        chosen = [c for c in chosen if column_name(table.names[c]) not in _OTHER_AXIS_NAMES] or columns
    if len(chosen) != 1:
        # A name that is repeated, or has no letter or digit, cannot choose a column, so its number is offered.
        keys = [column_name(name) for name in table.names]
        names = [table.names[c] if keys[c] and keys.count(keys[c]) == 1 else str(c + 1) for c in columns]
        choices = [f"{path}:{name}" for name in names]
        raise AmbiguousError(
            f"{path} has values in the columns {', '.join(names[:12])}. Choose one as '{choices[0]}'.", choices
        )
    return chosen[0]
