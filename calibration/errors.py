"""Failures that a user can mend. Every message names the cause and the remedy."""


class DataError(ValueError):
    """The arrays do not fit the job: wrong shapes, no signal, or past a limit."""


class PoorFitError(DataError):
    """The calibration frames do not give a model that can be trusted."""
