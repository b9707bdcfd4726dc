"""The TOML of bench files and recipes, as editors and web pages leave it."""

import re
import tomllib
from typing import Any

from labapp.errors import LabappError
from labapp.formats.output import PathLike, check_version
from labapp.formats.tables import read_text

MAX_TOML_BYTES = 2**20


def read_toml_text(path: PathLike) -> str:
    text = read_text(path, MAX_TOML_BYTES)
    if not text.strip():  # Every key is optional, so a failed save would pass for the defaults.
        raise LabappError(f"{path} is empty. Copy or save it again.")
    return text


def parse_toml(text: str, origin: PathLike, newest_version: int) -> dict[str, Any]:
    if re.search(r"(?m)^[^#\n]*\ufffd", text):  # In a comment, another encoding's letters do no harm.
        raise LabappError(f"{origin} is not UTF-8 text. Save it again, in UTF-8.")
    # Text from a web page has no-break spaces. Those after a quote may belong to a file's name.
    text = re.sub(r"""(?m)^[^"'\n]+""", lambda unquoted: unquoted[0].replace("\u00a0", " "), text)
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise LabappError(
            f"{origin} is not valid TOML: {error}. Text needs straight quotes, a Windows path needs 'single' ones, "
            "and the decimal mark is a point."
        ) from error
    if isinstance(version := document.get("format_version"), int):
        check_version(origin, version, newest_version)
    return document
