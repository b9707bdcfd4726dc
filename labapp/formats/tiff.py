"""TIFF pictures and stacks. tifffile takes its codecs from imagecodecs."""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from labapp.errors import LabappError
from labapp.formats.tiff_series import get_image_series, get_member_names, read_pages, select_pages
from labapp.formats.variables import UNNAMED, Variable, Variables, check_size, check_whole, constant

_KIND = tifffile.PHOTOMETRIC
# An unreadable tag does not affect the pixels, and `select_pages` deals with planes that were never acquired.
_TOLERATED_ERROR = re.compile(r"TiffTag|is missing \d+ (frames|pages)|OME series contains index out of range")


def list_tiff(path: Path) -> Variables:
    with open_tiff(path) as tiff:
        all_series = get_image_series(tiff)
        selections = select_pages(all_series, path)
        series = all_series[0]
        page, dtype = series.keyframe, np.dtype(series.dtype)
        total_shape = series.shape if selections is None else (max(map(len, selections.values())), *page.shape)
        check_size(total_shape, str(path))
        if page.compression == tifffile.COMPRESSION.NONE and len(get_member_names(tiff)) <= 1:
            check_whole(math.prod(total_shape) * np.min(page.bitspersample).item() // 8, tiff.filehandle.size)
        check_whole(np.add(page.dataoffsets, page.databytecounts).max(), page.parent.filehandle.size)
        notes = dict(tiff.shaped_metadata[0]) if tiff.shaped_metadata else {}
        top = 2**page.bitspersample - 1 if dtype.kind in "bu" and isinstance(page.bitspersample, int) else None
        # ImageJ's palettes and inversions only show its numbers, and tifffile calls any booleans "zero is white".
        is_inverted = page.photometric == _KIND.MINISWHITE and not (tiff.is_imagej or tiff.is_shaped)
        palette = _palette(page) if page.photometric == _KIND.PALETTE and not tiff.is_imagej else None
        has_colours = page.photometric > _KIND.MINISBLACK or tifffile.EXTRASAMPLE.UNASSALPHA in page.extrasamples
        # tifffile itself saves any stack of three or four as the planes of a colour picture.
        is_planar = has_colours and series.axes.endswith("SYX") and not tiff.is_shaped
        colour = is_planar or (has_colours and series.axes.endswith("S")) or palette is not None
        # It stores an array of any axis order as pages; in other programs' files, pages or samples are layers.
        stack_axis = 0 if selections else {"QYX": None, "YXS": 0 if colour else 2}.get(series.axes, 0)

    def load(indices: NDArray[np.intp] | None) -> NDArray[Any]:
        with open_tiff(path) as tiff:
            values = get_image_series(tiff)[0].asarray() if indices is None else read_pages(tiff, path)[indices]
        if is_inverted and top is not None:
            values = values ^ dtype.type(top)
        if palette is not None:
            return palette[values.view(np.uint8)]
        return np.moveaxis(values, -3, -1) if is_planar else values

    def make_variable(indices: NDArray[np.intp] | None) -> Variable:
        shape = total_shape if indices is None else (len(indices), *total_shape[1:])
        if palette is not None:
            return Variable((*shape, 3), palette.dtype, partial(load, indices), stack_axis=stack_axis, colour=True)
        shape = (*shape[:-3], *shape[-2:], shape[-3]) if is_planar else shape
        scale = top if dtype.itemsize <= 2 else None
        return Variable(shape, dtype, partial(load, indices), stack_axis=stack_axis, colour=colour, full_scale=scale)

    images = {name: make_variable(indices) for name, indices in (selections or {}).items()}
    images = images or {UNNAMED: make_variable(None)}
    # Of another program's description, only what fits an array is of use.
    plain = {name: note for name, note in notes.items() if name != "shape" and _is_flat(note)}
    return {name: constant(note) for name, note in plain.items()} | images


def list_member_names(path: Path) -> set[str]:
    """The names of the files of the OME or Micro-Manager set that `path` belongs to; empty for any other TIFF."""
    with open_tiff(path) as tiff:
        return get_member_names(tiff)


def _is_flat(note: Any) -> bool:
    return all(isinstance(each, str | int | float) for each in (note if isinstance(note, list) else [note]))


def _palette(page: tifffile.TiffPage) -> NDArray[np.uint8] | None:
    """`(index, 3)`. With more than 8 bits, the indices are a camera's counts."""
    if page.colormap is None or page.bitspersample > 8:
        return None
    return (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)


@contextmanager
def open_tiff(path: Path) -> Iterator[tifffile.TiffFile]:
    """Of a stack that was cut short, tifffile only logs an error and hands over the pages that are left."""
    records: list[logging.LogRecord] = []
    keep = records.append
    tifffile.logger().addFilter(keep)  # type: ignore[arg-type]
    try:
        with tifffile.TiffFile(path) as tiff:
            yield tiff
    finally:
        tifffile.logger().removeFilter(keep)  # type: ignore[arg-type]
    for message in (record.getMessage() for record in records if record.levelno >= logging.ERROR):
        if member := re.search(r"OME series failed to read (.+?), raised", message):
            raise LabappError(
                f"{path} belongs to an OME-TIFF set whose file {member[1]} is missing or unreadable. "
                "Copy all files of the set into one directory, under their original names."
            )
        if not _TOLERATED_ERROR.search(message):
            raise ValueError(message)
