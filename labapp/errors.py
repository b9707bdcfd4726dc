"""Failures that a user can mend."""

from collections.abc import Iterable
from functools import cache
from typing import Any


class LabappError(Exception):
    """Any error of ours that a function or object of `labapp` raises. Its message names the cause and the remedy."""


class AmbiguousError(LabappError):
    """A file can be read in several ways. Each of `choices` is a whole source that chooses one."""

    def __init__(self, message: str, choices: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.choices = list(choices)


class QualityError(LabappError):
    """A reconstruction failed the quality gate. `force=True` returns and writes it, marked as doubtful."""


def convert_to_labapp_error(error: Exception) -> None:
    """Make an error of `calibration` or `drivers` a `LabappError` too. Any other error is left as it is.

    Those packages import nothing of ours, so their classes cannot inherit from `LabappError`. The instance gets a
    subclass of both, and keeps its message, attributes, notes and traceback.
    """
    if isinstance(error, LabappError):
        return
    # Imported here, because the command line starts without numpy.
    from calibration.errors import DataError
    from drivers.errors import CancelledError, InstrumentError

    if isinstance(error, DataError | InstrumentError | CancelledError):
        error.__class__ = _derive_error_class(type(error))  # type: ignore[arg-type]


@cache
def _derive_error_class(original: type[Exception]) -> Any:
    def reduce(error: Exception) -> tuple[Any, ...]:
        return _unpickle_error, (original, error.args), vars(error)

    namespace = {"__module__": original.__module__, "__doc__": original.__doc__, "__reduce__": reduce}
    return type(original.__name__, (original, LabappError), namespace)


def _unpickle_error(original: Any, args: tuple[Any, ...]) -> Exception:
    derived = _derive_error_class(original)
    return derived.__new__(derived, *args)
