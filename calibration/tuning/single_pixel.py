"""Fine-tuning's losses and scores for a single-pixel camera: its image decoder, and its classifier."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from calibration.design.picture_tasks import Classes, GreyImages
from calibration.design.rig import Rig
from calibration.metrics import psnr_db, ssim
from calibration.networks.decoding import decode
from calibration.networks.interface import Decoder, Measured
from calibration.sensing import SinglePixel
from calibration.training.loop import Objective
from calibration.training.pictures import as_views
from calibration.tuning.alignment import find_alignment
from calibration.tuning.captures import HIDDEN_SHARE
from calibration.tuning.objective import hidden_loss

_SIMULATED_PICTURES, _REAL_PICTURES = 12, 4
_SIMULATED_LABELS, _REAL_LABELS = 512, 16
_ALIGNING_VIEWS, _ALIGNING_SIDE = 1500, 32
_HIDING_TRIALS = 4


@dataclass(frozen=True, eq=False)
class BucketCapture:
    """One scene, whose bands are a batch: `values` `(band, shot, 1)`, and `reference` `(band, 1, row, column)`."""

    operator: SinglePixel
    values: Tensor
    is_usable: Tensor
    reference: Tensor | None = None

    @cached_property
    def hidden(self) -> Tensor:
        """`(trial, shot, 1)`: the shots that a score without a reference asks the decoder to predict."""
        shots = self.values.shape[1]
        places = torch.from_numpy(np.random.default_rng(0).permutation(shots))[:, None]
        return torch.stack([places // max(1, round(HIDDEN_SHARE * shots)) == n for n in range(_HIDING_TRIALS)])

    def without_truth(self) -> BucketCapture:
        """What may be trained on of a scene that is also scored."""
        is_usable = self.is_usable if self.reference is not None else self.is_usable & ~self.hidden.any(0)
        return replace(self, is_usable=is_usable, reference=None)

    def scored(self, decoder: Decoder) -> tuple[dict[str, float], Tensor]:
        """The scores, and pictures that earned them."""
        if self.reference is not None:
            bands = decode(decoder, self.operator, self.values, self.is_usable)
            pair = bands[:, 0].numpy(), self.reference[:, 0].numpy()
            return {"psnr_db": psnr_db(*pair), "ssim": ssim(*pair)}, bands
        missed = torch.zeros(())
        for is_hidden in self.hidden:
            bands = decode(decoder, self.operator, self.values, self.is_usable & ~is_hidden)
            missed += ((self.operator(bands) - self.values) * (is_hidden & self.is_usable)).square().sum()
        energy = (self.values * (self.hidden.any(0) & self.is_usable)).square().sum()
        return {"hidden_error": float((missed / energy).sqrt())}, bands


class ImageTuning(Objective):
    """Simulated pictures through one of `rigs`, which keep the few real scenes from being learned by heart."""

    def __init__(
        self, decoder: Decoder, rigs: Sequence[Rig], task: GreyImages, captures: Sequence[BucketCapture]
    ) -> None:
        super().__init__()
        self.decoder, self._rigs, self._task, self._captures = decoder, list(rigs), task, list(captures)

    def forward(self, random: np.random.Generator, share: float) -> Tensor:
        device, rig = next(self.decoder.parameters()).device, self._rigs[random.integers(len(self._rigs))]
        rig = replace(rig, lost_share=float(random.choice([0, 0, 0, HIDDEN_SHARE])))
        scenes = self._task.draw(random, _SIMULATED_PICTURES, rig)[0].to(device)
        if not self._captures:
            return self._task.loss(self.decoder(rig.measure(scenes)), scenes)
        capture = self._captures[random.integers(len(self._captures))]
        bands = random.permutation(len(capture.values))[:_REAL_PICTURES]
        operator, values = capture.operator.to(device), capture.values[bands].to(device)
        is_usable = capture.is_usable[bands].to(device)
        is_hidden = is_usable & (torch.rand_like(values) < HIDDEN_SHARE * (capture.reference is None))
        estimate = self.decoder(Measured(operator, values, (is_usable & ~is_hidden).float()))
        if capture.reference is not None:
            best = capture.reference[bands].to(device)
            peaks = best.amax((1, 2, 3), keepdim=True).clamp_min(1e-30)
            real = self._task.loss(estimate / peaks, best / peaks)
        else:
            best, real = estimate.detach(), hidden_loss(operator(estimate) - values, values, is_hidden)
        # Equivariance: turned and moved, a scene is as likely as it was, and shows the apertures another side.
        moved = torch.stack([_moved(best[n % len(best)], random) for n in range(_REAL_PICTURES)]).relu()
        scenes = torch.cat([scenes, moved / moved.amax((1, 2, 3), keepdim=True).clamp_min(1e-30)])
        return self._task.loss(self.decoder(rig.measure(scenes)), scenes) + real / len(scenes)


class ClassTuning(Objective):
    """Simulated pictures, aligned as the real readings `(capture, shot, 1)` of known `labels` say, and those too."""

    def __init__(
        self, decoder: Decoder, rig: Rig, task: Classes, values: Tensor, labels: Tensor, check: Callable[[], None]
    ) -> None:
        super().__init__()
        self.decoder, self._rig, self._task, self._values, self._labels = decoder, rig, task, values, labels
        self._background = torch.zeros(())
        if len(labels):
            assert isinstance(rig.operator, SinglePixel)
            lit, chosen = rig.operator.apertures, np.random.default_rng(0).permutation(len(task.trained))
            scale = min(1, _ALIGNING_SIDE / max(lit.shape[1:]))
            size = max(1, round(scale * lit.shape[1])), max(1, round(scale * lit.shape[2]))
            known = task.trained.part(chosen[:_ALIGNING_VIEWS]).cropped_for(size)
            alignment = find_alignment(
                lit, as_views(known.images, size), torch.tensor(known.labels), values, labels, check
            )
            self._rig = replace(rig, actual=SinglePixel(alignment.apertures(lit)))
            self._background = alignment.background(lit)[:, None]

    def forward(self, random: np.random.Generator, share: float) -> Tensor:
        device = next(self.decoder.parameters()).device
        scenes, labels = (each.to(device) for each in self._task.draw(random, _SIMULATED_LABELS, self._rig))
        measured, real = self._rig.measure(scenes), random.permutation(len(self._labels))[:_REAL_LABELS]
        values = torch.cat([measured.values + self._background.to(device), self._values[real].to(device)])
        labels = torch.cat([labels, self._labels[real].to(device)])
        return self._task.loss(self.decoder(Measured(measured.operator, values)), labels)


def _moved(picture: Tensor, random: np.random.Generator) -> Tensor:
    """Mirrored at the edges, so that moving it leaves no seam."""
    rows, columns = picture.shape[1:]
    picture = picture.mT if rows == columns and random.random() < 0.5 else picture
    tiled = torch.cat([picture, picture.flip(1)], 1)
    tiled = torch.cat([tiled, tiled.flip(2)], 2)
    shifts = [int(random.integers(2) * side + random.integers(-(side // 4), side // 4 + 1)) for side in (rows, columns)]
    return tiled.roll(shifts, (1, 2))[:, :rows, :columns]
