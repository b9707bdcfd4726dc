"""What labs use without our calibration, for comparison: an affine registration, and a plain or a scanned mask."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from calibration.model import Array
from calibration.model.cassi import CassiModel
from calibration.model.cell_grid import CellGrid
from calibration.model.imager import Cells
from calibration.model.kernels import Sensing, band_spectra
from calibration.model.stray import StrayLight

if TYPE_CHECKING:
    from calibration.sensing import MaskCubeCassi, Operator


def textbook_sensing(model: CassiModel, *, measured_shifts: bool = False) -> Sensing:
    """The ideal binary mask, moved by whole cells. It is given the best affine map and the true spectral response."""
    optics, bands_nm = model.optics, model.bands_nm
    middle_nm = float(bands_nm[len(bands_nm) // 2])
    shifts = optics.shifts(bands_nm) - optics.shifts(np.array([middle_nm]))
    if not measured_shifts:
        shifts = np.linspace(shifts[0], shifts[-1], len(bands_nm))
    offsets = np.rint(shifts).astype(np.intp)
    origin = offsets.min(axis=0)
    shape = np.ptp(offsets, axis=0) + model.size

    cells = np.stack(np.meshgrid(*(np.linspace(0, side - 1, 9) for side in model.size)), axis=-1).reshape(-1, 2)
    affine = np.linalg.lstsq(np.column_stack([cells, np.ones(len(cells))]), optics.pixels(cells, middle_nm))[0]
    pixels = (
        np.tensordot(affine[:2].T, np.indices(shape.tolist()) + origin[:, None, None], 1) + affine[2, :, None, None]
    )
    dark_only = replace(model.sensor, pixel_gain=np.ones_like(model.sensor.pixel_gain))
    imager = replace(model, sensor=dark_only, stray=StrayLight(np.empty(0), np.zeros(1)))
    white = np.array([spectrum.weights.sum() for spectrum in band_spectra(model, bands_nm)], np.float32)
    ideal = Cells(np.ones(model.size), np.zeros(model.size))
    grid = CellGrid(imager, pixels, np.ones(shape))
    return Sensing(grid, bands_nm, white[None, :, None, None], offsets - origin, ideal, model.is_illuminated)


def white_images(sensing: Sensing, build_operator: Callable[[Sensing], Operator]) -> Array:
    """`(shot, band, row, column)` on the grid: what the operator makes of a white scene in each band alone."""
    bands = range(len(sensing.bands_nm))
    return np.stack([_white_image(sensing, band, build_operator) for band in bands], axis=1)


def as_mask_cube(sensing: Sensing, images: Array) -> tuple[Array, NDArray[np.intp]]:
    """Cut each band's own window out of `images` `(shot, band, row, column)`: the masks, and the windows' offsets."""
    taps = sensing.kernels[0]
    centres = [np.einsum("brc,rc->b", taps, index) / taps.sum(axis=(1, 2)) for index in np.indices(taps.shape[1:])]
    offsets = sensing.offsets + np.rint(np.transpose(centres)).astype(np.intp)
    rows, columns = sensing.cells.opened.shape
    windows = [images[:, band, top : top + rows, left : left + columns] for band, (top, left) in enumerate(offsets)]
    return np.stack(windows, axis=1), offsets


def scanned_operator(sensing: Sensing, apertures: np.ndarray, scanned: Array) -> MaskCubeCassi:
    """From one monochromatic frame of each aperture in each band, `(shot, band, row, column)` on the grid.

    The scan's source is not the scene's lamp, so each band is brought to the lamp's level.
    """
    from calibration.sensing import MaskCubeCassi

    levels = white_images(sensing, lambda each: each.operator(apertures)).sum(axis=(0, 2, 3)) / scanned.sum(
        axis=(0, 2, 3)
    )
    masks, offsets = as_mask_cube(sensing, scanned * levels[:, None, None])
    return MaskCubeCassi(masks.astype(np.float32), offsets, sensing.grid.shape)


def _white_image(sensing: Sensing, band: int, build_operator: Callable[[Sensing], Operator]) -> Array:
    import torch

    part = slice(band, band + 1)
    alone = replace(
        sensing, bands_nm=sensing.bands_nm[part], kernels=sensing.kernels[:, part], offsets=sensing.offsets[part]
    )
    operator = build_operator(alone)
    return operator.forward(torch.ones(operator.cube_shape)).numpy()
