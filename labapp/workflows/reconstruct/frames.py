"""The camera frames of a calibrated CASSI, from a run or from plain files."""

from dataclasses import dataclass

import numpy as np

from calibration.fitting.darks import find_full_scale
from calibration.model import Array, Mask
from calibration.model.cassi import CassiModel
from labapp.errors import LabappError
from labapp.formats.arrays import Source
from labapp.formats.design_folder import Filters
from labapp.formats.exposure_metadata import read_exposure_ms
from labapp.formats.run import Run
from labapp.formats.stacks import read_frames
from labapp.workflows.predict import shown_apertures

MAX_SHOTS = 256


@dataclass(frozen=True)
class Frames:
    """One frame, less its dark, for each pattern: `(shot, row, column)`."""

    signals: Array
    is_saturated: Mask
    patterns: np.ndarray
    exposure_ms: float
    averages: int = 1
    has_leakage: bool = True
    """False where the dark was taken with the mirrors off and the light on, and so took the leakage with it."""
    simulated: bool = False
    filters: Filters = ()
    shutter: Array | None = None
    """`(shot, slot, row, column)`, where the frames are the time slots of a TMCA."""
    is_exposure_known: bool = True

    @classmethod
    def from_coding(cls, patterns: np.ndarray, filters: Filters, shutter: Array | None) -> Frames:
        """Create frames without signals, which determine only an operator."""
        return cls(np.empty(0), np.empty(0, bool), patterns, 1.0, filters=filters, shutter=shutter)


def run_frames(run: Run) -> Frames:
    """Every pattern that was shown counts as a shot, which tells more than their sums for grey or signed codes."""
    header = run.header
    if header.purpose != "capture":
        raise LabappError(f"{run.path} is a {header.purpose}, not a capture. Give a run that 'labapp capture' made.")
    if not run.frames_done:
        raise LabappError(f"{run.path} holds no frames yet. Finish it with 'labapp capture --resume'.")
    if header.filters and not run.complete:
        raise LabappError(f"{run.path} lacks the frames of some filters. Finish it with 'labapp capture --resume'.")
    _require_few(len(run.pattern_roles))
    frames_each = np.bincount(run.log["pattern"], minlength=len(run.pattern_roles))
    is_taken = frames_each > 0
    return Frames(
        signals=run.pattern_readings()[is_taken],
        is_saturated=run.pattern_saturation()[is_taken],
        patterns=run.patterns()[is_taken],
        exposure_ms=header.exposure_ms or 1.0,
        averages=int(frames_each.max()),
        has_leakage=header.dark_method == "shutter-closed",
        simulated=run.simulated,
        filters=header.filters,
    )


def plain_frames(source: Source, model: CassiModel, apertures: Source | None, exposure_ms: float | None) -> Frames:
    if apertures is None:
        raise LabappError("Plain frames do not say what was on the mirrors. Give that with --apertures.")
    if exposure_ms is not None and not 0 < exposure_ms < np.inf:
        raise LabappError(f"The exposure cannot be {exposure_ms:g} ms. Give the one that the frames were taken with.")
    raw, patterns = read_frames(source, model.camera_shape, are_raw=True), shown_apertures(apertures, model.size)
    if len(raw) != len(patterns):
        raise LabappError(
            f"There are {len(raw)} frames and {len(patterns)} apertures. Give one aperture for each frame."
        )
    _require_few(len(raw))
    # The calibration's frames may never have reached the camera's ceiling.
    ceiling = min(find_full_scale([raw]), model.sensor.full_scale)
    stated_ms = exposure_ms or read_exposure_ms(source)
    exposure_ms = stated_ms or model.exposure_ms
    signals = raw - model.sensor.dark(exposure_ms)
    return Frames(signals, raw >= ceiling, patterns, exposure_ms, is_exposure_known=stated_ms is not None)


def _require_few(shots: int) -> None:
    if shots > MAX_SHOTS:
        raise LabappError(f"{shots} shots are past the limit of {MAX_SHOTS} for one cube. Reconstruct fewer at a time.")
