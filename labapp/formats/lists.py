"""Lists of numbers, such as wavelengths and labels, in text or in a file of arrays."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from labapp.errors import LabappError
from labapp.formats.arrays import holds_text, read_array, split_source
from labapp.formats.numerals import parse_number, split_numbers
from labapp.formats.output import PathLike
from labapp.formats.tables import column_name, find_column, read_table, read_text
from labapp.formats.variables import spoken_shape

_UNIT = re.compile(r"(?i)\(?(?<![a-z])nm\b\)?")
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A).*")
_WORD = re.compile(r"(?i)\b(?!nan\b|inf\b|div\b)[^\W\d]{2}")


def is_file(source: PathLike) -> bool:
    """Whether `source` names a file, or a variable in one, and is not itself a list."""
    # Unlike pathlib, this takes a long list, which is no valid name for a file.
    return any(map(os.path.isfile, (source, os.fspath(source).rpartition(":")[0])))


def read_list(source: PathLike, names: Sequence[str]) -> list[float]:
    """A file's only numbers, or the column or variable that has one of `names`."""
    path, choice, _ = split_source(source)
    if not holds_text(path):
        values = read_array(source, names, axes=1).as_saved
        if values.size != max(values.shape, default=1):
            raise LabappError(f"{source} is {spoken_shape(values.shape)}. Give a single row or column of numbers.")
        return values.astype(float).ravel().tolist()
    if column := column_name(choice) if choice else find_column(path, names):
        return [row.number(column) for row in read_table(path, [column])]
    return _loose_list(path, names)


def typed_list(text: str, origin: str) -> list[float]:
    entries, mark = split_numbers(_UNIT.sub(" ", text))
    return [parse_number(entry, mark, origin) for entry in entries]


def _loose_list(path: Path, names: Sequence[str]) -> list[float]:
    lines = [line for line in _COMMENT.sub("", read_text(path)).split("\n") if line.strip(" \t,;")]
    # Titles end with the column's name, or else before the first line that has no word.
    start = next((index + 1 for index, line in enumerate(lines) if column_name(line) in names), None)
    if start is None:
        start = next((index for index, line in enumerate(lines) if not _WORD.search(_UNIT.sub("", line))), len(lines))
    numbers = typed_list("\n".join(lines[start:]), str(path))
    if len(numbers) == 2 * len(lines[start:]) > 4:
        raise LabappError(f"{path} has two columns. Put the header '{names[0]}' above the one that is meant.")
    return numbers
