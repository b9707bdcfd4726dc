"""The model as a linear operator on the cell grid: a whole-cell shift and a small kernel for each band."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from calibration.errors import DataError
from calibration.field import field_terms
from calibration.model import Array, Mask, spot
from calibration.model.cassi import CassiModel
from calibration.model.cell_grid import CellGrid, reading_transfer
from calibration.model.imager import Cells
from calibration.model.optics import POSITION, SHAPE, Optics, gain, sigma_cells
from calibration.model.rays import Rays
from calibration.parallel import in_threads

if TYPE_CHECKING:
    from torch import Tensor

    from calibration.sensing import KernelCassi

_FIELD_POINTS = 5
_ALIASES = 3
"""Frequencies up to 1.5 cycles per cell fold into a kernel's taps."""
_BLUR_REACH_CELLS = 6
_LIGHT_CROPPED = 0.004
_LONGEST_TAIL_CELLS = 8


@dataclass(frozen=True)
class Sensing:
    """From reflectance to the counts per ms that `grid` reads."""

    grid: CellGrid
    bands_nm: Array
    kernels: Array
    """`(field term, band, row, column)`."""
    offsets: NDArray[np.intp]
    cells: Cells
    is_illuminated: Mask
    """`(row, column)`: false for the cells behind a field stop, whose reflectance is not measured."""

    def operator(self, apertures: np.ndarray | Tensor) -> KernelCassi:
        from calibration.sensing import KernelCassi
        from calibration.sensing.operator import as_tensor

        opened, closed = self.cells.opened.astype(np.float32), self.cells.closed.astype(np.float32)
        return KernelCassi(as_tensor(apertures).float(), self.kernels, self.offsets, self.grid.shape, opened, closed)


def band_spectra(model: CassiModel, bands_nm: Array) -> list[Rays]:
    """The counts per ms at each wavelength for a reflectance of 1 in each band.

    Reflectance is linear between the bands, and constant past the first and last.
    """
    response, (shortest_nm, longest_nm) = model.response, model.optics.range_nm
    if len(bands_nm) < 2 or bands_nm[0] < shortest_nm or bands_nm[-1] > longest_nm:
        raise DataError(
            f"The calibration covers {shortest_nm:.0f} to {longest_nm:.0f} nm. Choose two or more bands within that, "
            "or calibrate over wider bands."
        )
    response.require_within(bands_nm)
    shifts, ends = model.optics.shifts(response.wavelengths_nm), model.optics.shifts(bands_nm[[0, -1]])
    is_near = np.linalg.norm(shifts[:, None] - ends, axis=-1).min(axis=1) < _LONGEST_TAIL_CELLS
    tails_nm = response.wavelengths_nm[is_near & (response.counts_per_ms_nm > 1e-3 * response.counts_per_ms_nm.max())]
    knots_nm = np.r_[tails_nm.min(initial=bands_nm[0]), bands_nm, tails_nm.max(initial=bands_nm[-1])]
    middles = (np.arange(24) + 0.5) / 24
    spectra = []
    for band in range(len(bands_nm)):
        below_nm, above_nm = np.diff(knots_nm[band : band + 3])
        wavelengths_nm = bands_nm[band] + np.r_[(middles - 1) * below_nm, middles * above_nm]
        shares = np.interp(wavelengths_nm, bands_nm, np.arange(len(bands_nm)) == band)
        widths_nm = np.repeat([below_nm, above_nm], len(middles)) / len(middles)
        spectra.append(Rays(wavelengths_nm, shares * widths_nm * response.at(wavelengths_nm)))
    return spectra


def calibrated_sensing(model: CassiModel, bands_nm: Array | None = None) -> Sensing:
    """Later callers get the same arrays, so nobody may change them."""
    bands_nm = np.array(model.bands_nm if bands_nm is None else bands_nm, np.float64)
    if (sensing := model.last_sensing.get(bands_nm.tobytes())) is None:
        model.last_sensing.clear()
        # A copy, or model and sensing would hold each other, and their memory, until a full garbage collection.
        sensing = model.last_sensing[bands_nm.tobytes()] = _sensing(replace(model), bands_nm)
    return sensing


def _sensing(model: CassiModel, bands_nm: Array) -> Sensing:
    optics, spectra = model.optics, band_spectra(model, bands_nm)
    # The grid is the aperture's own at this wavelength, carried on past its edges.
    reference_nm = float(np.average(bands_nm, weights=[spectrum.weights.sum() for spectrum in spectra]))
    sides = [np.linspace(0.02, 0.98, _FIELD_POINTS) * (side - 1) for side in model.size]
    cells = np.stack(np.meshgrid(*sides, indexing="ij"), axis=-1).reshape(-1, 2)
    bands = [_Band(optics, spectrum.enough_for(optics), cells, reference_nm) for spectrum in spectra]
    reach = np.max([band.reach for band in bands], axis=0) + _BLUR_REACH_CELLS
    taps = np.array(in_threads(lambda band: band.taps(reach), bands))
    kept = [_kept(taps, axis) for axis in (2, 3)]
    cropped = taps[..., kept[0], kept[1]]
    cropped *= taps.sum(axis=(2, 3), keepdims=True) / cropped.sum(axis=(2, 3), keepdims=True)

    corners = np.array([band.shift for band in bands]) - reach + [kept[0].start, kept[1].start]
    origin = corners.min(axis=0)
    rows, columns = (corners - origin).max(axis=0) + model.size + cropped.shape[2:] - 1
    points = np.array([band.points for band in bands]) - origin
    to_terms = np.linalg.pinv(field_terms(points[..., 0], points[..., 1], (rows, columns)))
    kernels = np.einsum("btp,bprc->tbrc", to_terms, cropped)
    pixels = optics.pixels(np.indices((rows, columns)).reshape(2, -1).T + origin.astype(float), reference_nm)
    vignetting = optics.gain_at(pixels, reference_nm)
    grid = CellGrid(model, pixels.T.reshape(2, rows, columns), vignetting.reshape(rows, columns))
    lit = Cells(model.cells.opened * model.lamp_field, model.cells.closed * model.lamp_field)
    return Sensing(grid, bands_nm, kernels.astype(np.float32), corners - origin, lit, model.is_illuminated)


class _Band:
    """One band's rays, at points of the grid on which some `cells` land."""

    def __init__(self, optics: Optics, rays: Rays, cells: Array, reference_nm: float) -> None:
        self._optics = optics
        field = optics.field_terms(optics.pixels(cells, rays.centre_nm))
        reference = optics.at_wavelength(reference_nm) @ field
        self.points = reference[POSITION].T
        # Each of these is `(..., point, ray)`.
        self._values = np.stack([optics.at_wavelength(nm) @ field for nm in rays.wavelengths_nm], axis=-1)
        self._light = rays.weights * gain(self._values) / gain(reference)[:, None]
        shifts = reference[POSITION, :, None] - self._values[POSITION]
        self.shift = np.rint(np.average(shifts.mean(axis=1), axis=1, weights=rays.weights)).astype(np.intp)
        self._centres = shifts - self.shift[:, None, None]
        self.reach = np.ceil(np.abs(self._centres).max(axis=(1, 2))).astype(np.intp)

    def taps(self, reach: NDArray[np.intp]) -> Array:
        """`(point, row, column)`, out to `reach` cells on each side of `shift`."""
        rows, columns = 2 * reach + 1
        down, across = (np.fft.fftfreq(_ALIASES * side, 1 / _ALIASES) for side in (rows, columns))
        values = self._values.reshape(len(self._values), -1)
        weights = spot.term_weights(values[SHAPE]) * self._light.ravel()
        spots = spot.transfer_functions(self._centres.reshape(2, -1), sigma_cells(values), weights, down, across)
        transfer = spots.reshape(*self._light.shape, len(down), len(across)).sum(axis=1)
        transfer *= reading_transfer(self._optics.pixel_axes, self._optics.pixels_per_cell, down, across)
        folded = transfer.reshape(-1, _ALIASES, rows, _ALIASES, columns).sum(axis=(1, 3))
        return np.fft.fftshift(np.fft.ifft2(folded).real, axes=(1, 2))


def _kept(taps: Array, axis: int) -> slice:
    """The odd number of rows or columns of `taps` `(band, point, row, column)` that holds nearly all of each band."""
    light = np.abs(taps).sum(axis=(1, 5 - axis))
    light /= light.sum(axis=1, keepdims=True)
    before, after = (
        int((np.cumsum(side, axis=1).max(axis=0) < _LIGHT_CROPPED).sum()) for side in (light, light[:, ::-1])
    )
    if (before + after) % 2:
        before, after = (before - 1, after) if before else (before, after - 1)
    return slice(before, light.shape[1] - after)
