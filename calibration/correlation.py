"""Whether a snapshot shows the fine pattern of a mask, by generalized cross-correlation.

A scene cannot imitate the mask's pattern, so this test needs no reconstruction and no decoder can hide a mismatch.
"""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy import fft, ndimage

from calibration.sensing.operator import Operator

type Frames = NDArray[np.float32]

MAX_LAG = 12
"""The largest shift, in pixels along each axis, for which a score is computed."""
_LOCAL_SIGMA = 1.5
_VARIANCE_SIGMA = 1.5
_VARIANCE_FLOOR = 0.03
_BORDER_PIXELS = 3
_SPECTRUM_WINDOW_FRACTION = 0.05
_SPECTRUM_FLOOR = 0.1
_MAD_TO_STD = 1.4826


class MaskCorrelation:
    """Correlates snapshots with `flat_frames` `(shot, row, column)`, the operator's image of a uniform grey scene."""

    def __init__(self, flat_frames: Frames) -> None:
        envelope = blur_frames(flat_frames, _LOCAL_SIGMA)
        # The border of the illuminated area looks the same through any mask, so it must not count as a match.
        is_lit = (envelope > 0.15 * envelope.mean(axis=(1, 2), keepdims=True)).astype(np.uint8)
        kernel = np.ones((2 * _BORDER_PIXELS + 1,) * 2, np.uint8)
        self._is_interior = np.array([cv2.erode(frame, kernel, borderValue=0) for frame in is_lit], bool)
        self._relative_pattern = flat_frames / envelope.clip(1e-30) * is_lit
        self._fft_shape = [fft.next_fast_len(side + MAX_LAG, real=True) for side in flat_frames.shape[1:]]
        contrast = (self._relative_pattern - 1) * self._is_interior
        # Rotated by 180 degrees, the pattern keeps its statistics and serves as an unrelated mask.
        self._spectra = fft.rfft2(np.stack([contrast, contrast[:, ::-1, ::-1]], axis=1), self._fft_shape).conj()

    @classmethod
    def from_operator(cls, operator: Operator, band_index: int | None = None) -> MaskCorrelation:
        """Create the correlation with the masks of a CASSI `operator`, for a grey scene or for one band alone."""
        band_count = operator.cube_shape[0]
        spectrum = torch.ones(band_count, 1) if band_index is None else torch.eye(band_count)[:, [band_index]]
        uniform = operator.in_subspace(spectrum)
        return cls(uniform(torch.ones(uniform.cube_shape)).numpy(force=True))

    def compute_scores(self, frames: Frames) -> NDArray[np.float64]:
        """Return the correlation at each shift, in standard deviations of the correlation with an unrelated mask.

        Parameters
        ----------
        frames
            Snapshots `(shot, row, column)`, NaN where a pixel is unusable.

        Returns
        -------
        Scores `(shot, 2 * MAX_LAG + 1, 2 * MAX_LAG + 1)`. The centre is no shift; a higher index means that the
        snapshot is shifted towards higher rows or columns.
        """
        lags = np.ix_(*(np.arange(-MAX_LAG, MAX_LAG + 1) % side for side in self._fft_shape))
        scores = []
        for contrast, pattern in zip(_weigh_detail(frames) * self._is_interior, self._spectra, strict=True):
            spectrum = fft.rfft2(contrast, self._fft_shape)
            window = [max(3, round(_SPECTRUM_WINDOW_FRACTION * side)) for side in self._fft_shape]
            power = ndimage.uniform_filter(np.abs(spectrum) ** 2, window, mode=["wrap", "mirror"])
            whitened = spectrum / (power + _SPECTRUM_FLOOR * power.mean() + 1e-30)
            correlation, unrelated = fft.irfft2(whitened * pattern, self._fft_shape)[:, *lags]
            scores.append(correlation / max(_MAD_TO_STD * float(np.median(np.abs(unrelated))), 1e-30))
        return np.array(scores, np.float64)

    def compute_coefficients(self, frames: Frames) -> NDArray[np.float64]:
        """Return the correlation coefficient `(shot,)` of the fine pattern of `frames` with the mask's, in register."""
        detail, brightness = (each.astype(np.float64) * self._is_interior for each in _split_detail(frames))
        expected = np.isfinite(frames) * brightness * (self._relative_pattern - 1)
        norms = np.linalg.norm(detail, axis=(1, 2)) * np.linalg.norm(expected, axis=(1, 2))
        return (detail * expected).sum(axis=(1, 2)) / norms.clip(1e-300)

    def compute_attainable_scores(self, frames: Frames, noise_std: Frames | None) -> NDArray[np.float64]:
        """Return the score `(shot,)` of a smooth grey scene as bright and as noisy as `frames`: the test's power."""
        simulated = blur_frames(fill_gaps(frames), 2 * _LOCAL_SIGMA) * self._relative_pattern
        if noise_std is None:  # The quietest parts of the frames give an upper bound.
            variance = blur_frames(_split_detail(frames)[0] ** 2, _VARIANCE_SIGMA)
            noise_std = np.sqrt(np.quantile(variance[:, ::4, ::4], 0.2, axis=(1, 2), keepdims=True))
        simulated += noise_std * np.random.default_rng(0).standard_normal(frames.shape, np.float32)
        return self.compute_scores(np.where(np.isfinite(frames), simulated, np.float32("nan")))[:, MAX_LAG, MAX_LAG]


def compute_peak_score(scores: NDArray[np.float64], max_shift: int = MAX_LAG) -> float:
    """Return the highest joint score of all shots at any shift up to `max_shift`, from `compute_scores`."""
    window = slice(MAX_LAG - max_shift, MAX_LAG + max_shift + 1)
    return float(scores[:, window, window].sum(axis=0).max() / np.sqrt(len(scores)))


def is_inverted(scores: NDArray[np.float64]) -> bool:
    """Return whether the strongest correlation is negative. Its positive side lobes would then pass for a shift."""
    return compute_peak_score(-scores) > 1.2 * compute_peak_score(scores)


def _split_detail(frames: Frames) -> tuple[Frames, Frames]:
    """Return the high-passed frames, which are 0 at NaN pixels, and the local brightness."""
    filled = fill_gaps(frames)
    local = blur_frames(filled, _LOCAL_SIGMA)
    return np.isfinite(frames) * (filled - local), np.abs(local)


def _weigh_detail(frames: Frames) -> Frames:
    """The matched filter's weighting: the pattern's amplitude follows the brightness, and edges and noise hide it."""
    detail, brightness = _split_detail(frames / max(np.nanmax(np.abs(frames)), np.float32(1e-30)))
    variance = blur_frames(detail**2, _VARIANCE_SIGMA)
    return detail * brightness / (variance + _VARIANCE_FLOOR * variance.mean(axis=(1, 2), keepdims=True) + 1e-30)


def fill_gaps(frames: Frames) -> Frames:
    """Return `frames` with each NaN replaced by a Gaussian-weighted mean of its finite neighbours, or 0."""
    if (is_finite := np.isfinite(frames)).all():
        return frames
    known = np.where(is_finite, frames, np.float32(0))
    return np.where(is_finite, frames, blur_frames(known, 1) / blur_frames(is_finite.astype(np.float32), 1).clip(1e-6))


def blur_frames(frames: Frames, sigma: float) -> Frames:
    """Return `frames` `(shot, row, column)` after a Gaussian blur of `sigma` pixels."""
    return np.array([cv2.GaussianBlur(frame, (0, 0), sigma) for frame in frames])
