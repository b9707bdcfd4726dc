"""What a recipe can say. It needs no torch, so a mistake in one is found at once."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from calibration.patterns import as_codes
from calibration.table import Table


def _sides(size: object) -> object:
    if isinstance(size, str):
        return size.lower().split("x")
    return (size, size) if isinstance(size, int) else size


_Side = Annotated[int, Field(ge=1, le=4096)]
Sides = Annotated[tuple[_Side, _Side], BeforeValidator(_sides)]
_Weight = Annotated[float, Field(ge=0, le=1e6)]


class Choice(Table):
    """A `kind`, and the keys that this kind takes."""

    model_config = ConfigDict(extra="allow")
    kind: str


class DecoderChoice(Choice):
    kind: str = "unrolled"
    start: str = "fresh"
    """Or `learned` for the shipped decoder, or a decoder's file."""


class ApertureSettings(Table):
    method: Literal["learned", "threshold", "gram", "random", "blue-noise", "hadamard", "clear"] = "learned"
    levels: tuple[Annotated[float, Field(ge=-1, le=1)], ...] = Field(default=(0, 1), min_length=2, max_length=1025)
    transmittance: float | None = Field(default=None, gt=0, lt=1)
    kernel: Literal["auto"] | Sides | None = None
    symmetric: bool = False
    parameterisation: Literal["direct", "sine"] = "direct"
    learning_rate: float = Field(default=0.03, gt=0, le=1)

    @field_validator("levels")
    @classmethod
    def _showable(cls, levels: tuple[float, ...]) -> tuple[float, ...]:
        if len(set(levels)) < len(levels):
            raise ValueError("Give each level once")
        as_codes(np.array(levels, np.float32)[None, None])
        return tuple(sorted(levels))


class NoiseSettings(Table):
    snr_db: float | None = Field(default=None, ge=-20, le=200)
    read: float = Field(default=0, ge=0, le=1)
    """As a share of the white level: the brightest reading of a white scene through an open aperture."""
    photons: float | None = Field(default=None, gt=0)
    """At the white level."""
    manufacturing: float = Field(default=0, ge=0, le=1)


class DataSettings(Table):
    """What the files of a folder of pictures, depth maps and labels do not say. By default it is told from them."""

    depth_unit_m: float | None = Field(default=None, gt=0)
    unlabelled: int | None = None


class RegularizerSettings(Table):
    """A weight of 1 pulls on the aperture as hard as the task does, at any size and for any loss."""

    first_weight: float = Field(default=0.03, gt=0, le=1e6)
    last_weight: float = Field(default=30, gt=0, le=1e6)
    updates: int = Field(default=30, ge=1, le=100_000)
    powers: tuple[Annotated[float, Field(ge=0.5, le=4)], ...] | None = None
    shot_count: _Weight = 0
    least_transmittance: float = Field(default=0.1, ge=0, lt=1)
    correlation: _Weight = 0
    correlation_form: Literal["pairwise", "product"] = "pairwise"
    conditioning: _Weight = 0
    inversion: _Weight = 0
    inversion_gamma: float = Field(default=0.01, gt=0)
    isometry: _Weight = 0
    kl: _Weight = 0
    kl_mean: float = 0
    kl_std: float = Field(default=1, gt=0)


class Recipe(Table):
    format_version: int = Field(default=1, le=1)
    task: str = "spectral"
    shots: int = Field(default=1, ge=1, le=16384)
    size: Sides = (128, 128)
    steps: int = Field(default=1000, ge=1, le=100_000_000)
    minutes: float | None = Field(default=None, gt=0, le=1e6)
    batch: int = Field(default=4, ge=1, le=4096)
    learning_rate: float = Field(default=0.003, gt=0, le=1)
    seed: int = Field(default=0, ge=0, lt=2**32)
    held_out: float = Field(default=0.1, ge=0, le=0.5)
    credit: str = ""
    """Whose data it is trained on. The decoder's file keeps it."""
    system: Choice
    aperture: ApertureSettings = ApertureSettings()
    data: DataSettings = DataSettings()
    noise: NoiseSettings = NoiseSettings()
    decoder: DecoderChoice = DecoderChoice()
    regularizers: RegularizerSettings = RegularizerSettings()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        powers, levels = self.regularizers.powers, self.aperture.levels
        if powers is not None and len(powers) != len(levels):
            raise ValueError(f"There are {len(levels)} levels and {len(powers)} powers. Give one power for each level")
        wanted, (darkest, brightest) = self.aperture.transmittance, np.array(levels)[[0, -1]]
        if wanted is not None and darkest >= 0 and not darkest < wanted < brightest:
            raise ValueError(
                f"Levels from {darkest:g} to {brightest:g} cannot pass {wanted:g}. Change one or the other"
            )
        if self.shots * self.size[0] * self.size[1] > MAX_CODE_CELLS:
            raise ValueError(
                f"The apertures are past the limit of {MAX_CODE_CELLS:,} cells. Take fewer or smaller ones"
            )
        return self


MAX_CODE_CELLS = 1 << 26
