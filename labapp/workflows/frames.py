"""Calibrating a CASSI that other software drives, through a folder of pictures."""

import threading
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from calibration.fitting.cassi import fit_cassi
from calibration.fitting.darks import find_full_scale
from calibration.fitting.sweep import Step, choose_lines, plan_sweep
from labapp.errors import LabappError
from labapp.formats import frames_folder
from labapp.formats.calibration import Calibration, CalibrationHeader
from labapp.formats.output import PathLike
from labapp.formats.wavelengths import parse_size, rising_wavelengths
from labapp.progress import OnProgress, reporter
from labapp.workflows.calibrate import check_calibration_output, resolve_max_model_error, save_with_report

MAX_SIDE_CELLS = 4096
_DARKS = 3


def plan_frames(
    size: tuple[int, int] | int | str,
    wavelengths: str | ArrayLike,
    output: PathLike,
    *,
    filters: str | ArrayLike | None = None,
    bandwidth_nm: float = 10.0,
    overwrite: bool = False,
) -> int:
    """Write the patterns and `frames.csv` into the folder `output`, and return the number of frames to take.

    `size` is in cells, as `(32, 48)`, `"32x48"` or one number for a square.
    `wavelengths` are the bands of later cubes. `filters` are the only lines of a source that does not tune freely.
    """
    size = parse_size("x".join(map(str, np.ravel(size))))
    if max(size) > MAX_SIDE_CELLS:
        raise LabappError(f"{size[0]}x{size[1]} cells is past the limit of {MAX_SIDE_CELLS} a side. Check the size.")
    bands_nm = rising_wavelengths(wavelengths)
    lines_nm = choose_lines(bands_nm, None if filters is None else rising_wavelengths(filters).tolist())
    steps = plan_sweep(size, lines_nm, is_tunable=filters is None) + [Step("dark", np.zeros(size, bool))] * _DARKS
    frames_folder.write_plan(Path(output), steps, bands_nm, bandwidth_nm, overwrite)
    return len(steps)


def fit_frames(
    folder: PathLike,
    output: PathLike,
    *,
    wavelengths: str | ArrayLike | None = None,
    max_model_error: float | None = None,
    overwrite: bool = False,
    progress: OnProgress | None = None,
    cancel: threading.Event | None = None,
) -> Calibration:
    """Fit the folder that `plan_frames` wrote and the user filled, or its table, as `calibrate` fits its sweep."""
    max_model_error = resolve_max_model_error(max_model_error)
    check_calibration_output(output, overwrite)
    reporter("Reading frames", progress, cancel)(0, 1)
    exposures = frames_folder.read_exposures(Path(folder))
    place = Path(folder) if Path(folder).is_dir() else Path(folder).parent
    bands_nm = frames_folder.read_bands(place) if wavelengths is None else rising_wavelengths(wavelengths)
    full_scale = find_full_scale([exposure.frame for exposure in exposures])
    fit = fit_cassi(exposures, bands_nm, full_scale, reporter("Fitting", progress, cancel), max_model_error)
    header = CalibrationHeader(system="cassi", source_files=(str(Path(folder).absolute()),))
    return save_with_report(Calibration(Path(output).absolute(), header, fit), overwrite)
