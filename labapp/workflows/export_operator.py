"""Exporting the operator that `reconstruct` uses, and a run's snapshots on its grid. Neither is corrected for drift."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from calibration.model import Array
from calibration.model.kernels import calibrated_sensing
from calibration.model.textbook import as_mask_cube, white_images
from labapp.errors import LabappError
from labapp.formats.arrays import Source
from labapp.formats.calibration import Calibration, read_calibration
from labapp.formats.design_folder import design_filters, find_design_shutter, read_shutter
from labapp.formats.export import MATRIX_SUFFIXES, write_matrix
from labapp.formats.mask_cubes import MaskCube, write_mask_cube
from labapp.formats.output import PathLike, check_suffix
from labapp.formats.run import Run, as_run
from labapp.workflows.predict import shown_apertures
from labapp.workflows.reconstruct.calibrated import build_gated_operator, sensed_problem
from labapp.workflows.reconstruct.frames import Frames, run_frames

if TYPE_CHECKING:
    from calibration.sensing import Operator

OPERATOR_FORMS = ("matrix", "mask-cube")


def export_operator(
    source: PathLike,
    apertures: Source | None,
    shutter: Source | None,
    form: str | None,
    output: PathLike,
    overwrite: bool,
) -> dict[str, Any]:
    """Write the operator of the calibration `source` for `apertures`, and return what `export` reports."""
    calibration = read_calibration(source)
    if calibration.header.system != "cassi":
        raise LabappError(
            f"{calibration.path} is of a single-pixel camera, whose matrix is its apertures. Export a run or a cube."
        )
    if apertures is None or form not in OPERATOR_FORMS:
        raise LabappError("A calibration holds for any aperture. Give --apertures, and --as matrix or --as mask-cube.")
    check_suffix(output, MATRIX_SUFFIXES, "an operator")
    model, simulated = calibration.cassi, calibration.header.simulated
    build = partial(build_gated_operator, _read_coding(apertures, shutter, calibration))
    sensing = calibrated_sensing(model)
    operator = build(sensing)
    if form == "matrix":
        _write_operator_matrix(operator, model.bands_nm, simulated, output, overwrite)
    else:
        masks, offsets = as_mask_cube(sensing, white_images(sensing, build))
        write_mask_cube(MaskCube(masks, offsets, sensing.grid.shape, model.bands_nm, simulated), output, overwrite)
    shapes = {"cube_shape": (*model.size, len(model.bands_nm)), "frame_shape": sensing.grid.shape}
    return {"kind": form, "shots": operator.measurement_shape[0]} | shapes


def sample_run(run: Run, source: PathLike | Calibration, shutter: Source | None) -> Array:
    """The snapshots `(shot, row, column)` on the grid of the calibration `source`. Unusable points are NaN."""
    from calibration.sensing import Gated

    calibration = read_calibration(source)
    calibration.require_for_run(run)
    frames = replace(run_frames(run), shutter=None if shutter is None else read_shutter(shutter))
    problem = sensed_problem(frames, calibrated_sensing(calibration.cassi))
    is_known = problem.is_usable
    if isinstance(problem.operator, Gated):  # A pixel that the shutter never opens measures exactly 0.
        is_known = is_known | ~problem.operator.gates.numpy().any(axis=1)
    return np.where(is_known, problem.values, np.nan)


def _read_coding(apertures: Source, shutter: Source | None, calibration: Calibration) -> Frames:
    """The patterns, filters and shutter that determine the operator. Only a capture has signals too."""
    gates = find_design_shutter(apertures) if shutter is None else read_shutter(shutter)
    if (run := as_run(apertures)) is not None:
        calibration.require_for_run(run)
        if run.header.purpose == "capture":
            return replace(run_frames(run), shutter=gates)
    patterns, filters = shown_apertures(apertures, calibration.cassi.size), design_filters(apertures)
    if filters and len(patterns) % (len(filters) - 1):
        raise LabappError(
            f"{apertures} has {len(patterns)} apertures for {len(filters) - 1} filters. Give as many for each filter."
        )
    return Frames.from_coding(patterns, filters, gates)


def _write_operator_matrix(
    operator: Operator, wavelengths_nm: Array, simulated: bool, output: PathLike, overwrite: bool
) -> None:
    from calibration.sensing.sparse import interleave_shots, to_sparse

    if Path(output).suffix.lower() == ".npz":
        write_matrix(to_sparse(operator), output, overwrite)
        return
    band_count, *size = operator.cube_shape
    notes = {
        "cube_shape": np.array([*size, band_count], float),
        "cube_axis_order": "row,column,band",
        "frames_shape": np.array(operator.measurement_shape, float),
        "frames_axis_order": "shot,row,column",
        "wavelengths_nm": wavelengths_nm,
        "simulated": int(simulated),
    }
    write_matrix(interleave_shots(to_sparse(operator, "F"), operator.measurement_shape[0]), output, overwrite, notes)
