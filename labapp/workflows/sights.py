"""What the live view makes of each reading."""

import math
import time
from dataclasses import dataclass, field, replace

import numpy as np

from calibration import alignment
from calibration.model import Array
from calibration.photometry import find_saturated, peak_without_hot_pixels
from drivers import Reading

HISTOGRAM_BINS = 64
NUMBERS_PERIOD_S = 0.25
"""Numbers that change faster cannot be read."""
_NOT_FOUND = (
    "The camera does not show the checkerboard. Turn the focus until squares appear; behind a prism they need "
    "narrow-band light."
)


@dataclass(frozen=True)
class Sight:
    """One reading of the camera, or of whatever the bench has instead, and the latest of the slower measurements."""

    sensor: str
    full_scale: float
    exposure_ms: float | None
    unit: str
    """Of a reading."""
    focus: str | None
    reading: Reading = field(default_factory=lambda: np.zeros(()), repr=False)
    peak_share: float = 0.0
    saturated_share: float = 0.0
    histogram: Array | None = field(default=None, repr=False)
    """The camera's pixels in even steps up to full scale."""
    spectrum: tuple[Array, Reading] | None = field(default=None, repr=False)
    """Wavelengths in nm, and raw counts."""
    placement: alignment.Placement | None = None
    sharpness: Array | None = None
    """At the centre, then at the corners in reading order. It peaks in focus."""
    trouble: str | None = None


class Gauge:
    """The arithmetic of one view. It keeps its focus numbers between the frames that renew them."""

    def __init__(
        self,
        size: tuple[int, int],
        focus: str | None = None,
        dark: Reading | None = None,
        placement: alignment.Placement | None = None,
    ) -> None:
        self._size, self._focus, self._dark, self.placement = size, focus, dark, placement
        self._sharpness: Array | None = None
        self._due_s = 0.0

    def measure(self, sight: Sight) -> Sight:
        reading, full_scale = sight.reading, sight.full_scale
        if sight.sensor != "camera":
            saturated = float(np.mean(np.abs(reading) >= full_scale))
            return replace(sight, peak_share=float(reading.max() / full_scale), saturated_share=saturated)
        step = math.ceil(max(reading.shape) / 400)
        sample = reading[::step, ::step]
        bins = np.minimum(sample.ravel() * np.float32(HISTOGRAM_BINS / full_scale), HISTOGRAM_BINS - 1).astype(np.intp)
        sight = replace(
            sight,
            peak_share=peak_without_hot_pixels(sample) / full_scale,
            saturated_share=np.count_nonzero(find_saturated(reading[None], full_scale)) / reading.size,
            histogram=np.bincount(bins, minlength=HISTOGRAM_BINS) / bins.size,
        )
        if self._dark is None:
            return sight
        if time.monotonic() >= self._due_s:
            self._due_s = time.monotonic() + NUMBERS_PERIOD_S
            self._renew(np.subtract(reading, self._dark, dtype=np.float32))
        trouble = sight.trouble or (None if self.placement else _NOT_FOUND)
        return replace(sight, placement=self.placement, sharpness=self._sharpness, trouble=trouble)

    def _renew(self, signal: Array) -> None:
        if self._focus == "dmd":
            self.placement = alignment.find_placement(signal, self._size)
        measure = alignment.checkerboard_contrast if self._focus == "dmd" else alignment.scene_detail
        self._sharpness = None if self.placement is None else measure(signal, self.placement)
