"""The DMD as a push-broom spectrometer: slits so far apart that their spectra do not meet."""

from functools import cached_property

import cv2
import numpy as np

from calibration.field import field_terms
from calibration.model import Array, Mask
from calibration.model.kernels import Sensing

_DASH_FRAMES = 6
_DASH_CELLS = 4
_LIT_BY_DASHES = 0.3
_FAINTEST_TAP = 3e-4
"""Of its band's light."""


class SlitScan:
    """The patterns of a scan, and where their light lands.

    `upright` arrays are transposed if need be, so that the slits are columns. No two columns of cells then light the
    same point of the same frame, and each can be treated by itself, without the full operator's Fourier transforms.
    """

    def __init__(self, sensing: Sensing, taken_as: SlitScan | None = None) -> None:
        """`taken_as` keeps the patterns of a scan that was planned with a slightly different model."""
        self.sensing = sensing
        self.size: tuple[int, int] = sensing.cells.opened.shape[0], sensing.cells.opened.shape[1]
        terms, bands, rows, columns = sensing.kernels.shape
        footprints = np.zeros((terms, bands, *(sensing.offsets.max(axis=0) + np.array([rows, columns]))), np.float32)
        for band, (top, left) in enumerate(sensing.offsets):
            footprints[:, band, top : top + rows, left : left + columns] = sensing.kernels[:, band]
        self._footprints = footprints
        shares = np.abs(footprints[0]) / footprints[0].sum(axis=(1, 2), keepdims=True)
        self._reach = shares.max(axis=0) > _FAINTEST_TAP
        is_steep = bool(np.ptp(sensing.offsets[:, 0]) > np.ptp(sensing.offsets[:, 1]))
        self._is_transposed: bool = taken_as._is_transposed if taken_as else is_steep
        self.width = self.upright(self._reach).shape[1]
        self.period: int = taken_as.period if taken_as else self.width

    def upright(self, values: np.ndarray) -> np.ndarray:
        """It is its own inverse."""
        return values.swapaxes(-2, -1) if self._is_transposed else values

    def patterns(self) -> Mask:
        """All-off, whose frame holds what the closed cells leak, and then the slits at each of their places."""
        places = np.indices(self.size)[0 if self._is_transposed else 1] % self.period
        return np.asarray(places == np.arange(-1, places.max() + 1)[:, None, None])

    def dashes(self) -> Mask:
        """Short slits at random places. Most of their frames is dark, so a ghost shows, and its shift has no alias."""
        random = np.random.default_rng(0)
        count = max(1, round(_LIT_BY_DASHES * np.prod(self.size) / (self._reach.sum() + _DASH_CELLS * self.period)))
        patterns = np.zeros((_DASH_FRAMES, *self.size), np.bool_)
        for pattern in self.upright(patterns):
            for row, column in random.integers(np.subtract(pattern.shape, (_DASH_CELLS - 1, 0)), size=(count, 2)):
                pattern[row : row + _DASH_CELLS, column] = True
        return patterns

    def is_lit(self, pattern: Mask) -> Mask:
        """The points of the grid that the open cells' direct light reaches."""
        frame = np.zeros(self.sensing.grid.shape, np.uint8)
        frame[: self.size[0], : self.size[1]] = pattern
        rows, columns = self._reach.shape
        reach = np.ascontiguousarray(self._reach[::-1, ::-1], np.uint8)
        return np.asarray(cv2.dilate(frame, reach, anchor=(columns - 1, rows - 1)) > 0)

    def by_column(self, frames: np.ndarray) -> Array:
        """From the slits' frames to `(column, step across the slit, row of the frame)`: the light of each column."""
        frames, columns = self.upright(frames), self.upright(self.sensing.cells.opened).shape[1]
        return np.stack([frames[at % self.period, :, at : at + self.width].T for at in range(columns)])

    @cached_property
    def taps(self) -> tuple[np.ndarray, np.ndarray]:
        """The steps along and across the slit from a cell to each point that it lights, ordered by the first."""
        along, across = np.nonzero(self.upright(self._reach))
        return along, across

    @cached_property
    def cell_kernels(self) -> Array:
        """`(term, tap, band)`, for the `field_terms` of the upright cell that sends the light.

        The operator's kernels vary with the point that receives it. A shifted quadratic is another quadratic, so
        fitting one through nine cells is exact.
        """
        size = self.upright(self.sensing.cells.opened).shape
        rows, columns = (each.ravel() for each in np.meshgrid(*(np.linspace(0, side - 1, 3) for side in size)))
        along, across = self.taps
        points = [rows[:, None] + along, columns[:, None] + across]
        down, right = points[::-1] if self._is_transposed else points
        weights = field_terms(down, right, self.sensing.grid.shape)[..., : len(self._footprints)]
        sampled = np.einsum("ctm,mbt->ctb", weights, self.upright(self._footprints)[..., along, across])
        return np.tensordot(np.linalg.pinv(field_terms(rows, columns, size)), sampled, 1).astype(np.float32)
