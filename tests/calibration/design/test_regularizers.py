import math

import numpy as np
import pytest
import torch

from calibration.design import regularizers as r
from calibration.sensing import SinglePixel

CODES = torch.tensor([[[0.0, 0.5], [1.0, 0.25]], [[1.0, 1.0], [0.5, 0.0]]], dtype=torch.float64)


@pytest.mark.parametrize(
    ("levels", "powers", "expected"),
    [
        ((0, 1), None, (1 / 16 + 9 / 256 + 1 / 16) / 2),
        ((0, 1), (2, 1), (1 / 64 + 9 / 4096 + 1 / 64) / 2),
        ((-1, 1), None, (1 + 9 / 16 + 225 / 256 + 9 / 16 + 1) / 2),
        ((0, 0.5, 1), None, (0.25 * 0.25 * 0.75) ** 2 / 2),
    ],
)
def test_quantisation(levels, powers, expected):
    assert r.quantisation(CODES, levels, powers) == pytest.approx(expected)


def test_transmittance_shots_and_correlation():
    assert r.transmittance(CODES, 0.5) == pytest.approx((0.0625**2 + 0.125**2) / 2)
    assert r.shot_count(CODES) == pytest.approx(math.sqrt(1.3125) + 1.5)
    assert r.kept_shots(CODES, 0.5).tolist() == [False, True]
    assert r.product_correlation(CODES) == pytest.approx(1 / 4)
    assert r.pairwise_correlation(CODES) == pytest.approx(np.corrcoef(CODES.flatten(1))[0, 1] ** 2)


def test_the_gradient_of_the_shot_count_is_that_of_eq_11():
    codes = torch.tensor([[3.0, 4.0], [0.0, 0.0]], requires_grad=True)
    r.shot_count(codes).backward()
    np.testing.assert_allclose(codes.grad, [[0.6, 0.8], [0, 0]])


def test_only_the_pairwise_correlation_pulls_on_many_shots():
    codes = torch.rand(300, 8, 8, generator=torch.Generator().manual_seed(0), requires_grad=True)
    pulls = [
        torch.autograd.grad(form(codes), codes)[0].abs().max()
        for form in (r.product_correlation, r.pairwise_correlation)
    ]
    assert pulls[0] == 0 < pulls[1]


@pytest.mark.parametrize("gain", [1, 1e3])
def test_terms_with_the_sensing_matrix_match_dense_algebra_at_any_scale(gain):
    random = np.random.default_rng(0)
    matrix, scenes = random.random((3, 6)), random.random((4, 6))
    operator, cubes = SinglePixel(gain * matrix.reshape(3, 2, 3)), torch.tensor(scenes.reshape(4, 1, 2, 3))
    gram = matrix.T @ matrix * np.sum(scenes**2) / np.sum((scenes @ matrix.T) ** 2)
    assert r.conditioning(operator, cubes) == pytest.approx(np.sum((scenes @ gram - scenes) ** 2) / 4)
    inverted = np.linalg.solve(gram + 0.05 * np.eye(6), gram @ scenes.T).T
    assert r.inversion(operator, cubes, 0.05) == pytest.approx(np.sum((scenes - inverted) ** 2) / 4, rel=1e-5)
    gaps = np.array([scenes[i] - scenes[j] for i in range(4) for j in range(i)])
    seen, apart = np.linalg.norm(gaps @ matrix.T, axis=1), np.linalg.norm(gaps, axis=1)
    ratios = seen / apart * np.linalg.norm(apart) / np.linalg.norm(seen)
    assert r.isometry(operator, cubes) == pytest.approx(np.mean((ratios - 1) ** 2))


def test_kl_divergence():
    readings = torch.tensor([[[7.0]], [[1.0]]])  # Over their root mean square of 5: a mean of 0.8, a spread of 0.6.
    expected = math.log(2 / 0.6) + (0.6**2 + 0.3**2) / (2 * 2**2) - 0.5
    assert r.kl_divergence(readings, 0.5, 2) == pytest.approx(expected, rel=1e-5)
    assert r.kl_divergence(readings, 0.8, 0.6) == pytest.approx(0, abs=1e-6)


def test_the_weight_grows_by_equal_factors_to_its_last_value():
    weights = [r.growing_weight(share, 1e-9, 1e-5, 4) for share in (0, 0.19, 0.21, 0.5, 0.7, 0.9, 1)]
    assert weights == pytest.approx([1e-9, 1e-9, 1e-8, 1e-7, 1e-6, 1e-5, 1e-5], rel=1e-9, abs=0)
