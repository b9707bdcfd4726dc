"""Robust Gauss-Newton on a sample of each frame's pixels, so that its cost does not grow with the sensor."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from calibration.errors import PoorFitError
from calibration.fitting import lines
from calibration.fitting.darks import is_usable, robust_std, signal
from calibration.fitting.estimate import Estimate, Layout
from calibration.fitting.sweep import Exposure
from calibration.model import Array, spot
from calibration.model.optics import LOG_GAIN, POSITION, SHAPE, gain, sigma_cells
from calibration.parallel import in_threads

_MODEL_ERROR = 0.005
"""Of a frame's brightest pixels. It keeps the almost noiseless dark pixels from ruling the fit."""
_NUDGE = 1e-3
_DOWN = [spot.TERMS.index((i + 1, j)) for i, j in spot.TERMS[: spot.SPOT_TERMS]]
_ACROSS = [spot.TERMS.index((i, j + 1)) for i, j in spot.TERMS[: spot.SPOT_TERMS]]
_TWICE_DOWN = [spot.TERMS.index((i + 2, j)) for i, j in spot.TERMS[: spot.SPOT_TERMS]]
_TWICE_ACROSS = [spot.TERMS.index((i, j + 2)) for i, j in spot.TERMS[: spot.SPOT_TERMS]]
_TERM_ORDERS = np.array([[i + j] for i, j in spot.TERMS[: spot.SPOT_TERMS]], np.float32)


@dataclass(frozen=True)
class Sample:
    exposure: Exposure
    field_terms: Array
    counts: Array
    blurs: Array
    ray_count: int


def draw_sample(estimate: Estimate, exposure: Exposure, count: int) -> Sample:
    """Pixels that see the aperture, and a tenth as many from anywhere, which tell stray light from leakage."""
    random = np.random.default_rng(int(exposure.pattern.sum()) + round(exposure.line.wavelength_nm))
    shape, optics = exposure.frame.shape, estimate.optics
    count = count // 3 if exposure.pattern.all() else count
    cells = random.uniform(-2.5, np.add(exposure.pattern.shape, 1.5), (count, 2))
    anywhere = random.uniform(0, shape, (count // 10, 2))
    pixels = np.rint(np.vstack([optics.pixels(cells, exposure.line.wavelength_nm), anywhere]))
    pixels = np.unique(pixels[((pixels >= 0) & (pixels < shape)).all(axis=1)].astype(np.intp), axis=0)
    rows, columns = pixels[is_usable(estimate.sensor, exposure)[tuple(pixels.T)]].T
    frame = estimate.sensor.flattened(signal(estimate.sensor, exposure))
    blurs = np.array([blur[rows, columns] for blur in estimate.stray.blurs(frame)])
    if estimate.stray.ghost is not None:
        frame = frame - estimate.stray.ghost.render(estimate.stray.remove_from(frame))
    field_terms = optics.field_terms(np.column_stack([rows, columns]))
    ray_count = len(estimate.rays(exposure.line).weights)
    return Sample(exposure, field_terms, frame[rows, columns], blurs, ray_count)


def refine(estimate: Estimate, pixels_per_frame: int, iterations: int, *, is_rough: bool = False) -> Estimate:
    """A rough pass fits only the terms that pull a poor start in: low-order position, blur and gain."""
    samples = in_threads(partial(draw_sample, estimate, count=pixels_per_frame), estimate.counts)
    layout = Layout(estimate, is_rough)
    for _ in range(iterations):
        vector = layout.pack(estimate)
        normal = layout.prior.copy()
        gradient = layout.prior @ (layout.guesses - vector)
        for columns, block, pull in in_threads(partial(_normal_equations, estimate, layout), samples):
            normal[np.ix_(columns, columns)] += block
            gradient[columns] += pull
        scale = np.diag(normal) ** -0.5
        damping = (1e-4 if is_rough else 1e-7) * np.eye(len(scale))
        step = scale * np.linalg.solve(normal * np.outer(scale, scale) + damping, gradient * scale)
        if not np.isfinite(step).all():
            raise PoorFitError("The fit does not converge. Check that each frame belongs to its pattern and its light.")
        estimate = layout.unpack(vector + step / max(1, np.abs(step / layout.longest_steps).max()), estimate)
    return estimate


def _normal_equations(estimate: Estimate, layout: Layout, sample: Sample) -> tuple[np.ndarray, Array, Array]:
    predicted, jacobian = _linearise(estimate, layout, sample)
    floor = _MODEL_ERROR * estimate.counts[sample.exposure]
    deviation = np.sqrt(estimate.sensor.variance(predicted) + floor**2)
    residual = (sample.counts - predicted) / deviation
    spread = max(robust_std(residual), 0.7)
    root_weights = 1 / (spread * np.sqrt(1 + (residual / (3.5 * spread)) ** 2))
    jacobian *= (root_weights / deviation).astype(np.float32)
    pull = jacobian @ (root_weights * residual).astype(np.float32)
    return layout.columns(sample.exposure), jacobian @ jacobian.T, pull


def _linearise(estimate: Estimate, layout: Layout, sample: Sample) -> tuple[Array, Array]:
    """The sample's predicted counts, and their derivatives `(parameter, pixel)`."""
    optics, pattern, line = estimate.optics, sample.exposure.pattern, sample.exposure.line
    patterns = spot.padded(
        np.stack([estimate.imager.cells.transmittance(pattern), estimate.imager.cells.opened * ~pattern])
    )
    nudges = _NUDGE * np.eye(len(estimate.line_shape) + 1)[:, 1:]
    shapes = estimate.line_shape + nudges
    rays, *nudged = (lines.as_seen(line, shape, estimate.weighting).fewer(sample.ray_count) for shape in shapes)
    wavelengths_nm = rays.wavelengths_nm + estimate.dial_errors_nm[line]

    # Each of these is per ray. `slopes` holds the derivatives by each quantity of the optics.
    slopes, by_leakage, by_wavelength = [], [], []
    for wavelength_nm in wavelengths_nm:
        polynomial = optics.at_wavelength(wavelength_nm)
        values = polynomial.astype(np.float32) @ sample.field_terms
        sigma, weights = sigma_cells(values), spot.term_weights(values[SHAPE])
        level = estimate.counts[sample.exposure] * gain(values)
        terms, closed = level * spot.term_images(patterns, values[POSITION], sigma, spot.ORDER + 2)
        own = terms[: spot.SPOT_TERMS]
        by_sigma = terms[_TWICE_DOWN] + terms[_TWICE_ACROSS] + _TERM_ORDERS * own
        summed = np.einsum("tn,qtn->qn", weights, [-terms[_DOWN] / sigma, -terms[_ACROSS] / sigma, by_sigma, own])
        slopes.append(np.vstack([summed, spot.SHAPES @ own]))
        by_leakage.append(np.einsum("tn,tn->n", weights, closed[: spot.SPOT_TERMS]))
        dispersion = 100 * (optics.at_wavelength(wavelength_nm + 0.01) - polynomial)[POSITION] @ sample.field_terms
        by_wavelength.append(np.einsum("qn,qn->n", dispersion, summed[POSITION]))

    images = np.array(slopes)[:, LOG_GAIN]
    spectral = np.array([optics.spectral_terms(nm) for nm in wavelengths_nm]) * rays.weights[:, None, None]
    by_spectral_term = spectral.transpose(1, 2, 0).astype(np.float32) @ np.stack(slopes, axis=1)
    quantity, field, term = layout.fitted
    reweighted = np.array([each.weights - rays.weights for each in nudged])
    moved_nm = np.array([each.wavelengths_nm - rays.wavelengths_nm for each in nudged])
    by_line_shape = (reweighted @ images + (moved_nm * rays.weights) @ by_wavelength) / _NUDGE
    direct = rays.weights @ images
    by_optics = by_spectral_term[quantity, term] * sample.field_terms[field]
    columns = [by_optics, sample.blurs, rays.weights @ by_leakage, by_line_shape, rays.weights @ by_wavelength, direct]
    return direct + estimate.stray.shares @ sample.blurs, np.vstack(columns, dtype=np.float32)
