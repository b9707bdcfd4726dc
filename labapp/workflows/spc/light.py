"""From a single-pixel camera's run to the light of each pattern, and to what a trained decoder takes."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calibration.bucket.averages import known_mean
from calibration.bucket.bands import band_weights, has_light
from calibration.bucket.readings import RunAnalysis, analyze_steps, average_steps, compute_pattern_light, leaked_light
from calibration.bucket.schedule import Schedule
from calibration.model import Array
from calibration.model.spc import SpcModel
from calibration.quality.assessment import Assessment
from calibration.quality.single_pixel import assess_run
from labapp.acquisition.sequence import has_complements
from labapp.api import wrap_public_method
from labapp.errors import LabappError, QualityError
from labapp.formats.run import Run
from labapp.formats.run_layout import Role
from labapp.workflows.spc.traces import hot_channels, read_trace, require_same_region

if TYPE_CHECKING:
    from calibration.networks.interface import Measured

MAX_CODE_BYTES = 4 << 30
"""Patterns that are not Hadamard rows are held as a matrix."""

Bands = ArrayLike | Literal["channels"] | None


@dataclass(frozen=True)
class OpenLight:
    """What the open cells gave, with the tests of those readings."""

    patterns: Array
    """`(pattern, band)`, for the apertures' patterns; NaN where unknown."""
    all_on: Array | None
    """`(band,)`, for the references; None if they are not used."""
    analysis: RunAnalysis
    assessment: Assessment


@wrap_public_method
def measured_run(run: Run, model: SpcModel | None = None, *, force: bool = False) -> Measured:
    """A batch of one, in which a spectrometer's channels are summed. Readings that are not known have a weight of 0.

    With a `model`, the operator holds the field and the picture is reflectance, as in a design for that bench.
    Without one the readings are the sensor's own, whose scale a built-in decoder passes on.
    A run that fails the quality gate raises `QualityError`, unless `force` is set.
    """
    check_run(run, model)
    is_lit = None if run.wavelengths_nm is None else ~hot_channels(run) & (model is None or has_light(model.white))
    return measured_bands(run, model, None if is_lit is None else is_lit[:, None].astype(np.float32), force)


def measured_bands(run: Run, model: SpcModel | None, binning: Array | None, force: bool = False) -> Measured:
    """Like `measured_run`, with one item for each band of `binning`, or for each channel."""
    light = read_open_light(run, model, binning, use_references=True)
    if light.assessment.failure and not force:
        raise QualityError(f"{run.path}: {light.assessment.failure}")
    return build_measured(run, model, binning, light)


def build_measured(run: Run, model: SpcModel | None, binning: Array | None, light: OpenLight) -> Measured:
    import torch

    from calibration.networks.interface import Measured
    from calibration.sensing import SinglePixel

    require_room(run.aperture_count, run.fingerprint.size)
    readings = run.combine(light.patterns).astype(np.float64)
    require_readings(run, readings, light.assessment)
    if not np.nanmax(np.abs(readings)) > 0:
        raise LabappError(f"The readings of {run.path} hold no light. Check the lamp and the shutter.")
    if model is not None:
        white = white_light(run, model, binning)
        readings *= np.divide(model.field.size, white, out=np.zeros(len(white)), where=has_light(white))
    values = torch.from_numpy(np.ascontiguousarray(readings.T[..., None], np.float32))
    operator, is_known = SinglePixel(run.apertures(), field=None if model is None else model.field), values.isfinite()
    return Measured(operator, values.where(is_known, 0), None if is_known.all() else is_known.float())


def check_run(run: Run, model: SpcModel | None) -> None:
    header = run.header
    if run.fingerprint.system != "spc":
        raise LabappError(f"{run.path} is a CASSI's run. Give one of a single-pixel camera.")
    if header.purpose != "capture":
        raise LabappError(f"{run.path} is a calibration's {header.purpose}. Give a run that capture made.")
    if not (run.frame_roles() == Role.CODE).any():
        raise LabappError(f"{run.path} holds no readings of its apertures yet. Finish it with --resume.")
    if model is not None:
        require_same_region(model, header.summed_region, run.path)


def require_readings(run: Run, readings: Array, assessment: Assessment) -> None:
    if not np.isfinite(readings).any():
        if assessment.failure:
            raise QualityError(assessment.failure)
        raise LabappError(f"No aperture of {run.path} has all of its readings, unsaturated. Finish or repeat the run.")


def require_room(shots: int, size: tuple[int, int]) -> None:
    if 4 * shots * size[0] * size[1] > MAX_CODE_BYTES:
        raise LabappError(
            f"{shots} apertures of {size[0]}x{size[1]} cells are a matrix of over {MAX_CODE_BYTES >> 30} GiB. "
            "Use fewer or coarser ones, or Hadamard patterns with --decoder auto, which need no matrix."
        )


def white_light(run: Run, model: SpcModel, binning: Array | None) -> Array:
    """What the white target would add to each band of the run, through every cell."""
    white = model.white_at(run.header.exposure_ms)
    return white if binning is None else white @ binning


def choose_bands(run: Run, model: SpcModel | None, bands_nm: Bands) -> tuple[NDArray[np.float64] | None, Array | None]:
    """The cube's wavelengths, and the matrix that turns channels into its bands, where there are such."""
    if run.wavelengths_nm is None:
        if bands_nm is not None:
            raise LabappError(
                f"{run.path} is of a {run.header.sensor}, which gives one picture for all wavelengths. "
                "Leave out --wavelengths, or capture with the spectrometer."
            )
        return None, None
    if isinstance(bands_nm, str):
        if bands_nm != "channels":
            raise LabappError(f"The bands are wavelengths in nm, or 'channels', not '{bands_nm}'.")
        return run.wavelengths_nm, None
    if bands_nm is None:
        bands_nm = run.header.bands.wavelengths_nm
    wavelengths_nm = np.atleast_1d(np.asarray(bands_nm, np.float64))
    is_usable = ~hot_channels(run) & (True if model is None else model.white != 0)
    binning = band_weights(run.wavelengths_nm, wavelengths_nm, is_usable)
    if model is not None and len(dark_nm := wavelengths_nm[~has_light(model.white @ binning)]):
        lit_nm = run.wavelengths_nm[has_light(model.white)]
        raise LabappError(
            f"The white target gave no light in {len(dark_nm)} of the bands, such as {dark_nm[0]:g} nm, so they have "
            f"no reflectance. Choose bands from {np.ceil(lit_nm[0]):g} to {np.floor(lit_nm[-1]):g} nm."
        )
    return wavelengths_nm, binning


def read_open_light(
    run: Run, model: SpcModel | None, binning: Array | None, use_references: bool, are_pairs: bool | None = None
) -> OpenLight:
    """Correct and test the readings of `run`.

    `are_pairs` is `has_complements` of the run's codes, for a caller who has read them already.
    """
    roles, codes, trace = run.pattern_roles, run.codes(), read_trace(run)
    code_count = int(np.count_nonzero(roles == Role.CODE))
    has_pairs = has_complements(codes) if are_pairs is None else are_pairs
    schedule = Schedule(trace.patterns, trace.pace.times_s, code_count, has_pairs)
    darks = run.raw_darks().reshape(len(run.dark_log), -1) * ~np.atleast_1d(hot_channels(run))
    steps = average_steps(trace, darks, model, binning, run.header.acquisition.averages, schedule)
    is_clipped = steps.is_clipped[steps.schedule.is_code]
    if clipped_count := np.count_nonzero(is_clipped.mean(axis=0) > 0.5):
        bands = f" in {clipped_count} of its {is_clipped.shape[1]} bands" if is_clipped.shape[1] > 1 else ""
        raise LabappError(
            f"Most readings of {run.path} are saturated{bands}. Capture it again with less light or exposure."
        )
    analysis = analyze_steps(steps, codes)
    assessment = assess_run(analysis, codes.size[0] * codes.size[1])
    light = compute_pattern_light(steps, len(roles), analysis if use_references else None)
    if model is not None and not (use_references and Role.ALL_OFF in roles):
        fills = np.concatenate([chunk.mean(axis=(1, 2)) for chunk in codes.chunks()])
        light -= np.nan_to_num(leaked_light(light[:code_count], fills, model.leakage))
    if not use_references:
        return OpenLight(light[:code_count], None, analysis, replace(assessment, corrections=()))
    return OpenLight(light[:code_count], known_mean(light[roles == Role.ALL_ON]), analysis, assessment)
