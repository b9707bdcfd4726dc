"""From a recipe to the system, the task and the decoder that it names."""

from typing import TYPE_CHECKING

from calibration.design.recipe import Recipe
from labapp.bench.validation import suggestion, validated
from labapp.errors import LabappError
from labapp.formats.calibration import Calibration
from labapp.formats.datasets import READERS, Dataset
from labapp.formats.decoder import build_decoder, read_decoder
from labapp.formats.output import PathLike
from labapp.recipes import read_recipe

if TYPE_CHECKING:
    from torch import nn

    from calibration.design.rig import Rig
    from calibration.design.system import System
    from calibration.design.task import Task
    from calibration.networks.interface import Decoder


def build_system(recipe: Recipe, calibration: Calibration | None, own: type[System] | None = None) -> System:
    """With a calibration, the system's recipe has the bench's size."""
    from calibration.design.catalog import SYSTEMS

    kind = own or SYSTEMS.get(recipe.system.kind)
    if kind is None:
        raise LabappError(
            f"[system] There is no kind '{recipe.system.kind}'. {suggestion(recipe.system.kind, SYSTEMS)} "
            "For a system of your own, pass its class as `system`."
        )
    if kind.has_depth != (recipe.task == "segmentation") and own is None:
        raise LabappError("The system 'coded-depth' goes with the task 'segmentation'. Set both, or neither.")
    settings = validated(kind.Settings, recipe.system.model_extra or {}, "system")
    if calibration is None:
        return kind(recipe, settings)
    model = calibration.fit.model
    return kind.calibrated(read_recipe(recipe, {"size": model.size}), settings, model)


def read_data(recipe: Recipe, data: PathLike | None, is_for_training: bool) -> Dataset:
    if recipe.task not in READERS:
        raise LabappError(f"There is no task '{recipe.task}'. {suggestion(recipe.task, READERS)}")
    options = recipe.data.model_dump(exclude_none=True)
    if options and recipe.task != "segmentation":
        raise LabappError("[data] describes depth maps and labels, which this task has none of. Leave it out.")
    return Dataset(None, {}) if data is None else READERS[recipe.task](data, is_for_training, **options)


def build_task(recipe: Recipe, dataset: Dataset, held_out: float) -> Task:
    from calibration.design.catalog import TASKS

    return TASKS[recipe.task](dataset.examples, held_out, recipe.seed)


def first_decoder(recipe: Recipe, rig: Rig, task: Task, module: nn.Module | None) -> Decoder:
    from calibration.networks.catalog import DECODERS, as_decoder

    choice, (shots, *_), bands = recipe.decoder, rig.operator.measurement_shape, rig.operator.cube_shape[0]
    if module is not None:
        return as_decoder(module)
    fitting = [name for name, kind in DECODERS.items() if kind.output == task.output]
    if choice.kind in DECODERS.keys() - fitting:
        raise LabappError(
            f"The task '{recipe.task}' and the decoder '{choice.kind}' do not go together. Take {' or '.join(fitting)}."
        )
    if choice.start == "fresh":
        known = {"bands": bands, "shots": shots, "channels": shots, "size": recipe.size, "classes": task.classes}
        return build_decoder(choice.kind, choice.model_extra or {}, **known)
    trained = read_decoder(choice.start)
    if choice.model_extra or trained.header.kind != choice.kind:
        raise LabappError(
            f"[decoder] start = '{choice.start}' is a finished '{trained.header.kind}' network. "
            "Set decoder.start=fresh to choose another kind or size."
        )
    if reason := trained.network.misfit(rig.operator):
        raise LabappError(f"Training cannot start from {choice.start}: {reason}. Set decoder.start=fresh.")
    class_count = getattr(trained.network.settings, "classes", None)
    if class_count is not None and task.classes is not None and task.classes > class_count:
        raise LabappError(
            f"Training cannot start from {choice.start}: it predicts labels up to {class_count - 1}, but the data "
            f"have labels up to {task.classes - 1}. Set decoder.start=fresh."
        )
    return trained.network
