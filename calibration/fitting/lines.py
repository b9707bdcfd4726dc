"""The shape of a source's line. One 10 nm wide smears two cells, which is not blur."""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from calibration.fitting.sweep import Line
from calibration.model import Array
from calibration.model.rays import Rays
from calibration.photometry import spectrum_noise

SHAPE_GUESS = np.array([0.3, 0.0, 0.0, 0.0])
SHAPE_DOUBT = np.array([0.2, 0.1, 2.0, 2.0])
"""What is not known about the lines' shape, for the fit to find. For a measured line: the variance (in nm^2) that the
spectrometer's own resolution added. For one known only by its FWHM: the share by which its square is off, and how much
more it is like a Gaussian, or a flat top, than a triangle.
"""
SHAPE_STEPS = np.array([0.4, 0.6, 3.0, 3.0])
SHAPE_LEAST = np.array([-np.inf, -0.995, -np.inf, -np.inf])

Weighting = Callable[[Line, Array], Array]
"""What the bench makes of a line's light at some wavelengths, to within a factor."""


def measured_line(dial: Line, wavelengths_nm: Array, counts: Array, lamp_counts: Array) -> Line:
    """Add what a spectrometer saw of the line and of the lamp. Their ratio holds none of its own response."""
    reach_nm = 2 * dial.bandwidth_nm + 12
    is_near = np.abs(wavelengths_nm - dial.wavelength_nm) < reach_nm
    noise = spectrum_noise(counts)
    wavelengths_nm, counts, lamp_counts = wavelengths_nm[is_near], counts[is_near], lamp_counts[is_near]
    if len(counts) < 5 or counts.max() < 30 * noise:
        return dial
    is_floor = np.pad(counts < max(2 * noise, 0.004 * float(counts.max())), 1, constant_values=True)
    peak = int(counts.argmax()) + 1
    core = slice(np.flatnonzero(is_floor[:peak])[-1], peak - 1 + is_floor[peak:].argmax())
    if core.stop - core.start < 3 or lamp_counts[core].min() < 10 * noise:
        return dial
    ratio = counts[core] / lamp_counts[core]
    return Line(dial.wavelength_nm, dial.bandwidth_nm, np.stack([wavelengths_nm[core], ratio]))


def unweighted(line: Line, wavelengths_nm: Array) -> Array:
    return np.ones_like(wavelengths_nm)


def profile(line: Line, shape: Array) -> tuple[Array, Array]:
    resolution_variance, widening, gaussian, flat_top = shape
    if line.spectrum is not None:
        wavelengths_nm, density = line.spectrum
        seen = Rays(wavelengths_nm, density)
        narrowing = np.sqrt(max(1 - resolution_variance / seen.spread_nm**2, 0.01))
        return seen.centre_nm + (wavelengths_nm - seen.centre_nm) * narrowing, density
    widths = np.linspace(-1.5, 1.5, 61)
    shapes = np.array([np.maximum(1 - np.abs(widths), 0), 0.5 ** ((2 * widths) ** 2), 0.5 ** ((2 * widths) ** 16)])
    density = softmax([0, gaussian, flat_top]) @ shapes
    return line.wavelength_nm + widths * max(line.bandwidth_nm, 0.01) * np.sqrt(1 + widening), density


def as_seen(line: Line, shape: Array, weighting: Weighting) -> Rays:
    """The line on a fine grid, as the camera sees it, with a total of one."""
    wavelengths_nm, density = profile(line, shape)
    density = density * weighting(line, wavelengths_nm)
    return Rays(wavelengths_nm, density / density.sum())
