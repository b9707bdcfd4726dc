"""The pages of a TIFF as stacks. tifffile's series resolve ImageJ, OME and Micro-Manager layouts, across files too."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import TiffPageSeries

from labapp.errors import LabappError
from labapp.formats.variables import UNNAMED

_ACQUISITION_KINDS = ("ome", "mmstack", "ndtiff")
"""Their metadata lists the planned planes, which may be spread over files or never have been acquired."""


def get_image_series(tiff: tifffile.TiffFile) -> list[TiffPageSeries]:
    """The file's series, without thumbnails."""
    return [series for series in tiff.series if not series.keyframe.is_reduced] or list(tiff.series)


def get_member_names(tiff: tifffile.TiffFile) -> set[str]:
    """The names of the files of the OME or Micro-Manager set that `tiff` belongs to; empty for any other TIFF."""
    acquisitions = [series for series in tiff.series if series.kind in _ACQUISITION_KINDS]
    return {page.parent.filename for series in acquisitions for page in series if page is not None}


def select_pages(all_series: Sequence[TiffPageSeries], path: Path) -> dict[str, NDArray[np.intp]] | None:
    """The stacks that the file offers, by variable name, as indices into the result of `read_pages`.

    Returns None if the file is one complete series that is read in its own shape.
    """
    first = all_series[0]
    if any((series.keyframe.shape, series.dtype) != (first.keyframe.shape, first.dtype) for series in all_series):
        raise LabappError(f"The pages of {path} differ in size or depth. Save only those that belong together.")
    page_counts = [_count_acquired_pages(series, path) for series in all_series]
    axis_lengths = _get_stack_axes(first)
    if len(all_series) == 1 and len(axis_lengths) < 2 and page_counts[0] == _count_planned_pages(first):
        return None
    if len(all_series) > 1:
        # OME stores each stage position as a series. In other files, each appended block of pages is one.
        has_positions = first.kind == "ome" and axis_lengths and len({series.shape for series in all_series}) == 1
        axis_lengths = {"series": len(all_series)} | axis_lengths if has_positions else {}
    indices = np.arange(sum(page_counts))
    if first.kind == "generic":  # Pages are grouped by their encoding, which may alternate.
        indices = np.argsort([page.index for series in all_series for page in series if page is not None])
    if len(axis_lengths) < 2:
        return {UNNAMED: indices}
    axis = "channel" if "channel" in axis_lengths else min(axis_lengths, key=axis_lengths.__getitem__)
    planned_indices = [index * _count_planned_pages(first) + np.arange(n) for index, n in enumerate(page_counts)]
    all_coordinates = np.unravel_index(np.concatenate(planned_indices), tuple(axis_lengths.values()))
    coordinates = all_coordinates[list(axis_lengths).index(axis)]
    subsets = {f"{axis}={value + 1}": indices[coordinates == value] for value in np.unique(coordinates)}
    return subsets | {"pages": indices}


def read_pages(tiff: tifffile.TiffFile, path: Path) -> NDArray[Any]:
    """Read every acquired page, series after series, into one array with the pages along its first axis."""
    blocks = []
    for series in get_image_series(tiff):
        page_count = _count_acquired_pages(series, path)
        key = None if page_count == _count_planned_pages(series) else slice(page_count)
        blocks.append(tiff.asarray(key, series=series).reshape(page_count, *series.keyframe.shape))
    return np.concatenate(blocks)


def _get_stack_axes(series: TiffPageSeries) -> dict[str, int]:
    """The lengths of the axes in front of a page's own, by name. Empty for an array whose axes have no names."""
    if "Q" in series.axes:
        return {}
    axes = zip(series.axes, series.shape, strict=True)
    return {tifffile.TIFF.AXES_NAMES.get(code, code): n for code, n in axes if code not in "YXS" and n > 1}


def _count_planned_pages(series: TiffPageSeries) -> int:
    return math.prod(series.shape) // math.prod(series.keyframe.shape)


def _count_acquired_pages(series: TiffPageSeries, path: Path) -> int:
    """An acquisition that was stopped lacks its last planes. Any other gap would shift the frames after it."""
    if series.kind not in _ACQUISITION_KINDS:
        return _count_planned_pages(series)
    pages = [page for page in series if page is not None]
    if not all(page.offset for page in pages):
        raise EOFError("Micro-Manager's index lists a page past the end of the file")
    if any(page is None for page in series[: len(pages)]):
        raise LabappError(
            f"{path} has {len(pages)} of the {len(series)} planes that its metadata lists, with gaps between them. "
            "Copy all files of the acquisition into one directory, or save the acquired planes as a new stack."
        )
    return len(pages)
