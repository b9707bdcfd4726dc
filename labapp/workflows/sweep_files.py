"""The sweeps beside a calibration: `NAME.sweep.h5`, and `NAME.sweep-2.h5` and so on for later attempts.

A new sweep always takes an unused name, so no attempt can destroy the frames of an earlier one.
"""

import glob
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from calibration.errors import PoorFitError
from labapp.errors import LabappError
from labapp.formats.output import move_outputs
from labapp.formats.run import Run, read_run


def choose_sweep_path(output: Path) -> Path:
    """Return the first unused name for a sweep of the calibration `output`."""
    return next(path for attempt in count(1) if not (path := _get_sweep_path(output, attempt)).exists())


def find_resumable_sweep(output: Path) -> Run:
    """Return the latest sweep of the calibration `output`, unless `output` was written after it."""
    sweeps = []
    for path in output.parent.glob(f"{glob.escape(output.stem)}.sweep*.h5"):
        with suppress(LabappError):
            sweeps.append(read_run(path))
    latest = max(sweeps, key=lambda sweep: sweep.header.created, default=None)
    written = datetime.fromtimestamp(output.stat().st_mtime, UTC) if output.exists() else None
    if latest is None or (written is not None and latest.header.created < written):
        raise LabappError(f"{output} has no interrupted sweep beside it. Leave out --resume.")
    return latest


def replace_first_sweep(sweep_path: Path, output: Path) -> Path:
    """Rename `sweep_path` to `NAME.sweep.h5`, and return its path. It keeps its name if that file is in use."""
    first_path = _get_sweep_path(output, 1)
    if sweep_path.name != first_path.name:
        with suppress(LabappError, OSError):
            move_outputs([sweep_path], [first_path], overwrite=True, is_result=False)
            return first_path
    return sweep_path


@contextmanager
def add_recovery_notes(sweep_path: Path) -> Iterator[None]:
    """Add to any exception where the frames are, and how to go on from them."""
    try:
        yield
    except BaseException as error:
        with suppress(LabappError):
            is_complete = read_run(sweep_path).complete
            error.add_note(f"The frames are in {sweep_path}.")
            if not is_complete:
                error.add_note("Calibrate again; 'labapp calibrate --resume' goes on from them.")
            elif not isinstance(error, PoorFitError):
                error.add_note("Give that file to 'labapp calibrate', in place of the bench file, to fit them.")
        raise


def _get_sweep_path(output: Path, attempt: int) -> Path:
    return output.with_suffix(f".sweep{f'-{attempt}' if attempt > 1 else ''}.h5")
