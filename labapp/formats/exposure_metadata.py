"""The exposure time that a frames file states in its own metadata."""

import math
import os
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import h5py
import numpy as np
import tifffile
from PIL import ExifTags

from labapp.errors import LabappError
from labapp.formats.arrays import (
    TIFF_SUFFIXES,
    Source,
    format_suffix,
    holds_text,
    list_stack_files,
    list_variables,
    split_directory_choice,
    split_source,
)
from labapp.formats.hdf5 import HDF5_SUFFIXES, open_hdf5
from labapp.formats.tiff import open_tiff
from labapp.formats.variables import explained

_VARIABLE_NAME = "exposure_ms"
_OME_MS_PER_UNIT = {"h": 3.6e6, "min": 6e4, "s": 1e3, "ds": 100.0, "cs": 10.0, "ms": 1.0, "\u00b5s": 1e-3, "ns": 1e-6}
# Matches `"Exposure-ms": 10`, `Exposure (ms) = 10` and `exposure_ms=10`. A key without a unit is not trusted.
_IMAGEJ_EXPOSURE = re.compile(r'(?i)\bexposure(?:[ _]?time)?[-_ (\[]+ms[)\]"]*\s*[:=]\s*"?(\d+(?:[.,]\d+)?(?:e-?\d+)?)')
_RELATIVE_TOLERANCE = 1e-3


def read_exposure_ms(source: Source) -> float | None:
    """Read the exposure time from the metadata of a frames file, or of every file in a directory of frames.

    Parameters
    ----------
    source
        As for `read_frames`. A TIFF states its exposure in Micro-Manager, OME, ImageJ or EXIF metadata, and any other
        file in a variable or HDF5 attribute named `exposure_ms`.

    Returns
    -------
    float or None
        Milliseconds, or None if `source` is an array or states no exposure.

    Raises
    ------
    LabappError
        If the frames state different exposures.
    """
    if not isinstance(source, str | os.PathLike):
        return None
    path, choice, _ = split_source(source)
    paths = [path]
    if path.is_dir():
        pattern, choice = split_directory_choice(choice)
        paths = list_stack_files(path, pattern)
    exposures_ms = [value for file in paths for value in _read_exposures_ms(file, choice) if 0 < value < math.inf]
    if not exposures_ms:
        return None
    if not math.isclose(min(exposures_ms), max(exposures_ms), rel_tol=_RELATIVE_TOLERANCE):
        raise LabappError(
            f"The frames of {source} state different exposures, from {min(exposures_ms):g} to {max(exposures_ms):g} "
            "ms. Acquire all frames at one exposure."
        )
    return exposures_ms[0]


def _read_exposures_ms(path: Path, choice: str | None) -> list[float]:
    if holds_text(path):
        return []
    suffix = format_suffix(path)
    with explained(str(path)):
        exposures_ms = _read_variable_exposures_ms(path, choice)
        if suffix in TIFF_SUFFIXES:
            return exposures_ms or _read_tiff_exposures_ms(path, choice)
        if suffix in HDF5_SUFFIXES:
            return exposures_ms or _read_attribute_exposures_ms(path, choice)
        return exposures_ms


def _is_in_scope(group: str, choice: str | None) -> bool:
    """Whether metadata of the HDF5 `group` applies to the dataset `choice`."""
    return not group or choice is None or f"{choice}/".startswith(f"{group}/")


def _read_variable_exposures_ms(path: Path, choice: str | None) -> list[float]:
    exposures_ms = []
    for name, variable in list_variables(path).items():
        group, _, base_name = name.rpartition("/")
        if base_name.lower() == _VARIABLE_NAME and variable.long_axes <= 1 and _is_in_scope(group, choice):
            exposures_ms += _convert_to_floats(variable.load(), path)
    return exposures_ms


def _read_attribute_exposures_ms(path: Path, choice: str | None) -> list[float]:
    exposures_ms = []

    def collect_attribute(name: str, node: h5py.HLObject) -> None:
        if _VARIABLE_NAME in node.attrs and _is_in_scope(name, choice):
            exposures_ms.extend(_convert_to_floats(node.attrs[_VARIABLE_NAME], path))

    with open_hdf5(path) as file:
        collect_attribute("", file)
        file.visititems(collect_attribute)
    return exposures_ms


def _convert_to_floats(values: Any, path: Path) -> list[float]:
    try:
        return np.asarray(values, np.float64).ravel().tolist()
    except (TypeError, ValueError) as error:
        raise LabappError(f"In {path}, {_VARIABLE_NAME} is not a number. Save it as one, in milliseconds.") from error


def _read_tiff_exposures_ms(path: Path, choice: str | None) -> list[float]:
    """From the first kind of metadata that states any, the most specific first."""
    channel = re.fullmatch(r"channel=(\d+)", choice or "")

    def is_selected(channel_index: str | int | None) -> bool:
        return channel is None or channel_index is None or int(channel_index) + 1 == int(channel[1])

    with open_tiff(path) as tiff:
        tags = [page.aspage().tags for page in tiff.pages]
        micro_manager = [page_tags.valueof("MicroManagerMetadata") or {} for page_tags in tags]
        planes = _parse_ome_planes(tiff.ome_metadata or "")
        imagej_info = str((tiff.imagej_metadata or {}).get("Info", ""))
        return (
            [
                float(metadata["Exposure-ms"])
                for metadata in micro_manager
                if "Exposure-ms" in metadata and is_selected(metadata.get("ChannelIndex"))
            ]
            or [
                float(plane.attrib["ExposureTime"]) * _OME_MS_PER_UNIT[plane.get("ExposureTimeUnit", "s")]
                for plane in planes
                if "ExposureTime" in plane.attrib and is_selected(plane.get("TheC"))
            ]
            or [float(text.replace(",", ".")) for text in _IMAGEJ_EXPOSURE.findall(imagej_info)]
            or [_get_exif_exposure_ms(page_tags) for page_tags in tags]
        )


def _parse_ome_planes(xml: str) -> list[ElementTree.Element]:
    try:
        return ElementTree.fromstring(xml).findall(".//{*}Plane")
    except ElementTree.ParseError:  # tifffile reads the pages of such a file as those of a plain TIFF.
        return []


def _get_exif_exposure_ms(tags: tifffile.TiffTags) -> float:
    """NaN if the page has no ExposureTime, which is a rational or a float in seconds."""
    seconds = tags.valueof(ExifTags.Base.ExposureTime) or (tags.valueof("ExifTag") or {}).get("ExposureTime", math.nan)
    numerator, denominator = seconds if isinstance(seconds, tuple) else (seconds, 1)
    return 1e3 * numerator / denominator if denominator else math.nan
