"""Named tensors with a header, as safetensors files, which hold no code."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors import SafetensorError, safe_open

from labapp.errors import LabappError
from labapp.formats.output import PathLike, check_version, damaged, reason, written_aside

if TYPE_CHECKING:
    from torch import Tensor

SUFFIX = ".safetensors"
MAX_BYTES = 8 << 30


def write_weights(
    path: PathLike, name: str, version: int, header: str, tensors: Mapping[str, Tensor], overwrite: bool
) -> None:
    from safetensors.torch import save

    # Copies, since tensors that share memory are refused and views would be scrambled.
    copies = {key: value.detach().cpu().contiguous().clone() for key, value in tensors.items()}
    with written_aside(path, overwrite) as temporary:
        temporary.write_bytes(save(copies, {"format": name, "format_version": str(version), "header": header}))


def read_header(path: PathLike, name: str, version: int) -> str:
    """Of a file of the format `name`, written as `version` or earlier. It needs no torch."""
    kind = name.replace("-", " ")
    if not Path(path).is_file():
        raise LabappError(f"{path} does not exist, or is a folder. Give a {kind}'s {SUFFIX} file.")
    if Path(path).stat().st_size > MAX_BYTES:
        raise LabappError(
            f"{path} is past the limit of {MAX_BYTES >> 30} GiB for a {kind}. Give one that labapp wrote."
        )
    try:
        with safe_open(path, "numpy") as file:
            notes = file.metadata() or {}
    except SafetensorError:
        if Path(path).suffix.lower() != SUFFIX or zipfile.is_zipfile(path):  # torch.save writes ZIP archives.
            raise LabappError(
                f"{path} is not in the safetensors format, and labapp does not load checkpoints of other software. "
                f"Give a {SUFFIX} file that 'labapp design' or 'labapp finetune' wrote."
            ) from None
        raise LabappError(f"{path} is cut short, or no {SUFFIX} file. Copy it again from where it was made.") from None
    except OSError as error:
        raise LabappError(f"Cannot open {path}: {reason(error)}. Check its permissions, or work on a copy.") from error
    is_ours = notes.get("format") == name and "header" in notes
    if not is_ours or not re.fullmatch(r"[0-9]{1,9}", notes.get("format_version", "")):
        raise LabappError(f"{path} is not a {kind}. Give one that labapp wrote.")
    check_version(path, int(notes["format_version"]), version)
    return notes["header"]


def read_tensors(path: PathLike) -> dict[str, Tensor]:
    from safetensors.torch import load

    try:
        return load(Path(path).read_bytes())  # Not mapped: on Windows a mapped file cannot be replaced.
    except (SafetensorError, KeyError) as error:
        raise damaged(path) from error
