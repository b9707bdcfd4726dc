"""Recipes: the built-in ones, users' TOML files, and changes to single keys."""

import re
import tomllib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import tomlkit

from calibration.design.recipe import Recipe
from labapp.bench.config import merged
from labapp.bench.validation import suggestion, validated
from labapp.errors import LabappError
from labapp.formats.output import PathLike
from labapp.formats.toml_files import parse_toml, read_toml_text

FORMAT_VERSION = 1


def recipe_names() -> list[str]:
    return sorted(each.name.removesuffix(".toml") for each in files(__name__).iterdir() if each.name.endswith(".toml"))


def read_recipe(source: PathLike | Recipe, changes: Mapping[str, Any] | None = None) -> Recipe:
    """`source` is a built-in recipe's name or a file, which may name another as its `base`.

    `changes` has keys such as `shots` and `aperture.kernel`; None takes a key out.
    """
    document = source.model_dump(exclude_none=True) if isinstance(source, Recipe) else _document(source)
    for key, value in (changes or {}).items():
        *tables, name = _full_key(key, document)
        table = document
        for each in tables:
            table = table.setdefault(each, {})
            if not isinstance(table, dict):
                raise LabappError(f"'{each}' is a key, not a table. Set it as {each}=VALUE.")
        if name == "kind" and tables and table.get("kind") != value:
            table.clear()  # The old kind's keys mean nothing to the new one.
        if value is None:
            table.pop(name, None)
        else:
            table[name] = value
    return validated(Recipe, document)


def is_recipe(path: Path) -> bool:
    """A bench file's `system` is a name, and a recipe's a table."""
    return bool(re.search(r"^[ \t]*(\[system\]|base\s*=)", read_toml_text(path), re.MULTILINE))


def parse_changes(assignments: list[str]) -> dict[str, Any]:
    """From `key=value`. A value is TOML, `none`, or else text."""
    changes: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals and text):
            raise LabappError(f"'{assignment}' sets nothing. Write it as key=value, such as shots=4.")
        typed = text.replace(",", ".") if re.fullmatch(r"-?(0,\d+|\d+,\d{1,2})", text) else text
        try:
            changes[key] = None if text.lower() == "none" else tomllib.loads(f"value = {typed}")["value"]
        except tomllib.TOMLDecodeError:
            changes[key] = text
    return changes


def recipe_text(recipe: Recipe) -> str:
    """Every key, so that the file means the same whatever a later version's defaults are."""
    return tomlkit.dumps(recipe.model_dump(mode="json", exclude_none=True))


def _document(source: PathLike) -> dict[str, Any]:
    name = str(source).lower()
    if name in recipe_names() and not Path(source).is_file():
        text = (files(__name__) / f"{name}.toml").read_text(encoding="utf-8")
    elif Path(source).is_file():
        text = read_toml_text(source)
    else:
        raise LabappError(f"'{source}' is neither a file nor a built-in recipe. {suggestion(name, recipe_names())}")
    document = parse_toml(text, source, FORMAT_VERSION)
    if (base := document.pop("base", None)) is None:
        return document
    if str(base).lower() not in recipe_names():
        raise LabappError(f"base = {base!r} is not a built-in recipe. {suggestion(str(base), recipe_names())}")
    inherited = _document(base)
    for table in ("system", "decoder"):
        own = document.get(table)
        if isinstance(own, dict) and own.get("kind") not in (None, inherited.get(table, {}).get("kind")):
            inherited.pop(table, None)
    return merged(inherited, document)


def _full_key(key: str, document: Mapping[str, Any]) -> list[str]:
    """A key that only one table has needs no table's name, and a table's name stands for its kind or method."""
    parts = key.lower().replace("-", "_").split(".")
    if len(parts) > 1:
        return parts
    if parts[0] in ("system", "decoder", "aperture"):
        return [parts[0], "method" if parts[0] == "aperture" else "kind"]
    if parts[0] in Recipe.model_fields:
        return parts
    owners = [
        table
        for table, field in Recipe.model_fields.items()
        if hasattr(field.annotation, "model_fields")
        and isinstance(given := document.get(table, {}), dict)
        and parts[0] in {*field.annotation.model_fields, *given}  # type: ignore[union-attr]
    ]
    if not owners:
        from calibration.design.catalog import SYSTEMS
        from calibration.networks.catalog import DECODERS

        kinds: dict[str, Any] = {"system": SYSTEMS.values(), "decoder": DECODERS.values()}
        owners = [
            table for table, each in kinds.items() if any(parts[0] in kind.Settings.model_fields for kind in each)
        ]
    return [owners[0], *parts] if owners else parts
