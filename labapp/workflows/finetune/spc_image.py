"""Fine-tuning a single-pixel camera's image decoder."""

import torch
from torch import Tensor

from calibration.decoders import default_device
from calibration.design.picture_tasks import GreyImages
from calibration.design.task import score
from calibration.networks.decoding import decode
from calibration.sensing import SinglePixel
from calibration.tuning.captures import ONE_KEPT_IN
from calibration.tuning.scores import held_out_measurements, mean_scores
from calibration.tuning.single_pixel import BucketCapture, ImageTuning
from labapp.errors import LabappError
from labapp.formats.collection import Example
from labapp.formats.datasets import digest
from labapp.formats.decoder import StoredGhost, TrainedDecoder
from labapp.workflows.finetune.inputs import Inputs, checked_reference
from labapp.workflows.finetune.plan import PICTURED_SCENES, Judgement
from labapp.workflows.finetune.spc import SpcPlan, read_codes
from labapp.workflows.finetune.stopwatch import Stopwatch
from labapp.workflows.spc.light import check_run, choose_bands, measured_bands

_FEWEST_SHOTS_TO_HIDE = 16


class ImagePlan(SpcPlan):
    learning_rate = 5e-4

    def __init__(self, inputs: Inputs, start: TrainedDecoder, watch: Stopwatch) -> None:
        super().__init__(inputs, start, watch)
        captures = [self._capture(each) for each in watch.each(inputs.examples)]
        if len({each.operator.cube_shape for each in captures}) > 1:
            raise LabappError("The runs' apertures differ in size. Give runs of one bench.")
        judges = [each for each in captures if each.reference is not None] or captures
        self._kept = judges[::-ONE_KEPT_IN]
        trained = [each for each in captures if each not in self._kept] or [each.without_truth() for each in judges]
        shown = {digest(each.operator.codes.numpy()): each.operator.codes for each in captures}
        self._rigs = [self._rig(codes) for codes in list(shown.values()) or [self._planned_codes()]]
        self._task = task = GreyImages(*self._task_inputs)
        self.objective = ImageTuning(self.decoder, self._rigs, task, trained)
        if captures:
            self.method = "references" if any(each.reference is not None for each in trained) else "self-supervised"
            of_one = "some shots" if judges[0].reference is None else "the reference"
            self.kept_aside = (
                f"{len(self._kept)} of {len(captures)} scenes" if captures[1:] else f"{of_one} of one scene"
            )

    def judge(self, ghost: StoredGhost | None) -> Judgement:
        if not self._kept:
            rig = self._rigs[0]
            scores = score(self._task, rig, self.decoder, default_device(), lambda *_: self._watch.check())
            values, views = next(held_out_measurements(self._task, rig))
            return Judgement.of_scenes(
                scores, [(decode(self.decoder, rig.operator, values[0]).numpy(), views[0].numpy())]
            )
        scored = [each.scored(self.decoder) for each in self._watch.each(self._kept)]
        cubes = [
            (bands[:, 0].numpy(), None if each.reference is None else each.reference[:, 0].numpy())
            for (_, bands), each in zip(scored, self._kept[:PICTURED_SCENES], strict=False)
        ]
        return Judgement.of_scenes(mean_scores([scores for scores, _ in scored]), cubes)

    def _capture(self, example: Example) -> BucketCapture:
        run, reference = example.run, example.reference
        check_run(run, self._model)
        if reference is not None and self._model is None:
            raise LabappError("References are reflectance. Give the --calibration that they were collected with.")
        if reference is None and run.aperture_count < _FEWEST_SHOTS_TO_HIDE:
            raise LabappError(
                f"{run.path} has too few shots to hold any back: it takes {_FEWEST_SHOTS_TO_HIDE}. "
                "Take references with 'labapp collect', or give the calibration alone."
            )
        bands_nm, binning = choose_bands(run, self._model, None if reference is None else reference.wavelengths_nm)
        measured = measured_bands(run, self._model, binning)
        assert isinstance(measured.operator, SinglePixel)
        is_usable = torch.ones_like(measured.values) if measured.weights is None else measured.weights
        cube = checked_reference(example, (len(measured.values), *run.fingerprint.size), bands_nm)
        truth = None if cube is None else torch.from_numpy(cube)[:, None]
        return BucketCapture(measured.operator, measured.values, is_usable > 0, truth)

    def _planned_codes(self) -> Tensor:
        assert self._model is not None
        if (source := self._inputs.planned_apertures(self._start)) is None:
            raise LabappError(f"{self._start.name} is not in its design's folder. Give that folder as --apertures.")
        return read_codes(source, self._model.size)
