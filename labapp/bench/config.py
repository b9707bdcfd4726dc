"""The bench file: its schema and its reader."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, PrivateAttr, field_validator

from calibration.table import Table
from drivers import MissingLibraryError
from labapp.bench.lookup import KINDS, is_own_driver, load_driver
from labapp.bench.validation import validated
from labapp.errors import LabappError
from labapp.formats.arrays import CUBE_SUFFIXES
from labapp.formats.lists import is_file
from labapp.formats.output import PathLike, reason
from labapp.formats.toml_files import parse_toml, read_toml_text
from labapp.formats.wavelengths import parse_size, parse_wavelengths

if TYPE_CHECKING:
    from sim_backend import SimulationSettings

FORMAT_VERSION = 1

System = Literal["cassi", "spc"]
SensorKind = Literal["camera", "spectrometer", "detector"]
AnyCase = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
Length = Annotated[int, Field(ge=1, le=16_384)]
Offset = Annotated[int, Field(ge=0, le=16_384)]


class ApertureSettings(Table):
    """Where the cells lie on the DMD. Pairs are rows, then columns."""

    size: tuple[Length, Length] = (128, 128)
    cell_mirrors: Length = 1
    offset_mirrors: tuple[Offset, Offset] | None = None

    @field_validator("size", mode="before")
    @classmethod
    def _as_typed(cls, size: Any) -> Any:
        try:
            return parse_size(str(size)) if isinstance(size, str | int) else size
        except LabappError as error:
            raise ValueError(error) from None

    def offset_on(self, dmd_shape: tuple[int, int]) -> tuple[int, int]:
        """The first mirror of the first cell. An aperture that does not fit is refused."""
        spare = [mirrors - cells * self.cell_mirrors for mirrors, cells in zip(dmd_shape, self.size, strict=True)]
        dmd = f"the DMD's {dmd_shape[0]}x{dmd_shape[1]} mirrors (rows x columns)"
        if min(spare) < 0:
            raise LabappError(
                f"[aperture] size = {list(self.size)} with cell_mirrors = {self.cell_mirrors} does not fit {dmd}. "
                f"The largest size that does is {[mirrors // self.cell_mirrors for mirrors in dmd_shape]}."
            )
        top, left = self.offset_mirrors or (spare[0] // 2, spare[1] // 2)
        if top > spare[0] or left > spare[1]:
            raise LabappError(
                f"[aperture] offset_mirrors = {[top, left]} puts the aperture past {dmd}. "
                f"The nearest valid value is {[min(top, spare[0]), min(left, spare[1])]}."
            )
        return top, left


class BandSettings(Table):
    wavelengths: str = "400:700:10"

    @field_validator("wavelengths", mode="before")
    @classmethod
    def _readable(cls, wavelengths: Any) -> str:
        try:
            parse_wavelengths(str(wavelengths))
        except LabappError as error:
            raise ValueError(error) from None
        return str(wavelengths)

    @property
    def wavelengths_nm(self) -> NDArray[np.float64]:
        return parse_wavelengths(self.wavelengths)


class AcquisitionSettings(Table):
    """How a capture goes unless it is told otherwise."""

    sensor: Annotated[SensorKind | None, AnyCase] = None
    exposure_ms: Annotated[float, Field(gt=0)] | None = None
    """None chooses it from trial frames."""
    averages: int = Field(default=1, ge=1, le=10_000)
    darks: int = Field(default=4, ge=1, le=10_000)
    retries: int = Field(default=5, ge=0, le=100)
    reference_every: Annotated[int, Field(ge=0)] | None = None
    """SPC: patterns between two all-on references. None follows the pace; 0 takes neither those nor the all-off one."""
    camera_region: tuple[Offset, Offset, Length, Length] | None = None
    """SPC with a camera: top, left, rows and columns of the pixels that are summed; None sums them all."""


class BenchConfig(Table):
    """A checked bench file. An instrument's table is kept as it was written; its driver's `Settings` checks it."""

    format: Literal["labapp-bench"] = "labapp-bench"
    format_version: int = Field(default=FORMAT_VERSION, ge=1)
    system: Annotated[System, AnyCase] = "cassi"
    aperture: ApertureSettings = ApertureSettings()
    bands: BandSettings = BandSettings()
    acquisition: AcquisitionSettings = AcquisitionSettings()
    simulation: dict[str, Any] | None = None
    dmd: dict[str, Any] | None = None
    camera: dict[str, Any] | None = None
    spectrometer: dict[str, Any] | None = None
    source: dict[str, Any] | None = None
    detector: dict[str, Any] | None = None

    _text: str = PrivateAttr("")
    _folder: Path = PrivateAttr(default_factory=Path.cwd)
    _files: tuple[Path, ...] = PrivateAttr(())

    @property
    def text(self) -> str:
        """The file as it was read. Every run keeps a copy."""
        return self._text

    @property
    def folder(self) -> Path:
        """Where relative paths start."""
        return self._folder

    @property
    def sources(self) -> tuple[Path, ...]:
        """The bench file, its file of wavelengths and its simulation's scenes. Names that are no file are included."""
        scene, scenes = ((self.simulation or {}).get(key, ()) for key in ("scene", "scenes"))
        if isinstance(scenes, str):
            scenes = [file for file in (self.folder / scenes).glob("*") if file.suffix.lower() in CUBE_SUFFIXES]
        return (*self._files, *(self.folder / name for name in (scene, *scenes) if name))

    @property
    def instruments(self) -> dict[str, dict[str, Any]]:
        return {kind: table for kind in KINDS if (table := getattr(self, kind)) is not None}

    def with_sensor(self, sensor: str | None) -> Self:
        """The same bench, reading with another of its sensors. The file's exposure is meant for the file's sensor."""
        if sensor in (None, self.sensor_among(self.instruments)):
            return self
        acquisition = self.acquisition.model_copy(update={"sensor": sensor, "exposure_ms": None})
        return self.model_copy(update={"acquisition": acquisition})

    def sensor_among(self, kinds: Collection[str]) -> str:
        """What a bench with these kinds of instrument captures with."""
        usual = ("camera",) if self.system == "cassi" else ("detector", "spectrometer", "camera")
        return self.acquisition.sensor or next((kind for kind in usual if kind in kinds), usual[0])

    def simulation_settings(self) -> SimulationSettings:
        from sim_backend import SimulationSettings

        return validated(SimulationSettings, self.simulation or {}, "simulation")


def read_bench(path: PathLike) -> BenchConfig:
    try:
        text = read_toml_text(path)
    except OSError as error:
        raise LabappError(f"Cannot read {path}: {reason(error)}. 'labapp init' writes a bench file.") from error
    return parse_bench(text, path)


def parse_bench(text: str, path: PathLike = "bench.toml", overrides: Mapping[str, Any] | None = None) -> BenchConfig:
    """`overrides` has the file's own structure: its tables are merged into the file's, and None removes one."""
    document, folder = merged(parse_toml(text, path, FORMAT_VERSION), overrides or {}), Path(path).absolute().parent
    try:
        config = validated(BenchConfig, _with_listed_bands(document, folder))
        config._text = f"{text}\n# Overridden with: {dict(overrides)}\n" if overrides else text
        config._folder = folder
        config._files = (Path(path).absolute(), folder / str((document.get("bands") or {}).get("wavelengths")))
        _check_delegated_tables(config)
    except LabappError as error:
        raise LabappError(f"{path}: {error}") from error
    return config


def _with_listed_bands(document: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A file of wavelengths becomes its numbers, since a run keeps these settings and must open without that file."""
    name = document["bands"].get("wavelengths") if isinstance(document.get("bands"), dict) else None
    files = [each for each in (str(folder / name), name) if is_file(each)] if isinstance(name, str) else []
    if not files:
        return document
    return merged(document, {"bands": {"wavelengths": parse_wavelengths(files[0]).tolist()}})


def _check_delegated_tables(config: BenchConfig) -> None:
    for kind, table in config.instruments.items():
        # Both wait until the bench is opened: reading runs no code that the file names, and a missing package is
        # that one instrument's failure.
        if not is_own_driver(table.get("driver")):
            with suppress(MissingLibraryError):
                load_driver(kind, table, config.folder)
    if config.simulation is not None:
        config.simulation_settings()


def merged(document: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(document)
    for key, value in overrides.items():
        both_tables = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both_tables else value
    return {key: value for key, value in result.items() if value is not None}
