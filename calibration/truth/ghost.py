"""A ghost reflection, found where a sparse pattern's frames should be dark, and taken out of a slit scan.

It matters there more than its share suggests: the ghost of a red band can outshine the blue band that it lands on.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft
from scipy.ndimage import gaussian_filter
from scipy.optimize import least_squares, nnls

from calibration.model import Array, Mask
from calibration.model.cassi import CassiModel, Response
from calibration.model.ghost import GhostImage, project_ghost
from calibration.model.stray import wide_blur

_MAGNIFICATIONS = (0.9, 1.1)
_SEARCH_CELLS = 160
"""The search shrinks the frames to about this size."""
_FIRST_BLUR_CELLS = 1.5
_NEARBY = np.arange(-2, 3)
_HALO_CELLS = (3.25, 8.0, 20.0, 50.0)
_EDGE_NM = 18.0
"""How far past the bands a band-pass filter still passes light."""
_LEAST_SHARE = 0.003
_LEAST_EXPLAINED = 0.25
"""Of the squared light in the dark parts that a halo leaves."""


@dataclass(frozen=True)
class Ghost:
    """A frame's own light, moved and blurred. A calibration takes some of it for a halo, so that is corrected too."""

    shape: Array
    """The geometry of `project_ghost`, in cells."""
    shares: Array
    """Of the ghost, then of each halo."""

    @property
    def share(self) -> float:
        return float(self.shares[0])

    def removed_from(self, frame: Array) -> Array:
        halo = np.tensordot(self.shares[1:].astype(np.float32), _halos(frame), 1)
        return GhostImage(self.shape, self.share).remove_from(frame - halo)

    def removed_from_all(self, frames: Array, is_usable: Mask) -> Array:
        """Of `(shot, row, column)`. What unusable points hold does not reach the others."""
        return frames - np.stack([frame - self.removed_from(frame) for frame in filled(frames, is_usable)])


def filled(frames: Array, is_usable: Mask) -> Array:
    """With the mean of their usable surroundings at the other points."""
    known = np.where(is_usable, frames, 0).astype(np.float32)
    light, count = (gaussian_filter(each, 1.5, axes=(1, 2)) for each in (known, is_usable.astype(np.float32)))
    return np.where(is_usable, known, light / np.maximum(count, 1e-6))


def find_ghost(frames: Array, is_dark: Mask) -> Ghost | None:
    """`frames` `(shot, row, column)` are of sparse patterns, whose direct light misses the points that `is_dark`."""
    return fit_ghost(np.where(is_dark, np.float32(0), frames), frames, frames, is_dark, _LEAST_EXPLAINED)


def fit_ghost(
    direct: Array,
    whole: Array,
    extra: Array,
    is_used: Mask,
    least_explained: float,
    check: Callable[[], None] = lambda: None,
    initial_shape: Array | None = None,
) -> Ghost | None:
    """Explain the `extra` light at the points that `is_used` by a ghost of `direct` and halos of `whole`.

    `check` is called often, and may raise to stop it. `initial_shape` replaces the global search.
    """
    halos = np.concatenate([_halos(frame)[:, used].T for frame, used in zip(whole, is_used, strict=True)])
    orthogonal = np.linalg.qr(halos.astype(float))[0]

    def without_halo(values: Array) -> Array:
        return np.asarray(values - orthogonal @ (orthogonal.T @ values))

    def ghost_light(shape: Array) -> Array:
        return np.concatenate([project_ghost(frame, shape)[used] for frame, used in zip(direct, is_used, strict=True)])

    def misses(shape: Array) -> Array:
        check()
        light = without_halo(ghost_light(shape))
        return np.asarray(left - light * (light @ left) / np.maximum(light @ light, 1e-30))

    def slopes(shape: Array) -> Array:
        # OpenCV places points to 1/32 of a cell, so the steps have to be far larger than that.
        here = misses(shape)
        return np.column_stack([(misses(shape + step) - here) / 0.2 for step in 0.2 * np.eye(len(shape))])

    left, unexplained = without_halo(extra[is_used]), np.zeros_like(extra)
    unexplained[is_used] = left
    shape = _search(direct, unexplained, is_used) if initial_shape is None else initial_shape
    if np.sum(misses(shape) ** 2) > (1 - least_explained / 2) * (left @ left):
        return None
    fit = least_squares(misses, shape, slopes, ftol=1e-3, max_nfev=10)
    ghost = Ghost(fit.x, np.linalg.lstsq(np.column_stack([ghost_light(fit.x), halos]), extra[is_used])[0])
    is_real = _LEAST_SHARE < ghost.share < 0.5 and 2 * fit.cost < (1 - least_explained) * (left @ left)
    return ghost if is_real else None


def neutral_ghost(ghost: Ghost, frames: Array) -> Ghost:
    """The same ghost, less the halos that a calibration would have taken it for. It adds no light in all."""
    halos = np.concatenate([(_halos(frame) - frame).reshape(-1, frame.size) for frame in frames], axis=1)
    moved = np.concatenate([(project_ghost(frame, ghost.shape) - frame).ravel() for frame in frames])
    taken = nnls(halos.T.astype(float), moved.astype(float))[0]
    return Ghost(ghost.shape, ghost.share * np.r_[1, -taken])


def without_tails(model: CassiModel) -> CassiModel:
    """A calibration takes a ghost that falls beyond the spectrum's ends for light at those wavelengths."""
    wavelengths_nm, counts = model.response.wavelengths_nm, model.response.counts_per_ms_nm
    is_tail = (wavelengths_nm < model.bands_nm[0] - _EDGE_NM) | (wavelengths_nm > model.bands_nm[-1] + _EDGE_NM)
    return replace(model, response=Response(wavelengths_nm, np.where(is_tail, 1e-4 * counts.max(), counts)))


def _search(direct: Array, unexplained: Array, is_dark: Mask) -> Array:
    """The best correlation over every shift and some magnifications, upright and inverted."""
    step = max(1, round(max(direct.shape[1:]) / _SEARCH_CELLS))
    rows, columns = (side // step for side in direct.shape[1:])
    padded = [fft.next_fast_len(2 * side, real=True) for side in (rows, columns)]

    def shrunk(frames: np.ndarray) -> Array:
        whole = frames[:, : rows * step, : columns * step]
        return whole.reshape(-1, rows, step, columns, step).mean(axis=(2, 4), dtype=np.float32)

    def correlation(spectra: np.ndarray, frames: Array) -> Array:
        return np.asarray(fft.irfft2((spectra * fft.rfft2(frames, padded).conj()).sum(axis=0), padded))

    small, seen, dark = shrunk(direct), fft.rfft2(shrunk(unexplained), padded), fft.rfft2(shrunk(is_dark), padded)
    magnifications = np.linspace(*_MAGNIFICATIONS, 11)
    best, best_score = np.zeros(7), -np.inf
    for magnification in (*magnifications, *-magnifications):
        down, across = (magnification - 1) * np.array([rows, columns]) / 2
        shape = np.array([0, 0, down, 0, 0, across, np.log(_FIRST_BLUR_CELLS)])
        copies = np.stack([project_ghost(frame, shape) for frame in small])
        energy = correlation(dark, copies**2)
        scores = correlation(seen, copies) / np.sqrt(np.maximum(energy, 0.05 * energy.max() + 1e-30))
        if abs(magnification - 1) < 0.03:  # A copy that lies on its original is blur.
            scores[np.ix_(_NEARBY, _NEARBY)] = 0
        if scores.max() > best_score:
            shape[:2] = np.add(np.unravel_index(scores.argmax(), scores.shape), (rows, columns)) % padded
            shape[:2] -= rows, columns
            shape[:6] *= step
            best, best_score = shape, scores.max()
    return best


def _halos(frame: Array) -> Array:
    return np.stack([*(wide_blur(frame, width) for width in _HALO_CELLS), np.full_like(frame, frame.mean())])
