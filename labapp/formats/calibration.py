"""The calibration file: a fitted model, how well it fitted, and which bench it belongs to."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, JsonValue

from calibration.fitting.cassi import CassiFit
from calibration.fitting.spc import SpcFit
from calibration.fitting.verdict import format_verdict
from calibration.model.cassi import CassiModel
from calibration.model.ghost import GEOMETRY_SIZE
from calibration.model.spc import SpcModel
from calibration.model.summary import summarise
from labapp.api import wrap_public_class
from labapp.bench.fingerprint import Fingerprint, find_data_setting_change
from labapp.errors import LabappError
from labapp.formats.checksums import verify_checksums, write_checksums
from labapp.formats.hdf5 import CALIBRATION, new_stamped, open_stamped, text_of, write_text
from labapp.formats.output import PathLike, damaged
from labapp.formats.records import numbers_in, read_record, write_record
from labapp.formats.run import Run

if TYPE_CHECKING:
    from labapp.bench import Bench

FORMAT_VERSION = 2
MAX_BYTES = 2 << 30


class CalibrationHeader(BaseModel):
    model_config = ConfigDict(frozen=True)

    system: Literal["cassi", "spc"]
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    simulated: bool = False
    fingerprint: Fingerprint | None = None
    """None for a bench that other software drives."""
    sensor: str = "camera"
    sensor_settings: dict[str, JsonValue] = {}
    source_files: tuple[str, ...] = ()


@wrap_public_class
@dataclass(frozen=True)
class Calibration:
    path: Path
    header: CalibrationHeader
    fit: CassiFit | SpcFit

    @property
    def report_path(self) -> Path:
        return report_beside(self.path)

    @property
    def cassi(self) -> CassiModel:
        if not isinstance(self.fit, CassiFit):
            raise LabappError(f"{self.path} is of a single-pixel camera. This needs the calibration of a CASSI.")
        return self.fit.model

    def require_for(self, bench: Fingerprint, sensor: str, sensor_settings: dict[str, JsonValue]) -> None:
        """Refuse a bench, or a run of one, that this calibration does not describe."""
        header, remedy = self.header, "Use this bench's own calibration, or calibrate again."
        if header.fingerprint is not None:
            header.fingerprint.require_same(bench, self.path, remedy, ("dmd", header.sensor))
        elif (bench.system, bench.size) != ("cassi", self.cassi.size):
            rows, columns = self.cassi.size
            raise LabappError(f"{self.path} is from another bench: a CASSI of {rows}x{columns} cells. {remedy}")
        elif tuple(sensor_settings["shape"]) != self.cassi.camera_shape:  # type: ignore[arg-type]
            rows, columns = self.cassi.camera_shape
            raise LabappError(f"{self.path} is from another bench: its frames have {rows}x{columns} pixels. {remedy}")
        if sensor != header.sensor:
            raise LabappError(
                f"{self.path} is for the {header.sensor}, not the {sensor}. Calibrate with --sensor {sensor}."
            )
        if change := find_data_setting_change(header.sensor_settings, sensor_settings):
            name, was, now = change
            raise LabappError(
                f"{self.path} was made with the {sensor}'s {name} at {was}, not {now}. Set it back, or calibrate again."
            )

    def require_for_bench(self, bench: Bench) -> None:
        if (system := bench.config.system) != self.header.system:
            raise LabappError(
                f"{self.path} is from another bench: its system is {self.header.system}, not {system}. "
                "Use this bench's own calibration."
            )
        self.require_for(bench.fingerprint, bench.sensor_kind, bench.sensor().snapshot())

    def require_for_run(self, run: Run) -> None:
        self.require_for(run.fingerprint, run.header.sensor, run.header.settings[run.header.sensor])

    def describe(self) -> dict[str, Any]:
        header, fit = self.header, self.fit
        return {
            "verdict": format_verdict(fit),
            "system": header.system,
            "simulated": header.simulated,
            "created": header.created.isoformat(timespec="seconds"),
            "frames": fit.frames,
            "held_out_error": fit.held_out_error,
            "noise_error": fit.noise_error,
            **(summarise(fit.model) if isinstance(fit, CassiFit) else {"sensor": header.sensor}),
            "source_files": list(header.source_files),
        }


def report_beside(path: PathLike) -> Path:
    return Path(path).with_suffix(".html")


def write_calibration(calibration: Calibration, overwrite: bool = False) -> None:
    with new_stamped(calibration.path, CALIBRATION, FORMAT_VERSION, overwrite) as file:
        write_text(file, "header", calibration.header.model_dump_json(indent=2))
        write_record(file, calibration.fit)
        write_checksums(file)


def read_calibration(source: PathLike | Calibration) -> Calibration:
    if isinstance(source, Calibration):
        return source
    with open_stamped(source, CALIBRATION, FORMAT_VERSION) as file:
        verify_checksums(file)
        header = CalibrationHeader.model_validate_json(text_of(file, "header"))
        kind: type[CassiFit | SpcFit] = CassiFit if header.system == "cassi" else SpcFit
        fit = read_record(file, kind, MAX_BYTES)
        if not all(np.isfinite(values).all() for values in numbers_in(fit.model)):
            raise damaged(source, "its model holds values that are not numbers")
        if not _is_consistent(fit.model):
            raise damaged(source, "the parts of its model do not fit each other")
    return Calibration(Path(source).absolute(), header, fit)


def _is_consistent(model: CassiModel | SpcModel) -> bool:
    alike: list[tuple[int, list[Any]]]
    if isinstance(model, SpcModel):
        spectra = [each for each in (model.white, model.offset, model.wavelengths_nm) if each is not None]
        alike = [(2, [model.field]), (1, spectra), (1, [model.linearity.coefficients])]
    else:
        sensor, optics = model.sensor, model.optics
        alike = [
            (2, [sensor.bias_counts, sensor.dark_counts_per_ms, sensor.pixel_gain, sensor.is_bad]),
            (2, [model.cells.opened, model.cells.closed, model.lamp_field]),
            (2, [optics.to_field, np.empty((2, 3))]),
            (3, [optics.coefficients]),
            (1, [optics.range_nm, np.empty(2)]),
            (1, [model.response.wavelengths_nm, model.response.counts_per_ms_nm]),
            (1, [model.stray.shares[1:], model.stray.widths_px]),
            (1, [model.bands_nm]),
        ]
        if model.field_stop is not None:
            alike.append((2, [model.field_stop, model.lamp_field]))
        if model.stray.ghost is not None:
            alike.append((1, [model.stray.ghost.geometry, np.empty(GEOMETRY_SIZE)]))
    return all(
        each.size and each.ndim == axes and each.shape == arrays[0].shape for axes, arrays in alike for each in arrays
    )
