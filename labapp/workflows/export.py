"""Handing cubes, apertures, snapshots and the calibrated operator to other programs."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from labapp.errors import LabappError
from labapp.formats import hdf5
from labapp.formats.arrays import Source, is_sparse, read_array, read_matrix, split_source
from labapp.formats.contents import kind_of
from labapp.formats.cubes import as_cube, write_cube
from labapp.formats.design_folder import as_design, design_filters, find_design_shutter
from labapp.formats.export import write_apertures, write_frames, write_matrix
from labapp.formats.output import PathLike, check_output
from labapp.formats.run import Run, as_run
from labapp.formats.spectra import is_spectrum, read_spectrum, write_spectrum
from labapp.formats.stacks import read_apertures, read_frames
from labapp.formats.wavelengths import as_wavelengths

if TYPE_CHECKING:
    from labapp.formats.calibration import Calibration

    CalibrationSource = PathLike | Calibration

ARRAY_FORMS = ("cube", "frames", "apertures")

Written = dict[str, Any]


def export(
    source: PathLike,
    output: PathLike,
    *,
    form: str | None = None,
    apertures: Source | None = None,
    calibration: CalibrationSource | None = None,
    shutter: Source | None = None,
    wavelengths: str | ArrayLike | None = None,
    overwrite: bool = False,
) -> Written:
    """Write `source` in the format that the suffix of `output` names, and say what was written.

    - A "cube", "frames", "apertures", a spectrum and a sparse matrix stay what they are. `form` says which, if the
      file does not, and `wavelengths` names a cube's bands.
    - A design's folder becomes its apertures, with its filters or shutter.
    - A calibration becomes the operator of `apertures` (a file, a design or a run), as a sparse "matrix" or a
      "mask-cube". It is the operator that `reconstruct` uses, before any drift correction.
    - A run becomes its readings less the dark, or its "apertures". With `calibration` the readings are on the
      operator's grid and in its units.

    `shutter` is a TMCA design or its shutter, by which the operator and the readings add up the time slots.
    """
    check_output(output, overwrite)
    if hdf5.format_of(source) == hdf5.CALIBRATION:
        _refuse_unless("a run", source, calibration=calibration)
        _refuse_unless("a cube", source, wavelengths=wavelengths)
        from labapp.workflows.export_operator import export_operator

        return export_operator(source, apertures, shutter, form, output, overwrite)
    if calibration is None:
        _refuse_unless("a calibration or a run with --calibration", source, shutter=shutter)
    _refuse_unless("a calibration", source, apertures=apertures)
    if form not in (None, *ARRAY_FORMS):
        raise LabappError(
            f"{source} cannot be exported as '{form}'. Choose {', '.join(ARRAY_FORMS)}, or a calibration."
        )
    if (run := as_run(source)) and form != "apertures":
        if form == "cube" or wavelengths is not None:
            raise LabappError(f"{source} is a run. 'labapp reconstruct' makes a cube of it.")
        return _export_run(run, calibration, shutter, output, overwrite)
    _refuse_unless("a run's readings", source, calibration=calibration)
    return _export_array(source, form or ("apertures" if as_design(source) else None), wavelengths, output, overwrite)


def _refuse_unless(needed: str, source: PathLike, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise LabappError(f"--{name} is for exporting {needed}, and {source} is none. Leave it out.")


def _export_array(
    source: PathLike, form: str | None, wavelengths: str | ArrayLike | None, output: PathLike, overwrite: bool
) -> Written:
    is_open = form is None and wavelengths is None
    if is_open and is_spectrum(split_source(source)[0]):
        write_spectrum(spectrum := read_spectrum(source), output, overwrite)
        return {"kind": "spectrum", "points": len(spectrum.values)}
    if is_open and is_sparse(source):
        write_matrix(matrix := read_matrix(source), output, overwrite)
        return {"kind": "matrix", "shape": matrix.shape}
    if form in (None, "cube"):
        stored = read_array(source, ["cube"], axes=3)
        form = kind_of(stored) if is_open else "cube"
        if form == "mask cube":
            raise LabappError(f"{source} is an exported operator. Export the calibration again, under the new name.")
        if form not in ("frames", "pictures", "apertures"):
            bands_nm = None if wavelengths is None else as_wavelengths(wavelengths)
            write_cube(cube := as_cube(stored, bands_nm), output, overwrite)
            return {"kind": "cube", "shape": (*cube.data.shape[1:], len(cube.data))}
    _refuse_unless("a cube", source, wavelengths=wavelengths)
    if form != "apertures":
        write_frames(frames := read_frames(source), output, overwrite)
        return {"kind": "frames", "shape": frames.shape}
    codes, extras = read_apertures(source), _read_coding_arrays(source)
    paths = write_apertures(codes, output, overwrite, extras)
    shapes = {f"{name}_shape": values.shape for name, values in extras.items()}
    return {"kind": "apertures", "shape": codes.shape, "file": paths[0], "files": len(paths)} | shapes


def _export_run(
    run: Run, calibration: CalibrationSource | None, shutter: Source | None, output: PathLike, overwrite: bool
) -> Written:
    if calibration is None:
        readings = run.aperture_readings()
    else:
        from labapp.workflows.export_operator import sample_run

        readings = sample_run(run, calibration, shutter)
    notes: dict[str, Any] = {"simulated": int(run.simulated), "dark": "subtracted"}
    if run.wavelengths_nm is not None:
        notes["wavelengths_nm"] = run.wavelengths_nm
    write_frames(readings, output, overwrite, notes)
    return {"kind": "frames", "shape": readings.shape}


def _read_coding_arrays(source: PathLike) -> dict[str, np.ndarray]:
    """The filters and the shutter that go with the apertures of a design or a run."""
    filters = run.header.filters if (run := as_run(source)) else design_filters(source)
    arrays = {"filters": np.array(filters) if filters else None, "shutter": find_design_shutter(source)}
    return {name: values for name, values in arrays.items() if values is not None}
