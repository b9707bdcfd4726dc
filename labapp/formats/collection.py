"""A collection: a folder with the snapshots of several scenes, and what is known to be true of each."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, NonNegativeInt, model_validator

from labapp.bench.fingerprint import Fingerprint
from labapp.errors import LabappError
from labapp.formats.arrays import files_in
from labapp.formats.cubes import Cube, read_cube
from labapp.formats.hdf5 import HDF5_SUFFIXES, RUN, format_of
from labapp.formats.json_files import JsonFile, read_json
from labapp.formats.output import PathLike
from labapp.formats.readings import RegionReading, read_readings
from labapp.formats.run import Run, read_run

INDEX = "collection.json"
SNAPSHOTS = "run.h5"
REFERENCE = "reference.npz"
READINGS = "readings.json"


@dataclass(frozen=True, eq=False)
class Example:
    run: Run
    reference: Cube | None = None
    """Reflectance in the aperture's size and orientation, at the calibration's bands."""
    readings: tuple[RegionReading, ...] = ()
    label: int | None = None


class SceneEntry(BaseModel):
    label: NonNegativeInt | None = None
    has_reference: bool = False
    readings: NonNegativeInt = 0
    retakes: NonNegativeInt = 0
    """How often the scene moved, and was taken again."""
    calibration: str | None = None


class Collection(JsonFile):
    """The folder's index. A scene is listed once all its files are whole."""

    format: str = "labapp-collection"
    format_version: int = 1
    fingerprint: Fingerprint
    simulated: bool
    scenes: tuple[SceneEntry, ...] = ()
    request: tuple[NonNegativeInt | None, ...] = ()
    """The scenes that were last asked for, each as its label."""
    left: NonNegativeInt = 0
    """How many of those are still to be taken."""

    @model_validator(mode="after")
    def _left_were_asked_for(self) -> Self:
        if self.left > len(self.request):
            raise ValueError("more scenes are left than were asked for")
        return self

    def describe(self) -> dict[str, Any]:
        return {
            "kind": "collection",
            "system": self.fingerprint.system,
            "simulated": self.simulated,
            "aperture_size": list(self.fingerprint.size),
            "scenes": len(self.scenes),
            "scenes_left": self.left,
            "references": sum(scene.has_reference for scene in self.scenes),
            "readings": sum(scene.readings for scene in self.scenes),
            "labels": [scene.label for scene in self.scenes if scene.label is not None],
            "retakes": sum(scene.retakes for scene in self.scenes),
            "calibrations": sorted({scene.calibration for scene in self.scenes if scene.calibration}),
        }


def is_collection(folder: PathLike) -> bool:
    return (Path(folder) / INDEX).is_file()


def read_collection(folder: PathLike) -> Collection:
    return read_json(Path(folder) / INDEX, Collection)


def scene_folder(folder: PathLike, index: int) -> Path:
    return Path(folder) / f"scene-{index + 1:03}"


def read_examples(sources: PathLike | Run | Iterable[PathLike | Run]) -> list[Example]:
    """Each source is a run, a collection, one scene's folder in it, or a plain folder of runs.

    A run that is reached twice counts once, with the most that is known of it, so that it cannot be both trained on
    and kept aside.
    """
    examples: dict[Path, Example] = {}
    for source in [sources] if isinstance(sources, str | os.PathLike | Run) else sources:
        for example in _examples_in(source):
            path = example.run.path.resolve()
            if path not in examples or example.reference or example.readings or example.label is not None:
                examples[path] = example
    return list(examples.values())


def _examples_in(source: PathLike | Run) -> list[Example]:
    if isinstance(source, Run):
        return [Example(source)]
    path = Path(source).absolute()
    if not path.is_dir():
        return [Example(read_run(source))]
    if is_collection(path) or (is_collection(path.parent) and path.name.startswith("scene-")):
        root = path if is_collection(path) else path.parent
        scenes = [(scene_folder(root, index), entry) for index, entry in enumerate(read_collection(root).scenes)]
        # Deleting a scene's folder is the way to drop that scene.
        examples = [_example(folder, entry) for folder, entry in scenes if path in (root, folder) and folder.is_dir()]
        if not examples:
            raise LabappError(f"{source} holds no finished scene. Run 'labapp collect' on {root} again.")
        return examples
    runs = (read_run(file) for file in files_in(path, HDF5_SUFFIXES) if format_of(file) == RUN)
    if not (examples := [Example(run) for run in runs if run.header.purpose == "capture"]):
        raise LabappError(f"{source} holds no runs. Give what 'labapp capture' or 'labapp collect' made.")
    return examples


def _example(folder: Path, entry: SceneEntry) -> Example:
    return Example(
        read_run(folder / SNAPSHOTS),
        read_cube(folder / REFERENCE) if entry.has_reference else None,
        tuple(read_readings(folder / READINGS)) if entry.readings else (),
        entry.label,
    )
