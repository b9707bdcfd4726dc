"""Numbers as people write them: with a decimal point or comma, and perhaps thousands separators."""

import re
from collections.abc import Iterable, Sequence

from labapp.errors import LabappError

_PLAIN = re.compile(r"[-+\u2212]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+\u2212]?\d+)?|nan|inf)", re.IGNORECASE)
_GROUPED = re.compile(r"[-+\u2212]?[1-9]\d{0,2}([.,' \u00a0\u202f\u2019])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")


def is_number(text: str) -> bool:
    return bool(_PLAIN.fullmatch(text) or _GROUPED.fullmatch(text))


def decimal_mark(texts: Iterable[str]) -> str:
    """A comma if some number can be read in no other way, and otherwise a point."""
    for text in texts:
        grouped = _GROUPED.fullmatch(text)
        if "," in text and (grouped[1] != "," if grouped else _PLAIN.fullmatch(text)):
            return ","
    return "."


def get_table_decimal_mark(texts: Sequence[str], delimiter: str) -> str:
    """A spreadsheet delimits with semicolons because the comma is its decimal mark, so there 118,268 is unambiguous."""
    return "," if delimiter == ";" and not any("." in text for text in texts) else decimal_mark(texts)


def parse_number(text: str, mark: str, location: str) -> float:
    """Read a number in a file whose decimal mark is `mark`."""
    text = text.replace("\u2212", "-")
    plain, grouped = _PLAIN.fullmatch(text), _GROUPED.fullmatch(text)
    if plain and grouped and grouped[1] != mark:
        raise LabappError(
            f"{location}: '{text}' could mean {text.replace(grouped[1], '')} or {text.replace(',', '.')}. "
            "Write the numbers with one decimal mark and no thousands separators."
        )
    if plain:
        return float(text.replace(",", "."))
    if grouped:
        return float(text.replace(grouped[1], "").replace(",", "."))
    problem = f"{text[:40]!r} is not a number" if text else "a number is missing"
    raise LabappError(f"{location}: {problem}. Correct the line, or remove it.")


def may_group_with_points(columns: Iterable[Sequence[str]]) -> bool:
    """Whether a column mixes 967 with 2.398, and no number shows that the point is the decimal mark."""
    is_mixed = False
    for column in columns:
        if not all(re.fullmatch(r"[-+]?(0|[1-9]\d{0,2}(\.\d{3})*)", text) for text in column if is_number(text)):
            return False
        is_mixed |= len({"." in text for text in column if is_number(text)}) == 2
    return is_mixed


def split_numbers(text: str) -> tuple[list[str], str]:
    """The entries of a list such as `453.5,457.5` or `[453,5; 457,5]`, and their decimal mark."""
    parts = [part.strip(",") for part in re.split(r"[\s;|\"'\[\]]", text)]
    # Commas separate, unless each number has at most one and they read as decimal commas.
    mark = decimal_mark(parts) if all(part.count(",") < 2 and "." not in part for part in parts) else "."
    if mark == "." or sum(map(bool, parts)) == 1:
        parts = ",".join(parts).split(",")
    return [part for part in parts if part], mark
