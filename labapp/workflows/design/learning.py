"""From a recipe and a folder of scenes to apertures that are ready to upload, and their decoder."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from calibration.design.recipe import Recipe
from labapp.errors import LabappError
from labapp.formats.calibration import Calibration, read_calibration
from labapp.formats.decoder import Origin, write_decoder
from labapp.formats.design_folder import DesignFolder
from labapp.formats.inputs import add_inputs
from labapp.formats.locks import claim_output
from labapp.formats.output import PathLike
from labapp.progress import OnProgress, reporter
from labapp.recipes import read_recipe, recipe_text
from labapp.workflows.design.parts import build_system, build_task, first_decoder, read_data
from labapp.workflows.training import Curves, is_first_process, processes, train

if TYPE_CHECKING:
    from torch import nn

    from calibration.design.end_to_end import EndToEnd
    from calibration.design.system import System

_CALIBRATED_KEYS = ("bands", "range_nm", "step", "snr_db", "read", "photons")


@dataclass(frozen=True)
class Design:
    folder: Path
    recipe: Recipe
    arrays: dict[str, NDArray[Any]] = field(repr=False)
    """What was saved of the element, by file name: `apertures`, `heights_um`, `psfs` and so on."""
    scores: dict[str, float]
    """Simulated, on examples that were held out, with the element as it was saved."""
    quantising_cost: float
    """What rounding the element took off the first of the scores."""
    facts: dict[str, float]
    """Of the element, such as its transmittance."""
    steps: int
    seconds: float
    curves: Curves = field(repr=False)

    @property
    def apertures(self) -> NDArray[Any]:
        return self.arrays["apertures"]

    @property
    def report(self) -> Path:
        return DesignFolder(self.folder).report


def design(
    recipe: PathLike | Recipe,
    output: PathLike,
    *,
    data: PathLike | None = None,
    calibration: PathLike | Calibration | None = None,
    changes: Mapping[str, Any] | None = None,
    module: nn.Module | None = None,
    system: type[System] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: OnProgress | None = None,
    cancel: threading.Event | None = None,
) -> Design:
    """Train what `recipe` describes, with `changes` to its keys, on `data` or on made-up scenes, into a folder.

    With a `calibration`, the design runs through the fitted operator and the measured noise, at the bench's size.
    `module` and `system` stand in for the recipe's decoder and system. `resume` goes on with an interrupted design.
    """
    wanted, folder = read_recipe(recipe, changes), DesignFolder(Path(output).absolute())
    add_inputs(decoder=wanted.decoder.start)
    folder.check_writable(resume, overwrite)
    fitted = None if calibration is None else read_calibration(calibration)
    if fitted and "size" in (changes or {}) and wanted.size != fitted.fit.model.size:
        raise LabappError("A calibration fixes the size of the apertures. Leave out the size.")
    if fitted and (ignored := [key for key in changes or {} if key.rpartition(".")[2].lower() in _CALIBRATED_KEYS]):
        raise LabappError(f"A calibration brings its own optics and noise. Leave out {', '.join(ignored)}.")
    reporter("Reading", progress if is_first_process() else None, cancel)(0, 1)
    dataset = read_data(wanted, data, is_for_training=True)
    wanted = read_recipe(wanted, dataset.told)

    import torch

    from calibration.design.end_to_end import EndToEnd
    from calibration.training.loop import Budget, Trainer

    with processes() as device:
        torch.manual_seed(wanted.seed)
        optics, task = build_system(wanted, fitted, system), build_task(wanted, dataset, wanted.held_out)
        wanted, element = optics.recipe, optics.element(np.random.default_rng(wanted.seed))
        decoder = first_decoder(wanted, optics.rig(element.code(element.values().detach())), task, module)
        objective = EndToEnd(optics, element, decoder, task).to(device)
        budget = Budget(wanted.steps, wanted.minutes and 60 * wanted.minutes)
        trainer = Trainer(objective, budget, wanted.learning_rate, wanted.seed)
        inputs = wanted.model_dump(mode="json", exclude={"steps", "minutes"}) | {
            "data": sorted(dataset.digests.values()),
            "calibration": fitted and fitted.header.created.isoformat(),
        }
        curves = train(trainer, folder.checkpoint, inputs, resume, progress, cancel)
    scores = objective.snap() or objective.scores()
    arrays, cost = optics.exported(objective.code()), float(objective.quantising_cost)
    facts = optics.counts(int(element.is_kept.sum()))
    facts |= {name: value for name, value in element.curves().items() if "transmittance" in name}
    result = Design(folder.path, wanted, arrays, scores, cost, facts, trainer.step, trainer.seconds, curves)
    if is_first_process():
        origin = Origin(
            made_by="design",
            recipe=recipe_text(wanted),
            credit=wanted.credit,
            steps=trainer.step,
            started_from=None if wanted.decoder.start == "fresh" or module else wanted.decoder.start,
            calibration=str(fitted.path) if fitted else None,
            data=dataset.digests,
            scores=scores,
        )
        _save(result, objective, origin)
    return result


def _save(result: Design, objective: EndToEnd, origin: Origin) -> None:
    from labapp.reports.design import write_design_report

    folder, dimensions = DesignFolder(result.folder), objective.system.dimensions()
    if dimensions and (wavelengths_nm := objective.system.wavelengths_nm) is not None:
        dimensions["wavelengths_nm"] = wavelengths_nm.tolist()
    with claim_output(folder.checkpoint):
        try:
            folder.write_element(result.arrays, dimensions, origin.recipe)
            write_design_report(result, objective, folder.report)
            write_decoder(objective.decoder, origin, folder.decoder, overwrite=True)
        except LabappError as error:
            error.add_note(f"All {result.steps} steps are kept in {folder.checkpoint}. Go on with --resume.")
            raise
        folder.checkpoint.unlink()
