"""The rectangular block of numbers in a text file: an image, or the columns of a spectrum."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from labapp.errors import LabappError
from labapp.formats.numerals import get_table_decimal_mark, is_number, may_group_with_points, parse_number
from labapp.formats.output import PathLike
from labapp.formats.tables import Cells, column_name, detect_delimiter, find_header, read_text, split_rows
from labapp.formats.variables import UNNAMED, Variables, constant

_INDEX_NAMES = ("", "index", "row", "unnamed_0")
_MIN_NUMBERED_COLUMNS = 8
_INVALID_NUMBER = re.compile(r"\b\d|\d\d|^#|^(n/?a|null|none|-+|\?)$", re.IGNORECASE)


@dataclass(frozen=True)
class NumericTable:
    values: NDArray[np.float64]
    names: list[str]
    """For each column, its name in the header, or else its number from 1."""
    has_gap: bool = False
    """Whether a column without any number was dropped from between two others."""


def list_text(path: Path) -> Variables:
    """The block of numbers as one image, without the column numbers that pandas writes as a header."""
    table = parse_table(read_text(path), path)
    if table.has_gap:
        raise LabappError(f"{path} has a column without numbers inside the image. Fill it in, or remove it.")
    values = table.values
    if len(values) < 2 or values.shape[1] < _MIN_NUMBERED_COLUMNS or not _is_index(values[0]) or _is_ramp(values[1]):
        return {UNNAMED: constant(values)}
    if len(values) % 2 == 0:  # Sensors and DMDs have even heights, so the first row may well be pixels.
        return {"header=no": constant(values), "header=yes": constant(values[1:])}
    return {UNNAMED: constant(values[1:])}


def parse_table(text: str, origin: PathLike, start: int = 0, end: int | None = None) -> NumericTable:
    """Parse the block of numbers in `text[start:end]`, without titles, footers, remarks and a marked index column."""
    lines = text[start:end].split("\n")
    delimiter = detect_delimiter(lines)
    rows = dict(split_rows(lines, delimiter, first_line=text.count("\n", 0, start) + 1))
    header, body = _split_header(rows, origin)
    if delimiter == " " and len(header) > max(map(len, body.values())):
        header = []  # Its names contain blanks, so they do not line up with the columns.
    column_set: set[int] = set()
    for cells in body.values():
        column_set.update(index for index, cell in enumerate(cells) if index not in column_set and is_number(cell))
    columns = sorted(column_set)
    if len(columns) * len(body) > len(text):  # More cells than characters: a few rows are far longer than the rest.
        raise LabappError(f"The rows of {origin} differ in length. Save the same number of values in each.")
    texts = {line: [_get_cell(cells, column) for column in columns] for line, cells in body.items()}
    values = _parse_cells(texts, delimiter, origin)
    if header and len(columns) > 1 and _is_index(values[:, 0]):
        if len(header) == columns[-1]:  # R's write.table leaves the index column out of the header.
            header = ["", *header]
        if column_name(_get_cell(header, columns[0])) in _INDEX_NAMES:
            columns, values = columns[1:], values[:, 1:]
    names = [_get_cell(header, column) or str(number) for number, column in enumerate(columns, 1)]
    return NumericTable(values, names, has_gap=2 < len(columns) <= columns[-1] - columns[0])


def _split_header(rows: dict[int, Cells], origin: PathLike) -> tuple[Cells, dict[int, Cells]]:
    """The header, or an empty list, and the data rows by line number."""
    all_cells = list(rows.values())
    numeric = [index for index, cells in enumerate(all_cells) if is_number(next(filter(None, cells)))]
    if not numeric:
        raise LabappError(f"{origin} has no rows of numbers. Check that it is text, and remove any column of labels.")
    width = sum(map(is_number, all_cells[numeric[len(numeric) // 2]]))
    start, stop = next(index for index in numeric if _is_data_row(all_cells[index], width)), numeric[-1] + 1
    # A mistyped first or last row joins the block, so that it is reported rather than skipped as a title or a footer.
    while start > 0 and _has_invalid_first_cell(all_cells[start - 1], width):
        start -= 1
    while stop < len(all_cells) and _has_invalid_first_cell(all_cells[stop], width):
        stop += 1
    if stop - start > 1 and _is_numbered_header(all_cells[start], all_cells[start + 1]):
        return [], {line: cells[1:] for line, cells in list(rows.items())[start + 1 : stop]}
    header = find_header(all_cells[:start], min_width=width - 1)
    return header, {line: cells for line, cells in list(rows.items())[start:stop] if cells != header}


def _is_data_row(cells: Cells, width: int) -> bool:
    """For a row that starts with a number, as a title with a year also does."""
    filled_count = len(cells) - cells.count("")
    return filled_count == width or sum(map(is_number, cells)) >= min(width, 2) or (not cells[0] and filled_count == 1)


def _has_invalid_first_cell(cells: Cells, width: int) -> bool:
    others = [cell for cell in cells[1:] if cell]
    return len(others) == width - 1 > 0 and all(map(is_number, others)) and bool(_INVALID_NUMBER.search(cells[0]))


def _is_numbered_header(cells: Cells, next_cells: Cells) -> bool:
    """Whether `cells` is `,0,1,2`, above rows that start with their index."""
    numberings = ([str(number) for number in range(first, first + len(cells) - 1)] for first in (0, 1))
    return not cells[0] and bool(next_cells[0]) and len(cells) > 2 and cells[1:] in numberings


def _parse_cells(texts: dict[int, Cells], delimiter: str, origin: PathLike) -> NDArray[np.float64]:
    has_points = any("." in cell for cells in texts.values() for cell in cells)
    if delimiter in (";", "\t") and has_points and may_group_with_points(zip(*texts.values(), strict=True)):
        mark = ","
    else:
        with suppress(ValueError):
            return np.array(list(texts.values()), np.float64)
        mark = get_table_decimal_mark([cell for cells in texts.values() for cell in cells], delimiter)
    return np.array([[parse_number(cell, mark, f"{origin}, line {n}") for cell in cells] for n, cells in texts.items()])


def _is_index(values: NDArray[np.float64]) -> bool:
    return values[0] in (0, 1) and _is_ramp(values)


def _is_ramp(values: NDArray[np.float64]) -> bool:
    return np.array_equal(values, values[0] + np.arange(len(values)))


def _get_cell(cells: Cells, column: int) -> str:
    return cells[column] if column < len(cells) else ""
