"""The part of the residuals that stays with the DMD's cells: a field stop, dust, patchy light and stuck mirrors."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, chain

import cv2
import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from calibration.fitting.darks import is_usable, robust_std
from calibration.fitting.denoise import denoised, relative_change
from calibration.fitting.estimate import Estimate
from calibration.fitting.pixel_gain import Miss, as_frame, find_misses
from calibration.fitting.sweep import Exposure, Line, Roles
from calibration.model import Array, spot
from calibration.model.cell_grid import averaging_kernel
from calibration.model.optics import Optics
from calibration.model.rays import Rays
from calibration.parallel import in_threads

_LEAST_STUCK_SHARE = 0.04
_SPOT_REACH = 4
_STOP_STEP_STD = 0.05
"""The prior on one update of a cell's transmittance, which damps what the blur leaves undetermined."""


@dataclass
class _View:
    """A frame's residual read at the cells, as a share of an open cell's light. `kernel` is one cell's image."""

    pattern: Array
    residual: Array
    weight: Array
    kernel: Array

    def image_of(self, cells: Array) -> np.ndarray:
        return cv2.filter2D(cells, -1, self.kernel[::-1, ::-1].copy(), borderType=cv2.BORDER_CONSTANT)

    def back_project(self, image: Array) -> np.ndarray:
        return cv2.filter2D(image, -1, self.kernel, borderType=cv2.BORDER_CONSTANT)


def update_cells(estimate: Estimate, roles: Roles, misses: dict[Exposure, Miss]) -> Estimate:
    views = _build_views(estimate, roles, misses)
    estimate = _fit_field_stop(estimate, views)
    opened = estimate.imager.cells.opened
    stop = np.float32(1) if estimate.field_stop is None else np.maximum(estimate.field_stop.transmittance, 0.05)
    when_open, when_closed = np.zeros_like(opened), np.zeros_like(opened)
    for _ in range(3):
        when_open += _pick_stuck(views, is_open=True)
        when_closed += _pick_stuck(views, is_open=False)

    # The rest is soft, so its blur may be ignored: open cells are brighter or dimmer by the same share as their image.
    frames = ((view.image_of(view.pattern * opened), view.residual, view.weight) for view in views)
    change, information = relative_change(frames)
    cell_gain = np.maximum(1 + denoised(estimate.cell_gain * (1 + change) + when_open / stop - 1, information), 0)
    stuck_open = (estimate.stuck_open * estimate.cell_gain + when_closed / stop) / np.maximum(cell_gain, 0.05)
    return replace(estimate, cell_gain=cell_gain, stuck_open=np.clip(stuck_open, 0, 1 - estimate.leakage))


def update_field_stop(estimate: Estimate, roles: Roles) -> Estimate:
    """Refit the field stop alone, if there is one, while stray light and ghost are still uncertain.

    It uses differences of complementary patterns, in which smooth stray light cancels. In single frames a halo looks
    like a soft edge of the stop.
    """
    if estimate.field_stop is None:
        return estimate
    halves = replace(roles, fitted={line: exposures[:2] for line, exposures in roles.fitted.items()})
    views = _build_views(estimate, halves, find_misses(estimate, halves))
    differences = [
        _View(
            first.pattern - second.pattern,
            first.residual - second.residual,
            np.minimum(first.weight, second.weight) / 2,
            first.kernel,
        )
        for first, second in batched(views, 2, strict=True)
    ]
    return _fit_field_stop(estimate, differences)


def _fit_field_stop(estimate: Estimate, views: list[_View]) -> Estimate:
    """Deconvolve the residual at the stop's free cells by weighted least squares, and subtract it from `views`."""
    if (stop := estimate.field_stop) is None:
        return estimate
    gain, shape = estimate.cell_gain * stop.is_free, stop.is_free.shape
    lit = [gain * view.pattern for view in views]

    def apply_normal_matrix(vector: Array) -> Array:
        step = vector.reshape(shape).astype(np.float32)
        product = step / _STOP_STEP_STD**2
        for view, cells in zip(views, lit, strict=True):
            product += cells * view.back_project(view.weight * view.image_of(cells * step))
        return product.ravel()

    gradient = sum(
        cells * view.back_project(view.weight * view.residual) for view, cells in zip(views, lit, strict=True)
    )
    normal_matrix = LinearOperator((gain.size, gain.size), apply_normal_matrix, dtype=np.float64)
    step = cg(normal_matrix, np.ravel(gradient).astype(float), rtol=0.01, maxiter=15)[0].reshape(shape)
    transmittance = np.clip(stop.transmittance + step, 0, 1.5).astype(np.float32)
    for view, cells in zip(views, lit, strict=True):
        view.residual = view.residual - view.image_of(cells * (transmittance - stop.transmittance))
    return replace(estimate, field_stop=replace(stop, transmittance=transmittance))


def _build_views(estimate: Estimate, roles: Roles, misses: dict[Exposure, Miss]) -> list[_View]:
    return list(chain(*in_threads(partial(_views, estimate, roles, misses), roles.fitted)))


def _views(estimate: Estimate, roles: Roles, misses: dict[Exposure, Miss], line: Line) -> list[_View]:
    optics, rays, size = estimate.optics, estimate.rays(line), estimate.imager.size
    pixels = optics.pixels(np.indices(size).reshape(2, -1).T.astype(float), rays.centre_nm)
    smooth_gain = optics.gain_at(pixels, rays.centre_nm)
    rows, columns = pixels.T.reshape(2, *size).astype(np.float32)
    taps = averaging_kernel(optics.pixels_per_cell)
    kernel = _cell_image(optics, rays, np.array(size) // 2, taps)

    def at_cells(image: Array) -> np.ndarray:
        return cv2.remap(cv2.sepFilter2D(image, -1, taps, taps), columns, rows, cv2.INTER_CUBIC)

    views = []
    for exposure in roles.fitted[line]:
        miss, level = misses[exposure], estimate.counts[exposure] * smooth_gain.reshape(size)
        doubt = 0.005 * level * (not exposure.pattern.all())
        # Where the averaging spans several cells their noise is shared, and a cell can count on its own pixels only.
        pixels_each = min(float(taps @ taps) ** -2, optics.pixels_per_cell**2)
        weight = pixels_each * level**2 / (estimate.sensor.variance(level) + doubt**2)
        weight *= at_cells(is_usable(estimate.sensor, exposure).astype(np.float32)) > 0.7
        residual = at_cells(as_frame(miss.residual, miss.in_field)) / level
        views.append(_View(exposure.pattern.astype(np.float32), residual, weight, kernel))
    return views


def _cell_image(optics: Optics, rays: Rays, cell: np.ndarray, taps: Array) -> Array:
    """What one cell adds to the cells around it, once pixels have been averaged with `taps`."""
    side = 2 * _SPOT_REACH + 1
    one_cell = np.zeros((1, *cell + 1), np.float32)
    one_cell[0, -1, -1] = 1
    around = np.indices((side, side)).reshape(2, -1).T - _SPOT_REACH + cell.astype(float)
    steps_px = np.indices((len(taps), len(taps))).reshape(2, -1).T - len(taps) // 2
    pixels = (optics.pixels(around, rays.centre_nm)[:, None] + steps_px).reshape(-1, 2)
    light = optics.render(spot.padded(one_cell), pixels, rays.wavelengths_nm, rays.weights[None])
    image = light.reshape(side, side, -1) @ np.outer(taps, taps).ravel()
    return image / image.sum()


def _pick_stuck(views: list[_View], *, is_open: bool) -> Array:
    """Changes to single cells, in their open or closed state, that stand out. They are taken out of the views."""
    states = [view.pattern if is_open else 1 - view.pattern for view in views]
    pull, information = np.zeros_like(states[0]), np.ones_like(states[0])
    for view, state in zip(views, states, strict=True):
        pull += state * view.weight * view.back_project(view.residual)
        information += state * view.weight * np.sum(view.kernel**2)
    significance = np.abs(pull) / np.sqrt(information)
    is_peak = significance >= cv2.dilate(significance, np.ones((5, 5), np.uint8))
    # Dust dims a cell's neighbours nearly as much as the cell, and is left to the smooth gain.
    is_alone = cv2.medianBlur(significance, 5) < 0.3 * significance
    stands_out = significance > 8 * max(robust_std(significance), 1)
    is_large = np.abs(pull) > _LEAST_STUCK_SHARE * information
    change = np.where(is_peak & is_alone & stands_out & is_large, pull / information, 0)
    if change.any():
        for view, state in zip(views, states, strict=True):
            view.residual = view.residual - view.image_of(state * change)
    return change
