"""Optics to start the fit from: matched tiles of each line's frame, joined by one polynomial."""

from dataclasses import replace

import numpy as np

from calibration.errors import PoorFitError
from calibration.fitting.darks import signal
from calibration.fitting.field_stop import sum_halves
from calibration.fitting.locate import ToPixels, find_aperture, find_shift, match_tiles, sample_cells
from calibration.fitting.priors import plausible_sizes
from calibration.fitting.sweep import Line, Roles
from calibration.model import Array, Size
from calibration.model.optics import FIELD_POWERS, LOG_SIGMA, POSITION, Optics
from calibration.model.sensor import SensorModel

MAX_DISPERSION_CELLS = 160
_MATCH_ERROR_CELLS = 0.2
_FIELD_MARGIN_CELLS = 8
_TRUSTED_BEYOND_NM = 12


def start_optics(roles: Roles, sensor: SensorModel, bands_nm: Array) -> Optics:
    size = roles.locator.pattern.shape[0], roles.locator.pattern.shape[1]
    if roles.locator.line not in roles.fitted:
        raise PoorFitError(
            f"The coarse pattern's frame is at {roles.locator.line.wavelength_nm:g} nm, and no other frame is. "
            "Give it the wavelength of the three frames before it."
        )
    open_frame = sum_halves(sensor, roles.fitted[roles.locator.line])
    to_pixels = find_aperture(roles.locator.pattern, sensor.flattened(signal(sensor, roles.locator)), open_frame)
    illumination = np.maximum(sample_cells(open_frame, to_pixels, np.zeros(2), size), 0)
    matches: dict[Line, tuple[Array, Array]] = {}
    shifts = []
    for line, (half, other_half, *_) in roles.fitted.items():
        # The difference of the halves has the pattern at full contrast, and none of the aperture's outline.
        first, second = (sensor.flattened(signal(sensor, exposure)) for exposure in (half, other_half))
        frame = first / first.mean() - second / second.mean()
        shifts.append(find_shift(half.pattern, frame, to_pixels, MAX_DISPERSION_CELLS, illumination))
        reach_cells = 3 + max(size) // 50
        matches[line] = match_tiles(half.pattern, frame, lambda cells: to_pixels(cells + shifts[-1]), reach_cells)
        if len(matches[line][0]) < 6:
            raise PoorFitError(
                f"The frames at {line.wavelength_nm:g} nm do not show single cells: the DMD is out of focus on the "
                "camera, that light is too weak or too wide, or the frames are mixed up. Check each frame against its "
                "pattern, focus with a fine pattern, or use larger cells."
            )

    lines_nm = np.array([line.wavelength_nm for line in matches])
    ends_nm = np.array([min(bands_nm[0], lines_nm.min()), max(bands_nm[-1], lines_nm.max())])
    range_nm = ends_nm + np.array([-1, 1]) * _TRUSTED_BEYOND_NM
    end_shifts = np.polynomial.polynomial.polyval(
        range_nm**-2, np.polynomial.polynomial.polyfit(lines_nm**-2, shifts, 1)
    )
    to_field = _field_map(to_pixels, size, np.vstack([shifts, end_shifts.T]))
    return _fit_positions(
        Optics(to_field, range_nm, np.zeros_like(plausible_sizes(size, [line.wavelength_nm for line in matches]))),
        matches,
        size,
    )


def _field_map(to_pixels: ToPixels, size: Size, shifts: Array) -> Array:
    margin = _FIELD_MARGIN_CELLS + 0.01 * max(size)
    (top, left), (bottom, right) = shifts.min(axis=0) - margin, shifts.max(axis=0) + size + margin
    pixels = to_pixels(np.array([[top, left], [top, right], [bottom, left]]))
    return np.linalg.solve(np.column_stack([pixels, np.ones(3)]), [[-1, -1], [-1, 1], [1, -1]]).T


def _fit_positions(optics: Optics, matches: dict[Line, tuple[Array, Array]], size: Size) -> Optics:
    sizes = plausible_sizes(size, [line.wavelength_nm for line in matches])[0]
    sizes[FIELD_POWERS.sum(axis=1) > 3] = 0
    field, spectral = np.nonzero(sizes)
    design = np.vstack(
        [
            optics.field_terms(pixels)[field].T * optics.spectral_terms(line.wavelength_nm)[0, spectral]
            for line, (_, pixels) in matches.items()
        ]
    )
    cells = np.vstack([cells for cells, _ in matches.values()])
    prior = np.diag((_MATCH_ERROR_CELLS / sizes[field, spectral]) ** 2)
    weights = np.ones(len(cells))
    for tolerance_cells in np.geomspace(3, 2 * _MATCH_ERROR_CELLS, 8):
        solution = np.linalg.solve(design.T * weights @ design + prior, design.T * weights @ cells)
        weights = 1 / (1 + ((design @ solution - cells) ** 2).sum(axis=1) / tolerance_cells**2) ** 2
    coefficients = optics.coefficients.copy()
    coefficients[POSITION, field, spectral] = solution.T
    coefficients[LOG_SIGMA, 0, 0] = np.log(0.45)
    return replace(optics, coefficients=coefficients)
