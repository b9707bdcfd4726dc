"""Fine-tuning a CASSI's decoder."""

from dataclasses import replace

import numpy as np

from calibration.design.cassi import CalibratedSystem
from calibration.design.rig import Noise, Rig
from calibration.design.task import Spectral
from calibration.networks.unrolled import Unrolled
from calibration.sensing import Gated
from calibration.training.scenes import Scene
from calibration.tuning.blur import Blurred, find_blur
from calibration.tuning.captures import Capture, keep_aside
from calibration.tuning.ghosts import find_ghost_in
from calibration.tuning.objective import Tuning
from calibration.tuning.scores import held_out_measurements, mean_scores
from labapp.errors import LabappError
from labapp.formats.calibration import Calibration
from labapp.formats.datasets import read_scenes
from labapp.formats.decoder import StoredGhost, TrainedDecoder
from labapp.recipes import read_recipe
from labapp.workflows.finetune.cassi_inputs import planned_operator, read_captures
from labapp.workflows.finetune.inputs import Inputs
from labapp.workflows.finetune.plan import PICTURED_SCENES, Judgement, Plan
from labapp.workflows.finetune.stopwatch import Stopwatch
from labapp.workflows.reconstruct.choice import OFF_THE_BENCH
from labapp.workflows.spc.trained import cassi_misfit, recipe_of

_KEPT_SCENES = 0.15
_MASK_SNR_DB = 30.0
"""For simulating through another lab's mask, whose noise is unknown."""
_SHOTS = (1, 1, 2, 4)
_LARGEST_SCORED = 256


class CassiPlan(Plan):
    def __init__(self, inputs: Inputs, start: TrainedDecoder, watch: Stopwatch) -> None:
        super().__init__(start, watch)
        calibration, self._system, self._blur = inputs.optics.calibration, None, None
        if calibration is not None:
            recipe = read_recipe("cassi", {"size": calibration.cassi.size})
            self._system = CalibratedSystem(recipe, CalibratedSystem.Settings(), calibration.cassi)
        dataset = None if inputs.data is None else read_scenes(inputs.data)
        inputs.digests.update(dataset.digests if dataset else {})
        scenes = dataset.examples if dataset else []

        captures = read_captures(inputs, watch)
        trained, self._kept = keep_aside(captures) if captures else ([], [])
        if captures:
            self._operators, self._wavelengths_nm = [each.operator for each in trained], captures[0].wavelengths_nm
        else:
            assert self._system is not None
            planned = planned_operator(inputs, start, self._system)
            self._operators, self._wavelengths_nm = [planned] if planned else [], self._system.wavelengths_nm
        operator = self._rig(np.random.default_rng(0)).operator
        if reason := cassi_misfit(start, operator):
            raise LabappError(f"{start.name} cannot be tuned to this bench: {reason}. Leave out --decoder.")

        if calibration is None:
            self._blur = find_blur(watch.each(trained), self.decoder)
        self._find_ghosts(trained, calibration, operator.measurement_shape[1:])
        references = [
            Scene(each.reference[:, each.rows], each.wavelengths_nm) for each in trained if each.reference is not None
        ]
        task = Spectral([*references, *scenes], 0 if captures else _KEPT_SCENES, inputs.seed)
        ghost = self.ghost.as_ghost() if self.ghost else None
        self.objective = Tuning(self.decoder, self._rig, task, (each.without(ghost) for each in watch.each(trained)))

        if captures:
            self.method, self.kept_aside = _described(self._kept, len(captures))
        else:
            kind = "held-out" if len(task.split(len(scenes))[1]) else "made-up"
            self.method, self.kept_aside = "calibration", f"{kind} scenes, simulated through the calibration"
            self._kept = self._simulated(task)

    def judge(self, ghost: StoredGhost | None) -> Judgement:
        seen = ghost.as_ghost() if ghost and self.method != "calibration" else None
        scores, cubes = [], []
        for capture in self._watch.each(self._kept):
            its_scores, cube = capture.scored(self.decoder, seen)
            scores.append(its_scores)
            if len(scores) <= PICTURED_SCENES:
                cubes.append((cube, capture.reference))
        return Judgement.of_scenes(mean_scores(scores), cubes, self._wavelengths_nm)

    def _find_ghosts(self, trained: list[Capture], calibration: Calibration | None, shape: tuple[int, ...]) -> None:
        if calibration and calibration.cassi.stray.ghost is not None:
            self.notes.append("The calibration removes the bench's ghost, so the decoder holds none.")
            return
        bench = calibration.header.fingerprint if calibration else None
        if (brought := self._start.header.ghost) and not (calibration and brought.is_of(bench, shape)):
            self.notes.append(f"{self._start.name} holds the ghost of another bench, which is left out.")
        else:
            self.first_ghost = self.ghost = brought
        if trained and calibration:
            known = self.first_ghost.as_ghost() if self.first_ghost else None
            if (found := find_ghost_in(trained, self.decoder, known, self._watch.check)) is not known:
                self.ghost = StoredGhost.of(found, shape, bench) if found else None

    def _rig(self, random: np.random.Generator) -> Rig:
        """With no apertures known, any random ones."""
        noise = self._system.noise if self._system else Noise(_MASK_SNR_DB)
        if self._operators:
            operator = self._operators[random.integers(len(self._operators))]
            if isinstance(operator, Gated):  # Each slot is an exposure of its own, and a shot is their mean.
                slots = operator.gates.shape[1]
                noise = Noise(None, noise.read_variance / slots, noise.variance_per_unit / slots)
            return Rig(
                operator, self._wavelengths_nm, noise, None if self._blur is None else Blurred(operator, self._blur)
            )
        assert self._system is not None
        apertures = random.random((random.choice(_SHOTS), *self._system.recipe.size), np.float32) < 0.5
        return Rig(self._system.sensing.operator(apertures), self._wavelengths_nm, noise)

    def _simulated(self, task: Spectral) -> list[Capture]:
        """The held-out scenes, through the middle of the field."""
        rig = self._rig(np.random.default_rng(1))
        rows, columns = (
            slice(max(0, (n - _LARGEST_SCORED) // 2), (n + _LARGEST_SCORED) // 2) for n in rig.operator.cube_shape[1:]
        )
        rig = replace(rig, operator=rig.operator.cropped((rows, columns)))
        is_usable = np.ones(rig.operator.measurement_shape, np.bool_)
        captures = [
            Capture(rig.operator, values[0].numpy(), is_usable, rig.wavelengths_nm, reference=cubes[0].numpy())
            for values, cubes in self._watch.each(held_out_measurements(task, rig))
        ]
        if not captures:
            raise LabappError("The scenes that were held out are dark in the middle. Give other --data.")
        return captures


class StepSizePlan(CassiPlan):
    """For made-up scenes alone, which would wear away what a decoder knows of natural ones.

    Even its step sizes drift towards what only made-up scenes want. On the public training scenes, half of a short
    fit did 0.1 to 0.3 dB worse than on made-up ones, and did harm where it had gained little on those.
    """

    learning_rate = 3e-3
    most_steps = 100
    shares = (0.5,)
    _LEAST_GAIN_DB = 0.25

    def __init__(self, inputs: Inputs, start: TrainedDecoder, watch: Stopwatch) -> None:
        super().__init__(inputs, start, watch)
        assert isinstance(self.decoder, Unrolled)
        self.decoder.priors.requires_grad_(False)

    def _beats(self, scores: dict[str, float], best: dict[str, float]) -> bool:
        if (gain_db := scores["psnr_db"] - best["psnr_db"]) >= self._LEAST_GAIN_DB:
            return True
        self.notes.append(
            f"On made-up scenes the change is {gain_db:+.2f} dB, and less than {self._LEAST_GAIN_DB:+g} dB may not "
            "carry over to natural ones. Give public cubes with --data, or runs of your own scenes."
        )
        return False


def cassi_plan(inputs: Inputs, start: TrainedDecoder, watch: Stopwatch) -> Plan:
    kind = (recipe := recipe_of(start)) and recipe.system.kind
    if kind in OFF_THE_BENCH:
        raise LabappError(
            f"{start.name} is for a '{kind}' camera, and only a CASSI's or a single-pixel camera's decoder can be "
            "fine-tuned. To train it on your own scenes, use 'labapp design' with --data."
        )
    if kind == "spc":
        raise LabappError(f"{start.name} is for a single-pixel camera, and this is a CASSI. Leave out --decoder.")
    if kind == "tmca" and inputs.optics.shutter is None:
        raise LabappError(f"{start.name} is for a TMCA. Give its design's folder as --shutter.")
    is_made_up = not (inputs.examples or inputs.snapshots) and inputs.data is None
    knows_more = bool(start.header.origin.data) and isinstance(start.network, Unrolled)
    return (StepSizePlan if is_made_up and knows_more else CassiPlan)(inputs, start, watch)


def _described(kept: list[Capture], scenes: int) -> tuple[str, str]:
    first = kept[0]
    method = "references" if first.reference is not None else "readings" if first.readings else "self-supervised"
    return method, "the last rows of one scene" if first.rows != slice(None) else f"{len(kept)} of {scenes} scenes"
