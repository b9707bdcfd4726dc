"""Fine-tuning a single-pixel camera's classifier."""

import torch

from calibration.colour import true_colour
from calibration.design.picture_tasks import Classes
from calibration.networks.classifier import Classifier
from calibration.networks.decoding import decode
from calibration.sensing import SinglePixel
from calibration.tuning.captures import ONE_KEPT_IN
from calibration.tuning.scores import held_out_measurements
from calibration.tuning.single_pixel import ClassTuning
from labapp.errors import LabappError
from labapp.formats.collection import Example
from labapp.formats.decoder import StoredGhost, TrainedDecoder
from labapp.workflows.classify import classifier_input
from labapp.workflows.finetune.inputs import Inputs
from labapp.workflows.finetune.plan import Judgement
from labapp.workflows.finetune.spc import SpcPlan, read_codes
from labapp.workflows.finetune.stopwatch import Stopwatch

_FEWEST_LABELS = 8


class ClassPlan(SpcPlan):
    learning_rate = 3e-3

    def __init__(self, inputs: Inputs, start: TrainedDecoder, watch: Stopwatch) -> None:
        super().__init__(inputs, start, watch)
        if not isinstance(network := start.network, Classifier):
            raise LabappError(f"{start.name} is not the built-in classifier, which alone can be fine-tuned.")
        codes, classes = network.codes[network.is_kept].cpu(), network.settings.classes
        if self._model is not None and self._model.size != network.settings.size:
            sizes = ("{}x{}".format(*each) for each in (network.settings.size, self._model.size))
            raise LabappError("The classifier is for {} cells, and the bench has {}. Design one for it.".format(*sizes))
        if (named := inputs.optics.apertures) is not None and (
            reason := network.misfit(SinglePixel(read_codes(named, network.settings.size)))
        ):
            raise LabappError(f"A classifier keeps its apertures, and {reason}. Leave out --apertures.")
        labels = torch.tensor(_labels(inputs.examples, classes), dtype=torch.int64)
        readings = (classifier_input(each.run, start, self._model).values for each in watch.each(inputs.examples))
        values = torch.cat([torch.empty(0, len(codes), 1), *readings])
        task = Classes(*self._task_inputs)
        if task.classes > classes:
            raise LabappError(
                f"The data has {task.classes} classes, the classifier {classes}. Give --data like its own."
            )
        # Every class has its share of those that are kept aside, in whatever order they were taken.
        is_kept = labels.argsort(stable=True).argsort() % ONE_KEPT_IN == 1
        rig = self._rig(codes)
        self.objective = ClassTuning(self.decoder, rig, task, values[~is_kept], labels[~is_kept], watch.check)
        self._operator, self._values, self._labels = rig.operator, values[is_kept], labels[is_kept]
        if len(labels):
            self.method, self.kept_aside = "labels", f"{len(self._labels)} of {len(labels)} labelled captures"
        else:
            self._values, self._labels = map(torch.cat, zip(*watch.each(held_out_measurements(task, rig)), strict=True))

    def judge(self, ghost: StoredGhost | None) -> Judgement:
        """On few captures accuracies are often equal. Then the probability given to the true class decides."""
        probabilities = decode(self.decoder, self._operator, self._values).softmax(1)
        scores = {
            "accuracy": float((probabilities.argmax(1) == self._labels).double().mean()),
            "probability": float(probabilities.gather(1, self._labels[:, None]).mean()),
        }
        rows = torch.zeros(probabilities.shape[1], probabilities.shape[1]).index_add(0, self._labels, probabilities)
        shares = (rows / rows.sum(1, keepdim=True).clamp_min(1)).numpy()
        return Judgement(scores, {"Classes: {} (true downwards, read across)": true_colour(shares[None], peak=1)})


def _labels(examples: list[Example], classes: int) -> list[int]:
    for each in examples:
        if each.label is None:
            raise LabappError(f"{each.run.path} has no label. Take a classifier's scenes with 'collect --labels'.")
        if each.label >= classes:
            raise LabappError(f"{each.run.path} is labelled {each.label}, but the classes are 0 to {classes - 1}.")
    if 0 < len(examples) < _FEWEST_LABELS:
        raise LabappError(f"It takes {_FEWEST_LABELS} labelled captures at least, and 50 are better. Collect more.")
    return [each.label for each in examples if each.label is not None]
