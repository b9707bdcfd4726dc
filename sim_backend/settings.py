"""The `[simulation]` table of a bench file."""

import zlib
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

_Side = Annotated[int, Field(ge=16, le=8192)]


class SimulationSettings(BaseModel):
    """The seed draws a whole bench. A key that is None by default overrides one thing that the seed would draw."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    seed: int = Field(default=0, ge=0)
    scene: str = "colour-chart"
    scenes: str | tuple[str, ...] = ()
    """What the stage puts down when it is asked for the next scene: a folder of cubes, or a list."""
    real_time: bool = False
    dmd_shape: tuple[_Side, _Side] = (768, 1024)
    camera_shape: tuple[_Side, _Side] | None = None

    rotation_deg: float | None = None
    mirrored: bool | None = None
    pixels_per_cell: float | None = Field(default=None, ge=0.5, le=8)
    dispersion_cells: float | None = Field(default=None, ge=0, le=100)
    dispersion_deg: float | None = None
    defocus_cells: float = Field(default=0.0, ge=0, le=8)
    scene_defocus_cells: float = Field(default=0.0, ge=0, le=8)
    drift_cells_per_hour: float = Field(default=0.01, ge=0, le=1000)

    field_stop: Literal["none", "round", "square", "hexagonal"] = "none"
    field_stop_radius_cells: float | None = Field(default=None, gt=0)
    """From the stop's centre to the nearest point of its edge. By default half of the aperture's shorter side."""
    field_stop_offset_cells: tuple[float, float] = (0.0, 0.0)
    field_stop_blur_cells: float = Field(default=0.0, ge=0, le=16)

    lamp: Literal["halogen", "led"] = "halogen"
    lamp_temperature_offset_k: float = Field(default=0.0, ge=-1500, le=3000)
    band_pass_filter: bool = True
    brightness: float = Field(default=1.0, ge=0, le=1e6)
    lamp_drift: float = Field(default=0.003, ge=0, le=0.2)
    room_light: float = Field(default=0.0, ge=0, le=100)
    vignetting: float = Field(default=0.25, ge=0, le=0.9)
    stray_light: float = Field(default=0.02, ge=0, le=0.3)
    ghost: float = Field(default=0.0, ge=0, le=0.3)
    leakage: float = Field(default=0.002, ge=0, le=0.2)
    stuck_mirror_fraction: float = Field(default=2e-4, ge=0, le=0.05)
    mirror_settling_ms: float = Field(default=0.013, ge=0, le=1000)

    camera_gamma: float = Field(default=1.0, gt=0, le=3)
    camera_clipping_level: float = Field(default=1.0, ge=0.05, le=1)
    camera_clipping_spread: float = Field(default=0.0, ge=0, le=0.05)
    detector_time_constant_ms: float = Field(default=0.1, gt=0, le=1000)
    detector_nonlinearity: float = Field(default=0.02, ge=0, le=0.3)
    spectrometer_error_nm: float = Field(default=0.0, ge=-20, le=20)

    def random(self, part: str) -> np.random.Generator:
        """Each part draws from its own stream, so that overriding one leaves the rest of the bench as it was."""
        return np.random.default_rng([self.seed, zlib.crc32(part.encode())])
