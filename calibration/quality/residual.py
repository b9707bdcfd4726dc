"""Tests of what a reconstructed CASSI cube leaves unexplained of its snapshots."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import avg_pool2d

from calibration.model import Array, Mask
from calibration.quality.assessment import QualityTest
from calibration.sensing import Operator

_MODEL_ERROR = 0.03
_NETWORK_MODEL_ERROR = 0.05
_NOISE_FACTOR = 2.0
_MAX_UNCALIBRATED_RESIDUAL = 0.5
_MIN_BAND_COUNT = 10
_POOLING_CELLS = 6
_MIN_LINE_CONTRAST = 4.0
_WHITENING_FLOOR = 0.02
_MIN_RELATIVE_THROUGHPUT = 0.25
_MAX_UNSAMPLED_FRACTION = 0.8


def check_residual(
    operator: Operator,
    residual: Array,
    values: Array,
    is_usable: Mask,
    noise_std: Array | None,
    wavelengths_nm: Array | None,
    *,
    is_network: bool,
) -> QualityTest:
    """Test the relative residual against the noise model, and name the cause of an excess from its structure.

    Parameters
    ----------
    operator
        The operator that the cube was decoded with.
    residual, values, is_usable, noise_std
        `(shot, row, column)`: the snapshots minus their prediction, the snapshots, the pixels that count, and the
        noise. Without `noise_std`, as for a measured mask, only a decoder that diverged fails.
    wavelengths_nm
        Band centres for the message.
    is_network
        A network is allowed a larger residual, since it does not fit the model error as TV does.
    """
    signal = max(float(np.linalg.norm(values[is_usable])), 1e-30)
    relative = float(np.linalg.norm(residual[is_usable])) / signal
    if noise_std is None:
        threshold, noise_text = _MAX_UNCALIBRATED_RESIDUAL, ""
    else:
        noise = float(np.linalg.norm(noise_std[is_usable])) / signal
        threshold = float(np.hypot(_NETWORK_MODEL_ERROR if is_network else _MODEL_ERROR, _NOISE_FACTOR * noise))
        noise_text = f" (noise level {noise:.1%})"
    if relative <= threshold:
        return QualityTest("residual", relative, threshold)
    line_band = _find_narrow_line(operator, np.where(is_usable, np.nan_to_num(residual), 0) / signal)
    if line_band is not None:
        location = f"band {line_band}" if wavelengths_nm is None else f"{wavelengths_nm[line_band]:.0f} nm"
        cause = (
            f"The scene has a spectral line near {location} that is narrower than the decoder resolves. "
            "Capture more shots, or measure the line with the spectrometer."
        )
    elif (unsampled_fraction := _compute_unsampled_fraction(operator)) > _MAX_UNSAMPLED_FRACTION:
        cause = (
            f"{unsampled_fraction:.0%} of the cells are closed in every shot, so the decoder has to interpolate them. "
            "Capture more shots, or use apertures with more open cells."
        )
    else:
        causes = ["the bench's focus or alignment has changed, which 'labapp check' shows"] * (noise_std is not None)
        if noise_std is not None and (band_count := operator.cube_shape[0]) < _MIN_BAND_COUNT:
            causes.append(f"{band_count} bands are too few for the scene's spectra, so give more with --wavelengths")
        causes += ["the scene or the lamp changed between the shots"] * (len(values) > 1)
        causes += ["the decoder does not suit these snapshots, which --decoder tv shows"] * is_network
        cause = f"Possible causes: {'; '.join(causes or ['the mask or its step is wrong'])}."
    figures = f"The relative residual is {relative:.1%}, above the threshold of {threshold:.1%}{noise_text}."
    return QualityTest("residual", relative, threshold, f"{figures} {cause}")


def _compute_unsampled_fraction(operator: Operator) -> float:
    """Return the fraction of cells that send the camera far less light, over all shots, than the most open one."""
    throughput = operator.adjoint(torch.ones(operator.measurement_shape)).abs().sum(0)
    return float((throughput < _MIN_RELATIVE_THROUGHPUT * throughput.max()).float().mean())


def _find_narrow_line(operator: Operator, residual: NDArray[np.floating]) -> int | None:
    """Return the band whose mask the residual shows coherently over the scene, if one stands out from the others."""
    band_count, *sides = operator.cube_shape
    if band_count < 8 or min(sides) < _POOLING_CELLS:
        return None
    whitened = operator.whitening(_WHITENING_FLOOR)(torch.from_numpy(residual).float()[None])
    back_projection = operator.adjoint(whitened)[0]
    pooled = avg_pool2d(back_projection, _POOLING_CELLS)
    coherence = pooled.relu().square().mean((1, 2)) / back_projection.square().mean((1, 2)).clamp_min(1e-30)
    band = int(coherence.argmax())
    # Errors of the calibration show most at the sharp ends of the spectral range.
    is_inside = 1 < band < band_count - 2
    return band if is_inside and coherence[band] > _MIN_LINE_CONTRAST * coherence.quantile(0.5) else None
