"""Which kind of CASSI input a source is, by the options that come with it."""

from dataclasses import dataclass, replace
from pathlib import Path

from numpy.typing import ArrayLike

from calibration.model import Array
from labapp.errors import LabappError
from labapp.formats.arrays import Source, split_source
from labapp.formats.calibration import Calibration
from labapp.formats.design_folder import read_shutter
from labapp.formats.run import Run, as_run
from labapp.formats.wavelengths import as_wavelengths
from labapp.workflows.reconstruct.calibrated import calibrated_problem
from labapp.workflows.reconstruct.frames import plain_frames, run_frames
from labapp.workflows.reconstruct.masked import masked_problem
from labapp.workflows.reconstruct.problem import Problem


@dataclass(frozen=True)
class Optics:
    """What the user has said about how the snapshots were made."""

    calibration: Calibration | None = None
    apertures: Source | None = None
    exposure_ms: float | None = None
    mask: Source | Run | None = None
    step: int | None = None
    bands: int | None = None
    wavelengths: str | ArrayLike | None = None
    shutter: Source | None = None

    def check_run(self, run: Run) -> None:
        given = {"apertures": self.apertures, "exposure_ms": self.exposure_ms, "step": self.step, "bands": self.bands}
        refuse("a run, which knows its own", **given)
        if self.calibration is not None:
            self.calibration.require_for_run(run)

    def problem(self, source: Source | Run, find_drift: bool = True) -> Problem:
        bands_nm = None if self.wavelengths is None else as_wavelengths(self.wavelengths)
        if (run := as_run(source)) is not None:
            self.check_run(run)
            if self.calibration is None:
                raise LabappError("A CASSI run needs --calibration, which 'labapp calibrate' makes.")
            frames = run_frames(run)
        else:
            assert not isinstance(source, Run)
            if isinstance(source, str | Path):
                split_source(source)  # A mistyped run would otherwise be taken for frames that lack their options.
            if self.calibration is None:
                return self._masked(source, bands_nm, find_drift)
            refuse("a calibration, whose bands --wavelengths chooses", step=self.step, bands=self.bands)
            frames = plain_frames(source, self.calibration.cassi, self.apertures, self.exposure_ms)
        if self.shutter is not None:
            frames = replace(frames, shutter=read_shutter(self.shutter))
        return calibrated_problem(frames, self.calibration, bands_nm, self.mask, find_drift)

    def _masked(self, source: Source, bands_nm: Array | None, find_drift: bool) -> Problem:
        if self.mask is None or isinstance(self.mask, Run):
            raise LabappError("Frames need --calibration and --apertures, or --mask with --step and --bands.")
        refuse("a measured mask", apertures=self.apertures, exposure_ms=self.exposure_ms, shutter=self.shutter)
        return masked_problem(source, self.mask, self.step, self.bands, bands_nm, find_drift)


def refuse(what: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise LabappError(f"--{name.replace('_', '-')} does not go with {what}. Leave it out.")
