"""A folder of pictures with their depth maps and labels."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import distance_transform_edt

from calibration.training.rooms import UNLABELLED, Room
from labapp.errors import LabappError
from labapp.formats.arrays import read_array, split_source
from labapp.formats.output import PathLike
from labapp.formats.picture_sets import MAX_CLASSES
from labapp.formats.room_files import find_rooms
from labapp.formats.variables import check_size, explained, spoken_shape

MAX_PIXELS = 1 << 30
_INDOORS_M = (0.3, 12)
_USUAL_UNITS_M = (1, 0.001)
_VOID = 255
_MOST_CLASSES_BESIDE_VOID = 200


def read_room_folder(
    source: PathLike, is_for_training: bool, depth_unit_m: float | None = None, unlabelled: int | None = None
) -> tuple[dict[str, Room], int]:
    """By the picture's name; and the label that stood for none. Holes in a depth map take the nearest depth."""
    folder, found, pixels = split_source(source)[0], find_rooms(source, is_for_training), 0
    rooms: dict[str, Room] = {}
    for picture, depth_map, label_map in found:
        image = _read_rgb(picture)
        if (pixels := pixels + image[..., 0].size) * len(found) / (len(rooms) + 1) > MAX_PIXELS:
            raise LabappError(f"{folder} is past the limit of {MAX_PIXELS:,} pixels. Use fewer or smaller pictures.")
        depths, labels = read_array(depth_map).values.squeeze(), _read_labels(label_map).squeeze()
        for path, values in ((depth_map, depths), (label_map, labels)):
            if values.shape != image.shape[:2]:
                raise LabappError(
                    f"{path} is {spoken_shape(values.shape)}, and its picture {spoken_shape(image.shape[:2])}. "
                    "Save one number for each pixel, and no colours."
                )
        if not np.isin(labels, np.arange(-1, MAX_CLASSES)).all():
            raise LabappError(f"The labels of {label_map} must be whole numbers below {MAX_CLASSES}. Number them so.")
        depth_m = _filled(depths, depth_map) * (depth_unit_m or _unit_m(depths, depth_map))
        rooms[picture.relative_to(folder).as_posix()] = Room(
            image, np.minimum(depth_m, 1e4).astype(np.float16), labels.astype(np.int16)
        )
    used = np.unique(np.concatenate([np.unique(room.labels) for room in rooms.values()]))
    void = _unlabelled(used) if unlabelled is None else unlabelled
    if len(np.setdiff1d(used, [void, UNLABELLED])) < 1 + is_for_training:
        raise LabappError(f"The labels in {folder} hold too few classes besides {void}. Set data.unlabelled=-1.")
    for room in rooms.values():
        room.labels[room.labels == void] = UNLABELLED
    return rooms, void


def _read_rgb(path: Path) -> NDArray[np.uint8]:
    if path.suffix.lower() in (".jpg", ".jpeg"):
        with explained(str(path)), Image.open(path, formats=["JPEG"]) as photo:
            check_size(photo.size, str(path))
            return np.asarray(photo.convert("RGB"))
    stored = read_array(path)
    values = stored.as_saved.squeeze()
    if values.ndim == 3 and len(values) == 3 < values.shape[2] - 1:
        values = np.moveaxis(values, 0, -1)
    values = np.stack([values] * 3, axis=-1) if values.ndim == 2 else values
    if values.ndim != 3 or values.shape[2] not in (3, 4) or not -np.inf < -0.2 * values.max() <= values.min():
        raise LabappError(f"{path} is no picture in colour or grey with 0 for black. Save it as PNG or JPEG.")
    # Resampling leaves real numbers a little beyond black and white.
    white = stored.full_scale if values.max() < 2 * stored.full_scale else max(255, values.max())
    return np.rint(255 * np.clip(values[..., :3] / np.float32(white), 0, 1)).astype(np.uint8)


def _read_labels(path: Path) -> NDArray[Any]:
    """A palette only says how to show the classes."""
    if path.suffix.lower() in (".png", ".bmp"):
        with explained(str(path)), Image.open(path, formats=["PNG", "BMP"]) as image:
            if image.mode == "P":
                return np.asarray(image)
    return read_array(path).values


def _unlabelled(used: NDArray[Any]) -> int:
    """NYU Depth v2 has 0 for it. Exports that count the classes from 0 move it to -1 or 255."""
    if used[0] == UNLABELLED:
        return UNLABELLED
    return _VOID if used[-1] == _VOID and used[:-1].max(initial=0) < _MOST_CLASSES_BESIDE_VOID else 0


def _filled(depths: NDArray[Any], path: Path) -> NDArray[np.float32]:
    is_hole = ~(np.isfinite(depths) & (depths > 0))
    if is_hole.all():
        raise LabappError(f"{path} holds no depth above 0. Move that scene away.")
    if is_hole.any():
        depths = depths[tuple(distance_transform_edt(is_hole, return_distances=False, return_indices=True))]
    return depths.astype(np.float32)


def _unit_m(depths: NDArray[Any], path: Path) -> float:
    """Metres or millimetres, if one of them makes a room of it."""
    usual, far = np.quantile(depths[np.isfinite(depths) & (depths > 0)].astype(np.float32), [0.5, 0.99])
    for unit_m in _USUAL_UNITS_M if depths.itemsize > 1 else ():
        if usual * unit_m > _INDOORS_M[0] and far * unit_m < _INDOORS_M[1] and (unit_m < 1 or far > 1):
            return unit_m
    raise LabappError(
        f"The depths of {path} reach {far:g}, which is no room in metres or millimetres. "
        "Say what 1 stands for, as with --set data.depth_unit_m=0.0001."
    )
