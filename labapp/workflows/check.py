"""Checking whether a calibration still holds."""

import threading
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from calibration.errors import PoorFitError
from calibration.fitting.cassi import CassiFit
from calibration.fitting.diagnosis import MOST_MOTION_CELLS
from calibration.fitting.lamp_change import LampChange, compare_responses, measure_lamp_change, update_response
from calibration.fitting.motion import Agreement, Probe, agreement, find_motion, predicted
from calibration.fitting.spc import SpcFit
from calibration.fitting.sweep import DOT_FRAME_COUNT
from calibration.model import Array
from calibration.model.cassi import CassiModel
from calibration.model.imager import Imager
from labapp.acquisition.check_frames import CheckFrames, take_check_frames
from labapp.bench import Bench
from labapp.formats.calibration import Calibration, read_calibration
from labapp.formats.output import PathLike
from labapp.progress import OnProgress, reporter
from labapp.workflows.calibrate import check_calibration_output, save_with_report
from labapp.workflows.spc import check_spc
from labapp.workflows.sweep import require_camera_sees_dmd

_ADDED_ERROR = 0.025
"""What a check may find beyond the error that the calibration had on its own day."""
_DOT_FRAME_COUNT = 3
"""Under the lamp, without an update."""
_MIN_LAMP_LEVEL = 0.01


@dataclass(frozen=True)
class Check:
    ok: bool
    verdict: str
    error: float
    """Between the check's frames and their prediction, noise included."""
    drift_cells: float | None = None
    """How far the corner of the aperture that moved most did. None for a single-pixel camera."""
    shift_cells: tuple[float, float] | None = None
    turn_deg: float | None = None
    updated: Path | None = None
    lamp_level: float | None = None
    """A CASSI's signal under the lamp, divided by the calibrated one."""


def check(
    bench: Bench,
    calibration: PathLike | Calibration,
    *,
    update: PathLike | None = None,
    overwrite: bool = False,
    progress: OnProgress | None = None,
    cancel: threading.Event | None = None,
) -> Check:
    """Compare a few frames of the white target with what the calibration predicts.

    If only the lamp has changed, or a CASSI's image has shifted and turned, `update` gets a calibration that follows
    that, and the check passes.
    """
    calibration = read_calibration(calibration)
    calibration.require_for_bench(bench)
    fit = calibration.fit
    if update is not None:
        check_calibration_output(update, overwrite)
    if not isinstance(fit, CassiFit):
        found = check_spc(bench, fit.model, refit=update is not None, cancel=cancel)
        if update is None or found.refitted is None:
            return Check(found.ok, found.message, found.error)
        _save_update(calibration, replace(fit, model=found.refitted), update, overwrite)
        return Check(True, f"{found.message} {update} is fitted to today's lamp.", found.error, updated=Path(update))
    report = reporter("Checking", progress, cancel)
    report(0, 2)
    require_camera_sees_dmd(bench)
    frames = take_check_frames(bench, fit, _DOT_FRAME_COUNT if update is None else DOT_FRAME_COUNT, cancel)
    report(1, 2)
    result, updated_model = _evaluate_frames(fit, frames, update)
    report(2, 2)
    if update is not None and updated_model is not None:
        _save_update(calibration, replace(fit, model=updated_model), update, overwrite)
    return result


def _evaluate_frames(fit: CassiFit, frames: CheckFrames, update: PathLike | None) -> tuple[Check, CassiModel | None]:
    """Return the result, and the model to write to `update` if there is one."""
    motion = find_motion(fit.model, frames.probes)
    moved = fit.model.moved(motion)
    as_it_is, if_moved = _agreement(fit.model, frames.probes), _agreement(moved, frames.probes)
    drift_cells = motion.farthest_cells(moved.size)
    shift_cells = float(motion.shift_cells[0]), float(motion.shift_cells[1])
    failure = Check(False, "", as_it_is.error, drift_cells, shift_cells, motion.turn_deg)

    model_error = Agreement(fit.held_out_error, fit.noise_error).model_error
    is_too_dark = if_moved.noise_error > max(3 * fit.noise_error, 0.2)
    if is_too_dark or not if_moved.model_error <= np.hypot(1.5 * model_error, _ADDED_ERROR):
        verdict = (
            f"The frames differ from the calibration by {if_moved.error:.1%}, and no shift or turn explains that. "
            "Check the light, the white target and the focus; if they are as they should be, calibrate again."
        )
        return replace(failure, verdict=verdict), None

    lamp = measure_lamp_change(moved, frames.dots, frames.closed)
    failure = replace(failure, lamp_level=lamp.level)
    if lamp.level < _MIN_LAMP_LEVEL:
        return replace(failure, verdict="The frames under the lamp hold no light. Switch the lamp on."), None
    has_misfit = lamp.has_misfit(2 * model_error if fit.lamp_misfit is None else fit.lamp_misfit)
    changes = [f"The image has moved by {drift_cells:.2f} cells."] if drift_cells > MOST_MOTION_CELLS else []
    model = moved
    if lamp.has_level_changed or lamp.has_spectrum_changed or has_misfit:
        try:
            # Without an update, a coarse fit still tells what has changed, and whether an update could succeed.
            model = update_response(moved, lamp, frames.dots, frames.closed, 3000 if update is None else 40_000)
        except PoorFitError as error:
            return replace(failure, verdict=f"The frames under the lamp have changed. {error}"), None
        changes.append(_describe_lamp_change(lamp, *compare_responses(moved.response, model.response, lamp.knots_nm)))

    if update is not None:
        verdict = " ".join([*(changes or ["The calibration holds."]), f"{update} follows today's frames."])
        return replace(failure, ok=True, verdict=verdict, error=if_moved.error, updated=Path(update)), model
    if changes:
        verdict = " ".join([*changes, "Follow it with --update FILE; no new sweep is needed."])
        return replace(failure, verdict=verdict), None
    return replace(failure, ok=True, verdict="The calibration holds."), None


def _describe_lamp_change(lamp: LampChange, wavelengths_nm: Array, ratios: Array) -> str:
    if lamp.has_spectrum_changed:
        first, second = sorted((ratios.argmin(), ratios.argmax()))
        return (
            f"The lamp's spectrum has changed: it gives {ratios[first]:.0%} of the calibrated light near "
            f"{wavelengths_nm[first]:.0f} nm and {ratios[second]:.0%} near {wavelengths_nm[second]:.0f} nm."
        )
    if lamp.has_level_changed:
        return f"The lamp's level has changed: the white target gives {lamp.level:.0%} of the calibrated light."
    return f"The lamp's field or fine spectrum has changed: its frames differ by {lamp.misfit:.0%}."


def _save_update(calibration: Calibration, fit: CassiFit | SpcFit, update: PathLike, overwrite: bool) -> None:
    sources = (str(calibration.path), *calibration.header.source_files)
    header = calibration.header.model_copy(update={"created": datetime.now(UTC), "source_files": sources})
    save_with_report(Calibration(Path(update), header, fit), overwrite)


def _agreement(imager: Imager, probes: list[Probe]) -> Agreement:
    return agreement(imager, probes, [predicted(imager, probe) for probe in probes])
