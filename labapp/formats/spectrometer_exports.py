"""The text exports of spectrometer software: where each keeps its table, its exposure and its point count."""

import re
from collections.abc import Callable
from pathlib import Path

from labapp.errors import LabappError
from labapp.formats.numeric_tables import NumericTable, parse_table

type Export = tuple[NumericTable, float | None]
"""The table, and the exposure in milliseconds if the header states one."""

_NUMBER = r"(\d+(?:[.,]\d*)?(?:e[-+]?\d+)?)"
_MS_PER_UNIT = {"usec": 1e-3, "us": 1e-3, "\u00b5s": 1e-3, "msec": 1.0, "ms": 1.0, "sec": 1e3, "s": 1e3}
_OCEAN_MARKER = r'^[ \t"]*>>>>>.*<<<<<.*'


def parse_export(text: str, path: Path) -> Export:
    """Parse a vendor's export, recognised by its signature, or else plain columns."""
    parse = next((parse for signature, parse in _PARSERS.items() if _search(signature, text)), None)
    return parse(text, path) if parse else (parse_table(text, path), _find_labelled_exposure_ms(text))


def _parse_ocean(text: str, path: Path) -> Export:
    """OceanView, SpectraSuite and Jaz. The table follows the first marker line, and ends at the next one."""
    _check_axis(r"^XAxis mode:[ \t]*(?!wavelength)(\w[\w ]*)", text, path)
    markers = list(re.finditer(_OCEAN_MARKER, text, re.MULTILINE))
    table = parse_table(text, path, *(marker.start() for marker in markers[:2]))
    if len(markers) < 2:
        # SpectraSuite and Jaz write an end marker. OceanView writes none, and can save a range of its pixels.
        expects_marker = any(_search("process?(ed|ado)", marker[0]) for marker in markers)
        point_count = _find_number(r"(?:of pixels in|de pixeles)[^\n:]*:\s*(\d+)", text)
        if expects_marker and point_count is None:
            raise LabappError(f"{path} is cut short: its end marker is missing. Copy or save it again.")
        if expects_marker or not text.endswith("\n"):
            _check_point_count(table, point_count, path)
    return table, _find_labelled_exposure_ms(text)


def _parse_avantes(text: str, path: Path) -> Export:
    """AvaSoft. The table starts at the names `Wave;Sample;...`, which have their units in the next row."""
    exposure_ms = _find_labelled_exposure_ms(text) or _find_number(rf"^Integration time:\s*{_NUMBER}\s*ms", text)
    return parse_table(text, path, _find_offset(r"^Wave *;", text)), exposure_ms


def _parse_asd(text: str, path: Path) -> Export:
    """ViewSpec Pro. The header is prose, with fields padded by NUL bytes; the VNIR detector's exposure is in ms."""
    exposure_ms = _find_number(rf"^(?:VNIR )?integration time *:? *{_NUMBER}", text)
    return parse_table(text, path, _find_offset(r"^Wavelength\b", text)), exposure_ms


def _parse_wasatch(text: str, path: Path) -> Export:
    """ENLIGHTEN's column-ordered CSV: `key,value` settings, with the exposure in ms, and then the table."""
    table = parse_table(text, path, _find_offset(r"^(Pixel|Wavelength|Wavenumber)[,;\t]", text))
    if not text.endswith("\n"):
        _check_point_count(table, _find_number(r"^Pixel Count[,;\t] *(\d+)", text), path)
    return table, _find_number(rf"^Integration Time[,;\t] *{_NUMBER}[,;\t ]*$", text)


def _parse_thorlabs(text: str, path: Path) -> Export:
    """ThorSpectra and the OSA software: `#key;value` settings, with the exposure in ms, and then `[Data]`."""
    _check_axis(r"^#XAxisUnit[,;\t ]+(?!nm)(\w[^\s,;]*)", text, path)
    table = parse_table(text, path, _find_offset(r"^#?\[Data\]", text))
    if "[EndOfFile]" not in text:
        _check_point_count(table, _find_number(r"^#Length[,;\t ]+(\d+)", text), path)
    return table, _find_number(rf"^#IntegrationTime[,;\t ]+{_NUMBER}", text)


_PARSERS: dict[str, Callable[[str, Path], Export]] = {
    rf"{_OCEAN_MARKER}|^Number of Pixels in ": _parse_ocean,
    r"^Wave *;|^Data measured with spectrometer": _parse_avantes,
    r"^Text conversion of header file": _parse_asd,
    r"^ENLIGHTEN Version|^CCD C0[,;\t]": _parse_wasatch,
    r"^#?\[SpectrumHeader\]|^#IntegrationTime[,;\t]": _parse_thorlabs,
}


def _find_labelled_exposure_ms(text: str) -> float | None:
    """From `Integration time (unit): value`. Translations of the label keep the stem "integra" and the unit."""
    for unit, ms_per_unit in _MS_PER_UNIT.items():
        if exposure := _find_number(rf"integra[^\n(\[]{{0,40}}[(\[]{unit}[)\]][:=,;\t ]+{_NUMBER}", text):
            return exposure * ms_per_unit
    return None


def _check_axis(pattern: str, text: str, path: Path) -> None:
    if axis := _search(pattern, text):
        raise LabappError(f"{path} is plotted against {axis[1].strip()}. Export it against nanometres.")


def _check_point_count(table: NumericTable, expected_count: float | None, path: Path) -> None:
    if expected_count and len(table.values) < expected_count:
        raise LabappError(
            f"{path} is cut short: it has {len(table.values)} of {expected_count:g} points. Copy it again."
        )


def _find_number(pattern: str, text: str) -> float | None:
    """None for 0 too, which these programs write for a setting that does not apply."""
    match = _search(pattern, text)
    return float(match[1].replace(",", ".")) or None if match else None


def _find_offset(pattern: str, text: str) -> int:
    match = _search(pattern, text)
    return match.start() if match else 0


def _search(pattern: str, text: str) -> re.Match[str] | None:
    return re.search(pattern, text, re.IGNORECASE | re.MULTILINE)
