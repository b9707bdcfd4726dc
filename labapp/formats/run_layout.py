"""What a run file holds, and its limits. Its writer and its reader share these names."""

import math
from datetime import UTC, datetime
from enum import IntEnum, IntFlag
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, JsonValue

from labapp.bench.config import AcquisitionSettings, BandSettings, SensorKind
from labapp.bench.fingerprint import Fingerprint
from labapp.errors import LabappError
from labapp.formats.variables import MAX_VALUES

FORMAT_VERSION = 2
NO_PATTERN = -1
MAX_FRAMES = 10_000_000
MAX_PATTERN_BYTES = 16 << 30
MAX_READING_VALUES = 1 << 28

LOG = np.dtype(
    [
        ("pattern", "<i4"),
        ("flags", "<u4"),
        ("time_s", "<f8"),
        ("exposure_ms", "<f8"),
        ("wavelength_nm", "<f8"),
        ("bandwidth_nm", "<f8"),
    ]
)
"""One entry for each reading. NaN is an exposure that the sensor does not tell, or the broadband lamp's line."""


class Flag(IntFlag):
    SATURATED = 1
    RETRIED = 2
    TRIGGERED = 4
    """Taken on a pulse from the DMD, and not asked for in software."""


class Role(IntEnum):
    """Why a pattern is shown. The apertures' own patterns come first, aperture after aperture."""

    CODE = 0
    ALL_ON = 1
    ALL_OFF = 2
    PROBE = 3
    """Shown repeatedly, so that motion of the scene is detected."""


class RunHeader(BaseModel):
    """Everything that is known before the first frame."""

    model_config = ConfigDict(frozen=True)

    purpose: str = "capture"
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    simulated: bool
    fingerprint: Fingerprint
    sensor: SensorKind
    full_scale: float | None
    nonlinearity: tuple[float, ...] = (1.0,)
    summed_region: tuple[int, int, int, int] | None = None
    """Top, left, rows and columns of the camera's pixels, where each stored reading is their sum."""
    dark_method: Literal["shutter-closed", "mirrors-off"]
    acquisition: AcquisitionSettings
    """As asked for."""
    bands: BandSettings
    exposure_ms: float | None
    """As read back when the run began."""
    settings: dict[str, dict[str, JsonValue]]
    """Each instrument's, as read back."""
    source_files: tuple[str, ...] = ()
    filters: tuple[tuple[float, ...], ...] = ()
    """Of a colour-coded run: wavelengths in nm, then each filter's transmission. Each has an equal run of patterns."""


def check_loadable(shape: tuple[int, ...], what: str) -> None:
    """A run may be far larger than the memory, since it is written, and can be read, a part at a time."""
    if math.prod(shape) > MAX_VALUES:
        raise LabappError(
            f"{what} has {math.prod(shape):,} values, and up to {MAX_VALUES:,} are loaded at once. "
            "Use fewer apertures, averages or pixels; in Python, a run's raw_frames and patterns take a slice."
        )
