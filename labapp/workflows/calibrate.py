"""Calibrating a bench that we drive: one short sweep of a white target, a fit, a file and a report."""

import math
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from numpy.typing import ArrayLike

from calibration.fitting.cassi import CassiFit, fit_cassi
from calibration.fitting.diagnosis import MAX_MODEL_ERROR
from calibration.fitting.spc import SpcFit
from labapp.bench import Bench
from labapp.bench.config import BandSettings
from labapp.errors import LabappError
from labapp.formats.calibration import Calibration, CalibrationHeader, report_beside, write_calibration
from labapp.formats.hdf5 import HDF5_SUFFIXES
from labapp.formats.locks import claim_output
from labapp.formats.output import PathLike, check_output, check_suffix
from labapp.formats.run import Run, read_run
from labapp.formats.wavelengths import rising_wavelengths
from labapp.progress import OnProgress, reporter
from labapp.workflows.spc.calibrate import fit_spc_sweep, record_spc_sweep, resume_spc_sweep
from labapp.workflows.sweep import record_sweep, resume_sweep, sweep_exposures
from labapp.workflows.sweep_files import (
    add_recovery_notes,
    choose_sweep_path,
    find_resumable_sweep,
    replace_first_sweep,
)


def calibrate(
    bench: Bench | PathLike,
    output: PathLike,
    *,
    wavelengths: str | ArrayLike | None = None,
    max_model_error: float | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: OnProgress | None = None,
    cancel: threading.Event | None = None,
) -> Calibration:
    """Fit a model that holds for any aperture, and write it to `output` with an HTML report beside it.

    Parameters
    ----------
    bench
        An open bench, or the path of a complete sweep, whose frames are then fitted again.
    output
        The calibration's file. The raw frames are kept in `<output>.sweep.h5`, also when the fit fails.
    wavelengths
        A CASSI's bands, by default the bench file's.
    max_model_error
        The largest held-out error beyond the noise that a CASSI's fit may have, as a fraction. By default 0.018.
    resume
        Finish the latest sweep of `output` that gave no calibration, and fit it.
    overwrite
        Replace `output`, its report and its sweep, once the new sweep has been fitted.

    Raises
    ------
    PoorFitError
        If the fit cannot be trusted. The message names the likely cause.
    """
    with claim_output(output):
        check_calibration_output(output, overwrite)
        if not isinstance(bench, Bench):
            sweep = _whole_sweep(bench)
            fit_sweep = _build_fitter(sweep.fingerprint.system, wavelengths, max_model_error, progress, cancel)
            return save_with_report(_calibration(sweep, fit_sweep(sweep), output), overwrite)
        fit_sweep = _build_fitter(bench.config.system, wavelengths, max_model_error, progress, cancel)
        interrupted = find_resumable_sweep(Path(output)) if resume else None
        sweep_path = interrupted.path if interrupted else choose_sweep_path(Path(output))
        with add_recovery_notes(sweep_path):
            if interrupted is None or not interrupted.complete:
                _record(bench, sweep_path, _bands(bench.config.system, wavelengths), resume, progress, cancel)
            fit = fit_sweep(read_run(sweep_path))
        if overwrite:
            sweep_path = replace_first_sweep(sweep_path, Path(output))
        with add_recovery_notes(sweep_path):
            calibration = _calibration(read_run(sweep_path), fit, output)
            write_calibration(calibration, overwrite)
        return _with_report(calibration, overwrite)


def resolve_max_model_error(max_model_error: float | None) -> float:
    """Return `max_model_error`, or the default for None."""
    if max_model_error is None:
        return MAX_MODEL_ERROR
    if not 0 < max_model_error < 1:
        raise LabappError(f"max_model_error must be a fraction between 0 and 1, such as 0.03, got {max_model_error:g}.")
    return max_model_error


def check_calibration_output(output: PathLike, overwrite: bool) -> None:
    check_suffix(output, HDF5_SUFFIXES, "a calibration")
    check_output(output, overwrite)
    check_output(report_beside(output), overwrite)


def save_with_report(calibration: Calibration, overwrite: bool) -> Calibration:
    write_calibration(calibration, overwrite)
    return _with_report(calibration, overwrite)


def _with_report(calibration: Calibration, overwrite: bool) -> Calibration:
    try:
        from labapp.reports.calibration import write_calibration_report

        write_calibration_report(calibration, overwrite)
    except BaseException as error:
        error.add_note(f"{calibration.path} is whole, and lacks only its report.")
        raise
    return calibration


def _bands(system: str, wavelengths: str | ArrayLike | None) -> BandSettings | None:
    if wavelengths is None:
        return None
    if system == "spc":
        raise LabappError("A single-pixel calibration keeps every wavelength. Choose the bands when you reconstruct.")
    return BandSettings(wavelengths=", ".join(map(str, rising_wavelengths(wavelengths).tolist())))


def _record(
    bench: Bench,
    sweep_path: Path,
    bands: BandSettings | None,
    resume: bool,
    progress: OnProgress | None,
    cancel: threading.Event | None,
) -> None:
    if bench.config.system == "spc":
        (resume_spc_sweep if resume else record_spc_sweep)(bench, sweep_path, progress=progress, cancel=cancel)
    elif resume:
        resume_sweep(bench, sweep_path, progress, cancel)
    else:
        record_sweep(bench, sweep_path, bands, progress=progress, cancel=cancel)


def _build_fitter(
    system: str,
    wavelengths: str | ArrayLike | None,
    max_model_error: float | None,
    progress: OnProgress | None,
    cancel: threading.Event | None,
) -> Callable[[Run], CassiFit | SpcFit]:
    """Validate the fit's options now, before any frame is taken."""
    if system == "spc" and max_model_error is not None:
        raise LabappError("max_model_error applies to a CASSI only. Leave it out for a single-pixel camera.")
    bands, error_limit = _bands(system, wavelengths), resolve_max_model_error(max_model_error)

    def fit_sweep(sweep: Run) -> CassiFit | SpcFit:
        report = reporter("Fitting", progress, cancel)
        if sweep.fingerprint.system == "spc":
            report(0, 1)
            return fit_spc_sweep(sweep)
        bands_nm = rising_wavelengths((bands or sweep.header.bands).wavelengths)
        fit = fit_cassi(sweep_exposures(sweep), bands_nm, sweep.header.full_scale or math.inf, report, error_limit)
        return replace(fit, frames=sweep.frames_done + len(sweep.dark_log))

    return fit_sweep


def _calibration(sweep: Run, fit: CassiFit | SpcFit, output: PathLike) -> Calibration:
    header = CalibrationHeader(
        system="spc" if isinstance(fit, SpcFit) else "cassi",
        simulated=sweep.simulated,
        fingerprint=sweep.fingerprint,
        sensor=sweep.header.sensor,
        sensor_settings=sweep.header.settings[sweep.header.sensor],
        source_files=(str(sweep.path),),
    )
    return Calibration(Path(output).absolute(), header, fit)


def _whole_sweep(path: PathLike) -> Run:
    sweep = read_run(path)
    if sweep.header.purpose != "sweep":
        raise LabappError(f"{path} is a {sweep.header.purpose}. Give a bench file, or a calibration's .sweep.h5.")
    if not sweep.complete:
        raise LabappError(
            f"{path} was interrupted after {sweep.frames_done} frames. Give the bench file, with --resume."
        )
    return sweep
