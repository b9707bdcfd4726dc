import numpy as np
import pytest
import torch

from calibration.decoders import tv
from calibration.metrics import psnr_db
from calibration.networks import interface
from calibration.networks.decoding import decode
from calibration.networks.interface import Measured
from calibration.sensing import ColourCoded, KernelCassi, MaskCubeCassi, SinglePixel, TextbookCassi
from calibration.training.made_up import made_up_cube
from labapp.formats.decoder import build_decoder, decoder_path, read_decoder

BANDS = 5
SMALL = {"unrolled": {"stages": 2, "widths": (8, 8)}, "tv": {"iterations": 3}}
OPERATORS = {
    "textbook": lambda codes: TextbookCassi(codes, BANDS, -2),
    "kernels": lambda codes: KernelCassi(codes, torch.ones(2, BANDS, 3, 3), [[n, 0] for n in range(BANDS)]),
    "single-pixel": lambda codes: SinglePixel(codes, BANDS),
    "coloured": lambda codes: ColourCoded([TextbookCassi(each[None], BANDS) for each in codes], torch.rand(2, BANDS)),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("kind", ["unrolled", "residual", "unet", "transformer", "tv"])
@pytest.mark.parametrize("system", OPERATORS)
def test_each_decoder_takes_each_operator_and_passes_gradients_to_the_apertures(kind, system):
    codes, scenes = torch.rand(2, 11, 13, requires_grad=True), torch.rand(2, BANDS, 11, 13)
    operator, decoder = OPERATORS[system](codes), build_decoder(kind, SMALL.get(kind, {"width": 8}), bands=BANDS)
    estimate = decoder(Measured(operator, operator(scenes)))
    assert estimate.shape == scenes.shape
    (estimate - scenes).square().mean().backward()
    for gradient in (codes.grad, next(decoder.parameters()).grad):
        assert gradient.isfinite().all()
        assert gradient.any()


@pytest.mark.parametrize("system", OPERATORS)
def test_in_a_subspace_the_adjoint_is_exact_and_is_the_gradient(system):
    operator, basis = OPERATORS[system](torch.rand(2, 11, 13)), torch.rand(BANDS, 3)
    model, planes = operator.in_subspace(basis), torch.rand(3, 11, 13, requires_grad=True)
    readings = torch.rand(operator.measurement_shape)
    torch.testing.assert_close(
        model(planes), operator(torch.einsum("bk,krc->brc", basis, planes)), rtol=1e-4, atol=1e-4
    )
    (model(planes) * readings).sum().backward()
    torch.testing.assert_close(planes.grad, model.adjoint(readings), rtol=1e-4, atol=1e-4)
    assert float((planes.grad * planes.detach()).sum()) == pytest.approx(
        float((model(planes.detach()) * readings).sum()), rel=1e-4
    )


@pytest.mark.parametrize("system", ["textbook", "kernels", "coloured"])
def test_a_cropped_operator_gives_that_part_of_the_frame(system):
    operator, window = OPERATORS[system](torch.rand(2, 40, 44)), (slice(17, 21), slice(8, 30))
    cube = torch.zeros(operator.cube_shape)
    cube[:, *window] = torch.rand(BANDS, 4, 22)
    part = operator.cropped(window)(cube[:, *window])
    whole = operator(cube)[:, 17 : 17 + part.shape[1], 8 : 8 + part.shape[2]]
    assert torch.dist(part, whole) < (0.1 if system == "kernels" else 1e-6) * whole.norm()


@pytest.fixture(scope="module")
def shipped():
    return read_decoder("learned").network


@pytest.fixture(scope="module")
def scene():
    return made_up_cube(np.random.default_rng(77), (70, 90), 28)


@pytest.fixture(scope="module")
def mask():
    return (np.random.default_rng(0).random((1, 70, 90)) < 0.5).astype(np.float32)


def test_the_shipped_decoder_is_small_and_credits_its_data():
    assert decoder_path("learned").stat().st_size < 3e6
    origin = read_decoder("learned").header.origin
    assert "CAVE" in origin.credit
    assert len(origin.data) == 19
    assert not any(name in file for file in origin.data for name in ("balloons", "chart", "flowers", "oil", "sponges"))


def test_the_shipped_decoder_beats_tv_in_either_precision(shipped, scene, mask, monkeypatch):
    operator = TextbookCassi(mask, 28, 2)
    usual = psnr_db(decode(shipped, operator, operator(scene)), scene)
    assert usual > psnr_db(tv(operator, operator(scene)), scene)
    monkeypatch.setattr(interface, "has_bfloat16", lambda device: False)
    assert psnr_db(decode(shipped, operator, operator(scene)), scene) == pytest.approx(usual, abs=0.1)


@pytest.mark.parametrize("scale", [1e-12, 1e9])
def test_the_data_s_units_do_not_matter(shipped, scene, mask, scale):
    operator = TextbookCassi(mask, 28, 2)
    plain = decode(shipped, operator, operator(scene))
    assert psnr_db(decode(shipped, operator, operator(scene) * scale) / scale, plain) > 48
    counts = TextbookCassi(mask * 4095, 28, 2)
    assert psnr_db(decode(shipped, counts, counts(scene)), plain) > 48


@pytest.mark.parametrize("direction", [(0, -2), (2, 0), (-2, 0)])
@pytest.mark.parametrize("order", [1, -1])
def test_neither_does_the_way_that_the_bench_is_turned(shipped, scene, mask, direction, order):
    def turned(values):
        values = values[..., ::-1] if min(direction) < 0 else values
        return np.ascontiguousarray(values.swapaxes(-2, -1) if direction[0] else values)

    upright, offsets = TextbookCassi(mask, 28, 2), np.outer(np.arange(28), direction)[::order]
    operator = MaskCubeCassi(np.repeat(turned(mask)[:, None], 28, 1), offsets - offsets.min(axis=0))
    cube, wavelengths_nm = turned(scene[::order]), np.linspace(430, 700, 28)[::order]
    expected = psnr_db(decode(shipped, upright, upright(scene)), scene)
    assert psnr_db(decode(shipped, operator, operator(cube), None, wavelengths_nm), cube) == pytest.approx(
        expected, abs=0.3
    )


def test_pixels_that_are_left_out_do_not_reach_the_cube(shipped, scene, mask):
    operator = TextbookCassi(mask, 28, 2)
    frame = operator(scene).numpy()
    is_lost = np.random.default_rng(1).random(frame.shape) < 0.05
    cube = decode(shipped, operator, np.where(is_lost, np.nan, frame))
    torch.testing.assert_close(
        decode(shipped, operator, np.where(is_lost, 1e6, frame).astype(np.float32), ~is_lost), cube
    )
    assert psnr_db(cube, scene) > psnr_db(decode(shipped, operator, frame), scene) - 1
