"""The quality gate's tests on a single-pixel camera's decoded image, and its spectral resolution."""

import numpy as np

from calibration.bucket.readings import RunAnalysis
from calibration.model import Array
from calibration.quality.assessment import QualityTest
from calibration.quality.resolution import measure_fwhm_nm

_MAX_LINEAR_RESIDUAL, _MAX_REGULARIZED_RESIDUAL = 0.1, 0.6
_MAX_NEGATIVE_FRACTION = 0.02
_MAX_INPAINTED_FRACTION = 0.03


def assess_residual(analysis: RunAnalysis, residual: float, is_linear: bool) -> QualityTest:
    """Test the relative `residual` of a decoder against that of the noise.

    Unless it `is_linear`, the decoder has a prior, and may leave fine texture unexplained.
    """
    noise_residual = 2 * analysis.relative_noise * np.sqrt(analysis.schedule.is_code.sum())
    threshold = (_MAX_LINEAR_RESIDUAL if is_linear else _MAX_REGULARIZED_RESIDUAL) + 3 * noise_residual
    remedy = "Run 'labapp doctor'." if is_linear else "Use more apertures, or a decoder that was trained for them."
    return QualityTest.at_most(
        "residual",
        residual,
        threshold,
        f"The relative residual is {residual:.0%}, above the threshold of {threshold:.0%}, so the image does not "
        f"explain the readings. {remedy}",
    )


def assess_negative_light(analysis: RunAnalysis, images: Array) -> QualityTest:
    """Test that the exact inverse `images` `(band, row, column)` of a full Hadamard set is not negative.

    Such a set can leave no residual, but a wrong reading spreads over the image with both signs.
    """
    image = images.sum(axis=0, dtype=np.float64)
    image *= np.copysign(1, image.sum())
    fraction = np.linalg.norm(np.minimum(image, 0)) / max(float(np.linalg.norm(image)), 1e-300)
    threshold = _MAX_NEGATIVE_FRACTION + 3 * analysis.relative_noise * np.sqrt(image.size)
    return QualityTest.at_most(
        "negative_light",
        float(fraction),
        threshold,
        f"Negative values make up {fraction:.0%} of the image, and noise explains at most {threshold:.0%}. The scene "
        "or the light changed during the run, or the detector is not linear. Calibrate it, or capture again.",
    )


def assess_inpainting(analysis: RunAnalysis, inpainted_fraction: float, cell_count: int) -> QualityTest:
    """Test that the rows that were dropped from a full Hadamard set carry little of the image, by TV's estimate."""
    threshold = _MAX_INPAINTED_FRACTION + analysis.relative_noise * np.sqrt(cell_count)
    return QualityTest.at_most(
        "inpainted_fraction",
        inpainted_fraction,
        threshold,
        f"The light was disturbed during Hadamard rows that carry {inpainted_fraction:.0%} of the image, and at most "
        f"{threshold:.0%} can be filled in. Shield the sensor from room light, steady the lamp, and capture again.",
    )


def measure_resolution_nm(channels_nm: Array, bands_nm: Array, binning: Array | None, basis: Array | None) -> float:
    """Return the width of a line one channel wide, at the middle band, after the binning and the decoder.

    Parameters
    ----------
    channels_nm, bands_nm
        Wavelengths of the spectrometer's channels and of the cube's bands.
    binning
        `(channel, band)`, or None if the bands are the channels.
    basis
        `(band, rank)`: the orthonormal spectra that the decoder builds the cube from, or None if it keeps every band.
    """
    band = len(bands_nm) // 2 if basis is None else int(np.searchsorted(np.cumsum(basis[:, 0] ** 2), 0.5))
    if binning is None:
        line = np.eye(1, len(bands_nm), band)[0]
    elif len(bands_nm) == 1:
        return measure_fwhm_nm(channels_nm, binning[:, 0])
    else:
        band = int(np.argmin(np.where(binning.any(axis=0), np.abs(np.arange(len(bands_nm)) - band), np.inf)))
        line = binning[np.argmin(np.where(binning[:, band] > 0, np.abs(channels_nm - bands_nm[band]), np.inf))]
    # A band is as wide at the end of the list as anywhere, so the line gets a dark band on both sides.
    padded_nm = np.pad(bands_nm, 1, "reflect", reflect_type="odd")
    return measure_fwhm_nm(padded_nm, np.pad(line if basis is None else basis @ (line @ basis), 1))
