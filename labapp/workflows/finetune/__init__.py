"""Adapting a decoder to a bench, by whichever method the inputs allow."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike, NDArray

from labapp.errors import LabappError
from labapp.formats.arrays import Source
from labapp.formats.calibration import Calibration, read_calibration
from labapp.formats.decoder import SHIPPED, TrainedDecoder, read_decoder, write_decoder
from labapp.formats.output import PathLike
from labapp.formats.run import Run
from labapp.progress import OnProgress, reporter
from labapp.workflows.finetune.inputs import Inputs, read_inputs
from labapp.workflows.finetune.outputs import Outputs
from labapp.workflows.finetune.stopwatch import Stopwatch
from labapp.workflows.reconstruct.choice import shutter_for
from labapp.workflows.reconstruct.sources import Optics
from labapp.workflows.spc.trained import task_of
from labapp.workflows.training import Curves, is_first_process, processes, train

if TYPE_CHECKING:
    from labapp.workflows.finetune.plan import Plan

_MOST_MINUTES = 100_000
_WRITING_S = 1.5


@dataclass(frozen=True)
class Finetuning:
    decoder: Path
    report: Path
    method: str
    """`calibration`, `self-supervised`, `readings`, `references` or `labels`."""
    before: dict[str, float]
    after: dict[str, float]
    """On the data that was kept aside, the deciding score first."""
    is_better: bool
    """If not, the file holds the decoder that it started from."""
    kept_aside: str
    ghost_share: float | None
    simulated: bool
    steps: int
    seconds: float
    notes: tuple[str, ...]
    """What was left out, and what would help."""
    pictures: dict[str, NDArray[Any]] = field(repr=False)
    curves: Curves = field(repr=False)


def finetune(
    runs: Iterable[Source | Run] | PathLike | Run,
    output: PathLike,
    *,
    calibration: PathLike | Calibration | None = None,
    decoder: PathLike | TrainedDecoder = SHIPPED,
    data: PathLike | None = None,
    apertures: Source | None = None,
    shutter: Source | None = None,
    mask: Source | None = None,
    step: int | None = None,
    bands: int | None = None,
    wavelengths: str | ArrayLike | None = None,
    minutes: float = 5.0,
    steps: int | None = None,
    seed: int = 0,
    resume: bool = False,
    overwrite: bool = False,
    progress: OnProgress | None = None,
    cancel: threading.Event | None = None,
) -> Finetuning:
    """Tune `decoder` within `minutes`, or for `steps` if those end sooner, and write it with a report beside it.

    `runs` are runs, collections, folders of runs, or plain snapshots as `reconstruct` takes them, and may be empty.
    `data` are public scenes to simulate with, through the runs' own apertures or else through `apertures`.
    `shutter` is a TMCA design or its shutter, by default that of the `decoder`.
    """
    if not 0 < minutes <= _MOST_MINUTES or (steps is not None and steps < 1) or seed < 0:
        raise LabappError(
            f"Give above 0 and up to {_MOST_MINUTES:,} minutes, at least 1 step, and a seed of 0 or more."
        )
    watch, files = Stopwatch(minutes, cancel), Outputs(Path(output).absolute())
    files.check_writable(resume, overwrite)
    announce = reporter("Preparing", progress if is_first_process() else None, cancel)
    announce(0, 3)
    fitted = None if calibration is None else read_calibration(calibration)
    start = read_decoder(decoder)
    shutter = shutter_for(start) if shutter is None else shutter
    inputs = read_inputs(runs, Optics(fitted, apertures, None, mask, step, bands, wavelengths, shutter), data, seed)

    from calibration.training.loop import Budget, Trainer
    from labapp.reports.finetune import write_finetune_report

    with processes() as device:
        announce(1, 3)
        plan = _plan(inputs, start, watch)
        announce(2, 3)
        judging_from_s = watch.seconds
        before = plan.judge(plan.first_ghost)
        finishing_s = (2 + len(plan.shares)) * (watch.seconds - judging_from_s) + _WRITING_S
        budget = Budget(min(steps or plan.most_steps, plan.most_steps), watch.left_for_training_s(finishing_s))
        trainer = Trainer(plan.objective.to(device), budget, plan.learning_rate, seed)
        identity = inputs.identity() | {"decoder": start.header.origin.created.isoformat()}
        curves = train(trainer, files.checkpoint, identity, resume, progress, cancel)

    try:
        after = plan.keep_the_best(before)
        result = Finetuning(
            decoder=files.decoder,
            report=files.report,
            method=plan.method,
            before=before.scores,
            after=after.scores,
            is_better=after is not before,
            kept_aside=plan.kept_aside,
            ghost_share=plan.ghost.shares[0] if plan.ghost else None,
            simulated=inputs.simulated,
            steps=trainer.step,
            seconds=watch.seconds,
            notes=tuple(plan.notes),
            pictures=before.beside(after),
            curves=curves,
        )
        if is_first_process():
            origin = inputs.origin(start, result.steps, result.after)
            write_decoder(plan.decoder, origin, files.decoder, overwrite=True, ghost=plan.ghost)
            write_finetune_report(result)
            files.checkpoint.unlink()
    except BaseException as error:
        error.add_note(f"All {trainer.step} steps are kept. Go on with --resume.")
        raise
    return result


def _plan(inputs: Inputs, start: TrainedDecoder, watch: Stopwatch) -> Plan:
    from labapp.workflows.finetune.cassi import cassi_plan
    from labapp.workflows.finetune.spc_classes import ClassPlan
    from labapp.workflows.finetune.spc_image import ImagePlan

    if inputs.system == "cassi":
        return cassi_plan(inputs, start, watch)
    if (task := task_of(start)) not in ("image", "classes"):
        raise LabappError(
            f"The decoder {start.name} is not for a single-pixel camera. Give --decoder the folder that "
            "'labapp design spc-image' or 'spc-digits' wrote."
        )
    return (ImagePlan if task == "image" else ClassPlan)(inputs, start, watch)
