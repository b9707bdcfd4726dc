"""Wavelengths and sizes as people type them."""

import math
import re

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labapp.errors import LabappError
from labapp.formats.lists import is_file, read_list, typed_list
from labapp.formats.numerals import parse_number

MAX_BANDS = 16_384
RANGE_NM = (100.0, 30_000.0)
"""Wider than any bench, and narrow enough to catch micrometres."""
WAVELENGTH_NAMES = (
    *(name + unit for name in ("wavelength", "wavelengths", "lambda", "wl") for unit in ("_nm", "")),
    *("lambdas", "wvl", "wave", "bands_nm", "bands"),
)
"""Of a column or a variable, the surest first."""


def parse_wavelengths(text: str) -> NDArray[np.float64]:
    """Read `400:700:10` (both ends included), a list such as `453.5,457.5,462`, or the name of a file of numbers."""
    if is_file(text):
        return checked_wavelengths(read_list(text, WAVELENGTH_NAMES), text)
    if not re.fullmatch(r"(?i)[\d\s.,;:\[\]+nme-]+", text) or text.count(":") not in (0, 2):
        raise LabappError(
            f"Cannot read the wavelengths '{text}'. Give first:last:step in nm (400:700:10), a list "
            "(453.5,457.5,462), or the name of an existing text file of numbers."
        )
    origin = f"'{text}'"
    if ":" not in text:
        return checked_wavelengths(typed_list(text, origin), origin)
    parts = (re.sub(r"(?i)nm|[\[\]\s]", "", part).replace(",", ".") for part in text.split(":"))
    first_nm, last_nm, step_nm = (parse_number(part, ".", origin) for part in parts)
    return checked_wavelengths(_stepped(first_nm, last_nm, step_nm, text), origin)


def rising_wavelengths(given: str | ArrayLike) -> NDArray[np.float64]:
    """From text, as `parse_wavelengths` reads it, or from numbers."""
    return np.sort(as_wavelengths(given))


def as_wavelengths(given: str | ArrayLike) -> NDArray[np.float64]:
    return parse_wavelengths(given) if isinstance(given, str) else checked_wavelengths(given, "The list of wavelengths")


def are_nanometres(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    return (values >= RANGE_NM[0]) & (values <= RANGE_NM[1])


def checked_wavelengths(values_nm: ArrayLike, origin: str) -> NDArray[np.float64]:
    """Wavelengths that can name the bands of a cube: plausible as nanometres, and all rising or all falling."""
    checked_nm = np.asarray(values_nm, np.float64).ravel()
    if not 0 < checked_nm.size <= MAX_BANDS:
        raise LabappError(f"{origin} gives {checked_nm.size} wavelengths. Give 1 to {MAX_BANDS}.")
    implausible = ~are_nanometres(checked_nm)
    if implausible.any():
        raise LabappError(
            f"{origin} has the wavelength {checked_nm[implausible][0]:g}. "
            f"Give nanometres, from {RANGE_NM[0]:g} to {RANGE_NM[1]:g}."
        )
    steps_nm = np.diff(checked_nm)
    out_of_order = steps_nm * steps_nm[:1] <= 0
    if out_of_order.any():
        before_nm, after_nm = checked_nm[out_of_order.argmax() :][:2]
        raise LabappError(f"{origin} has {after_nm:g} nm after {before_nm:g} nm. List each wavelength once, in order.")
    return checked_nm


def parse_size(text: str) -> tuple[int, int]:
    """Read `482x512` as rows and columns. One number means a square."""
    match = re.fullmatch(r"\s*([1-9]\d{0,5})\s*(?:[xX\u00d7*,]\s*([1-9]\d{0,5})\s*)?", text)
    if match is None:
        raise LabappError(f"Cannot read the size '{text}'. Give rows x columns, such as 128x128.")
    return int(match[1]), int(match[2] or match[1])


def _stepped(first_nm: float, last_nm: float, step_nm: float, text: str) -> NDArray[np.float64]:
    step_nm = math.copysign(step_nm, last_nm - first_nm)
    steps = (last_nm - first_nm) / step_nm if step_nm else math.inf
    if not 0 <= steps < MAX_BANDS or abs(steps - round(steps)) > 1e-6:
        raise LabappError(
            f"In '{text}', {last_nm:g} nm is not a whole number of {step_nm:g} nm steps (up to {MAX_BANDS - 1}) "
            f"from {first_nm:g} nm. Give first:last:step, such as 400:700:10."
        )
    return np.linspace(first_nm, last_nm, round(steps) + 1)
