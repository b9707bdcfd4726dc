"""Checking a table of settings, with a message that names each wrong key or value and the nearest valid one."""

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from labapp.errors import LabappError


def validated[Model: BaseModel](model: type[Model], table: Mapping[str, Any], name: str = "") -> Model:
    """`name` is the table's name in the file; the top level has none."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        problems = dict.fromkeys(_explain(detail, model, name) for detail in error.errors())
        raise LabappError(" ".join(problems)) from None


def suggestion(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    if not choices:
        return "Remove it."
    nearest = difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0.5)
    listed = f"The choices are: {', '.join(choices)}."
    return f"Did you mean '{nearest[0]}'? {listed}" if nearest else listed


def _explain(detail: ErrorDetails, model: type[BaseModel], name: str) -> str:
    keys, siblings = _locate(detail, model)
    *tables, key = [name, *keys]
    table = ".".join(filter(None, tables))
    place = f"[{table}] " if table else ""
    bounds = detail.get("ctx", {})
    if detail["type"] == "extra_forbidden":
        return f"{place}'{key}' is not a known key. {suggestion(key, siblings)}"
    if detail["type"] == "missing":
        return f"{place}'{key}' is {'missing' if detail['loc'][-1] == key else 'too short'}. Complete it."
    reason = str(bounds.get("error", detail["msg"])).replace("Input should", "It should").rstrip(".") + "."
    if not keys:
        return f"[{name}]: {reason}" if name else reason
    if detail["type"] in ("literal_error", "enum") and isinstance(detail["input"], str):
        reason = suggestion(detail["input"], re.findall(r"'([^']*)'", bounds["expected"]))
    elif detail["type"] in ("greater_than_equal", "less_than_equal"):
        reason += f" The nearest valid value is {bounds.get('ge', bounds.get('le'))}."
    elif detail["type"] == "string_type":
        reason += " Put it in quotes."
    return f"{place}{key} = {detail['input']!r} is not possible. {reason}"


def _locate(detail: ErrorDetails, model: type[BaseModel]) -> tuple[list[str], list[str]]:
    """The keys that lead to the fault, without pydantic's indices and type names, and those valid beside the last."""
    keys: list[str] = []
    siblings = fields = _fields_within(model)
    for part in detail["loc"]:
        if part in fields or (part == detail["loc"][-1] and detail["type"] == "extra_forbidden"):
            keys.append(str(part))
            siblings, fields = fields, _fields_within(fields[part].annotation) if part in fields else {}
    return keys, list(siblings)


def _fields_within(annotation: Any) -> dict[Any, Any]:
    """Of a table, of an optional table, or of each table in a list."""
    nested = (_fields_within(argument) for argument in get_args(annotation))
    return getattr(annotation, "model_fields", None) or next(filter(None, nested), {})
