"""Real snapshots as fine-tuning takes them, what is kept aside, and how a decoder is scored on that."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from calibration.metrics import psnr_db, relative_residual, sam_rad
from calibration.model import Array, Mask
from calibration.networks.decoding import decode
from calibration.networks.interface import Decoder
from calibration.sensing.operator import Operator, Window
from calibration.truth.ghost import Ghost

HIDDEN_SHARE = 0.05
ONE_KEPT_IN = 4
_MOST_KEPT = 4


@dataclass(frozen=True)
class Reading:
    """The mean spectrum of a region, at the cube's bands. NaN is unknown."""

    window: Window
    spectrum: Array


@dataclass(frozen=True, eq=False)
class Capture:
    operator: Operator
    values: Array
    """`(shot, row, column)`."""
    is_usable: Mask
    wavelengths_nm: Array | None
    closing: bool = False
    """As for `decode`."""
    reference: Array | None = None
    readings: tuple[Reading, ...] = ()
    rows: slice = field(default_factory=lambda: slice(None))
    """The part of the scene that may be used, where a single scene has to serve for both training and scoring."""

    @cached_property
    def is_hidden(self) -> Mask:
        return (np.random.default_rng(0).random(self.values.shape) < HIDDEN_SHARE) & self.is_usable

    def decoded(self, decoder: Decoder, *, hiding: bool = False) -> Array:
        return decode(
            decoder, self.operator, self.values, self._is_seen(hiding), self.wavelengths_nm, closing=self.closing
        ).numpy()

    def without(self, ghost: Ghost | None, *, hiding: bool = False) -> Capture:
        if ghost is None:
            return self
        return replace(self, values=ghost.removed_from_all(self.values, self._is_seen(hiding)))

    def scored(self, decoder: Decoder, ghost: Ghost | None) -> tuple[dict[str, float], Array]:
        """The scores, with the best measure that its truth allows first, and the cube that earned them."""
        is_blind = self.reference is None and not self.readings
        cleaned = self.without(ghost, hiding=is_blind)
        cube = cleaned.decoded(decoder, hiding=is_blind)
        if self.reference is not None:
            pair = cube[:, self.rows], self.reference[:, self.rows]
            return {"psnr_db": psnr_db(*pair), "sam_rad": sam_rad(*pair)}, cube
        if self.readings:
            return {"sam_rad": float(np.mean([_angle(cube, reading) for reading in self.readings]))}, cube
        is_scored = np.zeros_like(self.is_hidden)
        is_scored[:, self.rows] = self.is_hidden[:, self.rows]
        # The ghost is part of what is predicted, so that the snapshot as it was taken stays the yardstick.
        predicted = self.operator(cube).numpy() + (self.values - cleaned.values)
        return {"hidden_error": relative_residual(predicted, self.values, is_scored)}, cube

    def _is_seen(self, hiding: bool) -> Mask:
        return self.is_usable & ~self.is_hidden if hiding else self.is_usable


def keep_aside(captures: Sequence[Capture]) -> tuple[list[Capture], list[Capture]]:
    """Those to train on, and those to score. The ones with the best truth are scored."""
    best = max(map(_truth_rank, captures))
    judges = [each for each in captures if _truth_rank(each) == best]
    if len(judges) > 1:
        kept = judges[::-ONE_KEPT_IN][:_MOST_KEPT]
        return [each for each in captures if each not in kept], kept
    alone, others = judges[0], [each for each in captures if each is not judges[0]]
    if alone.reference is None and alone.readings:
        half = len(alone.readings) // 2
        return [*others, replace(alone, readings=alone.readings[:half])], [
            replace(alone, readings=alone.readings[half:])
        ]
    border = round(0.7 * alone.operator.cube_shape[1])
    return [*others, replace(alone, rows=slice(border))], [replace(alone, rows=slice(border, None))]


def _angle(cube: Array, reading: Reading) -> float:
    is_known = np.isfinite(reading.spectrum)
    return sam_rad(
        cube[:, *reading.window].mean(axis=(1, 2), keepdims=True)[is_known], reading.spectrum[is_known, None, None]
    )


def _truth_rank(capture: Capture) -> int:
    return 2 if capture.reference is not None else int(bool(capture.readings))
