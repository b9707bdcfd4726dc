"""What tells one bench, and one region of its DMD, from another."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict

from labapp.errors import LabappError

_HARMLESS_SETTINGS = re.compile(
    # The fingerprint compares which instrument it is.
    r"identity|simulated"
    # Every run records its own exposure and saturation level, and a meter's range leaves its unit as it is.
    r"|exposure_ms|line_cycles|Exposure(Time\w*|Mode)|full_scale|range_v"
    # These decide when a reading is taken and how it is transferred.
    r"|mode|discard|trigger_mode|Trigger\w+|Acquisition\w+|ChunkModeActive"
)
"""Names in a sensor's snapshot that may change after a calibration. Every other name is taken to change the data."""


class Device(BaseModel):
    model_config = ConfigDict(frozen=True)

    identity: str
    shape: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.identity} ({'x'.join(map(str, self.shape))})" if self.shape else self.identity


class Fingerprint(BaseModel):
    """Runs and calibrations store it as JSON (`model_dump_json`, `model_validate_json`)."""

    model_config = ConfigDict(frozen=True)

    system: str
    size: tuple[int, int]
    cell_mirrors: int
    offset_mirrors: tuple[int, int] | None
    instruments: dict[str, Device]

    def differences(self, other: Fingerprint, kinds: Collection[str] | None = None) -> list[str]:
        """Of the instruments, `kinds` are compared; by default, those that both benches have."""
        if kinds is None:
            kinds = [kind for kind in self.instruments if kind in other.instruments]
        ours, theirs = self._facts(kinds), other._facts(kinds)
        return [f"{name} is {ours[name]}, not {theirs[name]}" for name in ours if ours[name] != theirs[name]]

    def require_same(self, other: Fingerprint, name: object, remedy: str, kinds: Collection[str] | None = None) -> None:
        """Refuse the file `name`, whose fingerprint this is, unless it belongs to `other`."""
        if differences := self.differences(other, kinds):
            raise LabappError(f"{name} is from another bench or region: its {'; its '.join(differences)}. {remedy}")

    def _facts(self, kinds: Collection[str]) -> dict[str, object]:
        return {
            "system": self.system,
            "aperture size": "x".join(map(str, self.size)),
            "cell_mirrors": self.cell_mirrors,
            "offset_mirrors": self.offset_mirrors,
        } | {kind: self.instruments.get(kind, "absent") for kind in kinds}


def find_data_setting_change(before: Mapping[str, Any], after: Mapping[str, Any]) -> tuple[str, Any, Any] | None:
    """Return the first change between two snapshots of a sensor that invalidates a calibration.

    Returns
    -------
    tuple or None
        The setting's name and both values. A setting that only one snapshot records cannot be compared.
    """
    return changed_setting(_drop_harmless_settings(before), after)


def _drop_harmless_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _drop_harmless_settings(value) if isinstance(value, dict) else value
        for name, value in settings.items()
        if not _HARMLESS_SETTINGS.fullmatch(name)
    }


def changed_setting(before: Mapping[str, Any], after: Mapping[str, Any]) -> tuple[str, Any, Any] | None:
    """The first setting that differs between two snapshots of an instrument: its name, and both values."""
    for name, was in before.items():
        now = after.get(name, was)
        if isinstance(was, dict) and isinstance(now, dict):
            if change := changed_setting(was, now):
                return change
        elif isinstance(was, float) and isinstance(now, float):
            if not math.isclose(was, now, rel_tol=1e-3):
                return name, was, now
        elif now != was:
            return name, was, now
    return None
