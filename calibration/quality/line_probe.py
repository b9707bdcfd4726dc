"""Measuring the spectral resolution of a CASSI by passing a narrow line through its operator and decoder."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from torch import Tensor

from calibration.errors import DataError
from calibration.model import Array, Mask
from calibration.quality.resolution import measure_fwhm_nm
from calibration.sensing import Operator

_WINDOW_CELLS = 32
_MARGIN_FRACTION = 0.125


def measure_spectral_resolution_nm(
    operator: Operator,
    decode: Callable[[Operator, Array, Array | None], Tensor],
    wavelengths_nm: Array,
    band_index: int,
    relative_noise: float | None,
    is_measured: Mask | None = None,
) -> float:
    """Return the full width at half maximum of the reconstruction of a patch that emits in one band alone.

    Parameters
    ----------
    operator
        Only a window of 32x32 cells in the middle of the measured area is simulated, if the operator can be cropped.
    decode
        Takes an operator, snapshots and their noise, and returns the cube.
    wavelengths_nm
        Band centres `(band,)`.
    band_index
        The band of the line.
    relative_noise
        The root mean square of the noise over that of the signal, which the simulated snapshots are given; or None.
    is_measured
        The cells `(row, column)` that are not behind a field stop.
    """
    sides = operator.cube_shape[1:]
    centre = np.divide(sides, 2) if is_measured is None else np.argwhere(is_measured).mean(axis=0)
    top, left = np.clip(np.rint(centre - _WINDOW_CELLS / 2), 0, np.subtract(sides, _WINDOW_CELLS).clip(0)).astype(int)
    with suppress(DataError):
        operator = operator.cropped((slice(top, top + _WINDOW_CELLS), slice(left, left + _WINDOW_CELLS)))
    margins = [int(_MARGIN_FRACTION * side) for side in operator.cube_shape[1:]]
    patch = tuple(slice(margin, side - margin) for margin, side in zip(margins, operator.cube_shape[1:], strict=True))
    scene = np.zeros(operator.cube_shape, np.float32)
    scene[band_index][patch] = 1
    snapshots, noise_std = operator(scene).numpy(force=True), None
    if relative_noise is not None:
        noise_std = np.full_like(snapshots, relative_noise * np.sqrt(np.mean(np.square(snapshots))))
        snapshots = snapshots + noise_std * np.random.default_rng(0).standard_normal(snapshots.shape, np.float32)
    if not snapshots.any():
        return float(np.ptp(wavelengths_nm))
    cube = decode(operator, snapshots, noise_std).numpy(force=True)
    return measure_fwhm_nm(wavelengths_nm, cube[:, *patch].mean(axis=(1, 2)))
