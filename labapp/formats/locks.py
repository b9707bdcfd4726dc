"""Keeping a second program on this computer off an output or an instrument.

The locks are the operating system's, so they end with the program that holds them, however it ends.
"""

import hashlib
import os
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from labapp.errors import LabappError
from labapp.formats.output import PathLike


def claim(name: str, refusal: str) -> ExitStack:
    """Hold `name` from now until the result is closed, or raise `refusal` if it is held already."""
    from filelock import FileLock, Timeout

    held, digest = ExitStack(), hashlib.sha256(os.fsencode(name)).hexdigest()[:24]
    try:
        path = Path(os.environ.get("LABAPP_LOCKS") or tempfile.gettempdir(), f"labapp-{digest}.lock")
        held.enter_context(FileLock(path, timeout=0, mode=0o666, thread_local=False))
    except Timeout:
        raise LabappError(refusal) from None
    except OSError:
        return held  # A temporary folder that cannot be written is no reason to stop the lab's work.
    held.callback(_remove, path)
    return held


def claim_output(path: PathLike) -> ExitStack:
    """Of a file or a folder, which need not exist yet."""
    refusal = f"{path} is in use by other work of labapp. Wait until that has ended, or choose another name."
    return claim(os.path.normcase(os.path.realpath(path)), refusal)


def _remove(path: Path) -> None:
    with suppress(OSError):  # Windows refuses while it is held, and filelock removes it there.
        path.unlink()
