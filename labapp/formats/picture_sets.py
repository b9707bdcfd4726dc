"""Sets of grey pictures: MNIST's IDX files, arrays with `images` and `labels`, and single photographs."""

import re
from pathlib import Path

import numpy as np
from natsort import natsorted, ns
from numpy.typing import NDArray
from PIL import Image, ImageOps

from calibration.patterns import chunked
from labapp.errors import LabappError
from labapp.formats.arrays import CUBE_SUFFIXES, files_in, format_suffix, list_variables, read_array, split_source
from labapp.formats.cubes import as_cube
from labapp.formats.output import PathLike
from labapp.formats.variables import spoken_shape

MAX_CLASSES = 1000
PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp")
_IDX_IMAGES = re.compile(r"images([-._]idx)3([-._]ubyte)(\.gz)?$", re.IGNORECASE)
_IDX_LABELS = re.compile(r"labels([-._]idx)1([-._]ubyte)(\.gz)?$", re.IGNORECASE)
_MOST_PHOTO_SIDE = 1024


def find_stack(source: PathLike, is_for_training: bool) -> Path | None:
    """The file of `source` that holds a stack of images, if it has one. In a folder, IDX files come first."""
    path = split_source(source)[0]
    if path.is_file() and _IDX_LABELS.search(path.name):
        raise LabappError(f"{path} holds the labels. Give the images' file, or the folder with both.")
    files = files_in(path) if path.is_dir() else [path]
    found = [each for each in files if _IDX_IMAGES.search(each.name)] or [each for each in files if _has_images(each)]
    wanted = ("train",) if is_for_training else ("t10k", "test")
    found = [each for each in found if any(word in each.name.lower() for word in wanted)] or found
    if len({_IDX_IMAGES.sub("", each.name).lower() for each in found}) > 1:
        raise LabappError(f"{path} holds several sets: {', '.join(each.name for each in found)}. Give one's file.")
    return found[0] if found else None


def read_images(path: Path) -> NDArray[np.float16]:
    """`(picture, row, column)` with a peak of 1. Square pictures may be flattened, and colour becomes grey."""
    images = read_array(path if _IDX_IMAGES.search(path.name) else f"{path}:{_named(path, 'images')}").as_saved
    if images.ndim == 2 and (side := round(images.shape[1] ** 0.5)) ** 2 == images.shape[1]:
        images = images.reshape(-1, side, side)
    elif images.ndim == 4 and (axes := [axis for axis in (3, 1) if images.shape[axis] in (1, 3)]):
        images = images.mean(axis=axes[0], dtype=np.float32)
    if images.ndim != 3:
        raise LabappError(f"The images of {path} are {spoken_shape(images.shape)}. Save (picture, row, column).")
    lowest, peak = float(images.min()), float(images.max())
    if not (np.isfinite(peak) and peak > 0 and lowest >= -0.05 * peak):
        raise LabappError(f"The images of {path} run from {lowest:g} to {peak:g}. Save light, with 0 for black.")
    scaled = np.empty(images.shape, np.float16)
    for part in chunked(len(images), images[0].size):
        scaled[part] = np.maximum(images[part] / np.float32(peak), 0)
    return scaled


def read_image_labels(path: Path, count: int) -> NDArray[np.int64]:
    """Of the `count` images in `path`."""
    source: PathLike | None
    if _IDX_IMAGES.search(path.name):
        stem = _IDX_IMAGES.sub("", path.name).lower()
        beside = (each for each in files_in(path.parent) if _IDX_LABELS.search(each.name))
        source = next((each for each in beside if _IDX_LABELS.sub("", each.name).lower() == stem), None)
        remedy = f"Put {stem}labels-idx1-ubyte beside it."
    else:
        source, remedy = (name := _named(path, "labels")) and f"{path}:{name}", "Save them in it as 'labels'."
    if not source:
        raise LabappError(f"{path} has no labels. {remedy}")
    labels = read_array(source, axes=0).as_saved
    if labels.ndim == 2 and labels.size > len(labels) == count and (labels.sum(axis=1) == labels.max(axis=1)).all():
        labels = labels.argmax(axis=1)  # One-hot.
    if labels.size != count:
        raise LabappError(f"{path} has {count} images and {labels.size} labels. Save one label for each image.")
    if not np.isin(labels, np.arange(MAX_CLASSES)).all():
        raise LabappError(f"The labels of {path} must be whole numbers from 0 to {MAX_CLASSES - 1}. Number them so.")
    return labels.ravel().astype(np.int64)


def grey_sources(source: PathLike) -> list[PathLike]:
    """The pictures and cubes in a folder and the folders within it, or the one that `source` is."""
    path = split_source(source)[0]
    if not path.is_dir():
        return [source]
    kinds = (*PHOTO_SUFFIXES, *CUBE_SUFFIXES)
    inside = (each for each in path.rglob("[!.]*") if each.suffix.lower() in kinds and each.is_file())
    if not (found := natsorted(inside, alg=ns.PATH | ns.IGNORECASE)):
        raise LabappError(f"{path} holds no pictures, cubes or IDX files. Give the folder that has them.")
    return list(found)


def read_grey(source: PathLike) -> NDArray[np.float32]:
    """`(1, row, column)`: the mean over a picture's colours or a cube's bands."""
    if Path(source).suffix.lower() in (".jpg", ".jpeg"):
        try:
            with Image.open(source, formats=["JPEG"]) as photo:
                photo.thumbnail((_MOST_PHOTO_SIDE, _MOST_PHOTO_SIDE))
                return np.asarray(ImageOps.exif_transpose(photo).convert("F"))[None] / 255
        except (OSError, Image.DecompressionBombError) as error:
            raise LabappError(f"{source} is cut short, too large, or no JPEG. Move it away, or mend it.") from error
    stored = read_array(source, ["cube"], axes=3)
    if stored.colour and stored.as_saved.ndim == 3:
        colours = stored.as_saved[..., : 1 if stored.as_saved.shape[-1] == 2 else 3]
        return colours.mean(axis=-1, dtype=np.float32)[None] / np.float32(stored.full_scale)
    return as_cube(stored).data.mean(axis=0, keepdims=True)


def _has_images(path: Path) -> bool:
    return format_suffix(path) in (".npz", ".mat") and _named(path, "images") is not None


def _named(path: Path, name: str) -> str | None:
    return next((each for each in list_variables(path) if each.lower() == name), None)
