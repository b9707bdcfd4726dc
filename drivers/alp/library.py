"""Finding and loading ViALUX's library."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from drivers.errors import MissingLibraryError

_DLL_NAMES = {"4.3": "alp4395.dll", "4.2": "alpV42.dll", "4.1": "alpD41.dll"}
_LINUX_FOLDER = Path("/usr/lib/x86_64-linux-gnu")


def load_library(path: Path | None, version: str | None) -> ctypes.CDLL:
    """Load the file at `path`, or else the newest installed library of the wanted version."""
    versions = list(_DLL_NAMES) if version is None else [version]
    candidates = [path] if path else [candidate for each in versions for candidate in _usual_places(each)]
    tried = []
    for candidate in dict.fromkeys(candidates):
        try:
            return ctypes.CDLL(str(candidate))
        except OSError as error:
            tried.append(f"{candidate} ({error})" if candidate.exists() else str(candidate))
    raise MissingLibraryError(
        "The ALP library did not load. Install ViALUX's ALP high-speed API (not the basic one), or set `library` "
        f"under [dmd] to its file. Tried: {'; '.join(tried)}."
    )


def windows_places(version: str, root: Path) -> list[Path]:
    """The folder is spelt differently from one version's installer to the next."""
    width = "x64" if sys.maxsize > 2**32 else ""
    return [root / f"ALP-{version} {api}" / width / _DLL_NAMES[version] for api in ("high-speed API", "API")]


def _usual_places(version: str) -> Iterator[Path]:
    if sys.platform == "win32":
        import winreg

        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, rf"SOFTWARE\ViALUX\ALP-{version}") as key:
            yield from windows_places(version, Path(winreg.QueryValueEx(key, "Path")[0]))
        yield from windows_places(version, Path(os.environ.get("PROGRAMFILES", r"C:\Program Files"), f"ALP-{version}"))
    else:
        yield _LINUX_FOLDER / f"libalp{version.replace('.', '')}.so"
