"""What a cube would look like to the eye. numpy alone."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calibration.errors import DataError
from calibration.resampling import interpolation

VISIBLE_NM = (400.0, 700.0)
_ASSUMED_NM = (450.0, 650.0)
"""For bands of unknown wavelength. Spread any wider, those at the ends would hardly show."""

# The CIE 1931 2-degree observer as sums of lopsided Gaussians: height, centre in nm, and 1/width on each side.
# From Wyman, Sloan and Shirley, "Simple Analytic Approximations to the CIE XYZ Color Matching Functions", JCGT 2013.
_LOBES = (
    ((0.362, 442.0, 0.0624, 0.0374), (1.056, 599.8, 0.0264, 0.0323), (-0.065, 501.1, 0.0490, 0.0382)),
    ((0.821, 568.8, 0.0213, 0.0247), (0.286, 530.9, 0.0613, 0.0322)),
    ((1.217, 437.0, 0.0845, 0.0278), (0.681, 459.0, 0.0385, 0.0725)),
)
_XYZ_TO_SRGB = np.array([[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]])
_GRID_NM = np.arange(360.0, 831.0)


def observer(wavelengths_nm: NDArray[np.float64]) -> NDArray[np.float64]:
    """The colour matching functions, `(3, wavelength)`."""

    def lobe(height: float, centre_nm: float, below: float, above: float) -> NDArray[np.float64]:
        offsets_nm = wavelengths_nm - centre_nm
        return height * np.exp(-0.5 * (offsets_nm * np.where(offsets_nm < 0, below, above)) ** 2)

    return np.array([sum(lobe(*shape) for shape in lobes) for lobes in _LOBES])


def true_colour(
    cube: ArrayLike, wavelengths_nm: ArrayLike | None = None, peak: float | None = None
) -> NDArray[np.uint8]:
    """Render `(band, row, column)` as sRGB `(row, column, 3)`, balanced so that a flat spectrum is grey.

    A flat spectrum of the value `peak` is white. By default all but the brightest 0.5 % of the picture fits.
    Bands whose wavelengths are unknown, or all invisible, are spread from blue to red. NaN is black.
    """
    bands = np.asarray(cube, np.float32)
    if bands.ndim != 3 or bands.size == 0:
        raise DataError(f"A cube has the axes (band, row, column), but this has the shape {bands.shape}.")
    with np.errstate(invalid="ignore"):
        linear = np.tensordot(bands, _band_colours(len(bands), wavelengths_nm).astype(np.float32), axes=(0, 0))
    linear[~np.isfinite(linear)] = 0
    if peak is None:
        brightest = linear.max(axis=2)
        # A few lit pixels on black would all count as outliers, so the dark ones have no say.
        peak = float(np.quantile(brightest[brightest > 0], 0.995)) if brightest.max() > 0 else 1.0
    linear = np.clip(linear / peak, 0, 1) if peak > 0 else np.zeros_like(linear)
    encoded = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return np.rint(255 * encoded).astype(np.uint8)


def _band_colours(count: int, wavelengths_nm: ArrayLike | None) -> NDArray[np.float64]:
    """Each band's share of linear red, green and blue, `(band, 3)`. The shares of each add up to 1."""
    centres_nm = np.linspace(*_ASSUMED_NM, count)
    if wavelengths_nm is not None:
        given_nm = np.asarray(wavelengths_nm, np.float64)
        if given_nm.shape != (count,):
            raise DataError(f"The cube has {count} bands but {given_nm.size} wavelengths. Give one for each band.")
        visible = given_nm.min() < VISIBLE_NM[1] and given_nm.max() > VISIBLE_NM[0]
        centres_nm = given_nm if visible else centres_nm[given_nm.argsort().argsort()]
    # The spectrum runs straight between bands and stays level past the last ones, so any range and spacing will do.
    shares = (_XYZ_TO_SRGB @ observer(_GRID_NM) @ interpolation(_GRID_NM, centres_nm)).T
    return shares / shares.sum(axis=0)
