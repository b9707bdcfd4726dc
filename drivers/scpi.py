"""What the bucket detectors that speak SCPI share."""

import math
from abc import abstractmethod
from typing import ClassVar

from pydantic import Field, JsonValue

from drivers.errors import InstrumentError
from drivers.sensors import BucketDetector
from drivers.visa import Dialect, Marker, VisaLink, VisaSettings

MARKERS = (Marker("*IDN?", r"[A-Za-z][^,]*(,[^,]*){3}"), Marker("SYST:VERS?", r"(19|20)\d\d\.\d"))
"""Maker, model, serial number and firmware; and the year of the SCPI standard, which every SCPI device must tell."""
_ERROR_QUEUE_LENGTH = 20


class ScpiDetector(BucketDetector):
    dialect: ClassVar[Dialect]

    class Settings(VisaSettings):
        delay_ms: float = Field(default=1.0, ge=0, le=60_000)

    settings: Settings

    @property
    def identity(self) -> str:
        return f"{self._model} {self._serial_number}"

    def snapshot(self) -> dict[str, JsonValue]:
        return super().snapshot() | {"delay_ms": self.settings.delay_ms}

    def _open(self) -> None:
        self._link = VisaLink(self.settings, self.host, self.dialect)
        with self._link.setting_up():
            _, self._model, self._serial_number, _ = (field.strip() for field in self._link.get_in_step().split(","))
            self._set_up()

    def _close(self) -> None:
        self._link.close()

    @abstractmethod
    def _set_up(self) -> None: ...

    def _configure(self, *commands: str) -> None:
        """Return once the device has taken every command. It refuses in silence, so its error queue is read."""
        error = self._link.ask("*CLS", *commands, "SYST:ERR?", parse=_error_text)
        errors: list[str] = []
        while error and len(errors) < _ERROR_QUEUE_LENGTH:
            errors.append(error)
            error = self._link.ask("SYST:ERR?", parse=_error_text)
        if errors:
            raise InstrumentError(
                f"The {self._link.name} refused its settings ({'; '.join(errors)}). Check them in its manual."
            )

    def _without_overload(self, value: float) -> float:
        """An overload comes as 9.9E37 of either sign, a valid number that would swamp any sum."""
        return value if math.isfinite(value) and abs(value) < self.full_scale else self.full_scale


def _error_text(reply: str) -> str:
    code, _ = reply.split(",", 1)
    return reply if int(code) else ""
