"""What fine-tuning a single-pixel camera's image decoder and its classifier share."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from calibration.design.recipe import ApertureSettings, RegularizerSettings
from calibration.design.rig import Rig
from labapp.errors import LabappError
from labapp.formats.arrays import Source
from labapp.formats.decoder import TrainedDecoder
from labapp.formats.stacks import read_apertures
from labapp.workflows.design.parts import build_system, read_data
from labapp.workflows.finetune.inputs import Inputs
from labapp.workflows.finetune.plan import Plan
from labapp.workflows.finetune.stopwatch import Stopwatch
from labapp.workflows.reconstruct.sources import refuse
from labapp.workflows.spc.trained import model_for, recipe_of

_LEAST_HELD_OUT = 0.05


class SpcPlan(Plan):
    """Without runs, it is scored on simulated scenes that the design was not trained on either."""

    def __init__(self, inputs: Inputs, start: TrainedDecoder, watch: Stopwatch) -> None:
        super().__init__(start, watch)
        self._inputs, optics = inputs, inputs.optics
        if inputs.snapshots:
            raise LabappError("A single-pixel decoder is tuned on runs. Give what 'capture' or 'collect' took.")
        refuse("a single-pixel camera", mask=optics.mask, step=optics.step, bands=optics.bands, shutter=optics.shutter)
        if inputs.examples:
            refuse("runs, which know their own", apertures=optics.apertures)
        self._model = model_for(optics.calibration, [each.run for each in inputs.examples])
        recipe = recipe_of(start)
        assert recipe is not None
        # A design names a stack of pictures by its whole path, and other files by their names alone.
        earlier = [name for name in start.header.origin.data if Path(name).is_absolute()]
        if inputs.data is None and earlier and not Path(earlier[-1]).is_file():
            raise LabappError(f"{start.name} was trained on {earlier[-1]}, which is gone. Give it with --data.")
        dataset = read_data(recipe, inputs.data or (earlier[-1] if earlier else None), is_for_training=True)
        inputs.digests.update(dataset.digests)
        self._recipe, self._task_inputs = recipe, (dataset.examples, recipe.held_out or _LEAST_HELD_OUT, recipe.seed)
        self.method = "calibration"
        self.kept_aside = f"{'held-out' if dataset.digests else 'made-up'} pictures, simulated through the calibration"

    def _rig(self, codes: Tensor) -> Rig:
        aperture = ApertureSettings.model_validate({"levels": (-1, 1) if codes.min() < 0 else (0, 1)})
        plain = RegularizerSettings.model_validate({})
        changes = {"shots": 1, "size": codes.shape[1:], "aperture": aperture, "regularizers": plain}
        return build_system(self._recipe.model_copy(update=changes), self._inputs.optics.calibration).rig(codes)


def read_codes(source: Source, size: tuple[int, int]) -> Tensor:
    return torch.from_numpy(read_apertures(source, size).astype(np.float32))
