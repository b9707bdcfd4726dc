"""PNG and BMP pictures at their full depth."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

from labapp.errors import LabappError
from labapp.formats.output import PathLike, check_suffix, written_aside
from labapp.formats.variables import UNNAMED, Variable, Variables


def write_png(rgb: NDArray[np.uint8], path: PathLike, overwrite: bool = False) -> None:
    """Write bytes of shape `(row, column, 3)`, or `(row, column)` for grey."""
    check_suffix(path, [".png"], "a picture")
    with written_aside(path, overwrite) as temporary:
        Image.fromarray(rgb).save(temporary)


def list_picture(path: Path) -> Variables:
    with _opened_picture(path) as image:
        if getattr(image, "is_animated", False):
            raise LabappError(f"{path} is an animation. Save its pictures in a folder, or as a TIFF stack.")
        mode = {"1": "L", "P": "RGBA"}.get(image.mode, image.mode)
        channels = Image.getmodebands(mode)
        shape = (image.height, image.width, channels)[: 2 + (channels > 1)]
        deep = ";16B" in str(image.tile[0].args)

    def load() -> NDArray[Any]:
        with _opened_picture(path) as image:
            image.verify()  # Loading skips PNG's checksums.
        with _opened_picture(path) as image:
            pixels = np.array(image if mode == image.mode else image.convert(mode))
        if deep and channels > 1:
            import imagecodecs  # Pillow keeps only the upper byte of 16-bit colour.

            return imagecodecs.png_decode(path.read_bytes())
        return pixels

    return {UNNAMED: Variable(shape, np.dtype(np.uint16 if deep else np.uint8), load, colour=channels > 1)}


@contextmanager
def _opened_picture(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(path, formats=["PNG", "BMP"])
    except Image.DecompressionBombError as error:
        raise LabappError(f"{path} is past the limit of 178 million pixels. Crop it.") from error
    with image:
        yield image
