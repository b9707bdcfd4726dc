"""Text files, and delimited tables in the CSV dialects that spreadsheets and instruments write."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import webencodings

from labapp.errors import LabappError
from labapp.formats.numerals import get_table_decimal_mark, is_number, parse_number
from labapp.formats.output import PathLike, reason

type Cells = list[str]

MAX_TEXT_BYTES = 64 * 2**20
MAX_TEXT_LINES = 1_000_000

# In order of precedence. A comma comes last, because it may be the decimal mark.
_DELIMITERS = ("\t", ";", "|", ", ", " ", ",")
_NAMED_TABLE_DELIMITERS = ("\t", ";", "|", ",")
_MAX_TITLE_LINES = 100
_MAX_ROW_LINES = 20
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # Spreadsheets' errors, such as #DIV/0!, are not comments.
_UNIT = re.compile(r"\[.*\]|\(.*\)|nm|ms|counts|a\.u\.|\W*", re.IGNORECASE)
_TOTALS = ("total", "totals", "sum", "mean", "average")


@dataclass(frozen=True)
class Row:
    """One row of a table, with its cells under their columns' names."""

    place: str
    """The file and the line, to start a message with."""
    line: int
    cells: dict[str, str]
    decimal_mark: str

    def number(self, column: str) -> float:
        """The cell may repeat the unit that its column's name ends in."""
        text = self.cells[column].removesuffix(column.rpartition("_")[2] if "_" in column else "").rstrip()
        return parse_number(text, self.decimal_mark, f"{self.place}, column {column}")


def read_table(path: PathLike, columns: Sequence[str], optional: Sequence[str] = ()) -> list[Row]:
    """Read the rows under the header that has all of `columns`, which are named like `wavelength_nm`.

    The header may spell that `Wavelength (nm)`. A cell that is left out, like an absent `optional` column, is "".
    """
    lines = read_text(path).split("\n")
    missing = list(columns)
    for delimiter in _NAMED_TABLE_DELIMITERS:
        rows = split_rows(lines, delimiter)
        for _, header in rows:
            names = [column_name(cell) for cell in header] if len(header) > 1 else []
            missing = min(missing, [column for column in columns if column not in names], key=len)
            if not missing:
                body = {line: cells for line, cells in rows if cells != header and not _is_totals_or_units(cells)}
                return _make_rows(path, names, body, [*columns, *optional], delimiter)
    raise LabappError(f"{path} has no column '{missing[0]}'. Its header line must name {', '.join(columns)}.")


def find_column(path: PathLike, names: Sequence[str]) -> str | None:
    """The first of `names` that the file's header has, if that has several columns."""
    lines = read_text(path).split("\n", _MAX_TITLE_LINES)[:_MAX_TITLE_LINES]
    rows = [cells for _, cells in split_rows(lines, detect_delimiter(lines))]
    titles = list(takewhile(lambda cells: len(cells) < 2 or not all(map(is_number, filter(None, cells))), rows))
    # Above a block of numbers, only the last row of text is the header. Those before it are settings.
    headers = [find_header(titles, min_width=2)] if len(titles) < len(rows) else []
    if not any(headers) or any(map(is_number, headers[0])):
        headers = [cells for delimiter in _NAMED_TABLE_DELIMITERS for _, cells in split_rows(lines, delimiter)]
    headers = [cells for cells in headers if len(cells) > 1 and not any(map(is_number, cells))]
    header_names = {column_name(cell) for cells in headers for cell in cells}
    return next((name for name in names if name in header_names), None)


def find_header(titles: Sequence[Cells], min_width: int) -> Cells:
    """The column names among the rows above a table's data: the last row, or the one above a row of units."""
    headers = list(takewhile(lambda cells: len(cells) - cells.count("") >= min_width, reversed(titles[-2:])))
    if len(headers) == 2 and _is_units(headers[0]) and len(headers[1]) >= len(headers[0]):
        return headers[1]
    return headers[0] if headers else []


def read_text(path: PathLike, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Read UTF-8, or UTF-16 with a byte order mark. Bytes of any other encoding become U+FFFD."""
    try:
        if Path(path).stat().st_size > max_bytes:
            raise LabappError(
                f"{path} is past the limit of {max_bytes >> 20} MiB. Check the name, or save arrays as .npy or .mat."
            )
        decoded, _ = webencodings.decode(Path(path).read_bytes(), "utf-8")
    except (PermissionError, IsADirectoryError) as error:
        raise LabappError(f"Cannot read {path}: {reason(error)}. Close what has it open, or check the name.") from error
    text = io.StringIO(decoded, newline=None).read().removesuffix("\x1a")  # DOS's end-of-file character.
    if text.count("\n") > MAX_TEXT_LINES:
        raise LabappError(f"{path} is past the limit of {MAX_TEXT_LINES:,} lines. Save it as .npy or .mat.")
    return text


def detect_delimiter(lines: Sequence[str]) -> str:
    """The delimiter that splits most lines into numbers alone, or failing that, into at least two numbers."""
    filled = [line for line in lines if line.strip()]
    sample = filled[:: len(filled) // 16 + 1] + filled[-2:]

    def count_numeric_rows(delimiter: str) -> tuple[int, int]:
        rows = [[is_number(cell) for cell in cells if cell] for _, cells in split_rows(sample, delimiter)]
        numeric_rows = [flags for flags in rows if sum(flags) >= 2]
        pure_count = sum(map(all, numeric_rows))
        return pure_count, 0 if pure_count else len(numeric_rows)

    return max(_DELIMITERS, key=count_numeric_rows)


def split_rows(lines: Sequence[str], delimiter: str, first_line: int = 1) -> Iterator[tuple[int, Cells]]:
    """Each row's line number and cells, without empty rows, `#` comments and trailing empty cells."""
    if " " in delimiter:  # A CSV dialect has a delimiter of one character.
        pattern = re.compile(r"\s+" if delimiter == " " else r",\s+|,$")
        lines, delimiter = [pattern.sub("\t", line.strip()) for line in lines], "\t"
    index = 0
    while index < len(lines):
        cells, line_count = _parse_row(lines[index : index + _MAX_ROW_LINES], delimiter)
        while cells and not cells[-1]:
            cells.pop()
        if cells and not _COMMENT.match(cells[0]):
            yield first_line + index, cells
        index += line_count


def _parse_row(lines: Sequence[str], delimiter: str) -> tuple[Cells, int]:
    """The cells of the first row in `lines`, and its line count, which a quoted cell can raise above 1."""
    reader = csv.reader([*lines, ""], delimiter=delimiter, skipinitialspace=True)
    with suppress(csv.Error):
        cells = next(reader)
        if reader.line_num <= len(lines):
            return [cell.strip() for cell in cells], reader.line_num
    # A quote that is never closed, or a cell past the field size limit, must not swallow the rows below it.
    return [cell.strip() for cell in lines[0].split(delimiter)], 1


def column_name(cell: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", cell.casefold()))


def _make_rows(path: PathLike, names: Cells, body: dict[int, Cells], columns: list[str], delimiter: str) -> list[Row]:
    if duplicates := [name for name in columns if names.count(name) > 1]:
        raise LabappError(f"{path} has two columns named '{duplicates[0]}'. Remove one.")
    if not body:
        raise LabappError(f"{path} has no rows under its header. Fill them in.")
    width = max(column for column, name in enumerate(names, 1) if name)
    mark = get_table_decimal_mark([cell for cells in body.values() for cell in cells if is_number(cell)], delimiter)
    rows = []
    for line, cells in body.items():
        location = f"{path}, line {line}"
        if any(cells[width:]):
            raise LabappError(f"{location} has more cells than the header. Write decimal points, or quote such cells.")
        rows.append(Row(location, line, dict.fromkeys(columns, "") | dict(zip(names, cells, strict=False)), mark))
    return rows


def _is_totals_or_units(cells: Cells) -> bool:
    return _is_units(cells) or column_name(cells[0]) in _TOTALS


def _is_units(cells: Cells) -> bool:
    return len(cells) > 1 and all(map(_UNIT.fullmatch, cells))
