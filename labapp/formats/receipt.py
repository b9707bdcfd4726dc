"""The receipt beside each cube of a batch: what the cube was made from, and how to know its files again."""

import hashlib
from pathlib import Path

from pydantic import JsonValue

from labapp.errors import LabappError
from labapp.formats.json_files import JsonFile, read_json


class Receipt(JsonFile):
    format: str = "labapp-receipt"
    format_version: int = 1

    inputs: dict[str, JsonValue]
    """The settings, and a digest of each file that was read."""
    files: dict[str, str]
    """A digest of each file that was written, by its suffix."""
    decoder: str
    residual: float | None
    doubt: str | None = None
    note: str | None = None


def receipt_beside(cube: Path) -> Path:
    return cube.with_name(f"{cube.name}.json")


def read_receipt(cube: Path) -> Receipt | None:
    """None if there is none that can vouch for the cube."""
    try:
        return read_json(receipt_beside(cube), Receipt)
    except LabappError:
        return None


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
