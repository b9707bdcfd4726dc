"""Fine-tuning's loss: simulated scenes through the bench's operator, and patches of its real snapshots."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from calibration.design.rig import Rig
from calibration.design.task import Spectral
from calibration.networks.closing import foretold
from calibration.networks.interface import Decoder, Measured
from calibration.sensing.operator import Window, as_tensor
from calibration.training.loop import Objective
from calibration.training.windows import patch_shape, random_window
from calibration.tuning.captures import Capture, Reading

_PATCH = (32, 128)
_SIMULATED_BATCH = 2
_REAL_SHARE = 0.5
_REAL_SHARE_IF_INEXACT = 0.22
"""Under an inexact mask, hidden pixels reward a cube for taking the mask's error in, which washes its colours out."""
_HIDDEN_SHARE = 0.1
_READING_WEIGHT = 3.0


@dataclass(frozen=True)
class _Real:
    """Light crosses the edges of any window of a frame. So a patch's frame is made from a cube, the reference or the
    first estimate, plus that window of what the cube leaves unexplained. Away from the edges it is the real frame.
    """

    capture: Capture
    cube: Tensor
    unexplained: Tensor


class Tuning(Objective):
    """`rig(random)` gives the bench with apertures in place. Simulated steps keep real ones from being overfitted."""

    def __init__(
        self, decoder: Decoder, rig: Callable[[np.random.Generator], Rig], task: Spectral, captures: Iterable[Capture]
    ) -> None:
        super().__init__()
        self.decoder, self._rig, self._task, self._reals = decoder, rig, task, []
        for capture in captures:
            cube = as_tensor(
                replace(capture, closing=False).decoded(decoder) if capture.reference is None else capture.reference
            ).float()
            values = as_tensor(np.where(capture.is_usable, capture.values, 0)).float()
            self._reals.append(_Real(capture, cube, (values - capture.operator(cube)) * as_tensor(capture.is_usable)))
        self._real_share = _REAL_SHARE_IF_INEXACT if any(each.capture.closing for each in self._reals) else _REAL_SHARE

    def forward(self, random: np.random.Generator, share: float) -> Tensor:
        if self._reals and random.random() < self._real_share:
            return torch.stack([self._real_loss(random) for _ in range(2)]).mean()
        whole = self._rig(random)
        operator = whole.operator
        window = random_window(random, operator.cube_shape[1:], patch_shape(_PATCH, operator.dispersion))
        actual, lost_share = whole.actual and whole.actual.cropped(window), float(random.choice([0, 0, 0.05]))
        rig = Rig(operator.cropped(window), whole.wavelengths_nm, whole.noise, actual, lost_share)
        scenes, targets = (each.to(self._device) for each in self._task.draw(random, _SIMULATED_BATCH, rig))
        return self._task.loss(self.decoder(rig.measure(scenes)), targets)

    @property
    def _device(self) -> torch.device:
        return next(self.decoder.parameters()).device

    def _real_loss(self, random: np.random.Generator) -> Tensor:
        real = self._reals[random.integers(len(self._reals))]
        capture = real.capture
        reading = capture.readings[random.integers(len(capture.readings))] if capture.readings else None
        window = _window(random, capture, reading)
        operator, cube = capture.operator.cropped(window).to(self._device), real.cube[None, :, *window].to(self._device)
        sides = zip(window, operator.measurement_shape[1:], strict=True)
        frame = (slice(None), *(slice(part.start, part.start + side) for part, side in sides))
        values = operator(cube) + real.unexplained[frame].to(cube)
        is_usable = torch.from_numpy(capture.is_usable[frame].copy()).to(cube.device)[None]
        is_hidden = is_usable & (torch.rand_like(values) < _HIDDEN_SHARE * (capture.reference is None))
        estimate = self.decoder(Measured(operator, values, (is_usable & ~is_hidden).to(cube), capture.wavelengths_nm))
        if capture.reference is not None:
            loss = self._task.loss(estimate, cube)
        else:
            residual = (values - operator(estimate))[0]
            if capture.closing:
                residual = residual - foretold(residual, (is_usable & ~is_hidden)[0])
            loss = hidden_loss(residual, values, is_hidden)
        return loss if reading is None else loss + _READING_WEIGHT * _reading_loss(estimate[0], window, reading)


def hidden_loss(residual: Tensor, values: Tensor, is_hidden: Tensor) -> Tensor:
    """The error on what the decoder was not shown, in decibels."""
    return 10 * ((residual * is_hidden).square().sum() / ((values * is_hidden).square().sum() + 1e-30) + 1e-6).log10()


def _window(random: np.random.Generator, capture: Capture, reading: Reading | None) -> Window:
    """Within the rows that may be used, and around the reading if there is one."""
    size = len(range(capture.operator.cube_shape[1])[capture.rows]), capture.operator.cube_shape[2]
    window = random_window(random, size, patch_shape(_PATCH, capture.operator.dispersion))
    if reading is None:
        return window
    rows, columns = (_covering(part, wanted) for part, wanted in zip(window, reading.window, strict=True))
    return rows, columns


def _covering(part: slice, wanted: slice) -> slice:
    length = max(part.stop - part.start, wanted.stop - wanted.start)
    start = min(max(part.start, wanted.stop - length), wanted.start)
    return slice(start, start + length)


def _reading_loss(estimate: Tensor, window: Window, reading: Reading) -> Tensor:
    """The logarithm of the spectral angle: a probe's level is less sure than its colour."""
    rows, columns = (slice(w.start - p.start, w.stop - p.start) for w, p in zip(reading.window, window, strict=True))
    wanted = as_tensor(reading.spectrum).to(estimate)
    found = estimate[:, rows, columns].mean((1, 2))[wanted.isfinite()]
    return (1.0005 - torch.cosine_similarity(found, wanted[wanted.isfinite()], dim=0)).log10()
