"""Refusing a sweep that cannot give a trustworthy model, with the likely cause."""

from collections.abc import Sequence

import cv2
import numpy as np

from calibration.errors import PoorFitError
from calibration.fitting.darks import robust_std, signal
from calibration.fitting.dispersion import find_line_outlier
from calibration.fitting.estimate import Estimate
from calibration.fitting.field_stop import BLOCKED_LEVEL, FieldStop
from calibration.fitting.motion import Agreement, Probe, agreement, align_wavelength, find_motion, predicted
from calibration.fitting.pixel_gain import Miss
from calibration.fitting.response import LampFit
from calibration.fitting.sweep import Exposure, Line, Roles
from calibration.model import Array, Size
from calibration.model.imager import Imager, Motion
from calibration.model.optics import Optics, sigma_cells
from calibration.model.sensor import SensorModel
from calibration.photometry import peak_without_hot_pixels

MAX_MODEL_ERROR = 0.018
"""The default limit on the held-out error beyond the noise."""
_NOISE_ESTIMATE_MARGIN = 0.35
"""Times the noise error. A noise estimate that is 6 % too low appears as this much model error."""
_MAX_LINE_Z_SCORE = 5.0
_MAX_DIAL_ERROR_NM = 1.5
MOST_MOTION_CELLS = 0.08
_MOST_SIGMA_CELLS = 0.9
_MOST_SATURATED = 0.1
_MOST_FRAME_MISFIT = 0.2
_MOST_DOT_MISFIT = 0.2
_MOST_LAMP_CHANGE = 0.12
_MOST_OFF_CURVE_CELLS = 0.2
_MOST_OFF_SENSOR = 0.01
_HALVES_OVER_WHOLE = (0.95, 1.1)
_MAX_EDGE_LENGTH = 1.8
"""Of a field stop, relative to the aperture's perimeter. A convex stop has at most 1."""
_MIN_GREY_FRACTION = 0.03
_MAX_BLACK_LEVEL = 0.025


def require_good_light(exposures: Sequence[Exposure], roles: Roles, full_scale: float) -> None:
    for exposure in exposures:
        if exposure.light == "dark" or not exposure.pattern.any():
            continue
        light = f"at {exposure.light.wavelength_nm:g} nm" if isinstance(exposure.light, Line) else "under the lamp"
        dark = min(roles.darks, key=lambda dark: abs(dark.exposure_ms - exposure.exposure_ms))
        lit = np.nan_to_num(np.subtract(exposure.frame, dark.frame, dtype=np.float32))
        peak = peak_without_hot_pixels(lit)
        is_saturated = (exposure.frame >= full_scale) & (dark.frame < full_scale)
        # Under the lamp the spectra pile up where they cross, and the fit does without those places.
        tolerated = _MOST_SATURATED * (4 if exposure.light == "white" else 1)
        if is_saturated.sum() > tolerated * max(np.count_nonzero(lit > 0.2 * peak), exposure.pattern.sum()):
            raise PoorFitError(f"The frames {light} are saturated. Shorten their exposure, or dim the source.")
        if peak < 6 * max(robust_std(np.diff(lit[::4], axis=1)) / np.sqrt(2), 0.5) and peak < 0.02 * full_scale:
            raise PoorFitError(
                f"There is no light in the frames {light}. Check the source, its shutter, the lens cap and the white "
                "target, and that the darks are dark; lengthen the exposure; and leave out bands that a filter blocks."
            )


def require_linear(sensor: SensorModel, roles: Roles) -> None:
    """Two halves of the cells give as much light as all of them, and a little more for what the closed ones leak."""
    ratios = []
    for first, second, *wholes in roles.fitted.values():
        for whole in wholes:
            totals = [
                sensor.flattened(signal(sensor, each)).sum(dtype=float) / (each.exposure_ms * each.source_power)
                for each in (first, second, whole)
            ]
            ratios.append((totals[0] + totals[1]) / totals[2])
    if not _HALVES_OVER_WHOLE[0] < (ratio := np.median(ratios)) < _HALVES_OVER_WHOLE[1]:
        raise PoorFitError(
            f"The camera's counts are not proportional to the light: two half-open patterns give {ratio:.0%} of an "
            "open one. Turn off gamma, automatic gain and automatic exposure, and check the exposures and the darks."
        )


def require_clear_of_edges(frame: Array) -> None:
    """For a frame in which the aperture was not found."""
    is_lit = cv2.blur(frame, (5, 5)) > 0.3 * peak_without_hot_pixels(frame)
    if max(edge.mean() for edge in (is_lit[0], is_lit[-1], is_lit[:, 0], is_lit[:, -1])) > 0.05:
        raise _off_sensor("Part")


def require_on_sensor(optics: Optics, size: Size, camera_shape: Size, bands_nm: Array) -> None:
    cells = np.stack(np.meshgrid(*(np.linspace(0, side - 1, 40) for side in size)), axis=-1).reshape(-1, 2)
    for band_nm in bands_nm[[0, -1]]:
        pixels = optics.pixels(cells, band_nm)
        share = ((pixels < -0.5) | (pixels > np.subtract(camera_shape, 0.5))).any(axis=1).mean()
        if share > _MOST_OFF_SENSOR:
            raise _off_sensor(f"At {band_nm:g} nm, {share:.0%}")


def require_focus(optics: Optics) -> None:
    """`optics` comes from a rough fit, in which sigma holds all of the blur."""
    values = optics.at_wavelength(float(optics.range_nm.mean())) @ optics.field_terms(optics.centre_px[None])
    if (sigma := sigma_cells(values)[0]) > _MOST_SIGMA_CELLS:
        raise PoorFitError(
            f"The DMD is out of focus on the camera: a cell is blurred over {2.355 * sigma:.1f} cells. "
            "Focus with a fine pattern on the DMD, or use larger cells."
        )


def require_white_target(stop: FieldStop | None) -> None:
    """Reject a shadow that is no field stop: one with a long edge, or one that is evenly grey and not black."""
    if stop is None:
        return
    is_blocked = stop.transmittance < BLOCKED_LEVEL
    edge_length = sum(np.count_nonzero(np.diff(is_blocked, axis=axis)) for axis in (0, 1))
    is_grey = False
    if is_blocked.mean() > _MIN_GREY_FRACTION:
        lower, median = np.quantile(stop.transmittance[is_blocked], [0.25, 0.5])
        is_grey = lower > max(_MAX_BLACK_LEVEL, 0.75 * median)
    if is_grey or edge_length > _MAX_EDGE_LENGTH * 2 * sum(is_blocked.shape):
        raise PoorFitError(
            f"{is_blocked.mean():.0%} of the cells get little light, in a pattern that no field stop explains. "
            "Check that the white target is in the scene's place, and that it fills the view."
        )


def require_still(imager: Imager, early: Probe, late: Probe) -> None:
    first, last = find_motion(imager, [early]), find_motion(imager, [late])
    moved_cells = Motion(last.shift_cells - first.shift_cells, last.turn_deg - first.turn_deg).farthest_cells(
        imager.size
    )
    if moved_cells > MOST_MOTION_CELLS:
        raise PoorFitError(
            f"The bench moved during the sweep: the image shifted by {moved_cells:.2f} cells between its first and "
            "last frames. Tighten the mounts, let the bench warm up, and calibrate again."
        )


def require_sound_dots(lamp: LampFit) -> None:
    """The held-out frames are narrow-band, so they say nothing about the frames that give the response."""
    if not lamp.misfits.max() <= _MOST_DOT_MISFIT:
        raise PoorFitError(
            "The frames under the lamp do not show their dots' spectra. Check that the white target is in place, "
            "and that each of them, the all-off one too, belongs to its pattern and has the right exposure."
        )
    if (worst := np.abs(np.log(lamp.levels))).max() > _MOST_LAMP_CHANGE:
        raise PoorFitError(
            f"Dotted frame {worst.argmax() + 1} under the lamp is {lamp.levels[worst.argmax()]:.0%} as bright as the "
            "others. Check its exposure and source_power, and let the lamp warm up."
        )


def require_alike(misses: dict[Exposure, Miss]) -> None:
    """The fit is robust, so it passes over a frame that belongs elsewhere. The user still has to hear of it."""
    errors = {}
    for exposure, miss in misses.items():
        is_lit = miss.weight > 0
        excess = np.sum(miss.residual[is_lit] ** 2 - 1 / miss.weight[is_lit])
        errors[exposure] = np.sqrt(max(excess, 0) / (np.sum(miss.predicted[is_lit] ** 2) + 1e-9))
    worst = max(errors, key=lambda exposure: errors[exposure])
    if not errors[worst] <= _MOST_FRAME_MISFIT:
        raise PoorFitError(
            f"A frame at {worst.line.wavelength_nm:g} nm does not fit the others. Check its wavelength, and that each "
            "frame belongs to its pattern."
        )


def require_smooth_dispersion(estimate: Estimate, max_z_score: float = _MAX_LINE_Z_SCORE) -> None:
    """A mistyped wavelength lies off the curve through the others."""
    optics, lines_nm = estimate.optics, np.array([line.wavelength_nm for line in estimate.dial_errors_nm])
    found_nm = lines_nm + list(estimate.dial_errors_nm.values())
    centres_nm = np.array([estimate.rays(line).centre_nm for line in estimate.dial_errors_nm])
    stated_nm = centres_nm - (found_nm - lines_nm)
    if (outlier := find_line_outlier(optics, stated_nm, centres_nm)).z_score > max_z_score:
        raise PoorFitError(
            f"The line given as {lines_nm[outlier.index]:g} nm lands where the other lines' dispersion puts about "
            f"{outlier.predicted_nm:.0f} nm. Check that wavelength for a typing error, and the source's dial."
        )
    off_cells = np.hypot(*(optics.shifts(found_nm) - optics.shifts(lines_nm)).T)
    if off_cells.max() > _MOST_OFF_CURVE_CELLS:
        raise PoorFitError(
            f"The lines do not lie on one curve of dispersion: the one at {lines_nm[off_cells.argmax()]:g} nm is "
            f"{off_cells.max():.1f} cells off. Check its wavelength and its neighbours', and the source's dial."
        )


def get_error_limit(found: Agreement, max_model_error: float) -> float:
    """Return the largest `model_error` that passes at the noise level of `found`."""
    return float(np.hypot(max_model_error, _NOISE_ESTIMATE_MARGIN * found.noise_error))


def require_agreement(
    imager: Imager, probes: Sequence[Probe], predictions: Sequence[Array], max_model_error: float
) -> None:
    """Reject a model whose error on the held-out `probes` exceeds their noise by more than `max_model_error`."""
    overall = agreement(imager, probes, predictions)
    if overall.model_error <= (limit := get_error_limit(overall, max_model_error)):
        return
    # The dial's error at a held-out line, and the lamp's slope there, are not errors of the model.
    probes = [align_wavelength(imager, probe, _MAX_DIAL_ERROR_NM) for probe in probes]
    predictions = [predicted(imager, probe) for probe in probes]
    if (aligned := agreement(imager, probes, predictions)).model_error <= limit:
        return
    errors = [agreement(imager, [probe], [image]).model_error for probe, image in zip(probes, predictions, strict=True)]
    worst = int(np.argmax(errors))
    probe, prediction = probes[worst], predictions[worst]
    if min(errors) < min(limit, errors[worst] / 3):
        cause = (
            f"Only the held-out frame near {probe.rays.centre_nm:.0f} nm is affected: check its wavelength, its "
            "pattern and the wavelengths of the lines beside it."
        )
    elif _compute_smooth_fraction(imager, probe, prediction) > 0.5:
        cause = (
            "The residual is smooth, so it is stray light that the model lacks, such as room light or a second ghost: "
            "shield the bench, and check the darks."
        )
    else:
        cause = (
            "The residual lies on the cells' edges: check for vibration, the focus, the lines' wavelengths and "
            "bandwidths, and that the camera's gamma and sharpening are off."
        )
    raise PoorFitError(
        f"The held-out error is {overall.error:.1%}, where noise explains {overall.noise_error:.1%}. {cause} "
        f"To accept this fit, set max_model_error (--max-model-error) above {aligned.model_error:.3f}."
    )


def _compute_smooth_fraction(imager: Imager, probe: Probe, prediction: Array) -> float:
    """Return the fraction of the squared residual beyond the noise that survives a blur of 1.5 cells."""
    residual = np.where(probe.is_usable, probe.signal - prediction, 0).astype(np.float32)
    smooth = cv2.GaussianBlur(residual, (0, 0), 1.5 * imager.optics.pixels_per_cell)
    lit = tuple(imager.lit_pixels.astype(np.intp).T)
    excess = np.sum(residual[lit] ** 2 - imager.sensor.variance(prediction[lit]), dtype=float)
    return float(np.sum(smooth[lit] ** 2, dtype=float) / max(excess, 1e-12))


def _off_sensor(how_much: str) -> PoorFitError:
    return PoorFitError(
        f"{how_much} of the aperture's image is off the sensor. Centre the camera, lower the magnification, "
        "or use a smaller aperture."
    )
