"""What an array is, for the verbs that take any file."""

from typing import Literal

from labapp.formats import cubes, mask_cubes, stacks
from labapp.formats.arrays import Stored, format_suffix

Kind = Literal["colour picture", "mask cube", "cube", "apertures", "frames", "pictures"]


def kind_of(stored: Stored) -> Kind | None:
    """None where neither the file nor its values tell."""
    values = stored.as_saved
    if stored.colour:
        return "colour picture"
    if stored.is_ours(mask_cubes.FORMAT, mask_cubes.FORMAT_VERSION):
        return "mask cube"
    if stored.note("axis_order").startswith("shot"):
        return "apertures" if "apertures" in stored.beside or _is_code(stored) else "frames"
    if values.ndim >= 2 and ("cube" in stored.beside or stored.note("format") == cubes.FORMAT):
        return "cube"
    if values.ndim >= 3 and cubes.stored_wavelengths(stored) is not None:
        return "cube"
    if _is_code(stored):
        return "apertures"
    is_idx = stored.path is not None and format_suffix(stored.path) == ".gz"
    return "pictures" if values.ndim == 3 and (is_idx or "images" in stored.beside) else None


def _is_code(stored: Stored) -> bool:
    return stored.as_saved.ndim in (2, 3) and stacks.binary_code(stored.as_saved) is not None
