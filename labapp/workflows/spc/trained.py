"""What a trained decoder was made for, and the calibration that goes with a single-pixel run."""

import tomllib
from collections.abc import Iterable
from typing import TYPE_CHECKING

from calibration.design.recipe import Recipe
from calibration.fitting.spc import SpcFit
from calibration.model.spc import SpcModel
from labapp.bench.validation import validated
from labapp.errors import LabappError
from labapp.formats.calibration import Calibration
from labapp.formats.decoder import TrainedDecoder
from labapp.formats.run import Run

if TYPE_CHECKING:
    from calibration.sensing import Operator


def recipe_of(trained: TrainedDecoder) -> Recipe | None:
    try:
        document = tomllib.loads(trained.header.origin.recipe)
    except tomllib.TOMLDecodeError as error:
        raise LabappError(f"{trained.path} is damaged. Copy it again from where it was made.") from error
    return validated(Recipe, document) if document else None


def task_of(trained: TrainedDecoder) -> str | None:
    recipe = recipe_of(trained)
    return None if recipe is None else recipe.task


def cassi_misfit(trained: TrainedDecoder, operator: Operator) -> str | None:
    """Why it cannot decode a CASSI's snapshots. A network for grey pictures would run, and lose the colours."""
    if task_of(trained) in ("image", "classes"):
        return "it reads a single-pixel camera"
    return trained.network.misfit(operator)


def model_for(calibration: Calibration | None, runs: Iterable[Run]) -> SpcModel | None:
    if calibration is None:
        return None
    if not isinstance(calibration.fit, SpcFit):
        raise LabappError(f"{calibration.path} is of a CASSI. This needs the calibration of a single-pixel camera.")
    for run in runs:
        calibration.require_for_run(run)
    return calibration.fit.model
