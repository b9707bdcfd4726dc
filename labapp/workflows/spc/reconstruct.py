"""From a single-pixel camera's run to a cube."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from calibration.bucket.bands import as_reflectance
from calibration.model import Array
from calibration.model.spc import SpcModel
from calibration.patterns import chunked
from calibration.quality.assessment import Assessment
from calibration.quality.single_pixel_image import (
    assess_inpainting,
    assess_negative_light,
    assess_residual,
    measure_resolution_nm,
)
from labapp.acquisition.sequence import Report
from labapp.api import wrap_public_method
from labapp.errors import LabappError
from labapp.formats.cubes import Cube
from labapp.formats.decoder import TrainedDecoder
from labapp.formats.run import Run
from labapp.formats.run_layout import Role
from labapp.progress import OnProgress, reporter
from labapp.workflows.quality import require_passed
from labapp.workflows.spc.light import (
    Bands,
    OpenLight,
    build_measured,
    check_run,
    choose_bands,
    read_open_light,
    require_readings,
    require_room,
    white_light,
)
from labapp.workflows.spc.trained import task_of

if TYPE_CHECKING:
    from calibration.bucket.decoding import Decoded


@dataclass(frozen=True)
class SpcResult:
    cube: Cube
    seconds: float
    """The solve, without imports and files."""
    residual: float
    """What the cube leaves unexplained of the readings, relative to them, with their constant half turned down."""
    decoder: str
    """The one used: "hadamard" (the fast inverse), "tv", "minimum-norm" or a trained one's file."""
    assessment: Assessment


@wrap_public_method
def reconstruct_spc(
    run: Run,
    model: SpcModel | None = None,
    *,
    decoder: str | TrainedDecoder = "auto",
    bands_nm: Bands = None,
    use_references: bool = True,
    force: bool = False,
    progress: OnProgress | None = None,
    cancel: threading.Event | None = None,
) -> SpcResult:
    """The cube of a run's finished frames: reflectance with a `model`, else what each cell adds to a reading.

    `labapp.reconstruct` has checked the decoder's name, and that the model is of the run's bench and sensor.
    A spectrometer's channels are gathered into `bands_nm`, by default those of the run's bench file; "channels" keeps
    each. `use_references=False` is the textbook treatment, which leaves in the lamp's drift and closed cells' light.
    A run that fails the quality gate raises `QualityError`, unless `force` is set or `use_references` is not.
    """
    header = run.header
    check_run(run, model)
    wavelengths_nm, binning = choose_bands(run, model, bands_nm)

    reporter("Reading the run", progress, cancel)(0, 1)
    if isinstance(decoder, str):
        light, solve = _solver(run, model, binning, use_references, decoder)
    else:
        light, solve = _network_solver(run, model, binning, decoder)
    force = force or not use_references
    require_passed(light.assessment, force)
    started_s = time.perf_counter()
    decoded = solve(reporter("Reconstructing", progress, cancel))
    seconds = time.perf_counter() - started_s
    is_linear = decoded.decoder in ("hadamard", "minimum-norm")
    tests = [*light.assessment.tests, assess_residual(light.analysis, decoded.residual, is_linear)]
    if decoded.decoder == "hadamard":
        tests.append(assess_negative_light(light.analysis, decoded.pictures))
    elif decoded.inpainted_fraction and light.analysis.is_dropped.any():
        tests.append(assess_inpainting(light.analysis, decoded.inpainted_fraction, decoded.pictures[0].size))
    resolution_nm = None
    if run.wavelengths_nm is not None and wavelengths_nm is not None:
        resolution_nm = measure_resolution_nm(run.wavelengths_nm, wavelengths_nm, binning, decoded.spectral_basis)
    assessment = replace(light.assessment, tests=tuple(tests), spectral_resolution_nm=resolution_nm)
    require_passed(assessment, force)

    units = str(header.settings[header.sensor].get("unit", "counts"))
    if model is not None:
        if isinstance(decoder, str):
            as_reflectance(decoded.pictures, model.field, white_light(run, model, binning))
        units = "reflectance"
    cube = Cube(decoded.pictures, wavelengths_nm, run.simulated, units, (str(run.path),), assessment)
    return SpcResult(cube, seconds, decoded.residual, decoded.decoder, assessment)


def _network_solver(
    run: Run, model: SpcModel | None, binning: Array | None, trained: TrainedDecoder
) -> tuple[OpenLight, Callable[[Report], Decoded]]:
    """Each band is decoded as a grey picture of its own."""
    from calibration.bucket.decoding import decode_learned

    if (task := task_of(trained)) != "image":
        kind, verb = ("a classifier", "'labapp classify'") if task == "classes" else ("for a CASSI", "--decoder auto")
        raise LabappError(f"The decoder {trained.name} is {kind}. Use {verb}, or one from 'labapp design spc-image'.")
    light = read_open_light(run, model, binning, use_references=True)
    measured = build_measured(run, model, binning, light)
    if reason := trained.network.misfit(measured.operator):
        raise LabappError(f"{trained.name} cannot decode {run.path}: {reason}. Use --decoder auto.")
    return light, partial(decode_learned, measured, trained.network, trained.name)


def _solver(
    run: Run, model: SpcModel | None, binning: Array | None, use_references: bool, decoder: str
) -> tuple[OpenLight, Callable[[Report], Decoded]]:
    from calibration.bucket.decoding import decode_codes, decode_hadamard
    from calibration.decoders import warm_up
    from calibration.sensing import Hadamard

    warm_up(Hadamard)
    size = run.fingerprint.size
    if len(run.weights) == 1 or (len(run.weights) == 2 and run.weights.sum() == 0):
        rows, signs = (each[: run.aperture_count * len(run.weights)] for each in run.hadamard_rows())
        if signs.all():
            are_pairs = len(run.weights) == 2 and np.array_equal((rows[::2], signs[::2]), (rows[1::2], -signs[1::2]))
            light = read_open_light(run, model, binning, use_references, are_pairs)
            require_readings(run, light.patterns, light.assessment)
            reached = slice(int(run.log["pattern"][run.frame_roles() == Role.CODE].max()) + 1)
            arguments = light.patterns[reached], rows[reached], signs[reached], size, light.all_on, decoder
            return light, partial(decode_hadamard, *arguments)
    light = read_open_light(run, model, binning, use_references)
    require_readings(run, readings := run.combine(light.patterns), light.assessment)
    is_usable = np.asarray(np.isfinite(readings).any(axis=1))
    require_room(shots := int(is_usable.sum()), size)
    codes, filled = np.empty((shots, *size), np.float32), 0
    for part in chunked(len(readings), len(run.weights) * size[0] * size[1]):
        if count := int(is_usable[part].sum()):
            codes[filled : filled + count] = run.apertures(part)[is_usable[part]]
            filled += count
    return light, partial(decode_codes, readings[is_usable], codes, light.all_on, decoder)
