"""Detecting a field stop of any shape, which leaves part of the aperture without light."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from calibration.field import field_terms
from calibration.fitting.darks import signal
from calibration.fitting.sweep import Exposure, Roles
from calibration.model import Array, Mask
from calibration.model.optics import Optics
from calibration.model.sensor import SensorModel

BLOCKED_LEVEL = 0.6
"""Of the smooth illumination. Dust absorbs less than this, and stuck mirrors are isolated."""
_MIN_BLOCKED_CELL_COUNT = 4
_PENUMBRA_LEVEL = 0.92
_EDGE_MARGIN_CELLS = 2
_TYPICAL_SIGMA_CELLS = 0.6
_LINE_COUNT = 3


@dataclass(frozen=True)
class FieldStop:
    transmittance: Array
    """`(row, column)`, from 0 to about 1."""
    is_free: Mask
    """The cells behind the stop or near its edge, each of which has its own fitted transmittance. Elsewhere it is 1."""


def sum_halves(sensor: SensorModel, exposures: list[Exposure]) -> Array:
    """Return the frame of an open aperture, up to a factor, from the first two `exposures` of a line."""
    first, second = (
        sensor.flattened(signal(sensor, exposure)) / np.float32(exposure.exposure_ms * exposure.source_power)
        for exposure in exposures[:2]
    )
    return first + second


def detect_field_stop(roles: Roles, sensor: SensorModel, optics: Optics) -> FieldStop | None:
    """Return a first estimate of the stop, or None if every cell is lit. `optics` may be 0.2 cell off."""
    size = roles.locator.pattern.shape
    cells = np.indices(size).reshape(2, -1).T.astype(float)
    maps = []
    for line, exposures in list(roles.fitted.items())[:_LINE_COUNT]:
        pixels = optics.pixels(cells, line.wavelength_nm).T.reshape(2, *size)
        brightness = ndimage.map_coordinates(sum_halves(sensor, exposures), pixels, order=1, mode="nearest")
        maps.append(brightness / max(np.quantile(brightness, 0.9), 1e-9))
    outline = cv2.GaussianBlur(np.ones(size), (0, 0), _TYPICAL_SIGMA_CELLS, borderType=cv2.BORDER_CONSTANT)
    brightness = np.median(maps, axis=0) / outline
    relative = brightness / _fit_envelope(brightness)

    labels, _ = ndimage.label(relative < BLOCKED_LEVEL, np.ones((3, 3)))
    is_blocked = (labels > 0) & (np.bincount(labels.ravel())[labels] >= _MIN_BLOCKED_CELL_COUNT)
    if not is_blocked.any():
        return None
    is_shadowed = ndimage.binary_propagation(is_blocked, mask=relative < _PENUMBRA_LEVEL)
    is_free = ndimage.binary_dilation(is_shadowed, np.ones((3, 3)), _EDGE_MARGIN_CELLS)
    # The contrast is stretched, since the relay's blur and stray light have lowered it.
    transmittance = np.where(is_shadowed, np.clip((relative - 0.15) / 0.75, 0, 1), 1)
    return FieldStop(transmittance.astype(np.float32), is_free)


def _fit_envelope(brightness: Array) -> Array:
    """Fit vignetting, quadratic in the logarithm, to the cells of `brightness` that lie in no shadow."""
    size = brightness.shape[0], brightness.shape[1]
    rows, columns = np.indices(size)
    terms = field_terms(rows, columns, size).reshape(brightness.size, -1)
    log_brightness = np.log(np.maximum(brightness, 1e-3)).ravel()
    is_lit = brightness.ravel() > 0.6
    for _ in range(6):
        log_envelope = terms @ np.linalg.lstsq(terms[is_lit], log_brightness[is_lit])[0]
        is_lit = log_brightness > log_envelope - 0.05
    # The lower bound keeps an extrapolation into a wide shadow from making stray light count as illumination.
    return np.maximum(np.exp(log_envelope), 0.25).reshape(size)
