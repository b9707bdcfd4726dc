"""The data that a task is trained or scored on."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from natsort import natsorted, ns
from numpy.typing import NDArray

from labapp.errors import LabappError
from labapp.formats.arrays import CUBE_SUFFIXES, files_in, split_source
from labapp.formats.collection import REFERENCE, is_collection, read_collection, scene_folder
from labapp.formats.cubes import read_cube
from labapp.formats.output import PathLike
from labapp.formats.picture_sets import find_stack, grey_sources, read_grey, read_image_labels, read_images

MAX_VALUES = 1 << 31
"""Of all the scenes together."""


@dataclass(frozen=True)
class Dataset:
    examples: Any
    digests: dict[str, str]
    """Of each file's values, by its name, to tell later whether a decoder has seen it."""
    told: dict[str, Any] = field(default_factory=dict)
    """Changes to the recipe that say what the reader made of the files, so that other files are read alike."""


def digest(*arrays: NDArray[Any]) -> str:
    hashed = hashlib.sha256()
    for values in arrays:
        hashed.update(np.ascontiguousarray(values).data)
    return hashed.hexdigest()[:16]


def read_scenes(source: PathLike, is_for_training: bool = True) -> Dataset:
    """One cube, a folder of cubes or of folders of bands, or a collection. The examples are a list of `Scene`."""

    def spectral(file: PathLike) -> tuple[NDArray[Any], NDArray[Any] | None]:
        if len((cube := read_cube(file)).data) < 2:
            raise LabappError(f"{file} has one band, so it is no spectral scene to learn from. Move it away.")
        return cube.data, cube.wavelengths_nm

    return _scenes(source, _cube_sources(source), spectral)


def _scenes(
    source: PathLike, files: list[PathLike], read: Callable[[PathLike], tuple[NDArray[Any], NDArray[Any] | None]]
) -> Dataset:
    from calibration.training.scenes import Scene

    scenes, digests, values = [], {}, 0
    for file in files:
        cube, wavelengths_nm = read(file)
        if (values := values + cube.size) > MAX_VALUES:
            raise LabappError(f"{source} is past the limit of {MAX_VALUES:,} values. Use fewer or smaller scenes.")
        if not (np.isfinite(cube).all() and cube.max() > 0):
            raise LabappError(f"{file} is dark or holds NaN, so there is nothing to learn. Move it away, or mend it.")
        scenes.append(Scene(cube, wavelengths_nm))
        digests[_name_in(source, file)] = digest(cube)
    return Dataset(scenes, digests)


def _name_in(source: PathLike, file: PathLike) -> str:
    """Files in different folders of `source` may share a name."""
    folder = split_source(source)[0]
    is_inside = folder.is_dir() and folder in Path(file).parents
    return Path(file).relative_to(folder).as_posix() if is_inside else Path(file).name


def _cube_sources(source: PathLike) -> list[PathLike]:
    path, choice, _ = split_source(source)
    if not path.is_dir():
        return [source]
    if is_collection(path):
        scenes = (scene_folder(path, index) / REFERENCE for index in range(len(read_collection(path).scenes)))
        if not (references := [each for each in scenes if each.is_file()]):
            raise LabappError(
                f"{path} is a collection with no reference cubes. Collect some, or give a folder of cubes."
            )
        return list(references)
    cubes = files_in(path, CUBE_SUFFIXES)
    folders = natsorted((each for each in path.glob("[!.]*") if each.is_dir()), alg=ns.PATH | ns.IGNORECASE)
    # What follows the folder's name, such as the variable to read, holds for every file in it.
    tail = str(source).removeprefix(str(path)).lstrip("/\\") if choice else ""
    found: list[PathLike] = [f"{each}{tail}" if tail else each for each in cubes]
    found += [cube for each in folders if not cubes for cube in _cube_sources(each)]
    return found or [source]


def read_labelled(source: PathLike, is_for_training: bool = True) -> Dataset:
    """IDX files or their folder, or a file with `images` and `labels`. The examples are `Pictures`."""
    if (path := find_stack(source, is_for_training)) is None:
        raise LabappError(f"{source} holds no labelled pictures. Give IDX files, or an .npz with images and labels.")
    images = read_images(path)
    labels = read_image_labels(path, len(images))
    if is_for_training and labels.min() == labels.max():
        raise LabappError(f"All pictures of {path} are of one class. Give examples of each.")
    return _stack(path, images, labels)


def read_pictures(source: PathLike, is_for_training: bool = True) -> Dataset:
    """A stack such as `read_labelled` takes, as `Pictures`; or pictures and cubes, as a list of grey `Scene`."""
    if (path := find_stack(source, is_for_training)) is not None:
        return _stack(path, read_images(path), None)
    return _scenes(source, grey_sources(source), lambda file: (read_grey(file), None))


def read_rooms(source: PathLike, is_for_training: bool = True, **options: Any) -> Dataset:
    """A folder of pictures, depth maps and labels. The examples are a list of `Room`."""
    from labapp.formats.rooms import read_room_folder

    rooms, unlabelled = read_room_folder(source, is_for_training, **options)
    digests = {name: digest(*vars(room).values()) for name, room in rooms.items()}
    return Dataset(list(rooms.values()), digests, {"data.unlabelled": unlabelled})


def _stack(path: Path, images: NDArray[np.float16], labels: NDArray[np.int64] | None) -> Dataset:
    """It goes by its whole path, by which fine-tuning finds it again."""
    from calibration.training.pictures import Pictures

    return Dataset(Pictures(images, labels), {str(path.absolute()): digest(images)})


READERS: dict[str, Callable[..., Dataset]] = {
    "image": read_pictures,
    "classes": read_labelled,
    "spectral": read_scenes,
    "segmentation": read_rooms,
}
"""By the name of the task."""
