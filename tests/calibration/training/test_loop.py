from itertools import count, islice

import numpy as np
import pytest
import torch
from torch import nn

from calibration.errors import DataError
from calibration.training import loop
from calibration.training.loop import Budget, Objective, Trainer
from calibration.training.scenes import Patches, Scene


class Line(Objective):
    def __init__(self, spoil=lambda step: False):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self._spoil, self._steps = nn.Linear(6, 6), spoil, count()

    def forward(self, random, share):
        given = torch.randn(16, 6) + random.normal()
        return (self.layer(given) - given.flip(1)).square().mean() * (np.nan if self._spoil(next(self._steps)) else 1)


def test_it_learns_and_a_resumed_run_is_the_same():
    whole = Trainer(Line(), Budget(120), 0.1, seed=1)
    losses = [point["loss"] for point in whole]
    assert len(losses) == 120
    assert losses[-1] < losses[0] / 20
    first, second = (Trainer(Line(), Budget(120), 0.1, seed=1) for _ in range(2))
    list(islice(first, 50))
    second.restore(first.state())
    assert [point["loss"] for point in second] == losses[50:]


def test_the_time_budget_ends_it(monkeypatch):
    monkeypatch.setattr(loop.time, "monotonic", count().__next__)
    assert len(list(Trainer(Line(), Budget(1000, seconds=7), 0.1, seed=1))) == 7


def test_a_bad_step_is_skipped_and_many_are_an_error():
    trainer = Trainer(Line(lambda step: step == 3), Budget(8), 0.1, seed=1)
    list(trainer)
    assert trainer.objective.layer.weight.isfinite().all()
    with pytest.raises(DataError, match="no longer a number"):
        list(Trainer(Line(lambda step: True), Budget(100), 0.1, seed=1))


def test_scenes_are_brought_to_the_wanted_bands_in_any_order():
    ramp = np.array([700.0, 400, 550])
    scene = Scene(np.broadcast_to(ramp[:, None, None], (3, 8, 12)).astype(np.float32), ramp)
    np.testing.assert_allclose(scene.whole((2, 4, 4), np.array([450.0, 600]))[:, 0, 0], [0.75, 1], rtol=1e-6)


@pytest.mark.parametrize("shape", [(5, 3, 4), (31, 40, 9), (2, 1, 1)])
def test_patches_of_any_shape_come_from_scenes_of_any_size(shape):
    patches = Patches([Scene(np.ones((4, 7, 20), np.float32))]).draw(np.random.default_rng(0), 20, shape, None)
    assert patches.shape == (20, *shape)
    assert 0.2 < patches.min() <= patches.max() < 2
