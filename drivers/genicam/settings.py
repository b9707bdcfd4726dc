"""The `[camera]` table of a bench file, for `driver = "genicam"`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from drivers.sensors import Camera

_Offset = Annotated[int, Field(ge=0)]
_Length = Annotated[int, Field(gt=0)]
PixelFormatName = Literal["Mono14", "Mono12", "Mono12p", "Mono12Packed", "Mono16", "Mono10", "Mono10p", "Mono8"]
"""In order of preference. Mono16 comes late because it does not say where in its 16 bits the sensor's are."""


class GenICamSettings(Camera.Settings):
    producer: Path | None = None
    serial: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    region: tuple[_Offset, _Offset, _Length, _Length] | None = None
    """First row, first column, rows, columns."""
    pixel_format: PixelFormatName | None = None
    byte_order: Literal["little", "big"] | None = None
    full_scale: int | None = Field(default=None, gt=0, le=65_535)
    gain: float | None = None
    gamma: float | None = Field(default=None, ge=0)
    exposure_raw_us: float | None = Field(default=None, gt=0)
    mode: Literal["software-trigger", "single-frame", "free-run"] | None = None
    discard_frames: int = Field(default=1, ge=0, le=10)
    trigger_line: str | None = None
    trigger_edge: Literal["rising", "falling"] = "rising"
    readout_ms: float | None = Field(default=None, ge=0, le=10_000)
    timeout_s: float = Field(default=3.0, gt=0, le=600)
