"""Running a `Call`, and turning its result into what the window can hold without importing our mathematics."""

from annotationlib import Format
from dataclasses import fields, is_dataclass
from functools import singledispatch
from importlib import import_module
from inspect import signature
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import labapp
from calibration.colour import true_colour
from labapp.formats.calibration import Calibration
from labapp.formats.cubes import Cube
from labapp.formats.readings import spoken_region
from labapp.formats.run import Run
from labapp.gui.backstage.serving import Task
from labapp.gui.calls import Call
from labapp.reports.overview import overview
from labapp.workflows.batch import Batch
from labapp.workflows.collect import Collected
from labapp.workflows.compare import Comparison
from labapp.workflows.design import Design
from labapp.workflows.reconstruct import Reconstruction


def perform(task: Task, call: Call, **given: Any) -> Any:
    function = getattr(labapp, call.function)
    offered = {
        "progress": task.progress,
        "cancel": task.cancel,
        "steering": task.steered,
        "show": lambda item: task.stream(plain(item)),
    }
    # Evaluating the annotations would raise NameError for types that are imported only under TYPE_CHECKING.
    parameters = signature(function, annotation_format=Format.FORWARDREF).parameters
    callbacks = {name: value for name, value in offered.items() if name in parameters}
    return plain(function(**call.arguments | callbacks | given))


def warm_up(task: Task, modules: tuple[str, ...] = ()) -> None:
    for name in modules:
        import_module(name)


@singledispatch
def plain(value: Any) -> Any:
    if is_dataclass(value):
        return SimpleNamespace(**{each.name: plain(getattr(value, each.name)) for each in fields(value)})
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return str(value) if isinstance(value, Path) else value


@plain.register
def _(calibration: Calibration) -> Any:
    return plain(overview(calibration))


@plain.register
def _(run: Run) -> Any:
    return SimpleNamespace(path=str(run.path), **run.describe())


@plain.register
def _(cube: Cube) -> Any:
    peak = float(np.quantile(np.nan_to_num(cube.data), 0.998))
    attributes = vars(cube) | {"assessment": cube.assessment.describe() if cube.assessment else {}}
    return SimpleNamespace(colour=true_colour(cube.data, cube.wavelengths_nm), peak=peak, **attributes)


@plain.register
def _(result: Reconstruction) -> Any:
    facts = {name: getattr(result, name) for name in ("decoder", "seconds", "residual", "doubt", "note")}
    facts["spectral_resolution_nm"] = result.assessment.spectral_resolution_nm
    return SimpleNamespace(colour=true_colour(result.cube.data, result.cube.wavelengths_nm), **facts)


@plain.register
def _(result: Comparison) -> Any:
    regions = {
        spoken_region(each.reading.rows, each.reading.columns): (each.measured, list(each.angles_rad.values()))
        for each in result.regions
    }
    return SimpleNamespace(regions=regions, bands_nm=result.bands_nm, notes=result.notes)


@plain.register
def _(batch: Batch) -> Any:
    doubtful = [each.name for each in batch.outcomes if each.receipt and each.receipt.doubt]
    return SimpleNamespace(made=batch.names("made"), errors=batch.errors, doubtful=doubtful)


@plain.register
def _(result: Design) -> Any:
    return SimpleNamespace(folder=str(result.folder), scores=result.scores, report=str(result.report))


@plain.register
def _(result: Collected) -> Any:
    return SimpleNamespace(folder=str(result.folder), scenes=len(result.collection.scenes), notes=result.notes)
