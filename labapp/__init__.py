"""Capture, calibrate and reconstruct on a coded-aperture bench. The public names are listed in `__init__.pyi`."""

import os
from types import FunctionType

import lazy_loader

# Where Linux offers large pages, torch then asks for them, as numpy does. Large cubes take a quarter less time.
if os.path.isdir("/sys/kernel/mm/transparent_hugepage"):  # noqa: PTH112 (pathlib is slow to import)
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

# Names load on first use, so that the command line starts fast and capturing never imports torch.
_load_attribute, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    value = _load_attribute(name)
    if isinstance(value, FunctionType):
        from labapp.api import wrap_public_function

        value = wrap_public_function(value)
        value.__module__ = __name__  # pickle finds a function by its module and name.
    globals()[name] = value
    return value
