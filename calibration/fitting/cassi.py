"""The whole fit of a CASSI bench, from a sweep's frames to a model."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from calibration.errors import PoorFitError
from calibration.fitting import diagnosis, lines
from calibration.fitting.cell_gain import update_cells, update_field_stop
from calibration.fitting.darks import fit_sensor, is_usable, signal
from calibration.fitting.estimate import Estimate
from calibration.fitting.field_stop import detect_field_stop
from calibration.fitting.ghost import update_ghost
from calibration.fitting.motion import Probe, agreement, predicted
from calibration.fitting.pixel_gain import find_misses, update_pixels
from calibration.fitting.refine import refine
from calibration.fitting.response import fit_response, line_weighting
from calibration.fitting.start import start_optics
from calibration.fitting.sweep import Exposure, Roles, assign_roles, require_coverage
from calibration.model import Array
from calibration.model.cassi import CassiModel, Response
from calibration.model.rays import Rays
from calibration.model.stray import StrayLight
from calibration.parallel import one_blas_thread

_STAGES = 8
_CLOSE_UP_CELLS = 24
_MAP_PIXELS = 256


@dataclass(frozen=True)
class HeldOut:
    """A frame that the fit never saw, beside its prediction. Values are shares of the frame's bright level."""

    wavelength_nm: float
    measured: Array
    predicted: Array
    """Both are close-ups of the middle."""
    residual: Array
    """Measured less predicted, for the whole sensor: the root mean square over blocks of pixels."""


@dataclass(frozen=True)
class Setting:
    """A line of the sweep as the fit found it, so that a check can light the bench the same way."""

    dial_nm: float
    exposure_ms: float
    rays: Rays


@dataclass(frozen=True)
class CassiFit:
    model: CassiModel
    frames: int
    held_out_error: float
    noise_error: float
    held_out: tuple[HeldOut, ...]
    settings: tuple[Setting, ...]
    measured_lines: int
    """How many of the lines a spectrometer saw."""
    lamp_misfit: float | None = None
    """The relative error beyond the noise on the frames under the lamp. Older calibrations lack it."""


def fit_cassi(
    exposures: Sequence[Exposure],
    bands_nm: Array,
    full_scale: float,
    progress: Callable[[int, int], None] = lambda done, total: None,
    max_model_error: float = diagnosis.MAX_MODEL_ERROR,
) -> CassiFit:
    """Raises `PoorFitError`, with the likely cause, where the model could not be trusted."""
    stages = itertools.count()

    def next_stage() -> None:
        progress(next(stages), _STAGES)

    roles = assign_roles(exposures)
    require_coverage([line.wavelength_nm for line in roles.fitted], bands_nm)
    next_stage()
    diagnosis.require_good_light(exposures, roles, full_scale)
    with one_blas_thread():
        estimate = _first_estimate(roles, bands_nm, full_scale)
        next_stage()
        estimate = refine(estimate, 700, 6, is_rough=True)
        diagnosis.require_focus(estimate.optics)
        next_stage()
        estimate = _fit_stop_and_ghost(estimate, roles)
        diagnosis.require_white_target(estimate.field_stop)
        _require_still(estimate, roles)
        next_stage()
        estimate = update_cells(estimate, roles, find_misses(estimate, roles))
        next_stage()
        lamp = fit_response(estimate, roles, 3000)
        diagnosis.require_sound_dots(lamp)
        lamp.response.require_within(bands_nm)
        estimate = refine(_reweighted(estimate, roles, lamp.response, bands_nm), 1500, 2)
        next_stage()
        if estimate.stray.ghost is not None:
            estimate = refine(update_ghost(estimate, roles), 1500, 1)
        misses = find_misses(estimate, roles)
        diagnosis.require_alike(misses)
        estimate = update_cells(update_pixels(estimate, misses), roles, misses)
        del misses
        next_stage()
        lamp = fit_response(estimate, roles, 10_000)
        estimate = refine(_reweighted(estimate, roles, lamp.response, bands_nm), 5000, 2)
        diagnosis.require_smooth_dispersion(estimate)
        next_stage()
        lamp = fit_response(estimate, roles, 60_000)
        imager, exposure_ms = estimate.imager, roles.dots[0].exposure_ms
        model = CassiModel(
            imager.sensor, imager.optics, imager.stray, imager.cells, lamp.response, lamp.field, bands_nm, exposure_ms
        )
        if estimate.field_stop is not None:
            model = replace(model, field_stop=estimate.field_stop.transmittance)
        fit = _judged(model, estimate, roles, len(exposures), max_model_error)
        fit = replace(fit, lamp_misfit=float(np.sqrt(np.mean(lamp.misfits**2))))
    next_stage()
    return fit


def _first_estimate(roles: Roles, bands_nm: Array, full_scale: float) -> Estimate:
    sensor = fit_sensor(roles, full_scale)
    diagnosis.require_linear(sensor, roles)
    size = roles.locator.pattern.shape[0], roles.locator.pattern.shape[1]
    shape = roles.locator.frame.shape[0], roles.locator.frame.shape[1]
    try:
        optics = start_optics(roles, sensor, bands_nm)
    except PoorFitError:
        diagnosis.require_clear_of_edges(sensor.flattened(signal(sensor, roles.locator)))
        raise
    diagnosis.require_on_sensor(optics, size, shape, bands_nm)
    field_stop = detect_field_stop(roles, sensor, optics)
    is_lit = True if field_stop is None else field_stop.transmittance > 0.5

    def brightness(exposure: Exposure) -> float:
        cells = np.argwhere(exposure.pattern & is_lit)[:: 1 + exposure.pattern.size // 4000].astype(float)
        pixels = np.clip(np.rint(optics.pixels(cells, exposure.line.wavelength_nm)), 0, np.subtract(shape, 1))
        return max(float(np.nanmean(signal(sensor, exposure)[tuple(pixels.astype(np.intp).T)])), 1.0)

    return Estimate(
        sensor=sensor,
        optics=optics,
        stray=StrayLight.none(shape, optics.pixels_per_cell),
        cell_gain=np.ones(size, np.float32),
        stuck_open=np.zeros(size, np.float32),
        leakage=0.0,
        line_shape=lines.SHAPE_GUESS,
        weighting=lines.unweighted,
        dial_errors_nm=dict.fromkeys(roles.fitted, 0.0),
        counts={exposure: brightness(exposure) for exposures in roles.fitted.values() for exposure in exposures},
        field_stop=field_stop,
    )


def _fit_stop_and_ghost(estimate: Estimate, roles: Roles) -> Estimate:
    """Alternate between the field stop, the optics and the ghost. A bench with neither takes one refinement."""
    estimate = update_ghost(refine(update_field_stop(estimate, roles), 1500, 2), roles)
    has_stop, has_ghost = estimate.field_stop is not None, estimate.stray.ghost is not None
    if has_stop and has_ghost:
        estimate = update_ghost(refine(update_field_stop(estimate, roles), 1500, 2), roles)
    return refine(update_field_stop(estimate, roles), 1500, 2) if has_stop or has_ghost else estimate


def _reweighted(estimate: Estimate, roles: Roles, response: Response, bands_nm: Array) -> Estimate:
    """Weight the lines by the response. Dial errors hold their images in place until the next refinement."""
    weighted = replace(estimate, weighting=line_weighting(response, estimate, roles, bands_nm))
    dial_errors_nm = {
        line: error_nm + estimate.rays(line).centre_nm - weighted.rays(line).centre_nm
        for line, error_nm in estimate.dial_errors_nm.items()
    }
    return replace(weighted, dial_errors_nm=dial_errors_nm)


def _probe(estimate: Estimate, exposure: Exposure) -> Probe:
    sensor = estimate.sensor
    return Probe(exposure.pattern, estimate.rays(exposure.line), signal(sensor, exposure), is_usable(sensor, exposure))


def _require_still(estimate: Estimate, roles: Roles) -> None:
    last = roles.held_out[-1]
    first = min(roles.fitted, key=lambda line: abs(line.wavelength_nm - last.line.wavelength_nm))
    diagnosis.require_still(estimate.imager, _probe(estimate, roles.fitted[first][0]), _probe(estimate, last))


def _judged(model: CassiModel, estimate: Estimate, roles: Roles, frames: int, max_model_error: float) -> CassiFit:
    probes = [_probe(estimate, exposure) for exposure in roles.held_out]
    predictions = [predicted(model, probe) for probe in probes]
    found = agreement(model, probes, predictions)
    if found.model_error > diagnosis.get_error_limit(found, max_model_error):
        # With the held-out error as further evidence, a less significant outlier among the lines is named as its cause.
        diagnosis.require_smooth_dispersion(estimate, max_z_score=3)
    diagnosis.require_agreement(model, probes, predictions, max_model_error)
    return CassiFit(
        model=model,
        frames=frames,
        held_out_error=found.error,
        noise_error=found.noise_error,
        held_out=tuple(map(_held_out, itertools.repeat(model), probes, predictions)),
        settings=tuple(
            Setting(line.wavelength_nm, exposures[0].exposure_ms, estimate.rays(line))
            for line, exposures in sorted(roles.fitted.items(), key=lambda item: item[0].wavelength_nm)
        ),
        measured_lines=sum(line.spectrum is not None for line in roles.fitted),
    )


def _held_out(model: CassiModel, probe: Probe, prediction: Array) -> HeldOut:
    level, wavelength_nm = float(prediction.max()), probe.rays.centre_nm
    reach_px = _CLOSE_UP_CELLS / 2 * model.optics.pixels_per_cell
    middle_px = model.optics.pixels(np.array([model.size]) / 2, wavelength_nm)[0]
    close_up = tuple(slice(max(int(centre - reach_px), 0), int(centre + reach_px)) for centre in middle_px)
    squares = np.where(probe.is_usable, (probe.signal - prediction) / level, 0).astype(np.float32) ** 2
    shrink = min(_MAP_PIXELS / max(squares.shape), 0.25)
    residual = np.sqrt(cv2.resize(squares, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA))
    return HeldOut(wavelength_nm, probe.signal[close_up] / level, prediction[close_up] / level, residual)
