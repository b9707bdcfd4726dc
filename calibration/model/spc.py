"""The fitted model of a single-pixel camera.

Less its dark, and with `Linearity` and `Settling` undone, a reading is

    lamp * white * mean over cells of ((pattern + leakage / (1 - leakage)) * field * reflectance)
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_banded

from calibration.errors import DataError
from calibration.model import Array, Mask, Size
from calibration.patterns import chunked

_LONGEST_ECHO = 0.9
"""The share of one reading's error that undoing the settling may pass on to the next."""


@dataclass(frozen=True)
class Pace:
    """When each frame was taken."""

    times_s: Array
    exposures_ms: Array
    waits_ms: Array
    """From the change of pattern to the call for a reading; 0 on a trigger pulse."""
    is_stepped: Mask
    """True where software asked for the reading, and not a trigger pulse."""

    def __getitem__(self, part: slice) -> Pace:
        return Pace(self.times_s[part], self.exposures_ms[part], self.waits_ms[part], self.is_stepped[part])


@dataclass(frozen=True)
class Settling:
    """A detector that follows the light exponentially. Being times, these hold at any exposure and pace."""

    time_constant_ms: float
    delay_ms: float
    """How long it has been following a new pattern when a triggered exposure opens; negative for slow mirrors."""
    latency_ms: float
    """What asking for a reading in software adds to that."""

    def carry_over(self, pace: Pace) -> Array:
        """The share of each reading that is still the detector's state from before the pattern."""
        opens_ms = self.delay_ms + pace.waits_ms + self.latency_ms * pace.is_stepped
        exposures_ms = np.maximum(pace.exposures_ms, 1e-6)
        blind_ms = np.clip(-opens_ms, 0, exposures_ms)
        at_first = np.exp(-np.maximum(opens_ms, 0) / self.time_constant_ms)
        tail_ms = -self.time_constant_ms * np.expm1((blind_ms - exposures_ms) / self.time_constant_ms)
        return (blind_ms + at_first * tail_ms) / exposures_ms

    def apply(self, light: Array, pace: Pace) -> Array:
        """What a detector that starts in the dark reads of `light`, `(frame, channel)`."""
        carry, left = self.carry_over(pace)[:, None], self._left_over(pace)
        return (1 - carry) * light + carry * _states(left, (1 - left)[:, None] * light)

    def undo(self, readings: Array, pace: Pace) -> None:
        """The inverse of `apply`, in place."""
        carry, left = self.carry_over(pace), self._left_over(pace)
        if carry.max() > _LONGEST_ECHO or np.median((carry - left) / (1 - carry)) > _LONGEST_ECHO:
            raise DataError(
                f"The detector is too slow for this pace: {np.median(carry):.0%} of a reading is left over from the "
                "patterns before it. Lengthen the exposure or the DMD's settle_ms, or widen the amplifier's bandwidth."
            )
        for part in chunked(readings.shape[1], len(readings)):
            states = _states((left - carry) / (1 - carry), ((1 - left) / (1 - carry))[:, None] * readings[:, part])
            readings[:, part] = (readings[:, part] - carry[:, None] * states) / (1 - carry[:, None])

    def _left_over(self, pace: Pace) -> Array:
        """The share of a step that has not been followed when the next pattern comes."""
        changes_ms = 1000 * pace.times_s - pace.waits_ms
        return np.exp(-np.maximum(np.diff(changes_ms, append=np.inf), 0) / self.time_constant_ms)


@dataclass(frozen=True)
class Linearity:
    """Light is `reading * (1 + a u + b u^2)`, where `u` is the reading, less its dark, over `scale`."""

    scale: float
    coefficients: Array

    def undo(self, readings: Array) -> None:
        """Turn `(frame, channel)` into light, in place."""
        for part in chunked(len(readings), readings.shape[1]):
            readings[part] *= np.polynomial.polynomial.polyval(readings[part] / self.scale, [1, *self.coefficients])


@dataclass(frozen=True)
class SpcModel:
    """A *channel* is one value of a reading: a spectrometer has many, a photodiode or a camera region has one."""

    field: Array
    """The light that each cell passes on from a white target, `(row, column)`, with a mean of 1."""
    white: Array
    """What opening every cell adds to each channel, on the white target."""
    leakage: float
    """All cells closed over all cells open."""
    offset: Array
    """Each channel's reading in the dark."""
    linearity: Linearity
    settling: Settling
    noise: float
    """Of one reading, summed over the channels, as a share of `white`."""
    exposure_ms: float | None
    """At which `white` and `offset` hold; None for a sensor whose readings do not grow with the exposure."""
    wavelengths_nm: Array | None
    """Of a spectrometer's channels."""
    summed_region: NDArray[np.int64] | None
    """Of a camera: top, left, rows and columns."""

    @property
    def size(self) -> Size:
        return self.field.shape[0], self.field.shape[1]

    def white_at(self, exposure_ms: float | None) -> Array:
        return self.white * (exposure_ms / self.exposure_ms if exposure_ms and self.exposure_ms else 1.0)


def _states(kept: Array, added: Array) -> Array:
    """`state[k + 1] = kept[k] * state[k] + added[k]`, from a state of 0."""
    shifted = np.concatenate([np.zeros_like(added[:1]), added[:-1]])
    return solve_banded((1, 0), np.stack([np.ones_like(kept), -kept]), shifted, check_finite=False)
