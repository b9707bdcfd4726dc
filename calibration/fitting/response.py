"""The spectral response, from dots of the white target under the scene's own lamp.

Each dot is drawn out into a spectrum, whichever way the prism lies. The fitted optics say where every wavelength
lands, so the frames are linear in the response. Light beyond the bands shows up past the spectra's ends.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from calibration.field import field_terms
from calibration.fitting import lines
from calibration.fitting.darks import is_usable, robust_std, signal
from calibration.fitting.estimate import Estimate
from calibration.fitting.sweep import Exposure, Line, Roles
from calibration.model import Array, Mask, spot
from calibration.model.cassi import Response
from calibration.model.imager import Imager
from calibration.model.optics import Optics
from calibration.model.sensor import SensorModel
from calibration.parallel import in_threads
from calibration.resampling import interpolation

_SENSOR_RANGE_NM = (330, 1300)
"""Silicon sees less than this, but past the fitted range a prism piles light up further out than we extrapolate."""
_STEP_CELLS = 0.5
_STEP_NM = 5.0
_CHUNK_PIXELS = 4096
_LINE_DOUBT = 0.004
GLOW_STD = 0.01
_LAMP_DOUBT = 0.3
_SMOOTH_LAMP = 0.06
_KINK_PER_NM3 = 1e-4
"""The third derivative of the log of a response with a DMD's blaze ripple in it."""


@dataclass(frozen=True)
class LampFit:
    response: Response
    field: Array
    """`(row, column)`: how the lamp lights the cells, relative to the narrow-band source."""
    levels: Array
    """Of each dotted frame, relative to the others."""
    misfits: Array
    """Of each dotted frame: its relative error beyond the noise."""


@dataclass(frozen=True)
class LampSamples:
    """Pixels of the dotted frames, less the frame with every mirror off. The last axis of each array is the pixel."""

    nodes_nm: Array
    measured: Array
    """Direct light, in counts per ms."""
    images: Array
    """`(node, pixel)`: the derivative of `measured` by the response at each of `nodes_nm`."""
    glows: Array
    """`(term, pixel)`: blurred copies of the frame, for the stray light that the model leaves."""
    middle_cells: Array
    """`(2, pixel)`: the point of the aperture that each pixel sees in the middle of the range."""
    frame_index: NDArray[np.intp]
    exposure_ms: Array

    def compute_noise_variance(self, sensor: SensorModel, predicted: Array) -> Array:
        return (sensor.variance(predicted * self.exposure_ms) + sensor.read_variance) / self.exposure_ms**2

    def compute_weights(self, sensor: SensorModel, predicted: Array) -> Array:
        """Return the inverse variance of noise and model error together."""
        model_variance = (0.01 * predicted) ** 2 + (3e-4 * predicted.max()) ** 2
        return 1 / (self.compute_noise_variance(sensor, predicted) + model_variance)

    def compute_misfits(self, sensor: SensorModel, predicted: Array) -> Array:
        """Return each frame's relative error beyond the noise."""
        squares = (self.measured - predicted) ** 2 - self.compute_noise_variance(sensor, predicted)
        energies = np.bincount(self.frame_index, self.measured**2 + 1e-12)
        # A field stop may block nearly all dots of one frame.
        energies = np.maximum(energies, 0.2 * np.median(energies))
        return np.sqrt(np.maximum(np.bincount(self.frame_index, squares), 0) / energies)


def sample_lamp_frames(
    imager: Imager, dots: Sequence[Exposure], closed: Exposure, pixels_per_frame: int
) -> LampSamples:
    """Draw pixels along the spectra of `dots`. The median `source_power` of `dots` is the lamp's level for scenes."""
    nodes_nm, nominal_power = _nodes(imager.optics), np.median([exposure.source_power for exposure in dots])

    def get_effective_ms(exposure: Exposure) -> float:
        return float(exposure.exposure_ms * exposure.source_power / nominal_power)

    # Closed mirrors leak a light that adds to the spectra, and the frame with all of them closed takes that away.
    sensor = imager.sensor
    leaked, frames = signal(sensor, closed) / get_effective_ms(closed), []
    for exposure in dots:
        direct = imager.corrected(signal(sensor, exposure) / get_effective_ms(exposure) - leaked)
        is_valid = is_usable(sensor, exposure) & is_usable(sensor, closed)
        frames.append(_sample(imager, exposure.pattern, direct, is_valid, nodes_nm, pixels_per_frame))
    measured, images, glows, middle_cells = (np.concatenate(parts, axis=-1) for parts in zip(*frames, strict=True))
    images *= np.gradient(nodes_nm)[:, None].astype(np.float32)
    frame_index = np.repeat(np.arange(len(frames)), [len(frame[0]) for frame in frames])
    exposure_ms = np.array([get_effective_ms(exposure) for exposure in dots])[frame_index]
    return LampSamples(nodes_nm, measured, images, glows, middle_cells, frame_index, exposure_ms)


def fit_response(estimate: Estimate, roles: Roles, pixels_per_frame: int) -> LampFit:
    samples = sample_lamp_frames(estimate.imager, roles.dots, roles.closed, pixels_per_frame)
    return solve_response(estimate.imager, samples, _line_ties(estimate, roles, samples.nodes_nm))


def solve_response(imager: Imager, samples: LampSamples, ties: Array | None = None) -> LampFit:
    """Fit the response and the lamp's field to `samples`. `ties` come from lines that a spectrometer measured."""
    optics, sensor, size = imager.optics, imager.sensor, imager.size
    nodes_nm, measured, images, glows = samples.nodes_nm, samples.measured, samples.images, samples.glows
    ties = np.empty((0, len(nodes_nm))) if ties is None else ties
    shifts = optics.shifts(nodes_nm) - optics.shifts(optics.range_nm.mean(keepdims=True))
    is_in_frame = np.unique(samples.frame_index)[:, None] == samples.frame_index

    log_density = np.full(len(nodes_nm), np.log(max(float(measured.sum()), 1e-9) / images.sum()))
    predicted, trust, lamp = np.maximum(measured, 0), np.ones(len(measured)), np.ones(len(measured))
    for _ in range(3):
        weight = trust * samples.compute_weights(sensor, predicted)
        normal, pull = _normal_equations(images, lamp, glows, measured, weight)
        # The blue ends are a hundred times weaker than the red, so what is left of the stray light is fitted too.
        own, glow = slice(len(nodes_nm)), slice(len(nodes_nm), None)
        to_glow = np.linalg.inv(normal[glow, glow] + np.eye(len(glows)) / GLOW_STD**2)
        through_glow = normal[own, glow] @ to_glow
        reduced = normal[own, own] - through_glow @ normal[glow, own], pull[own] - through_glow @ pull[glow]
        log_density = _solve(*reduced, log_density, nodes_nm, ties)
        density = np.exp(log_density).astype(np.float32)
        direct, background = density @ images, to_glow @ (pull[glow] - normal[glow, own] @ density) @ glows

        # The lamp may wander from frame to frame, and may light the field otherwise than the narrow-band source did.
        mean_shifts = (shifts.T * density).astype(np.float32) @ images / np.maximum(direct, 1e-9)
        rows, columns = samples.middle_cells - mean_shifts
        field = field_terms(rows.clip(0, size[0] - 1), columns.clip(0, size[1] - 1), size)[:, 1:].T
        nuisances = np.vstack([field, is_in_frame - 1 / len(is_in_frame)])
        slopes, pull = nuisances * direct * weight, (measured - background) / lamp + direct * (np.log(lamp) - 1)
        amounts = np.linalg.solve(slopes * direct @ nuisances.T + np.eye(len(slopes)) / _LAMP_DOUBT**2, slopes @ pull)
        amounts = amounts.clip(-2, 2)
        lamp = np.exp(amounts @ nuisances)
        predicted = lamp * direct + background
        residual = (measured - predicted) * np.sqrt(weight / trust)
        trust = 1 / (1 + (residual / (4 * max(robust_std(residual), 1))) ** 2)
    rows, columns = np.indices(size)
    lamp_field = np.exp(field_terms(rows, columns, size)[..., 1:] @ amounts[: len(field)])
    misfits = samples.compute_misfits(sensor, predicted)
    levels = np.exp(amounts[len(field) :] - np.median(amounts[len(field) :]))
    return LampFit(Response(nodes_nm, np.exp(log_density)), lamp_field.astype(np.float32), levels, misfits)


def line_weighting(response: Response, estimate: Estimate, roles: Roles, bands_nm: Array) -> lines.Weighting:
    """A slope in the throughput pulls a wide line's image sideways. This gives that slope.

    A measured line is relative to the lamp, so the response is its weight. For the others the lamp must be taken out:
    its spikes and edges, and then its slope, which the response has and the lines' brightness for their power has not.
    """
    evened, lines_nm = response.evened(bands_nm), np.array([line.wavelength_nm for line in roles.fitted])
    throughputs = [
        np.mean([estimate.counts[each] / each.exposure_ms / each.source_power for each in exposures])
        for exposures in roles.fitted.values()
    ]
    log_lamps = np.log(evened.at(lines_nm) / throughputs)
    log_lamp = Polynomial.fit(1 / lines_nm, log_lamps, 2)
    # A white LED's humps cannot be told from the throughput's. Then only the lines' own brightness is left to go by.
    is_lamp_smooth = np.std(log_lamps - log_lamp(1 / lines_nm)) < _SMOOTH_LAMP
    log_throughput = Polynomial.fit(lines_nm, np.log(throughputs), 3)

    def weighting(line: Line, wavelengths_nm: Array) -> Array:
        if line.spectrum is not None:
            return response.at(wavelengths_nm)
        if is_lamp_smooth:
            return evened.at(wavelengths_nm) / np.exp(log_lamp(1 / wavelengths_nm))
        return np.exp(log_throughput(wavelengths_nm))

    return weighting


def _nodes(optics: Optics) -> Array:
    """Wavelengths that land at most half a cell apart, and within the fitted range lie at most 5 nm apart."""
    fine_nm = np.geomspace(_SENSOR_RANGE_NM[0], _SENSOR_RANGE_NM[1], 240)
    steps = np.hypot(*np.diff(optics.shifts(fine_nm), axis=0).T) / _STEP_CELLS
    fading = np.clip(1 - (fine_nm[1:] - optics.range_nm[1]) / 80, 0.05, 1)
    count = np.append(0, np.cumsum(np.hypot(steps, fading * np.diff(fine_nm) / _STEP_NM)))
    return np.interp(np.arange(count[-1]), count, fine_nm)


def _sample(
    imager: Imager, pattern: Mask, direct: Array, is_valid: Mask, nodes_nm: Array, count: int
) -> tuple[Array, ...]:
    """Pixels on the spectra: counts per ms, their image at each node, glows, and the cells seen mid-range."""
    optics, random = imager.optics, np.random.default_rng(int(pattern.sum()))
    dots = np.argwhere(pattern)
    places = [
        optics.pixels(dots[random.integers(len(dots), size=count // 40)] + random.normal(0, 0.9, (count // 40, 2)), nm)
        for nm in nodes_nm[np.linspace(0, len(nodes_nm) - 1, 40).astype(int)]
    ]
    pixels = np.rint(np.vstack(places)).astype(np.intp)
    pixels = np.unique(pixels[((pixels >= 0) & (pixels < direct.shape)).all(axis=1)], axis=0)
    pixels = pixels[is_valid[tuple(pixels.T)]]
    opened = (imager.cells.opened - imager.cells.closed) * pattern
    images = optics.render(spot.padded(opened[None]), pixels.astype(np.float32), nodes_nm, np.eye(len(nodes_nm)))[:, 0]
    glows = np.array([blur[tuple(pixels.T)] for blur in imager.stray.blurs(direct)][1:])
    return direct[tuple(pixels.T)], images, glows, optics.cells(pixels, float(optics.range_nm.mean())).T


def _normal_equations(images: Array, lamp: Array, glows: Array, measured: Array, weight: Array) -> tuple[Array, Array]:
    """They need double precision, so they are summed a few pixels at a time."""

    def summed(start: int) -> Array:
        part = slice(start, start + _CHUNK_PIXELS)
        rows = np.vstack([images[:, part] * lamp[part], glows[:, part], measured[part]]) * np.sqrt(weight[part])
        return rows @ rows.T

    products = np.sum(in_threads(summed, range(0, len(measured), _CHUNK_PIXELS)), axis=0)
    return products[:-1, :-1], products[:-1, -1]


def _line_ties(estimate: Estimate, roles: Roles, nodes_nm: Array) -> Array:
    """`(line, node)`: each row times the response gives one common number, if a spectrometer saw the lines.

    The prism hardly resolves the red end, but a measured line's brightness gives the response there directly.
    """
    ties = []
    for line, exposures in roles.fitted.items():
        if line.spectrum is not None:
            wavelengths_nm, relative = line.spectrum
            shares = interpolation(wavelengths_nm, nodes_nm).T
            counts_per_ms = np.mean([estimate.counts[each] / each.exposure_ms for each in exposures])
            ties.append(shares @ (relative * np.gradient(wavelengths_nm)) / counts_per_ms)
    return np.array(ties).reshape(-1, len(nodes_nm))


def _solve(normal: Array, pull: Array, log_density: Array, nodes_nm: Array, ties: Array) -> Array:
    """The log of the smoothest positive response that fits the pixels' normal equations.

    Smooth means that the curvature changes slowly, except where the response is steep: a filter's edge of width w has
    a slope of 1 / w, and a third derivative that goes as 1 / w^3.
    """
    kinks, places_nm = np.eye(len(nodes_nm)), nodes_nm
    for _ in range(3):
        spans_nm = np.diff(places_nm)
        kinks, places_nm = np.diff(kinks, axis=0) / spans_nm[:, None], places_nm[:-1] + spans_nm / 2
    kinks *= np.sqrt(spans_nm / _STEP_NM)[:, None]
    centring = (np.eye(len(ties)) - 1 / max(len(ties), 1)) / _LINE_DOUBT
    for _ in range(25):
        density = np.exp(log_density)
        tie_slopes = centring @ (ties * density / (ties @ density)[:, None])
        steepness = maximum_filter1d(np.abs(np.diff(log_density) / np.diff(nodes_nm)), 5)[1:-1]
        allowed = kinks / (_KINK_PER_NM3 + 0.1 * np.minimum(steepness, 0.5) ** 3)[:, None]
        smoothing = allowed.T / np.sqrt(1 + (allowed @ log_density) ** 2) @ allowed
        curvature = normal * np.outer(density, density) + smoothing + tie_slopes.T @ tie_slopes + np.eye(len(density))
        slope = (
            density * (pull - normal @ density)
            - smoothing @ log_density
            - tie_slopes.T @ centring @ np.log(ties @ density)
        )
        log_density = log_density + np.clip(np.linalg.solve(curvature, slope), -0.7, 0.7)
        log_density = np.maximum(log_density, log_density.max() - 12)
    return log_density
