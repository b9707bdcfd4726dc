"""Our JSON files, each a pydantic model that names its format and version."""

import json
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from labapp.errors import LabappError
from labapp.formats.output import PathLike, check_version, damaged, written_aside
from labapp.formats.tables import read_text


class JsonFile(BaseModel):
    """A subclass gives both fields their defaults."""

    model_config = ConfigDict(frozen=True)

    format: str
    format_version: int

    def write(self, path: PathLike, overwrite: bool = False, indent: int | None = None) -> None:
        with written_aside(path, overwrite) as temporary:
            temporary.write_text(self.model_dump_json(indent=indent), encoding="utf-8")


def read_json[File: JsonFile](path: PathLike, kind: type[File]) -> File:
    name, newest = (kind.model_fields[field].default for field in ("format", "format_version"))
    if not Path(path).is_file():
        raise LabappError(f"There is no file {path}. Check the name.")
    try:
        document = json.loads(read_text(path))
    except ValueError, RecursionError:
        document = None
    if not isinstance(document, dict) or document.get("format") != name:
        raise LabappError(f"{path} is not a whole {name.replace('-', ' ')} file. Give one that labapp wrote.")
    if isinstance(version := document.get("format_version"), int):
        check_version(path, version, newest)
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        raise damaged(path) from error
