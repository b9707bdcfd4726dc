"""A classifier's labels, as people list them."""

import os
import re
from collections.abc import Iterable

from labapp.errors import LabappError
from labapp.formats.lists import is_file, read_list
from labapp.formats.output import PathLike

Labels = PathLike | Iterable[int]
LABEL_NAMES = ("label", "labels")


def read_labels(source: Labels) -> list[int]:
    """From numbers, a list such as `3,1,4`, or a file: of such a list, or with a column or variable `label`."""
    if not isinstance(source, str | os.PathLike):
        return _checked([str(label) for label in source], "The labels")
    if is_file(source):
        return _checked([str(label) for label in read_list(source, LABEL_NAMES)], str(source))
    typed = os.fspath(source)
    return _checked(re.findall(r"[^\s,;|\"'\[\]]+", typed), f"'{typed[:60]}' is no file, and as a list")


def _checked(texts: list[str], origin: str) -> list[int]:
    for text in texts:
        if not re.fullmatch(r"\d{1,9}(\.0*)?", text):
            raise LabappError(f"{origin}: '{text[:40]}' is no label. Give whole numbers from 0, such as 3,1,4.")
    if not texts:
        raise LabappError(f"{origin}: there are no labels. Give whole numbers from 0, such as 3,1,4.")
    return [int(float(text)) for text in texts]
