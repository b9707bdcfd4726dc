"""What passes between the window and its workers. It imports little, so that unpickling never holds the window up."""

from dataclasses import dataclass
from typing import Literal

Place = Literal["bench", "files", "compute", "training"]
"""A worker. Only the first touches instruments."""


@dataclass(frozen=True)
class Step:
    stage: str
    done: int
    total: int
    curves: dict[str, float]


@dataclass(frozen=True)
class Failure:
    kind: Literal["cancelled", "lost", "died", "refused", "fault"]
    """An instrument is "lost", and a worker has "died". A "fault" is labapp's own."""
    text: str
    details: str = ""
    choices: tuple[str, ...] = ()
    """Where a file can be read in several ways, the source that stands for each."""
