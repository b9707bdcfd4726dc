"""What one seeded case returns."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Outcome:
    rejection: str | None = None
    """The error message, if any step rejected the case."""
    loss_db: float = 0.0
    """For an accepted faulty case: PSNR of the same seed without the fault, minus PSNR with it."""


type Case = Callable[[int, Path], Outcome]
"""Takes the seed and an empty working directory."""
