import pytest
import torch

from calibration.training.muon import Muon


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_muon_matches_torch_within_bfloat16_precision(shape):
    generator = torch.Generator().manual_seed(0)
    initial = torch.randn(shape, generator=generator)
    actual, expected = initial.clone(), initial.clone()
    optimizers = Muon([actual], 0.01, 0.25), torch.optim.Muon([expected], 0.01, 0.25, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        actual.grad = expected.grad = torch.randn(shape, generator=generator)
        for optimizer in optimizers:
            optimizer.step()
    assert torch.dist(actual, expected) < 0.03 * torch.dist(expected, initial)
