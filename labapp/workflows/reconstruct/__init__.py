"""From measurements to a cube."""

import threading
from dataclasses import replace
from pathlib import Path

from numpy.typing import ArrayLike

from calibration.colour import true_colour
from calibration.fitting.spc import SpcFit
from labapp.formats.arrays import Source
from labapp.formats.calibration import Calibration, read_calibration
from labapp.formats.cubes import check_cube_output, write_cube
from labapp.formats.decoder import read_decoder
from labapp.formats.output import PathLike, check_output, choose_side_file
from labapp.formats.pictures import write_png
from labapp.formats.run import Run, as_run
from labapp.formats.wavelengths import as_wavelengths
from labapp.progress import OnProgress, reporter
from labapp.workflows.quality import require_passed
from labapp.workflows.reconstruct.choice import DECODERS, DecoderChoice, check_choice, shutter_for
from labapp.workflows.reconstruct.solving import Reconstruction, solve
from labapp.workflows.reconstruct.sources import Optics, refuse
from labapp.workflows.spc import reconstruct_spc

__all__ = ["Reconstruction", "reconstruct", "solve"]


def reconstruct(
    source: Source | Run,
    output: PathLike | None = None,
    *,
    calibration: PathLike | Calibration | None = None,
    apertures: Source | None = None,
    exposure_ms: float | None = None,
    mask: Source | Run | None = None,
    step: int | None = None,
    bands: int | None = None,
    wavelengths: str | ArrayLike | None = None,
    decoder: DecoderChoice = "auto",
    smoothing: float = 1.0,
    find_drift: bool = True,
    shutter: Source | None = None,
    force: bool = False,
    overwrite: bool = False,
    progress: OnProgress | None = None,
    cancel: threading.Event | None = None,
) -> Reconstruction:
    """Reconstruct a cube, and write it to `output` with a true-colour PNG beside it. `source` is one of:

    - a run, with its bench's `calibration` (optional for a single-pixel camera);
    - raw camera frames, with `calibration` and their `apertures`, at the calibration's exposure or `exposure_ms`;
    - snapshots with another lab's measured `mask`, which moves by `step` columns for each of `bands`.

    With a calibration the cube is reflectance; with a mask it keeps the data's scale. `find_drift` first estimates
    and corrects, from a CASSI's snapshots alone, how far the mask has shifted and rotated.
    `decoder` is "tv", "learned", "minimum-norm", a
    decoder's file or a design's folder; "auto" takes the better of the first two. `smoothing` multiplies TV's weight.
    `shutter` is a TMCA design or its shutter, by which the frames are added up; by default that of the `decoder`.

    A result that fails the quality gate raises `QualityError` and is not written. With `force` it is returned and
    written, and its `doubt` and its file hold the cause.
    """
    check_choice(decoder)
    picture = None if output is None else choose_side_file(output, ".png", "preview")
    if output is not None and picture is not None:
        check_cube_output(output, overwrite)
        check_output(picture, overwrite)
    reporter("Reading", progress, cancel)(0, 1)
    run, fitted = as_run(source), None if calibration is None else read_calibration(calibration)
    shutter = shutter_for(decoder) if shutter is None else shutter
    optics = Optics(fitted, apertures, exposure_ms, mask, step, bands, wavelengths, shutter)
    if run is not None and run.fingerprint.system == "spc":
        optics.check_run(run)
        refuse(
            "a single-pixel run",
            mask=mask,
            shutter=shutter,
            smoothing=None if smoothing == 1 else smoothing,
        )
        result = _single_pixel(run, fitted, wavelengths, decoder, progress, cancel)
    else:
        problem = optics.problem(run or source, find_drift)
        require_passed(problem.assessment, force)
        result = solve(problem, decoder, smoothing, progress, cancel)
    require_passed(result.assessment, force)

    given = source, fitted, apertures, mask, shutter, None if result.decoder in DECODERS else result.decoder
    inputs = [each.path if isinstance(each, Run | Calibration) else each for each in given]
    sources = tuple(str(Path(each).absolute()) for each in inputs if isinstance(each, str | Path))
    result = replace(result, cube=replace(result.cube, sources=sources), picture=picture)
    if output is not None and picture is not None:
        write_cube(result.cube, output, overwrite)
        write_png(true_colour(result.cube.data, result.cube.wavelengths_nm), picture, overwrite)
    return result


def _single_pixel(
    run: Run,
    fitted: Calibration | None,
    wavelengths: str | ArrayLike | None,
    decoder: DecoderChoice,
    progress: OnProgress | None,
    cancel: threading.Event | None,
) -> Reconstruction:
    model = fitted.fit.model if fitted and isinstance(fitted.fit, SpcFit) else None
    keeps_channels = isinstance(wavelengths, str) and wavelengths == "channels"
    bands_nm = wavelengths if wavelengths is None or keeps_channels else as_wavelengths(wavelengths)
    chosen = str(decoder) if decoder in ("auto", "tv", "minimum-norm") else read_decoder(decoder)
    found = reconstruct_spc(run, model, decoder=chosen, bands_nm=bands_nm, force=True, progress=progress, cancel=cancel)
    return Reconstruction(found.cube, found.decoder, found.seconds, found.residual)
