"""Filters, LEDs or lasers that the operator changes when asked."""

from itertools import cycle
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from drivers.host import Host, Prompt
from drivers.source import LightSource, Line

Nanometres = Annotated[float, Field(gt=0, le=25_000)]


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else (value,)


class HandShutter:
    """A card in the beam, or a lamp's switch. Nobody knows how it stands until the operator has been asked once."""

    def __init__(self, light: str) -> None:
        self._light = light
        self.is_open: bool | None = None

    def set(self, host: Host, *, is_open: bool) -> None:
        if is_open != self.is_open:
            self.is_open = None  # in case the question is cancelled half-way
            if is_open:
                host.ask(Prompt(f"Let {self._light} reach the scene.", "unblock-light"))
            else:
                host.ask(Prompt(f"Block {self._light}, so that the scene is dark.", "block-light"))
            self.is_open = is_open


class ManualSource(LightSource):
    """It asks only when something must change."""

    class Settings(LightSource.Settings):
        lines_nm: Annotated[tuple[Nanometres, ...], BeforeValidator(_listed)] = Field(min_length=1)
        bandwidth_nm: Annotated[tuple[Nanometres, ...], BeforeValidator(_listed)] = (10.0,)

        @model_validator(mode="after")
        def _one_width_for_each_line(self) -> Self:
            if len(set(self.lines_nm)) < len(self.lines_nm):
                raise ValueError("lines_nm names a wavelength twice. Give each line once")
            if len(self.bandwidth_nm) not in (1, len(self.lines_nm)):
                raise ValueError(f"bandwidth_nm needs one number, or one for each of the {len(self.lines_nm)} lines")
            return self

    settings: Settings

    @property
    def identity(self) -> str:
        return "manual source"

    @property
    def address(self) -> None:
        return None

    @property
    def is_shut_by_hand(self) -> bool:
        return True

    @property
    def fixed_lines(self) -> tuple[Line, ...]:
        lines = zip(self.settings.lines_nm, cycle(self.settings.bandwidth_nm))
        return tuple(Line(*line) for line in sorted(lines))

    @property
    def range_nm(self) -> tuple[float, float]:
        return min(self.settings.lines_nm), max(self.settings.lines_nm)

    def snapshot(self) -> dict[str, JsonValue]:
        lines: JsonValue = [[line.wavelength_nm, line.bandwidth_nm] for line in self.fixed_lines]
        return super().snapshot() | {"lines_nm": lines}

    def make_safe(self) -> None:
        """Only the operator can block this light, and may have left."""

    def _open(self) -> None:
        self._selected: Line | Literal["lamp"] | None = None
        self._shutter = HandShutter("the light")

    def _close(self) -> None:
        pass

    def _tune(self, wavelength_nm: float) -> Line:
        line = next(line for line in self.fixed_lines if line.wavelength_nm == wavelength_nm)
        text = f"Switch to the {wavelength_nm:g} nm filter, LED or laser."
        self._select(line, Prompt(self._keeping_dark(text), "select-light", wavelength_nm, line.bandwidth_nm))
        return line

    def _use_lamp(self) -> None:
        text = "Switch to the broadband lamp, with no narrow filter."
        self._select("lamp", Prompt(self._keeping_dark(text), "select-light"))

    def _set_shutter(self, *, is_open: bool) -> None:
        self._shutter.set(self.host, is_open=is_open)

    def _select(self, light: Line | Literal["lamp"], prompt: Prompt) -> None:
        if light != self._selected:
            self._selected = None
            self.host.ask(prompt)
            self._selected = light

    def _keeping_dark(self, text: str) -> str:
        return f"{text} Keep the light blocked." if self._shutter.is_open is False else text
