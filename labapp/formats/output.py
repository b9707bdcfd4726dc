"""Writing files atomically. An existing file is replaced only with `overwrite`, and an input never."""

import errno
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path

from labapp.errors import LabappError
from labapp.formats.inputs import find_input

PathLike = str | os.PathLike[str]

_PROBE_BYTES = 4096
"""A full disk still takes an empty file, and some keep a tiny one beside its name."""
_NO_ROOM = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)
_RETRY_DELAYS_S = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
"""On Windows a file cannot be replaced while it is open. Virus scanners and indexers release it within this time."""


def check_output(path: PathLike, overwrite: bool = False, size_bytes: int = 0) -> Path:
    """Refuse now, before long work starts, an output that could not or must not be written. It creates nothing."""
    path = _check_name(Path(path), overwrite)
    folder = next((parent for parent in path.parents if parent.exists()), path.parent)
    # On Windows and on network shares, permissions do not tell whether a folder can be written; only trying does.
    probe = folder / _temporary_name(path)
    try:
        probe.write_bytes(bytes(_PROBE_BYTES))
    except OSError as error:
        raise unwritable(path, error) from error
    finally:
        _discard(probe)
    if size_bytes and size_bytes > (free_bytes := shutil.disk_usage(folder).free):
        raise LabappError(
            f"{path} needs {size_bytes / 1e9:.3g} GB, and its disk has {free_bytes / 1e9:.3g} GB free. "
            "Make room, or choose another disk."
        )
    return path


def check_not_input(path: PathLike) -> None:
    """Reject `path` as an output if it is an input of the public call in progress."""
    if (found := find_input(path)) is not None:
        name = "an input" if found == Path(path) else f"the same file as the input {found}"
        raise LabappError(f"The output {path} is {name}, and an input is never replaced. Choose another output name.")


def choose_side_file(output: PathLike, suffix: str, label: str) -> Path:
    """Return `output` with `suffix`. If that file is an input, `label` is inserted: `snap.preview.png`."""
    path = Path(output).with_suffix(suffix)
    while find_input(path) is not None:
        path = path.with_suffix(f".{label}{suffix}")
    return path


def check_suffix(path: PathLike, suffixes: Sequence[str], what: str) -> str:
    """Return the suffix in lower case, if it is one that `what` can be written as."""
    suffix = Path(path).suffix.lower()
    if suffix not in suffixes:
        choices = " or ".join(filter(None, [", ".join(suffixes[:-1]), suffixes[-1]]))
        raise LabappError(f"Cannot write {what} as {path}. End the name in {choices}.")
    return suffix


@contextmanager
def written_aside(path: PathLike, overwrite: bool = False, *, is_result: bool = True) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` on success and is removed on failure."""
    with write_files_atomically([path], overwrite, is_result=is_result) as (temporary,):
        yield temporary


@contextmanager
def write_files_atomically(
    paths: Sequence[PathLike], overwrite: bool = False, *, is_result: bool = True
) -> Iterator[list[Path]]:
    """Yield a temporary path for each of `paths`, the files of one result, and pass them to `move_outputs`."""
    outputs = [_check_name(Path(path), overwrite) for path in paths]
    temporaries = [path.with_name(_temporary_name(path)) for path in outputs]
    try:
        for path in outputs:
            path.parent.mkdir(parents=True, exist_ok=True)
        yield temporaries
        for temporary in temporaries:
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())  # Or a power cut could leave an empty file in place of the old one.
        move_outputs(temporaries, outputs, overwrite, is_result=is_result)
    except OSError as error:
        own_paths = [path for each in temporaries for path in (each.absolute(), *each.absolute().parents)]
        if isinstance(error.filename, str) and Path(error.filename).absolute() not in own_paths:
            raise
        raise unwritable(outputs[-1], error) from error
    finally:
        for temporary in temporaries:
            _discard(temporary)


def move_outputs(sources: Sequence[Path], paths: Sequence[Path], overwrite: bool, *, is_result: bool = True) -> None:
    """Rename the finished files `sources` to `paths`, in order.

    If one of `paths` cannot be replaced, the error says under which other names all the files were kept. They are
    not kept if `is_result` is false, as for a run that has no frames yet.
    """
    locations = list(sources)
    for index, path in enumerate(paths):
        try:
            _check_name(path, overwrite)  # Another program may have created it meanwhile.
            _retry_while_locked(partial(locations[index].replace, path))
        except (LabappError, OSError) as error:
            if not is_result:
                raise
            cause = str(error) if isinstance(error, LabappError) else _describe_locked_file(path, error)
            kept = " and ".join(map(str, _move_to_unused_names(locations, paths)))
            raise LabappError(f"{cause} The finished result is kept as {kept}.") from error
        locations[index] = path


def remove_output(path: Path) -> None:
    """Remove an earlier output, if it exists."""
    check_not_input(path)
    try:
        _retry_while_locked(partial(path.unlink, missing_ok=True))
    except OSError as error:
        raise LabappError(_describe_locked_file(path, error)) from error


def unwritable(path: PathLike, error: OSError) -> LabappError:
    if not error.errno:  # numpy and Pillow give no number.
        return LabappError(f"Cannot write {path}: the disk took only a part. Make room on it, or choose another.")
    return LabappError(f"Cannot write {path}: {reason(error)}. {remedy(error)}")


def remedy(error: OSError) -> str:
    if error.errno in _NO_ROOM:
        return "Make room on the disk, or choose another."
    return "Check the folder and its permissions, and that no other program has the file open."


def damaged(path: PathLike, why: str = "") -> LabappError:
    return LabappError(f"{path} is damaged{why and ': '}{why}. Copy it again from where it was made.")


def check_version(path: PathLike, found: int, newest: int) -> None:
    if found > newest:
        raise LabappError(
            f"{path} has format version {found}, and this labapp reads up to version {newest}. Update labapp."
        )


def reason(error: OSError) -> str:
    """The system's own words, without the paths and internals that libraries wrap around them."""
    return os.strerror(error.errno) if error.errno else str(error)


def _describe_locked_file(path: Path, error: OSError) -> str:
    return f"Cannot replace {path}: {reason(error)}. Close the program that has it open, or check its permissions."


def _retry_while_locked(operation: Callable[[], object]) -> None:
    for delay_s in _RETRY_DELAYS_S:
        try:
            operation()
            return
        except OSError as error:
            if not isinstance(error, PermissionError) and error.errno != errno.EBUSY:
                raise
        time.sleep(delay_s)
    operation()


def _move_to_unused_names(sources: Sequence[Path], paths: Sequence[Path]) -> list[Path]:
    """All get the same number, so that the halves of an ENVI cube still belong together."""
    candidates = ([path.with_stem(f"{path.stem}-{number}") for path in paths] for number in count(2))
    unused_paths = next(each for each in candidates if not any(map(os.path.lexists, each)))
    return [source.rename(path) for source, path in zip(sources, unused_paths, strict=True)]


def _check_name(path: Path, overwrite: bool) -> Path:
    check_not_input(path)
    try:
        is_folder, is_taken = path.is_dir(), path.exists()
    except OSError as error:
        raise unwritable(path, error) from error
    if is_folder:
        raise LabappError(f"{path} is a folder. Give the name of a file.")
    if is_taken and not overwrite:
        raise LabappError(f"{path} already exists. Choose another name, or pass --overwrite to replace it.")
    return path


def _discard(temporary: Path) -> None:
    with suppress(OSError):  # A read-only disk refuses even to look for it, which must not hide the first error.
        temporary.unlink()


def _temporary_name(path: Path) -> str:
    # In lower case, since numpy appends its own suffix to a name that ends in any other.
    return f".partial-{secrets.token_hex(4)}{path.suffix.lower()}"
