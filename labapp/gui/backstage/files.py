"""The jobs that read the working folder for the window to show."""

from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import labapp
from labapp.bench import Fingerprint
from labapp.errors import LabappError
from labapp.formats.decoder import read_decoder_header
from labapp.formats.design_folder import DesignFolder
from labapp.formats.hdf5 import RUN, format_of
from labapp.formats.tables import read_text
from labapp.formats.toml_files import MAX_TOML_BYTES
from labapp.gui.backstage.calls import plain
from labapp.gui.backstage.serving import Task


def bench_text(task: Task, path: str) -> str:
    """Also of a file with mistakes, so that they can be mended."""
    return read_text(Path(path)) if Path(path).stat().st_size <= MAX_TOML_BYTES else ""


def calibration(task: Task, path: str, fingerprint: str, sensor: str, settings: dict[str, Any]) -> Any:
    found = labapp.read_calibration(path)
    if settings:  # A sensor that did not open cannot be compared.
        found.require_for(Fingerprint.model_validate_json(fingerprint), sensor, settings)
    return plain(found)


def recipe(task: Task, path: str, system: str) -> str:
    """The path, if a bench of this system can show what the recipe designs."""
    kind = labapp.read_recipe(path).system.kind
    if kind != system and (kind, system) != ("tmca", "cassi"):
        raise LabappError(f"{path} is for a '{kind}' system, which this bench is not. Train it with 'labapp design'.")
    return path


def decoder_of(task: Task, source: str) -> Any:
    """The decoder that belongs to these apertures, or that this file is."""
    path = Path(source)
    if path.is_dir() and not DesignFolder(path).decoder.is_file():
        return None
    return SimpleNamespace(source=source, is_classifier=read_decoder_header(source).kind == "classifier")


def catalogue(task: Task, folder: str, others: list[str], being_written: list[str]) -> list[Any]:
    """The folder's runs and the `others`, newest first, each with its notes and cubes."""
    found = [*Path(folder).rglob("[!.]*.h5"), *filter(Path.is_file, map(Path, others))]
    # Opening a run would lock out its writer.
    paths = [path for path in dict.fromkeys(found) if not any(map(path.is_relative_to, being_written))]
    cubes: dict[Path, list[str]] = {path.with_suffix(""): [] for path in paths}
    for cube in sorted(
        (each for place in {path.parent for path in paths} for each in place.glob("[!.]*.npz")), key=_age
    ):
        words = cube.stem.split("-")
        owners = (cube.parent / "-".join(words[:count]) for count in range(len(words), 0, -1))
        next((cubes[each] for each in owners if each in cubes), []).append(str(cube))
    for batch in sorted(Path(folder).with_name("cubes").glob("*/")):
        for cube in batch.rglob("[!.]*.npz"):
            cubes.get(Path(folder) / cube.relative_to(batch).with_suffix(""), []).append(str(cube))
    runs = []
    for path in sorted(paths, key=_age):
        try:
            facts = vars(_run(path, path.stat().st_mtime_ns))
        except LabappError as error:
            facts = {"path": str(path), "trouble": str(error)}
        note = labapp.read_note(path) or (labapp.read_note(path.parent) if path.parent.parent == Path(folder) else "")
        runs.append(SimpleNamespace(**{"trouble": None} | facts, note=note, cubes=cubes[path.with_suffix("")]))
    return runs


def _age(path: Path) -> float:
    return -path.stat().st_mtime


@lru_cache(20_000)
def _run(path: Path, version: int) -> Any:
    return plain(labapp.read_run(path))


def first_readings(task: Task, path: str) -> Any:
    """A CASSI's first frame, or one number for each of a single-pixel camera's apertures; and their unit."""
    run = labapp.read_run(path)
    unit = run.header.settings[run.header.sensor].get("unit", "counts")
    if run.fingerprint.system == "cassi":
        return run.raw_frames(slice(1))[0], unit
    return run.aperture_readings().reshape(run.aperture_count, -1).sum(axis=1), unit


def cube(task: Task, source: str) -> Any:
    """None if it is a run."""
    return None if format_of(source) == RUN else plain(labapp.read_cube(source))


def discard(task: Task, paths: list[str]) -> None:
    for path in paths:
        Path(path).unlink(missing_ok=True)
