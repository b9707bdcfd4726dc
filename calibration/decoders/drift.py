"""Estimate from snapshots alone how far they have moved against their operator.

Within a small block, a snapshot is close to a linear combination of templates: the operator's images of uniform scenes
with smooth spectra. That holds only in register, so the motion is found by Gauss-Newton steps on the blocks' residuals,
with the templates' coefficients projected out (variable projection). Blocks with scene edges fit badly and get little
weight. Along the dispersion a shift resembles a shifted spectrum, and only the sharp ends of the spectral range tell
them apart; the operator's whitening emphasises those.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from calibration.correlation import MAX_LAG, Frames, MaskCorrelation, fill_gaps
from calibration.decoders.problem import usable_data
from calibration.decoders.subspace import cosine_basis
from calibration.errors import DataError
from calibration.sensing.operator import Array, Operator, as_tensor

MIN_SIDE_CELLS = 12
MAX_SHIFT_CELLS = 3
MAX_ALONG_CELLS = 2

_TEMPLATE_COUNT = 10
_COARSE_TEMPLATE_COUNT = 2
_COARSE_TOLERANCE_CELLS = 0.1
_MAX_COARSE_STEP_COUNT = 5
_BLOCK_SIDE = 8
_MAX_BLOCK_COUNT = 1200
_MAX_SHOT_COUNT = 8
_START_STEP_CELLS = 0.25
_ALONG_PENALTY = 0.3
_MAX_COARSE_CHANGE_CELLS = 1.2
_MAX_FINE_CHANGE_CELLS = 0.8
_RIDGE = 0.01
_WHITENING_FLOOR = 0.005
_MAX_STEP_COUNT = 12
_MAX_STEP_CELLS = 0.4
_TOLERANCE_CELLS = np.array([0.025, 0.02, 0.03])
_SLOPE_RANGE = (0.35, 3.0)
_DERIVATIVE_TAPS = np.array([1, -8, 0, 8, -1]) / 12
_SIGNIFICANCE = 1.5
_BIAS_CELLS = np.array([0.02, 0.005, 0.005])
"""The systematic error along the dispersion, across it, and of the rotation at the frame's edge."""


class Drift(NamedTuple):
    """A rigid motion of the snapshot: a turn about the frame's centre, then a shift.

    A positive turn takes the direction of growing rows towards that of growing columns: anticlockwise on a screen.
    """

    rows: float
    columns: float
    turn_deg: float

    def apply(self, rows: ArrayLike, columns: ArrayLike, frame_shape: tuple[int, ...]) -> NDArray[np.float64]:
        """Where the snapshot shows what the operator expects at these frame coordinates, as `(2, ...)`."""
        middle_row, middle_column = ((length - 1) / 2 for length in frame_shape[-2:])
        down, across = np.subtract(rows, middle_row), np.subtract(columns, middle_column)
        cos, sin = np.cos(np.radians(self.turn_deg)), np.sin(np.radians(self.turn_deg))
        return np.stack(
            [
                middle_row + self.rows + cos * down - sin * across,
                middle_column + self.columns + sin * down + cos * across,
            ]
        )

    def undo(self, frames: ArrayLike, usable: ArrayLike = True) -> Frames:
        """Resample `(shot, row, column)` back to where the operator expects it; NaN where a usable value is lacking."""
        source = np.where(usable, frames, np.nan).astype(np.float32)
        source[np.isinf(source)] = np.nan
        if not any(self):
            return source
        points = self.apply(np.arange(source.shape[-2])[:, None], np.arange(source.shape[-1]), source.shape)
        resampled = np.empty_like(source)
        # Splines ring around a gap unless it is first filled from its surroundings.
        for frame, is_finite, out in zip(fill_gaps(source), np.isfinite(source), resampled, strict=True):
            ndimage.map_coordinates(frame, points, out, order=3, mode="nearest")
            out[ndimage.map_coordinates(is_finite, points, np.float32, order=1, mode="grid-constant") < 0.9] = np.nan
        return resampled


NO_DRIFT = Drift(0.0, 0.0, 0.0)

type Resampler = Callable[[Drift], Frames]
"""Returns the snapshots `(shot, row, column)` with a drift undone, NaN where a pixel is unusable."""


def find_drift(operator: Operator, measurement: Array, weights: Array | None = None) -> Drift:
    """Estimate the motion of a CASSI snapshot against `operator`.

    The range is about 3 cells across the dispersion, 2 along it and 0.8 degrees.

    Parameters
    ----------
    operator
        The operator that the snapshot would follow without drift.
    measurement
        The snapshot `(shot, row, column)`. NaN pixels are left out.
    weights
        Broadcast to `measurement`. Pixels of weight 0 are left out.
    """
    batch, data, weight = usable_data(operator, as_tensor(measurement), weights, "cpu")
    if batch or min(operator.cube_shape[1:]) < MIN_SIDE_CELLS or not data.any():
        raise DataError(
            f"Finding a drift needs one snapshot with light in it, of at least {MIN_SIDE_CELLS} cells a side."
        )
    frames = NO_DRIFT.undo(data[0].numpy(force=True), weight[0].numpy(force=True) > 0)
    estimator = DriftEstimator(operator)
    start = estimator.find_start(estimator.correlation.compute_scores(frames))
    return estimator.refine(partial(Drift.undo, frames=frames), start).drift


@dataclass(frozen=True)
class DriftEstimate:
    """A motion in cells: along the dispersion, across it, and the displacement of the frame's edge by the rotation."""

    parameters: NDArray[np.float64]
    std: NDArray[np.float64]
    to_drift: NDArray[np.float64]
    """The matrix from `parameters` to the fields of `Drift`."""
    unexplained_fraction: float
    """As `DriftEstimator.measure_unexplained_fraction` gives it at this drift."""

    @property
    def drift(self) -> Drift:
        return Drift(*(self.to_drift @ self.parameters).tolist())

    @property
    def drift_without_along(self) -> Drift:
        """The drift without its shift along the dispersion."""
        return replace(self, parameters=self.parameters * [0, 1, 1]).drift

    def shrink(self, prior: NDArray[np.float64] | float = 0.0) -> DriftEstimate:
        """Return the estimate with each parameter shrunk towards `prior`, and equal to it unless significant."""
        deviation = self.parameters - prior
        factor = 1 - (_SIGNIFICANCE * np.hypot(self.std, _BIAS_CELLS)) ** 2 / np.maximum(deviation**2, 1e-30)
        return replace(self, parameters=prior + deviation * factor.clip(0))


class DriftEstimator:
    """Holds the templates of one operator, so that snapshot after snapshot can share them."""

    @torch.no_grad()
    def __init__(self, operator: Operator) -> None:
        operator = operator.to("cpu")
        basis = cosine_basis(operator.cube_shape[0], _TEMPLATE_COUNT, None)
        self._whiten = operator.in_subspace(basis).whitening(_WHITENING_FLOOR)
        uniform = torch.ones(1, *operator.cube_shape[1:])
        flat_frames = operator.in_subspace(basis[:, :1])(uniform)
        self.correlation = MaskCorrelation(flat_frames.numpy())
        scale = float(flat_frames.max().clamp_min(1e-30))
        self._pixel_indices = _select_blocks(flat_frames[:_MAX_SHOT_COUNT].numpy())
        blocks = []
        for index, spectrum in enumerate(basis.split(1, 1)):
            frames = operator.in_subspace(spectrum)(uniform) if index else flat_frames
            whitened = self._whiten(frames[None] / scale)[0, :_MAX_SHOT_COUNT].numpy()
            derivatives = [ndimage.correlate1d(whitened, _DERIVATIVE_TAPS, axis) for axis in (1, 2)]
            blocks.append([np.take(image, self._pixel_indices) for image in (whitened, *derivatives)])
        self._templates, self._by_row, self._by_column = np.transpose(blocks, (1, 2, 0, 3)).copy()
        """Each is `(block, template, pixel)`."""

        _, rows, columns = operator.measurement_shape
        _, block_rows, block_columns = np.unravel_index(self._pixel_indices, operator.measurement_shape)
        radius = max(rows, columns) / 2
        self._lever_arms = (
            np.array([block_rows - (rows - 1) / 2, block_columns - (columns - 1) / 2], np.float32) / radius
        )
        angle = np.arctan2(*operator.dispersion)
        sine, cosine = np.sin(angle), np.cos(angle)
        self._to_drift = np.array([[sine, cosine, 0], [cosine, -sine, 0], [0, 0, np.degrees(1 / radius)]]).round(12)

    def find_start(
        self, scores: NDArray[np.float64], max_shift: float = MAX_SHIFT_CELLS, max_along: float = MAX_ALONG_CELLS
    ) -> Drift:
        """Return the shift at which the correlation `scores` have their best local maximum.

        The shift is at most `max_shift` along each axis. Along the dispersion it is at most `max_along` plus the shift
        across it: a cyan scene, whose spectrum ends early, looks like a grey one that has moved by some cells.
        """
        steps = np.arange(-max_shift - _START_STEP_CELLS, max_shift + 1.5 * _START_STEP_CELLS, _START_STEP_CELLS)
        along, across = np.meshgrid(steps, steps, indexing="ij")
        shifts = np.tensordot(self._to_drift[:2, :2], [along, across], 1)
        interpolated = ndimage.map_coordinates(scores.sum(axis=0), shifts + MAX_LAG, order=3, mode="nearest")
        is_peak = interpolated == ndimage.maximum_filter1d(interpolated, 3, axis=0)
        is_peak[[0, -1]] = False  # The true peak may lie beyond the range.
        is_candidate = (is_peak & (np.abs(along) <= max_along + np.abs(across))) | (along == 0)
        weighted = is_candidate * interpolated / (1 + _ALONG_PENALTY * np.log1p(along**2 / (1 + across**2)))
        rows, columns = shifts.reshape(2, -1)[:, weighted.argmax()].tolist()
        return Drift(rows, columns, 0.0)

    def refine(self, resample: Resampler, start: Drift = NO_DRIFT) -> DriftEstimate:
        """Estimate the drift by Gauss-Newton steps.

        Parameters
        ----------
        resample
            Gives the snapshots for each trial drift.
        start
            The initial value, within about 0.6 cell of the true one.
        """
        parameters = np.linalg.solve(self._to_drift, start)
        start_along, last_step, change = parameters[0], np.zeros(3), np.zeros(3)
        is_coarse, is_along_free = any(start), True
        for step_index in range(_MAX_STEP_COUNT):
            blocks = self._read_blocks(resample(self._get_drift(parameters) if step_index else start))
            # Few templates have a wide basin and a bias; many are accurate, but can imitate a small shift.
            if is_coarse:
                step, std, unexplained = self._compute_step(blocks, _COARSE_TEMPLATE_COUNT, is_along_free)
                if np.abs(step).max() < _COARSE_TOLERANCE_CELLS or step_index == _MAX_COARSE_STEP_COUNT:
                    is_coarse, change, start_along = False, np.zeros(3), parameters[0]
            if not is_coarse:
                step, std, unexplained = self._compute_step(blocks, _TEMPLATE_COUNT, is_along_free)
            is_coarse |= bool(step_index == 0 and abs(step[0]) > _COARSE_TOLERANCE_CELLS)
            # Noise and aliasing bias the curvature, which the secant through the last two steps corrects.
            slope = (last_step - step) / np.where(np.abs(change) > _TOLERANCE_CELLS, change, np.nan)
            change = (step / np.nan_to_num(slope, nan=1).clip(*_SLOPE_RANGE)).clip(-_MAX_STEP_CELLS, _MAX_STEP_CELLS)
            parameters, last_step = parameters + change, step
            max_change = _MAX_COARSE_CHANGE_CELLS if is_coarse else _MAX_FINE_CHANGE_CELLS
            if abs(parameters[0] - start_along) > max_change:  # No sharp end of the spectrum holds it.
                parameters[0], is_along_free = start_along, False
            elif not is_coarse and np.all(np.abs(change) < np.maximum(_TOLERANCE_CELLS, 0.5 * std)):
                break
        return DriftEstimate(parameters, std, self._to_drift, unexplained)

    def _get_drift(self, parameters: NDArray[np.float64]) -> Drift:
        return Drift(*(self._to_drift @ parameters).tolist())

    def measure_unexplained_fraction(self, frames: Frames) -> float:
        """Return the median over blocks of the energy of `frames` that the templates do not explain, from 0 to 1."""
        return self._compute_step(self._read_blocks(frames), _TEMPLATE_COUNT, True)[2]

    def _read_blocks(self, frames: Frames) -> Frames:
        """Return the whitened `frames` as `(block, 1, pixel)`, NaN at unusable pixels."""
        filled = fill_gaps(frames)
        whitened = self._whiten(torch.from_numpy(filled / max(np.abs(filled).max(), np.float32(1e-30)))[None])
        is_usable = np.isfinite(np.take(frames, self._pixel_indices))
        return np.where(is_usable, np.take(whitened.numpy(), self._pixel_indices), np.float32("nan"))[:, None]

    def _compute_step(
        self, blocks: Frames, template_count: int, is_along_free: bool
    ) -> tuple[NDArray[np.float64], NDArray[np.float64], float]:
        """Return the Gauss-Newton step of the three parameters, its standard error, and the unexplained fraction."""
        is_usable, data = np.isfinite(blocks), np.nan_to_num(blocks)
        templates = self._templates[:, :template_count] * is_usable
        inverse = _invert_gram(templates)
        coefficients = data @ templates.mT @ inverse
        residual = data - coefficients @ templates
        by_row, by_column = (coefficients @ each[:, :template_count] for each in (self._by_row, self._by_column))
        by_rotation = self._lever_arms[0][:, None] * by_column - self._lever_arms[1][:, None] * by_row
        jacobian = np.concatenate([by_row, by_column, by_rotation], axis=1) * is_usable
        jacobian = (jacobian - jacobian @ templates.mT @ inverse @ templates).astype(np.float64)
        jacobian[:, :2] = self._to_drift[:2, :2].T @ jacobian[:, :2]
        jacobian[:, 0] *= is_along_free

        energy, misfit = (np.square(each, dtype=np.float64).sum(axis=(1, 2)) for each in (data, residual))
        variance = misfit / (is_usable.sum(axis=(1, 2)) - 2 * inverse.shape[1]).clip(4)
        # The floor keeps dark blocks, whose residual is small by itself, from outweighing all others.
        weights = 1 / (variance + np.quantile(variance, 0.2) + 1e-3 * variance.mean() + 1e-30)
        hessian = np.tensordot(weights, jacobian @ jacobian.mT, 1)
        gradients = weights[:, None] * (jacobian @ residual.mT)[..., 0]
        block_steps = -gradients @ np.linalg.pinv(hessian, hermitian=True)
        std = np.linalg.norm(block_steps, axis=0)  # The sandwich estimator.
        return block_steps.sum(axis=0), std, float(np.median(misfit / (energy + 1e-30)))


def _invert_gram(templates: Frames) -> Frames:
    """Return the inverse of each block's Gram matrix, with a ridge that keeps the spectra smooth."""
    gram = (templates @ templates.mT).astype(np.float64)
    gram += (_RIDGE * gram[:, :1, :1] + 1e-6 * gram[:, 0, 0].mean() + 1e-30) * np.eye(gram.shape[1])
    return np.linalg.inv(gram).astype(np.float32)


def _select_blocks(flat_frames: Frames) -> NDArray[np.intp]:
    """Return flat indices `(block, pixel)` into `flat_frames` of illuminated blocks, spread evenly over the frame."""
    shot_count, *sides = flat_frames.shape
    side = min(_BLOCK_SIDE, *sides)
    block_rows, block_columns = (length // side for length in sides)
    top, left = (length % side // 2 for length in sides)
    indices: NDArray[np.intp] = np.arange(flat_frames.size).reshape(flat_frames.shape)
    indices = indices[:, top : top + block_rows * side, left : left + block_columns * side]
    indices = indices.reshape(shot_count, block_rows, side, block_columns, side).transpose(1, 3, 0, 2, 4)
    indices = indices.reshape(block_rows * block_columns, -1)
    brightness = np.take(flat_frames, indices).mean(axis=1)
    indices = indices[brightness >= 0.02 * brightness.max()]
    return np.random.default_rng(0).permutation(indices)[:_MAX_BLOCK_COUNT]
