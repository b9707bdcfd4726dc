"""Telling what a single-pixel camera saw, straight from its readings."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from calibration.model.spc import SpcModel
from labapp.errors import LabappError
from labapp.formats.calibration import Calibration, read_calibration
from labapp.formats.decoder import TrainedDecoder, read_decoder
from labapp.formats.output import PathLike
from labapp.formats.run import Run, read_run
from labapp.workflows.spc import measured_run
from labapp.workflows.spc.trained import model_for, task_of

if TYPE_CHECKING:
    from calibration.networks.interface import Measured


@dataclass(frozen=True)
class Classification:
    label: int
    probabilities: NDArray[np.float32]
    """Of each class, for a scene that is of one of them. They do not tell when it is of none."""
    simulated: bool


def classify(
    run: PathLike | Run, decoder: PathLike | TrainedDecoder, calibration: PathLike | Calibration | None = None
) -> Classification:
    """`decoder` is a classifier's file or its design's folder, and the run must have been taken with its apertures.

    A `calibration` takes the detector's non-linearity and settling out of the readings. A run that fails the quality
    gate raises `QualityError`.
    """
    run = run if isinstance(run, Run) else read_run(run)
    model = model_for(None if calibration is None else read_calibration(calibration), [run])
    trained = read_decoder(decoder)
    measured = classifier_input(run, trained, model)

    from calibration.networks.decoding import decode

    probabilities = decode(trained.network, measured.operator, measured.values[0]).softmax(0).numpy()
    return Classification(int(probabilities.argmax()), probabilities, run.simulated)


def classifier_input(run: Run, trained: TrainedDecoder, model: SpcModel | None) -> Measured:
    if task_of(trained) != "classes":
        raise LabappError(f"{trained.name} is no classifier. Give one that 'labapp design spc-digits' made.")
    measured = measured_run(run, model)
    if reason := trained.network.misfit(measured.operator):
        raise LabappError(f"{trained.name} cannot classify {run.path}: {reason}. Capture with its design's apertures.")
    if measured.weights is not None:
        raise LabappError(
            f"{run.path} lacks {int((measured.weights == 0).sum())} of its {run.aperture_count} readings, or they are "
            "saturated or disturbed by a flash, and a classifier needs them all. Finish it with --resume, or capture "
            "it again with less and steadier light."
        )
    return measured
