"""A CASSI model in the terms that people use at the bench."""

from typing import Any

import numpy as np

from calibration.model import Array, spot
from calibration.model.cassi import CassiModel
from calibration.model.optics import SHAPE, Optics, sigma_cells

_STUCK_SHARE = 0.1


def dispersion_cells(optics: Optics, wavelengths_nm: Array) -> Array:
    """How far each wavelength lands from the first."""
    shifts = optics.shifts(wavelengths_nm)
    return np.hypot(*(shifts - shifts[0]).T)


def blur_cells(optics: Optics, cells: Array, wavelength_nm: float) -> Array:
    """The FWHM of a Gaussian that passes as much of the finest stripes as lens and pixel do, at `cells`."""
    values = optics.at_wavelength(wavelength_nm) @ optics.field_terms(optics.pixels(cells, wavelength_nm))
    finest = np.array([0, 0.5])
    centres, weights = np.zeros((2, len(cells))), spot.term_weights(values[SHAPE])
    transfer = np.abs(spot.transfer_functions(centres, sigma_cells(values), weights, finest, finest))
    contrast = np.clip(np.sqrt(transfer[:, 0, 1] * transfer[:, 1, 0]) / np.sinc(0.5), 1e-6, 1)
    return 2.355 * np.sqrt(-2 * np.log(contrast)) / np.pi


def resolved_bands_nm(model: CassiModel) -> Array:
    """Bands that the prism sets one cell apart, or one blur if that is wider. Closer ones hold little that is new."""
    fine_nm = np.linspace(model.bands_nm[0], model.bands_nm[-1], 61)
    landing = dispersion_cells(model.optics, fine_nm)
    spacing = max(1.0, float(blur_cells(model.optics, np.array([model.size]) / 2, fine_nm[30])[0]))
    return np.round(np.interp(np.linspace(0, landing[-1], int(landing[-1] / spacing) + 1), landing, fine_nm), 1)


def summarise(model: CassiModel) -> dict[str, Any]:
    optics, cells = model.optics, model.cells
    along_a_row = np.linalg.inv(optics.pixel_axes)[1]
    first, last = optics.shifts(model.bands_nm[[0, -1]])
    leakage = cells.closed / np.maximum(cells.opened, 0.05)
    dimmed = cells.opened < (1 - 2 * _STUCK_SHARE) * np.minimum(np.roll(cells.opened, 1), np.roll(cells.opened, -1))
    is_clear = np.ones(model.size, np.bool_) if model.field_stop is None else model.field_stop > 1 - _STUCK_SHARE
    is_stuck = is_clear & (dimmed | (leakage > np.median(leakage[is_clear]) + _STUCK_SHARE))
    ghost = model.stray.ghost
    return {
        "aperture_size": list(model.size),
        "camera_shape": list(model.camera_shape),
        "wavelengths_nm": model.bands_nm.tolist(),
        "suggested_wavelengths_nm": resolved_bands_nm(model).tolist(),
        "exposure_ms": model.exposure_ms,
        "pixels_per_cell": round(optics.pixels_per_cell, 3),
        "rotation_deg": round(float(np.degrees(np.arctan2(-along_a_row[0], along_a_row[1]))), 2),
        "mirrored": bool(np.linalg.det(optics.pixel_axes) < 0),
        "dispersion_cells": round(float(np.hypot(*(last - first))), 2),
        "blur_cells": round(float(blur_cells(optics, np.array([model.size]) / 2, float(optics.range_nm.mean()))[0]), 2),
        "leakage": round(float(np.median(leakage[is_clear])), 5),
        "stray_light": round(float(model.stray.shares.sum()), 4),
        "ghost": 0.0 if ghost is None else round(ghost.total_fraction, 4),
        "unlit_cells": int(np.count_nonzero(~model.is_illuminated)),
        "stuck_cells": int(np.count_nonzero(is_stuck)),
        "bad_pixels": int(model.sensor.is_bad.sum()),
    }
