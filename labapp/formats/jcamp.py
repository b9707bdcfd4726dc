"""Spectra in uncompressed JCAMP-DX."""

import re
from pathlib import Path

import numpy as np

from labapp.errors import LabappError
from labapp.formats.numerals import decimal_mark, parse_number
from labapp.formats.numeric_tables import NumericTable

_NM_PER_UNIT = {"NANOMETERS": 1.0, "NM": 1.0, "MICROMETERS": 1000.0}


def is_jcamp(text: str) -> bool:
    return re.search(r"(?im)^[ \t]*##[ \t]*(JCAMP.?DX|XYDATA|XYPOINTS)[ \t]*=", text) is not None


def parse_jcamp(text: str, choice: str | None, path: Path) -> NumericTable:
    """The first block with data, or the first whose title has the word `choice`."""
    blocks: list[dict[str, str]] = []
    for record in re.split(r"(?m)^\s*##", re.sub(r"\$\$.*", "", text))[1:]:
        label, _, value = record.partition("=")
        label = re.sub(r"[\s_/-]", "", label).upper()
        if label == "TITLE" or not blocks:
            blocks.append({"TITLE": ""})
        blocks[-1][label] = value.strip()
    blocks = [block for block in blocks if block.keys() & {"XYPOINTS", "XYDATA"}]
    block = next((block for block in blocks if (choice or "").lower() in block["TITLE"].lower()), None)
    if block is None:
        titles = "; ".join(block["TITLE"] for block in blocks) or "none"
        raise LabappError(f"{path} has no such spectrum. Choose by a word of its title, among: {titles}.")
    nm_per_unit = _NM_PER_UNIT.get(block.get("XUNITS", "NM").upper())
    if nm_per_unit is None:
        raise LabappError(f"{path} is plotted against {block['XUNITS']}. Export it against nanometres.")

    def get_number(label: str, default: str = "") -> float:
        return parse_number(block.get(label, default).replace(",", "."), ".", f"{path}, ##{label}")

    form, _, table = (block.get("XYPOINTS") or block.get("XYDATA", "")).partition("\n")
    points, pairs = get_number("NPOINTS"), "++" not in form
    # SpectraSuite writes "176,58, 32822,795". Commas separate numbers only where blanks alone leave too few.
    rows = [re.findall(r"[^\s;]*[^\s;,]", line) for line in table.split("\n")]
    if sum(map(len, rows)) < (2 * points if pairs else points):
        rows = [re.findall(r"[^\s;,]+", line) for line in table.split("\n")]
    texts = [cell for cells in rows for cell in (cells if pairs else cells[1:])]
    mark = decimal_mark(texts)
    values = np.array([parse_number(cell, mark, f"{path} (compressed JCAMP is not read)") for cell in texts])
    if len(values) != points * (2 if pairs else 1) or "END" not in block:
        raise LabappError(f"{path} does not hold the {points:g} points that it announces. Copy or export it again.")
    if pairs:
        x, y = values[::2] * get_number("XFACTOR", "1"), values[1::2]
    else:
        x, y = np.linspace(get_number("FIRSTX"), get_number("LASTX"), len(values)), values
    return NumericTable(np.column_stack([x * nm_per_unit, y * get_number("YFACTOR", "1")]), ["wavelength", "value"])
