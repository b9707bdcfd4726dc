"""Comparing new frames under the lamp with a calibration, and refitting the calibration to them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from calibration.fitting import diagnosis
from calibration.fitting.response import GLOW_STD, sample_lamp_frames, solve_response
from calibration.fitting.sweep import Exposure
from calibration.model import Array
from calibration.model.cassi import CassiModel, Response
from calibration.model.imager import Cells
from calibration.parallel import one_blas_thread
from calibration.resampling import interpolation

_KNOT_COUNT = 5
_COMPARISON_PIXEL_COUNT = 3000
_RATIO_PRIOR_STD = 10.0
_MAX_LEVEL_CHANGE = 0.04
_MAX_SPECTRAL_CHANGE = 0.04
_MAX_MISFIT = 0.05
_MAX_SMOOTH_MISFIT = 0.02


@dataclass(frozen=True)
class LampChange:
    level: float
    """The lamp's signal, divided by the calibrated one."""
    knots_nm: Array
    ratios: Array
    """The same ratio at each of `knots_nm`."""
    spectral_change: float
    """The largest relative deviation of `ratios` from `level`, less three of its standard errors."""
    misfit: float
    """The relative error beyond the noise that no smooth change of spectrum explains."""

    @property
    def has_level_changed(self) -> bool:
        return not abs(self.level - 1) <= _MAX_LEVEL_CHANGE

    @property
    def has_spectrum_changed(self) -> bool:
        return not self.spectral_change <= _MAX_SPECTRAL_CHANGE

    def has_misfit(self, calibrated_misfit: float) -> bool:
        """`calibrated_misfit` is what the calibration left of its own frames."""
        return not self.misfit <= np.hypot(_MAX_MISFIT, 1.5 * calibrated_misfit)


def measure_lamp_change(model: CassiModel, dots: Sequence[Exposure], closed: Exposure) -> LampChange:
    """Fit a piecewise linear factor on the calibrated response to frames of the white target.

    Parameters
    ----------
    model
        The calibration, already moved to where the image now is.
    dots
        Frames of sparse dots under the lamp.
    closed
        A frame under the lamp with every mirror off.
    """
    lit = replace(model, cells=Cells(model.cells.opened * model.lamp_field, model.cells.closed * model.lamp_field))
    samples = sample_lamp_frames(lit, dots, closed, _COMPARISON_PIXEL_COUNT)
    knots_nm = np.linspace(model.bands_nm[0], model.bands_nm[-1], _KNOT_COUNT)
    knot_images = interpolation(samples.nodes_nm, knots_nm).T * model.response.at(samples.nodes_nm) @ samples.images
    design = np.vstack([knot_images, samples.glows])
    prior = np.diag(np.repeat([_RATIO_PRIOR_STD, GLOW_STD], [_KNOT_COUNT, len(samples.glows)]) ** -2.0)
    predicted = knot_images.sum(axis=0)
    for _ in range(2):
        weighted = design * samples.compute_weights(model.sensor, predicted)
        covariance = np.linalg.inv(weighted @ design.T + prior)
        solution = covariance @ (weighted @ samples.measured)
        predicted = solution @ design
    ratios, ratio_stds = solution[:_KNOT_COUNT], np.sqrt(np.diag(covariance)[:_KNOT_COUNT])
    level = float(np.average(ratios, weights=knot_images.sum(axis=1)))
    spectral_change = float(np.max(np.abs(ratios - level) - 3 * ratio_stds, initial=0) / max(level, 1e-9))
    misfit = float(np.sqrt(np.mean(samples.compute_misfits(model.sensor, predicted) ** 2)))
    return LampChange(level, knots_nm, ratios, spectral_change, misfit)


def update_response(
    model: CassiModel, change: LampChange, dots: Sequence[Exposure], closed: Exposure, pixels_per_frame: int
) -> CassiModel:
    """Return `model` for the lamp that `dots` and `closed` show, of which `change` was measured.

    A smooth change multiplies the calibrated response, which keeps the detail that a spectrometer gave it. After any
    other change, the response and the lamp's field are fitted anew from `pixels_per_frame` pixels of each frame.

    Raises
    ------
    PoorFitError
        If the frames do not show the dots' spectra, or too much light lies outside the bands.
    """
    if change.misfit <= _MAX_SMOOTH_MISFIT and change.ratios.min() > 0:
        nodes_nm = model.response.wavelengths_nm
        factor = np.interp(nodes_nm, change.knots_nm, change.ratios) if change.spectral_change else change.level
        return replace(model, response=Response(nodes_nm, factor * model.response.counts_per_ms_nm))
    with one_blas_thread():
        lamp = solve_response(model, sample_lamp_frames(model, dots, closed, pixels_per_frame))
    diagnosis.require_sound_dots(lamp)
    lamp.response.require_within(model.bands_nm)
    return replace(model, response=lamp.response, lamp_field=lamp.field)


def compare_responses(before: Response, after: Response, knots_nm: Array) -> tuple[Array, Array]:
    """Return the mean wavelength of the light around each of `knots_nm`, and the ratio of `after` to `before` there."""
    fine_nm = np.linspace(knots_nm[0], knots_nm[-1], 301)
    weights = interpolation(fine_nm, knots_nm)
    old, new = before.at(fine_nm), after.at(fine_nm)
    return (fine_nm * (old + new)) @ weights / ((old + new) @ weights), (new @ weights) / (old @ weights)
