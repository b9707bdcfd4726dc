"""The Newport/Oriel Cornerstone 130 and 260 monochromators, with their shutter and order-sorting filter wheel."""

import math
import re
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from drivers.errors import InstrumentError
from drivers.host import Prompt
from drivers.instrument import Instrument
from drivers.manual_source import HandShutter, Nanometres
from drivers.source import LightSource, Line
from drivers.visa import Dialect, Marker, VisaLink, VisaSettings

_MARKERS = (Marker("GRAT?", r"\d,\s*[\d.]+,.*"), Marker("SHUTTER?", "[OoCc]"))
_DIALECT = Dialect("monochromator", _MARKERS, terminator="\r\n", reads_gpib_bytewise=True)
_MOVE_S, _GRATING_S, _ACCESSORY_S = 20.0, 30.0, 10.0
_LEAST_OPEN_S, _LEAST_CYCLE_S = 0.2, 2.0
_POLL_S = 0.05
_ALREADY_THERE = "7"
_ERRORS = {
    "1": "it does not know the command. Check `model`",
    "2": "the number is not valid. Check `grating`, `port` and `filters`",
    "3": "its grating does not reach that wavelength. Narrow the range, or choose another `grating`",
    "6": "it lacks that accessory. Take `filters` or `port` out of [source]",
    "8": "it could not find its home position. Switch it off and on",
}


def _within_an_octave(range_nm: tuple[float, float]) -> tuple[float, float]:
    if not range_nm[0] < range_nm[1] <= 2 * range_nm[0]:
        raise ValueError(
            "A range must rise, and by no more than a factor of 2, or the grating's second order gets through. "
            "Split it between order-sorting `filters`"
        )
    return range_nm


_Octave = Annotated[tuple[Nanometres, Nanometres], AfterValidator(_within_an_octave)]
_Position = Annotated[int, Field(ge=1, le=6)]


class OrderFilter(Instrument.Settings):
    """A position of the wheel, and the wavelengths that it serves."""

    position: _Position
    range_nm: _Octave


class Cornerstone(LightSource):
    class Settings(VisaSettings):
        model: Annotated[Literal["130", "260", "130B", "260B"], BeforeValidator(str)] = "260"
        bandwidth_nm: Nanometres = 5.0
        range_nm: _Octave = (360.0, 720.0)
        filters: tuple[OrderFilter, ...] = ()
        grating: int | None = Field(default=None, ge=1, le=3)
        port: int | None = Field(default=None, ge=1, le=2)
        lamp: Literal["zero-order", "operator"] = "zero-order"
        lamp_filter: _Position | None = None
        tolerance_nm: float = Field(default=0.5, gt=0, le=20)
        settle_ms: float = Field(default=200.0, ge=0, le=60_000)

        @model_validator(mode="after")
        def _filters_join(self) -> Self:
            for below, above in pairwise(sorted(entry.range_nm for entry in self.filters)):
                if below[1] != above[0]:
                    raise ValueError(f"One range of `filters` ends at {below[1]:g} nm, so the next must start there")
            return self

    settings: Settings
    _is_moving: bool
    _wants_light: bool
    _in_use: Literal["monochromator", "lamp"] | None
    """What lights the scene; None until the operator has seen to it."""

    @property
    def identity(self) -> str:
        return self._identity

    @property
    def range_nm(self) -> tuple[float, float]:
        ranges_nm = sorted(entry.range_nm for entry in self.settings.filters) or [self.settings.range_nm]
        return ranges_nm[0][0], ranges_nm[-1][1]

    @property
    def is_shut_by_hand(self) -> bool:
        return self.settings.lamp == "operator"

    def snapshot(self) -> dict[str, JsonValue]:
        read_back: dict[str, JsonValue] = {"grating": self._grating, "wavelength_nm": self._nm, "filter": self._filter}
        chosen = self.settings.model_dump(mode="json", include={"bandwidth_nm", "filters", "lamp"})
        return super().snapshot() | read_back | chosen

    def make_safe(self) -> None:
        self._wants_light = self._wants_light and self._in_use == "lamp"
        with self.host.shielded():
            if self._is_moving:
                self._link.abort("ABORT")
                self._forget_status()
                self._is_moving = False
            self._move_shutter(is_open=False)

    def _open(self) -> None:
        settings = self.settings
        self._link = VisaLink(settings, self.host, _DIALECT)
        self._is_moving = self._wants_light = False
        self._is_shutter_open: bool | None = None
        self._opened_s = -math.inf
        self._filter: int | None = None
        self._lamp_shutter = HandShutter("the broadband lamp")
        self._in_use = None if settings.lamp == "operator" else "monochromator"
        with self._link.setting_up():
            # Another program may have left it in handshake mode, where every reply has one more line.
            self._link.send("HANDSHAKE 0")
            grating_in_use = int(self._link.get_in_step()[0])
            self._grating = settings.grating or grating_in_use
            self._forget_status()
            self._identity = self._link.ask("INFO?", parse=str)
            self._command("UNITS NM")
            self._move_shutter(is_open=False)
            if settings.grating is not None:
                self._command(f"GRAT {settings.grating}", _GRATING_S)
            if settings.port is not None:
                self._command(f"OUTPORT {settings.port}", _ACCESSORY_S)
            self._nm = self._link.ask("WAVE?", parse=float)

    def _close(self) -> None:
        self._link.close()

    def _tune(self, wavelength_nm: float) -> Line:
        if self._in_use != "monochromator":
            self._in_use = None
            self._lamp_shutter.set(self.host, is_open=False)
            text = "Light the scene from the monochromator."
            self.host.ask(Prompt(text, "select-light", wavelength_nm, self.settings.bandwidth_nm))
            self._in_use = "monochromator"
        self._move(wavelength_nm, self._filter_for(wavelength_nm))
        self._move_shutter(is_open=self._wants_light)
        return Line(self._nm, self.settings.bandwidth_nm)

    def _use_lamp(self) -> None:
        if self.settings.lamp == "zero-order":
            self._move(0.0, self.settings.lamp_filter or self._filter_for(self.range_nm[0]))
        elif self._in_use != "lamp":
            self._in_use = None
            self._move_shutter(is_open=False)
            self.host.ask(Prompt("Put the broadband lamp in place of the monochromator.", "select-light"))
            self._in_use = "lamp"
        self._set_shutter(is_open=self._wants_light)

    def _set_shutter(self, *, is_open: bool) -> None:
        # A separate lamp does not shine through the monochromator's shutter.
        if self._in_use != "monochromator":
            self._lamp_shutter.set(self.host, is_open=is_open and self._in_use == "lamp")
        if self._in_use != "lamp":
            self._move_shutter(is_open=is_open)
        self._wants_light = is_open

    def _filter_for(self, wavelength_nm: float) -> int | None:
        serving = [entry for entry in self.settings.filters if wavelength_nm <= entry.range_nm[1]]
        return min(serving, key=lambda entry: entry.range_nm).position if serving else None

    def _move(self, wavelength_nm: float, position: int | None) -> None:
        self._is_moving = True
        if position is not None and position != self._filter:
            self._turn_wheel(position)
        self._command(f"GOWAVE {wavelength_nm:.3f}", _MOVE_S)

        def has_arrived() -> bool:
            previous_nm, self._nm = self._nm, self._link.ask("WAVE?", parse=float)
            return self._nm == previous_nm and abs(self._nm - wavelength_nm) <= self.settings.tolerance_nm

        failure = (
            f"The {self._link.name} did not reach {wavelength_nm:g} nm. Its drive may be stuck: switch it off and on."
        )
        self._nm = math.nan
        self.host.wait_until(has_arrived, _MOVE_S, failure, _POLL_S)
        self._is_moving = False
        self.host.wait(self.settings.settle_ms / 1000)

    def _move_shutter(self, *, is_open: bool) -> None:
        if is_open == self._is_shutter_open:
            return
        # The shutter's coil overheats under a faster duty.
        self.host.wait(self._opened_s + (_LEAST_CYCLE_S if is_open else _LEAST_OPEN_S) - self.host.clock.now_s())
        self._is_shutter_open = None
        self._command("SHUTTER O" if is_open else "SHUTTER C")
        if is_open:
            self._opened_s = self.host.clock.now_s()
        self.host.wait(self.settings.settle_ms / 1000)
        self._is_shutter_open = is_open

    def _turn_wheel(self, position: int) -> None:
        self._filter = None
        self._command(f"FILTER {position}", _ACCESSORY_S)
        failure = f"The {self._link.name} did not reach filter {position}. Its wheel may be jammed: check it."
        self.host.wait_until(lambda: self._link.ask("FILTER?", parse=int) == position, _ACCESSORY_S, failure, _POLL_S)
        self._filter = position

    def _forget_status(self) -> None:
        """An old error would be blamed on the next command."""
        self._link.ask("STB?", parse=int)

    def _command(self, command: str, takes_s: float = 0.0) -> None:
        """A refused command only echoes, so the status is read after each. Its error value differs among manuals."""
        # The B models answer while they move, unless told to wait.
        commands = [command, "*WAI"] if self.settings.model.endswith("B") else [command]
        if self._link.ask(*commands, "STB?", parse=int, takes_s=takes_s):
            code = self._link.ask("ERROR?", parse=lambda reply: re.sub(r"\D.*", "", reply))
            if code != _ALREADY_THERE:
                cause = _ERRORS.get(code, f"it reports error {code or 'unknown'}. Switch it off and on")
                raise InstrumentError(f"The {self._link.name} refused {command}: {cause}.")
