"""From an instrument's table in a bench file to its driver and settings."""

import inspect
import re
import sys
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from drivers import BucketDetector, Camera, Dmd, Instrument, LightSource, MissingLibraryError, Spectrometer
from labapp.bench.validation import suggestion, validated
from labapp.errors import LabappError

KINDS: dict[str, type[Instrument]] = {
    base.kind: base for base in (Dmd, Camera, Spectrometer, LightSource, BucketDetector)
}


def is_own_driver(name: object) -> bool:
    """Whether it is `module:Class` or `file.py:Class`, and not the name of an installed driver."""
    return isinstance(name, str) and re.fullmatch(r"(\w+(\.\w+)*|.+\.py):\w+", name) is not None


def load_driver(kind: str, table: Mapping[str, Any], folder: Path) -> tuple[type[Instrument], Instrument.Settings]:
    """Raises `MissingLibraryError` for a driver that exists but needs a package that does not."""
    keys = dict(table)
    driver = _find_class(kind, keys.pop("driver", None), folder)
    settings = validated(driver.Settings, keys, kind)
    paths = {key: folder / value.expanduser() for key, value in settings if isinstance(value, Path)}
    return driver, settings.model_copy(update=paths)


def _find_class(kind: str, name: Any, folder: Path) -> type[Instrument]:
    try:
        found = _own_class(kind, name, folder) if is_own_driver(name) else _find_entry(kind, name).load()
    except ImportError as error:
        raise MissingLibraryError(
            f"The driver '{name}' cannot be imported ({error}). Install what it needs."
        ) from error
    base = KINDS[kind]
    if not (isinstance(found, type) and issubclass(found, base)):
        raise LabappError(f"[{kind}] driver = '{name}' is not a {kind}. Name a subclass of drivers.{base.__name__}.")
    if inspect.isabstract(found):
        unwritten = ", ".join(sorted(found.__abstractmethods__))
        raise LabappError(f"[{kind}] driver = '{name}' is unfinished. Give it: {unwritten}.")
    return found


def _own_class(kind: str, name: str, folder: Path) -> object:
    place, _, attribute = name.rpartition(":")
    is_file, path = place.endswith(".py"), folder / Path(place).expanduser()
    if is_file and not path.is_file():
        raise LabappError(f"[{kind}] driver = '{name}': there is no file {path}. Paths start at the bench file.")
    try:
        module = _run_file(path.resolve()) if is_file else import_module(place)
    except SyntaxError as error:
        raise LabappError(f"[{kind}] driver = '{name}' is not valid Python: {error}. Mend that line.") from error
    except ImportError as error:
        if is_file or not f"{place}.".startswith(f"{error.name}."):
            raise
        raise LabappError(
            f"[{kind}] driver = '{name}': there is no module {place}. "
            f"Install it, or name a file beside the bench file, as in '{place}.py:{attribute}'."
        ) from error
    if not hasattr(module, attribute):
        raise LabappError(f"[{kind}] driver = '{name}': {place} has no {attribute}. Check the name of the class.")
    return getattr(module, attribute)


@cache
def _run_file(path: Path) -> ModuleType:
    """It is named by its path, and its folder stays off `sys.path`, so that it takes no installed module's place."""
    loader = SourceFileLoader(str(path), str(path))
    module = sys.modules[loader.name] = ModuleType(loader.name)
    module.__file__ = loader.path
    loader.exec_module(module)
    return module


def _find_entry(kind: str, name: object) -> EntryPoint:
    installed = _installed(kind)
    if not isinstance(name, str):
        raise LabappError(f'[{kind}] needs a line driver = "<name>". {suggestion("", installed)}')
    if name.lower() in installed:
        return installed[name.lower()]
    raise LabappError(
        f"[{kind}] driver = '{name}' is not known. {suggestion(name, installed)} Name your own as 'file.py:Class'."
    )


@cache
def _installed(kind: str) -> dict[str, EntryPoint]:
    return {entry.name.lower(): entry for entry in entry_points(group=f"labapp.{kind}")}
