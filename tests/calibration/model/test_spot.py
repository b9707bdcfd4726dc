import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial.hermite_e import hermeval
from scipy.stats import norm

from calibration.model import spot
from calibration.model.rays import Rays


def profile(order, cells, position, sigma):
    edges = (np.array([cells - 0.5, cells + 0.5]) - position) / sigma
    values = (-1) ** (order - 1) * hermeval(edges, np.eye(order)[-1]) * norm.pdf(edges) if order else norm.cdf(edges)
    return values[1] - values[0]


@given(st.integers(0, 1000), st.floats(0.08, 1.5))
def test_the_compiled_terms_match_their_formula(seed, sigma):
    random = np.random.default_rng(seed)
    pattern, points = random.random((9, 13)), random.uniform(-4, 16, (2, 140))
    found = spot.term_images(spot.padded(pattern[None]), points, np.full(140, sigma))[0]
    for term, (down, across) in enumerate(spot.TERMS[: spot.SPOT_TERMS]):
        rows = profile(down, np.arange(9)[:, None], points[0], sigma)
        columns = profile(across, np.arange(13)[:, None], points[1], sigma)
        np.testing.assert_allclose(found[term], np.einsum("rn,rc,cn->n", rows, pattern, columns), atol=4e-3)


@given(st.integers(0, 1000))
def test_the_transfer_function_is_that_of_the_image(seed):
    random = np.random.default_rng(seed)
    sigma, weights = random.uniform(0.3, 0.6), spot.term_weights(random.normal(0, 0.05, (len(spot.SHAPES), 1)))
    axis, frequencies = np.arange(-4, 4, 0.125), np.array([0, 0.2, -0.5, 0.8])
    points = np.array(np.meshgrid(axis, axis, indexing="ij")).reshape(2, -1)
    terms = spot.term_images(spot.padded(np.ones((1, 1, 1))), points, np.full(points.shape[1], sigma))[0]
    waves = 0.125 * np.exp(-2j * np.pi * frequencies[:, None] * axis)
    transform = waves @ (weights[:, 0] @ terms).reshape(len(axis), -1) @ waves.T
    expected = spot.transfer_functions(np.zeros((2, 1)), np.array([sigma]), weights, frequencies, frequencies)[0]
    np.testing.assert_allclose(transform, expected, atol=5e-4)


@given(st.integers(0, 1000), st.integers(1, 6))
def test_a_few_rays_keep_a_spectrums_moments(seed, count):
    spectrum = Rays(np.linspace(540, 560, 41), np.random.default_rng(seed).random(41))
    few = spectrum.fewer(count)
    for power in range(2 * count):
        moments = [rays.weights @ ((rays.wavelengths_nm - 550) / 10) ** power for rays in (few, spectrum)]
        assert moments[0] == pytest.approx(moments[1], abs=1e-8)
