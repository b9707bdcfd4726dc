import numpy as np
import pytest

from calibration.decoders import hadamard_inverse, minimum_norm
from calibration.sensing import Hadamard, SinglePixel
from tests.calibration.decoders.cubes import patches


def test_minimum_norm_is_the_pseudoinverse_of_the_usable_shots():
    rng = np.random.default_rng(0)
    codes, measurement = rng.random((12, 5, 7)), rng.random((12, 1))
    measurement[0] = np.nan
    expected = np.linalg.pinv(codes[1:].reshape(11, -1)) @ measurement[1:]
    np.testing.assert_allclose(minimum_norm(SinglePixel(codes), measurement).ravel(), expected.ravel(), atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_hadamard_inverse_is_exact_in_any_order_with_repeats(dtype):
    cube = patches(5, 8, 16).astype(dtype)
    operator = Hadamard((8, 16), np.r_[np.random.default_rng(0).permutation(128), 0, 0, 7], 5)
    np.testing.assert_allclose(hadamard_inverse(operator, operator(cube)), cube, atol=1e-5)


def test_hadamard_inverse_of_a_subset_is_the_minimum_norm_cube():
    operator = Hadamard((8, 8), [0, 3, 9, 40], 2)
    measurement = operator(patches(2, 8, 8))
    np.testing.assert_allclose(hadamard_inverse(operator, measurement), minimum_norm(operator, measurement), atol=1e-5)
