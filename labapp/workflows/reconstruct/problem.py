"""What a CASSI decoder is handed, wherever the operator came from."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from calibration.model import Array, Mask
from calibration.model.imager import Motion
from calibration.quality.assessment import Assessment
from labapp.bench.fingerprint import Fingerprint

if TYPE_CHECKING:
    from calibration.sensing import Operator

MAX_UNUSABLE_FRACTION = 0.3
"""Of the aperture's area. A decoder fills in small gaps well, and would invent what lies in larger ones."""


@dataclass(frozen=True)
class Problem:
    operator: Operator
    values: Array
    is_usable: Mask
    noise_std: Array | None
    bands_nm: Array | None
    units: str = ""
    simulated: bool = False
    drift: Motion | None = None
    kept_bands: slice = field(default_factory=lambda: slice(None))
    bench: Fingerprint | None = None
    is_ghost_removed: bool = False
    """Whether the calibration has removed a ghost from `values`. A decoder's own ghost then does not apply."""
    is_measured: Mask | None = None
    """`(row, column)`: false for the cells outside the field stop or the mask."""
    assessment: Assessment = field(default_factory=Assessment)
    """The tests and corrections that precede the decoder."""

    @property
    def is_calibrated(self) -> bool:
        return self.noise_std is not None


def describe_drift(motion: Motion | None, unit: str) -> tuple[str, ...]:
    """Return the sentence for `Assessment.corrections`, or none if the motion rounds to 0.00."""
    if motion is None:
        return ()
    rows, columns, rotation_deg = (round(value, 2) + 0.0 for value in (*motion.shift_cells, motion.turn_deg))
    if not (rows or columns or rotation_deg):
        return ()
    return (f"Corrected a drift of ({rows:.2f}, {columns:.2f}) {unit} and {rotation_deg:.2f} degrees.",)
