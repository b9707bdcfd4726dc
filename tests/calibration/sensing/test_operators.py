import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import loadmat
from scipy.linalg import hadamard

from calibration.errors import DataError
from calibration.field import field_terms
from calibration.sensing import Hadamard, KernelCassi, MaskCubeCassi, SinglePixel, TextbookCassi, to_sparse

CASSI = ["textbook", "offsets", "mask cube", "kernel"]
KINDS = [*CASSI, "single pixel", "hadamard"]
sizes = st.tuples(st.integers(1, 3), st.integers(1, 6), st.integers(1, 19), st.integers(1, 9))


def build(kind, codes, bands):
    """An operator of this kind around `codes` (shot, row, column), with everything else drawn from a fixed seed."""
    rng = np.random.default_rng(1)
    shots, rows, columns = codes.shape
    offsets, frame = rng.integers(0, 4, (bands, 2)), (rows + 6, columns + 8)
    maps = rng.random((2, rows, columns))
    return {
        "textbook": lambda: TextbookCassi(codes, bands, 2),
        "offsets": lambda: TextbookCassi(codes, bands, offsets=offsets, frame_shape=frame),
        "mask cube": lambda: MaskCubeCassi(codes[:, None] * torch.tensor(rng.random((bands, rows, 1))), offsets, frame),
        "kernel": lambda: KernelCassi(codes, rng.normal(size=(6, bands, 3, 5)), offsets, frame, *maps),
        "single pixel": lambda: SinglePixel(codes, bands),
        "hadamard": lambda: Hadamard((2 ** (rows % 4), 4), rng.integers(0, 4 * 2 ** (rows % 4), shots + 2), bands),
    }[kind]()


def random(*shape):
    return torch.tensor(np.random.default_rng(shape).normal(size=shape))


@pytest.mark.parametrize("kind", KINDS)
@given(sizes)
def test_adjoint_is_exact(kind, size):
    shots, bands, rows, columns = size
    operator = build(kind, random(shots, rows, columns), bands)
    cube, measurement = random(2, 1, *operator.cube_shape), random(2, 1, *operator.measurement_shape)
    assert abs((operator(cube) * measurement).sum() - (cube * operator.adjoint(measurement)).sum()) < 1e-9


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=4)
@given(sizes)
def test_gradients_reach_input_and_apertures(kind, size):
    shots, bands, rows, columns = size
    codes = random(shots, rows, columns).requires_grad_()
    operator = build(kind, codes, bands)
    for method, shape in ("forward", operator.cube_shape), ("adjoint", operator.measurement_shape):
        assert torch.autograd.gradcheck(
            lambda codes, values, method=method: getattr(build(kind, codes, bands), method)(values),
            (codes, random(2, *shape).requires_grad_()),
            fast_mode=True,
        )


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=10)
@given(sizes, st.integers(1, 7))
def test_compiled_paths_agree_with_torch(kind, size, rank):
    """float32 takes the compiled loops and float64 does not."""
    shots, bands, rows, columns = size
    codes = random(shots, rows, columns)
    operator, basis = build(kind, codes, bands), random(bands, rank)
    fast = operator.to("cpu").in_subspace(basis.float())
    coefficients, measurement = random(2, *fast.cube_shape), random(2, *fast.measurement_shape)
    cube = torch.einsum("lk,bkrc->blrc", basis, coefficients)
    pairs = [
        (operator(cube.float()), operator(cube)),
        (operator.adjoint(measurement.float()), operator.adjoint(measurement)),
        (fast(coefficients.float()), operator(cube)),
        (fast.adjoint(measurement.float()), torch.einsum("lk,blrc->bkrc", basis, operator.adjoint(measurement))),
    ]
    if kind != "hadamard":
        learned = build(kind, codes.requires_grad_(), bands)
        pairs.append([torch.autograd.grad(learned(c), codes, measurement, True)[0] for c in (cube.float(), cube)])
    for actual, expected in pairs:
        np.testing.assert_allclose(actual, expected, atol=1e-4 * (1 + expected.abs().max()))


@pytest.mark.parametrize("kind", CASSI)
@pytest.mark.parametrize("order", ["C", "F"])
def test_sparse_matrix_is_the_operator(kind, order):
    operator = build(kind, random(2, 5, 7), 3)
    cube = random(3, 5, 7)

    def ravel(planes):
        return np.concatenate([plane.numpy().ravel(order) for plane in planes])

    np.testing.assert_allclose(to_sparse(operator, order) @ ravel(cube), ravel(operator(cube)), atol=1e-10)


def test_sparse_matrix_that_cannot_fit_is_refused():
    operator = KernelCassi(np.ones((1, 482, 512), bool), np.ones((1, 31, 9, 9)), np.zeros((31, 2)))
    with pytest.raises(DataError, match="619,674,624 entries"):
        to_sparse(operator)


def test_textbook_operator_agrees_with_a_published_matrix(shared_data):
    matrix = loadmat(shared_data / "formats" / "H1Shot.mat", spmatrix=False)["H"].tocsc()
    aperture = matrix.diagonal()[: 256 * 256].reshape((256, 256), order="F")
    operator = TextbookCassi(aperture[None], 10)
    cube = random(10, 256, 256)
    np.testing.assert_allclose(operator(cube)[0].T.ravel(), matrix @ cube.mT.ravel().numpy(), atol=1e-12)
    assert (to_sparse(operator, "F") != matrix).nnz == 0


def test_kernel_operator_puts_a_cell_where_its_definition_says():
    kernels, cube = random(6, 2, 3, 5).numpy(), np.zeros((2, 4, 6))
    cube[1, 3, 2] = 1
    frame = KernelCassi(np.full((1, 4, 6), 0.5), kernels, [[0, 0], [2, 1]], (9, 12), gain=0.9, leak=0.1)(cube)
    expected = np.zeros((9, 12))
    expected[5:8, 3:8] = 0.5 * np.einsum("rcm,mrc->rc", field_terms(*np.mgrid[5:8, 3:8], (9, 12)), kernels[:, 1])
    np.testing.assert_allclose(frame[0], expected, atol=1e-12)
    np.testing.assert_allclose(field_terms(0, 8.25, (9, 12)), [1, -1, 0.5, 1, -0.5, 0.25])


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (4, 8), (8, 8)])
def test_hadamard_patterns_are_sylvester_rows(shape):
    cells = shape[0] * shape[1]
    indices, cube = np.random.default_rng(0).integers(0, cells, 9), random(3, *shape).float()
    dense = SinglePixel(hadamard(cells)[indices].reshape(-1, *shape), 3)
    np.testing.assert_allclose(Hadamard(shape, indices, 3)(cube), dense(cube), atol=1e-5)


def test_any_memory_order_and_a_negative_step():
    aperture = np.asfortranarray([[[1, 0, 1]], [[0, 1, 1]]], dtype=np.uint8)[::-1]
    frames = TextbookCassi(aperture, 2, -1)(np.array([[[1.0, 2, 3]], [[10, 20, 30]]]))
    assert frames.tolist() == [[[0, 20, 32, 3]], [[10, 1, 30, 3]]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: TextbookCassi(np.ones((4, 4)), 3), "shot, row, column"),
        (lambda: TextbookCassi(np.full((1, 4, 4), np.nan), 3), "NaN"),
        (lambda: TextbookCassi(np.ones((1, 4, 4)), 0), "at least one band"),
        (lambda: TextbookCassi(np.ones((1, 4, 4)), 1, offsets=[[0, -1]]), "whole cells"),
        (lambda: TextbookCassi(np.ones((1, 4, 4)), 3, frame_shape=(4, 5)), r"at least \(4, 6\)"),
        (lambda: TextbookCassi(np.ones((1, 4, 4)), 3)(np.ones((4, 4, 3))), r"needs \(3, 4, 4\)"),
        (lambda: Hadamard((3, 4)), "powers of two"),
        (lambda: Hadamard((2, 2), [4]), "from 0 to 3"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(DataError, match=message):
        make()


@given(st.integers(1, 2), st.integers(4, 13), st.integers(1, 5), st.integers(1, 40), st.integers(-3, 3))
def test_bands_taken_four_at_a_time_give_the_same_frame_and_gradient(shots, bands, rows, columns, step):
    results = []
    for dtype in torch.float32, torch.float64:
        codes = random(shots, rows, columns).to(dtype).requires_grad_()
        frames = TextbookCassi(codes, bands, step)(random(2, bands, rows, columns).to(dtype))
        results.append([frames.float(), torch.autograd.grad(frames.square().sum(), codes)[0].float()])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-3)
