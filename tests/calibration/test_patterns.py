import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import hadamard

from calibration.errors import DataError
from calibration.patterns import as_codes, coarsest_first, hadamard_codes, random_codes, recognise_hadamard

sides = st.sampled_from([1, 2, 4, 8, 16])
seeds = st.integers(0, 1000)


@given(sides, sides)
def test_hadamard_apertures_are_the_sylvester_rows_reshaped(rows, columns):
    codes = hadamard_codes((rows, columns))
    np.testing.assert_array_equal(codes.apertures().reshape(codes.count, -1), hadamard(rows * columns))
    shown = np.concatenate(list(codes.chunks()))
    np.testing.assert_array_equal(shown[0::2], ~shown[1::2])


@pytest.mark.parametrize("blocks", [1, 2, 4, 8])
def test_the_coarsest_rows_give_the_image_of_blocks(blocks):
    image = np.random.default_rng(0).random((16, 16))
    apertures = hadamard_codes((16, 16), blocks**2).apertures()
    back = np.tensordot(np.tensordot(apertures, image, 2), apertures, 1) / image.size
    means = image.reshape(blocks, 16 // blocks, blocks, -1).mean(axis=(1, 3))
    np.testing.assert_allclose(back, np.kron(means, np.ones((16 // blocks,) * 2)), rtol=1e-5)


def test_coarsest_first_takes_each_row_once():
    assert sorted(coarsest_first((4, 32))) == list(range(128))


@given(sides, sides, seeds)
def test_rows_and_complements_are_recognised_in_any_spelling(rows, columns, seed):
    random = np.random.default_rng(seed)
    chosen, signs = random.integers(rows * columns, size=9), random.choice([-1, 1], 9)
    signed = (signs[:, None] * hadamard(rows * columns)[chosen]).reshape(9, rows, columns)
    for patterns in (signed, signed > 0, (signed + 1) / 2):
        np.testing.assert_array_equal(recognise_hadamard(patterns), [chosen, signs])


def test_near_misses_are_not_taken_for_hadamard_rows():
    patterns = hadamard_codes((8, 8)).apertures(slice(5, 9))
    patterns[0, 7, 7] *= -1
    patterns[1, patterns[1] < 0] = 0.5
    patterns[2].flat[np.argmin(patterns[2])] = 0
    assert recognise_hadamard(patterns)[1].tolist() == [0, 0, 0, 1]
    assert not recognise_hadamard(np.ones((2, 6, 8), bool))[1].any()


@pytest.mark.parametrize(("size", "count", "cause"), [((12, 16), None, "powers of two"), ((4, 4), 17, "1 to 16")])
def test_impossible_hadamard_sets_are_refused(size, count, cause):
    with pytest.raises(DataError, match=cause):
        hadamard_codes(size, count)


def test_random_codes_depend_on_the_seed_alone():
    many = random_codes((32, 24), 20, seed=3).apertures()
    np.testing.assert_array_equal(random_codes((32, 24), 9, seed=3).apertures(slice(4, 9)), many[4:9])
    np.testing.assert_array_equal(random_codes((32, 24), 20, seed=3).apertures(slice(15, 2, -4)), many[15:2:-4])
    assert many.mean() == pytest.approx(0.5, abs=0.02)
    assert (random_codes((32, 24), 20, seed=4).apertures() != many).mean() == pytest.approx(0.5, abs=0.02)


@given(st.sampled_from([1, 2, 3, 7, 100, 255, 256, 1023]), st.booleans(), st.sampled_from(["f4", "f8"]), seeds)
def test_grey_levels_add_up_exactly_from_few_patterns(steps, signed, dtype, seed):
    levels = np.random.default_rng(seed).integers(-steps * signed, steps + 1, (3, 7, 9))
    apertures = (levels / steps).astype(dtype)
    codes = as_codes(apertures)
    np.testing.assert_allclose(codes.apertures(), apertures, atol=4e-7)
    assert len(codes.weights) <= steps.bit_length() * (1 + signed)


@pytest.mark.parametrize(
    ("values", "weights"),
    [
        ([0, 0], [1]),
        ([True, False], [1]),
        ([-1, 1], [1, -1]),
        ([-1, 0], [1, -1]),
        ([0, 0.5], [0.5]),
        ([1 / np.pi, 1], [1 / np.pi, 1 - 1 / np.pi]),
    ],
)
def test_simple_codes_take_the_obvious_weights(values, weights):
    codes = as_codes([values])
    np.testing.assert_allclose(codes.weights, weights)
    np.testing.assert_allclose(codes.apertures(), [[values]])


@pytest.mark.parametrize(
    ("apertures", "cause"),
    [
        (np.random.default_rng(0).random((8, 8)), "Round them first"),
        (np.random.default_rng(0).random((2, 99, 99)), "Round them first"),
        ([[0, 255]], "from 0 to 255"),
        ([[0, np.nan]], "nan"),
        (np.ones(4), r"\(shot, row, column\)"),
        (np.ones((0, 4, 4)), r"\(shot, row, column\)"),
    ],
)
def test_what_cannot_be_shown_exactly_is_refused(apertures, cause):
    with pytest.raises(DataError, match=cause):
        as_codes(apertures)
