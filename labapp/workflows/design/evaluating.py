"""Scoring a saved design on other data."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from calibration.design.recipe import Recipe
from labapp.errors import LabappError
from labapp.formats.calibration import Calibration, read_calibration
from labapp.formats.decoder import read_decoder
from labapp.formats.design_folder import DesignFolder
from labapp.formats.output import PathLike
from labapp.progress import OnProgress, reporter
from labapp.recipes import read_recipe
from labapp.workflows.design.parts import build_system, build_task, read_data

if TYPE_CHECKING:
    from torch import nn

    from calibration.design.system import System


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, float]
    files: tuple[str, ...]
    seen_in_training: tuple[str, ...]
    """Those of the files that the design was given, on which its scores are flattering."""


def evaluate(
    folder: PathLike,
    data: PathLike | None = None,
    *,
    calibration: PathLike | Calibration | None = None,
    changes: Mapping[str, Any] | None = None,
    module: nn.Module | None = None,
    system: type[System] | None = None,
    progress: OnProgress | None = None,
    cancel: threading.Event | None = None,
) -> Evaluation:
    """Simulate the saved element on `data`, or on made-up scenes, and score what the saved decoder makes of it.

    The optics and the noise are the design's own, unless another `calibration` or `changes` to its recipe are given.
    """
    saved = DesignFolder(Path(folder))
    saved.check_finished()
    original, trained = read_recipe(saved.recipe), read_decoder(saved.decoder, module)
    recipe = read_recipe(original, changes)
    origin, report = trained.header.origin, reporter("Scoring", progress, cancel)
    report(0, 1)
    if calibration is None and origin.calibration is not None and not Path(origin.calibration).is_file():
        raise LabappError(f"The design was made with {origin.calibration}, which is gone. Give it with --calibration.")
    source = calibration or origin.calibration
    if recipe.task == "segmentation" and bool(origin.data) != (data is not None):
        remedy = "Give --data that is labelled as its training data were" if origin.data else "Design with --data too"
        raise LabappError(f"The classes of made-up rooms are not those of a folder of your own. {remedy}.")
    _require_effect(original, recipe, source is not None)
    optics = build_system(recipe, None if source is None else read_calibration(source), system)
    before = type(optics.settings).model_validate(original.system.model_extra or {})
    _refuse({key for key in optics.training_keys if getattr(before, key, None) != getattr(optics.settings, key, None)})
    dataset = read_data(recipe, data, is_for_training=False)

    from calibration.decoders import default_device
    from calibration.design.task import require_matching_classes, score

    rig, device = optics.rig(optics.imported(saved.read_arrays())), default_device()
    if reason := trained.network.misfit(rig.operator):
        raise LabappError(f"The design's decoder does not fit: {reason}. Score it on the system that it was made for.")
    task, network = build_task(recipe, dataset, held_out=1), trained.network.to(device)
    require_matching_classes(task, rig, network, device)
    scores = score(task, rig, network, device, report)
    seen = [name for name, digest in dataset.digests.items() if digest in origin.data.values()]
    return Evaluation(scores, tuple(dataset.digests), tuple(seen))


def _require_effect(saved: Recipe, wanted: Recipe, is_calibrated: bool) -> None:
    """A change that was passed over would give the old scores under a new name."""
    before, after = saved.model_dump(), wanted.model_dump()
    changed = {key for key in before if before[key] != after[key]}
    if saved.noise.manufacturing != wanted.noise.manufacturing:
        changed.add("manufacturing")
    if saved.system.kind != wanted.system.kind:
        changed.add("the system's kind")
    _refuse(changed - {"system", "noise", "seed", "size", "data"})
    if is_calibrated and (measured := changed & {"noise", "size"}):
        raise LabappError(f"A calibration brings its own {' and '.join(sorted(measured))}. Leave that out.")


def _refuse(keys: set[str]) -> None:
    if keys:
        raise LabappError(f"Scoring cannot change {', '.join(sorted(keys))}. Set that for a new design.")
