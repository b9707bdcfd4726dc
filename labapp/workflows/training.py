"""What design and fine-tuning share around the loop: processes, progress, cancelling and checkpoints."""

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel, JsonValue, ValidationError

from drivers.errors import CancelledError
from labapp.errors import LabappError
from labapp.formats.locks import claim_output
from labapp.formats.output import check_output, damaged
from labapp.formats.weights import read_header, read_tensors, write_weights
from labapp.progress import OnProgress, Progress

if TYPE_CHECKING:
    import torch

    from calibration.training.loop import Trainer

CHECKPOINT, CHECKPOINT_VERSION = "labapp-checkpoint", 1
Curves = list[dict[str, float]]
"""Points, each with its `step`."""

_CHECKPOINT_EVERY_S = 30
_POINTS = 200
_CORES_A_THREAD = 4


def is_first_process() -> bool:
    """Under `torchrun`, only the first process writes files and reports."""
    return os.environ.get("RANK", "0") == "0"


@contextmanager
def processes() -> Iterator[torch.device]:
    """Join the other processes, if `torchrun` started any, and yield the device to train on."""
    import torch
    from torch import distributed

    is_shared = int(os.environ.get("WORLD_SIZE", "1")) > 1 and not distributed.is_initialized()
    has_gpu = torch.cuda.is_available()
    if has_gpu:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
    if is_shared:
        distributed.init_process_group("nccl" if has_gpu and distributed.is_nccl_available() else "gloo")
    # A step is thousands of small operations, and sharing each between two cores takes twice as long as not.
    all_threads = torch.get_num_threads()
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, all_threads // _CORES_A_THREAD))
    try:
        yield torch.device("cuda", torch.cuda.current_device()) if has_gpu else torch.device("cpu")
    finally:
        torch.set_num_threads(all_threads)
        if is_shared:
            distributed.destroy_process_group()


def train(
    trainer: Trainer,
    checkpoint: Path,
    inputs: dict[str, object],
    resume: bool,
    progress: OnProgress | None,
    cancel: threading.Event | None,
) -> Curves:
    """Run to the end. However it is stopped, `checkpoint` lets the same `inputs` go on. The caller removes it."""
    with claim_output(checkpoint) if is_first_process() else nullcontext():
        curves = _restore(trainer, checkpoint, inputs) if resume and checkpoint.exists() else []
        if is_first_process():
            # The weights and the optimiser's two moments, in one checkpoint and in the next one beside it.
            weights_bytes = sum(each.nbytes for each in trainer.objective.state_dict().values())
            check_output(checkpoint, overwrite=True, size_bytes=6 * weights_bytes)
        _train(trainer, checkpoint, inputs, curves, progress, cancel)
    return curves


def _train(
    trainer: Trainer,
    checkpoint: Path,
    inputs: dict[str, object],
    curves: Curves,
    progress: OnProgress | None,
    cancel: threading.Event | None,
) -> None:
    saved_s, kept_steps, recent = time.monotonic(), trainer.step, []

    def save() -> None:
        nonlocal saved_s, kept_steps
        if is_first_process():
            header = json.dumps({"inputs": inputs, "curves": curves})
            write_weights(checkpoint, CHECKPOINT, CHECKPOINT_VERSION, header, trainer.state(), overwrite=True)
        saved_s, kept_steps = time.monotonic(), trainer.step

    try:
        for point in trainer:
            recent.append(point)
            if trainer.share * _POINTS >= len(curves) + 1 or trainer.share == 1:
                means = {
                    name: sum(each.get(name, value) for each in recent) / len(recent) for name, value in point.items()
                }
                curves.append(means | {"step": trainer.step})
                recent.clear()
            if cancel is not None and cancel.is_set():
                raise CancelledError("Cancelled.")
            if progress is not None and is_first_process():
                total = max(round(trainer.step / trainer.share), trainer.step + (trainer.share < 1))
                progress(Progress("Training", trainer.step, total, point))
            if time.monotonic() - saved_s > _CHECKPOINT_EVERY_S:
                save()
        save()
    except BaseException as error:
        if isinstance(error, CancelledError | KeyboardInterrupt):
            try:
                save()
            except LabappError as refusal:
                error.add_note(str(refusal))
        if kept_steps:
            error.add_note(f"{kept_steps} steps are kept. Go on with --resume.")
        raise


class _Header(BaseModel):
    inputs: dict[str, JsonValue]
    curves: list[dict[str, int | float]]


def _restore(trainer: Trainer, checkpoint: Path, inputs: dict[str, object]) -> Curves:
    try:
        header = _Header.model_validate_json(read_header(checkpoint, CHECKPOINT, CHECKPOINT_VERSION))
        state = read_tensors(checkpoint)
        if any(values.isnan().any() for values in state.values()):
            raise damaged(checkpoint, "some weights are not numbers")
    except (LabappError, ValidationError) as error:
        refusal = error if isinstance(error, LabappError) else damaged(checkpoint)
        raise LabappError(f"{refusal} Or start again with --overwrite.") from error
    if changed := [name for name, value in json.loads(json.dumps(inputs)).items() if header.inputs.get(name) != value]:
        raise LabappError(
            f"The training was started with other settings ({', '.join(changed)}). Give the same ones to resume it, "
            "or start again with --overwrite."
        )
    try:
        trainer.restore(state)
    except (RuntimeError, KeyError, ValueError) as error:
        raise LabappError(
            "The training was started with another network. Give the same one to resume it, or start again with "
            "--overwrite."
        ) from error
    return header.curves
