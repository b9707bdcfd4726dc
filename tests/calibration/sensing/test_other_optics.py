"""Shutters, spectral blur and layered defocus, as operators and against closed forms."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import convolve2d
from scipy.special import j0, j1

from calibration.design.coded_depth import CodedDepth
from calibration.design.doe import DoeSystem
from calibration.design.heights import zernikes
from calibration.design.recipe import Recipe
from calibration.design.tmca import Tmca
from calibration.sensing import Gated, KernelCassi, LayeredDefocus, Operator, SpectralBlur, TextbookCassi
from calibration.sensing.diffraction import Propagation, coherences, disc, spread_of_field, spread_of_mask

KINDS = ["shutter", "calibrated shutter", "blur", "defocus", "forward only"]
sizes = st.tuples(st.integers(1, 2), st.integers(1, 4), st.integers(1, 12), st.integers(1, 7))
DEPTHS_M = torch.tensor([4.0, 2.0, 1.0])


def random(*shape):
    return torch.tensor(np.random.default_rng(shape).random(shape))


class ForwardOnly(Operator):
    def __init__(self, codes, cube_shape):
        self.codes, self.cube_shape, self.measurement_shape = codes, cube_shape, (len(codes), *cube_shape[1:])

    def _forward(self, cubes):
        return cubes.cumsum(-1).sum(1, keepdim=True) * self.codes[:, :1, :1]


def build(kind, codes, bands, rows, columns):
    """`codes` is `(shot, 3, 3, 3, 5)`, and every free part of the operator is cut from it."""
    shots = len(codes)
    if kind == "blur":
        return SpectralBlur(codes[:, 0, :1] * random(bands, 1, 1), random(2, bands), (rows, columns))
    if kind == "defocus":
        scenes = torch.cat([random(2, 3, rows, columns), 4 * random(2, 1, rows, columns)], 1)
        return LayeredDefocus(codes, DEPTHS_M, (rows, columns)).facing(scenes)[0]
    if kind == "forward only":
        return ForwardOnly(codes[:, 0, 0], (bands, rows, columns))
    apertures = codes[:, :, 0].flatten(0, 1).tile(4, 2)[:, :rows, :columns]
    offsets = np.outer(np.arange(bands), [0, 1])
    slots = (
        TextbookCassi(apertures, bands)
        if kind == "shutter"
        else KernelCassi(apertures, random(2, bands, 3, 3), offsets)
    )
    _, down, across = slots.measurement_shape
    return Gated(slots, codes[:, :, 1].tile(5, 3)[:shots, :, :down, :across])


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=15)
@given(sizes)
def test_adjoint_is_exact(kind, size):
    operator = build(kind, random(size[0], 3, 3, 3, 5), *size[1:])
    cube, measurement = random(2, *operator.cube_shape), random(2, *operator.measurement_shape)
    assert abs((operator(cube) * measurement).sum() - (cube * operator.adjoint(measurement)).sum()) < 1e-9


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=3)
@given(sizes)
def test_gradients_reach_input_and_elements(kind, size):
    codes = random(size[0], 3, 3, 3, 5).requires_grad_()
    operator = build(kind, codes, *size[1:])
    for method, shape in ("forward", operator.cube_shape), ("adjoint", operator.measurement_shape):
        assert torch.autograd.gradcheck(
            lambda codes, values, method=method: getattr(build(kind, codes, *size[1:]), method)(values),
            (codes, random(2, *shape).requires_grad_()),
            fast_mode=True,
        )


@pytest.mark.parametrize("kind", KINDS[:3])
def test_subspace_patch_and_whitening_agree_with_the_operator(kind):
    operator, basis = build(kind, random(2, 3, 3, 3, 5), 4, 11, 7), random(4, 2)
    planes = random(2, 11, 7)
    cube = torch.einsum("lk,krc->lrc", basis, planes)
    np.testing.assert_allclose(operator.in_subspace(basis)(planes), operator(cube), atol=1e-9)
    if kind != "calibrated shutter":  # Its patch has the kernels of one place throughout.
        lit = torch.zeros_like(cube)
        lit[:, 3:8, 2:6] = cube[:, 3:8, 2:6]
        patch = operator.cropped((slice(3, 8), slice(2, 6)))(cube[:, 3:8, 2:6])
        np.testing.assert_allclose(patch, operator(lit)[:, 3:, 2:][:, : patch.shape[1], : patch.shape[2]], atol=1e-9)
    whiten, units = operator.whitening(0.01), torch.eye(np.prod(operator.measurement_shape), dtype=torch.float64)
    matrix = whiten(units.view(-1, *operator.measurement_shape)).flatten(1)
    np.testing.assert_allclose(matrix, matrix.T, atol=1e-5)
    assert torch.linalg.eigvalsh(matrix).min() > 0


def test_spectral_blur_is_a_convolution():
    psfs, responses, cube = random(1, 3, 3, 5), random(2, 3), random(3, 6, 7)
    blurred = np.array([convolve2d(band, psf) for band, psf in zip(cube, psfs[0], strict=True)])
    np.testing.assert_allclose(SpectralBlur(psfs, responses, (6, 7))(cube), np.tensordot(responses, blurred, 1))


def system(kind, size=16, **keys):
    return kind(Recipe(size=size, system={"kind": "any"}), kind.Settings(**keys))


def test_a_tmca_of_one_slot_is_a_cassi():
    tmca = system(Tmca, slots=1, bands=5, step=2)
    element = tmca.element(np.random.default_rng(0))
    element.snap()
    code, cube = element.code(element.values()), random(5, 16, 16).float()
    assert torch.equal(tmca.operator(code)(cube), TextbookCassi(code[0], 5, 2)(cube))


def test_the_slots_of_a_tmca_share_one_exposure():
    apertures, shutter, cube = random(4, 16, 16), random(4, 16, 20).round(), random(5, 16, 16)
    frames = TextbookCassi(apertures, 5)(cube)
    np.testing.assert_allclose(
        system(Tmca, bands=5).operator((apertures, shutter))(cube)[0], (shutter * frames).mean(0)
    )


def radii(side, pitch):
    return np.hypot(*(np.indices((side, side)) - side // 2)) * pitch


def airy(radius, wavelength, f_number):
    turn = np.pi * np.maximum(radius, 1e-12) / (wavelength * f_number)
    return np.square(2 * j1(turn) / turn) * np.pi / (4 * (wavelength * f_number) ** 2)


def test_a_clear_pupil_in_focus_gives_the_airy_pattern_by_both_routes():
    cells, pixel_m, wavelength_m, f_number = 64, 0.25e-6, 550e-9, 8
    waves = Propagation(0.05 / f_number, cells, 0.05, pixel_m, 81).waves([wavelength_m], 0)
    pupil = torch.tensor(disc(cells), dtype=torch.float64)[None]
    expected = airy(radii(81, pixel_m), wavelength_m, f_number) * pixel_m**2 * np.pi / 4
    for psf in spread_of_field(pupil + 0j, waves), spread_of_mask(pupil, coherences(waves)):
        np.testing.assert_allclose(psf[0], expected, atol=1e-3 * expected.max())


def test_the_blur_circle_follows_the_thin_lens_formula():
    camera = system(CodedDepth, size=(480, 640))
    psfs, pixel_mm = camera.psfs(torch.ones(1, 11, 11))[0, :, 1].numpy(), 36 / 640
    assert camera.depths_m[[0, 7, 14]] == pytest.approx([8.316, 2.650, 0.806], abs=1e-3)
    circles_mm = 50 / 1.8 * 50 / (2000 - 50) * abs(camera.depths_m - 2) / camera.depths_m
    is_wide = circles_mm > 4 * pixel_mm
    assert is_wide.sum() == 11
    # A disc's mean square radius is an eighth of its diameter's square, and square pixels add a sixth of theirs.
    radius_mm, inside = radii(len(psfs[0]), pixel_mm), circles_mm[:, None, None] / 2 + 2 * pixel_mm
    spots = psfs * (radius_mm < inside)
    squares = (spots * radius_mm**2).sum((1, 2)) / spots.sum((1, 2)) - pixel_mm**2 / 6
    np.testing.assert_allclose(np.sqrt(8 * squares[is_wide]), circles_mm[is_wide], rtol=0.02)


def test_the_mask_shows_upright_beyond_the_focus_and_turned_before_it():
    mask = torch.zeros(1, 11, 11)
    mask[0, 1:4, 6:9] = 1
    far, near = system(CodedDepth, size=(480, 640)).psfs(mask)[0, [0, -1], 1]
    middle = len(far) // 2
    assert far[:middle, middle + 1 :].sum() > 0.8 * far.sum()
    assert near[middle + 1 :, :middle].sum() > 0.8 * near.sum()


def test_a_pupil_passes_the_light_that_its_mask_does():
    camera, masks = system(CodedDepth, size=(240, 320)), (4 * random(2, 11, 11)).round() / 4
    passed = (masks * torch.tensor(disc(11))).sum((1, 2)) / disc(11).sum()
    light = camera.psfs(masks).sum((3, 4)) / passed[:, None, None]
    assert 0.99 < light.min() < light.max() < 1.002  # The rest is diffracted out of the window.


def test_white_stays_white_across_an_edge_and_the_nearer_plane_covers():
    camera, scene = system(CodedDepth, size=(8, 320), focus_m=1.01), torch.ones(1, 4, 8, 320)
    scene[0, 3] = torch.where(torch.arange(320) < 160, 1.01, 8.3)
    operator = camera.operator(torch.ones(1, 11, 11))
    faced, light = operator.facing(scene)
    np.testing.assert_allclose(faced(light), 1, atol=0.005)
    light[..., :160] = 0
    edge = faced(light)[0, 1, 4]
    assert edge[:159].max() < 0.01  # The bright, blurred wall does not spill over the sharp, dark thing before it,
    assert edge[161:].min() > 0.98  # nor is it darkened by what that hides.


def doe_psfs(**keys):
    camera = system(DoeSystem, heights="fresnel", **keys)
    element = camera.element(np.random.default_rng(0))
    heights_um = element.code(element.values())[0]
    return camera, heights_um, camera.psfs(heights_um)[0].numpy()


def test_a_fresnel_lens_gives_the_airy_pattern_at_its_own_wavelength():
    _, _, psfs = doe_psfs(bands=2, range_nm=(550, 600), focal_mm=100, pixel_um=6, height_levels=1024)
    expected = airy(radii(len(psfs[0]), 6), 0.55, 100 / 0.96) * 6**2
    np.testing.assert_allclose(psfs[0], expected, atol=0.015 * expected.max())


@pytest.mark.parametrize("levels", [2, 4, 16])
def test_steps_cost_the_light_that_theory_says(levels):
    camera, heights_um, psfs = doe_psfs(bands=2, range_nm=(550, 600), cells=384, pitch_um=2.5, height_levels=levels)
    steps = heights_um / camera.dimensions()["step_um"]
    np.testing.assert_allclose(steps, steps.round(), atol=1e-4)
    assert steps.round().unique().tolist() == list(range(levels))
    assert camera.dimensions()["step_um"] * levels == pytest.approx(0.55 / 0.4599, rel=1e-3)  # Fused silica's index.
    turn = np.pi * 52.5 / (0.55 * 25 / 0.96)
    in_core = (1 - j0(turn) ** 2 - j1(turn) ** 2) * np.sinc(1 / levels) ** 2
    assert psfs[0][radii(len(psfs[0]), 15) < 52.5].sum() == pytest.approx(in_core, abs=0.025)


def test_a_diffractive_element_conserves_energy():
    field = torch.polar(torch.tensor(np.sqrt(disc(32) / disc(32).mean())).double(), 0.5 * random(1, 32, 32))
    light = [
        float(spread_of_field(field, Propagation(1e-3, 32, 0.05, 1e-4, pixels).waves([550e-9], 20)).sum())
        for pixels in (11, 41, 161)
    ]
    assert light[0] < light[1] < light[2] < 1 < light[2] + 0.003
    # Square cells throw light into orders far beyond the window, and finer ones less of it.
    coarse, fine = (doe_psfs(bands=3, cells=cells, pitch_um=960 / cells)[2][1].sum() for cells in (128, 512))
    assert 0.85 < coarse < 0.9 < 0.97 < fine < 1


def test_gradients_reach_heights_and_masks_through_the_diffraction():
    doe, depth = system(DoeSystem, bands=2, cells=16, pitch_um=20), system(CodedDepth, planes=2, cells=3)
    assert torch.autograd.gradcheck(doe.psfs, random(1, 16, 16).requires_grad_(), fast_mode=True)
    assert torch.autograd.gradcheck(depth.psfs, random(1, 3, 3).requires_grad_(), fast_mode=True)


def test_zernike_polynomials_are_orthonormal_and_in_order():
    terms, weights = zernikes(256, 5), disc(256) / disc(256).sum()
    np.testing.assert_allclose(np.einsum("irc,jrc,rc->ij", terms, terms, weights), np.eye(18), atol=0.01)
    np.testing.assert_allclose(
        terms[1], np.sqrt(3) * (2 * np.square(np.hypot(*(np.indices((256, 256)) - 127.5)) / 128) - 1), atol=1e-5
    )
