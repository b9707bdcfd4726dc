import numpy as np
import pytest
import torch
from scipy.linalg import hadamard

from benchmarks.baselines import gap_tv
from benchmarks.real_snapshots import snapshots
from benchmarks.scenes import prism_operator, random_apertures, with_noise
from calibration.decoders import tv
from calibration.decoders.colour_lines import ColourLineTv
from calibration.errors import DataError
from calibration.metrics import psnr_db, relative_residual
from calibration.sensing import Hadamard, SinglePixel, TextbookCassi
from tests.calibration.decoders.cubes import patches

CUBE = patches(16, 48, 56)
APERTURE = random_apertures(1, 48, 56)
OPERATOR = TextbookCassi(APERTURE, 16)
SNAPSHOT = OPERATOR(CUBE).numpy()


@pytest.mark.parametrize(("snr_db", "lead_db"), [(None, 3), (30, 2), (20, 1)])
def test_beats_gap_tv_without_being_told_the_noise(snr_db, lead_db):
    snapshot = with_noise(SNAPSHOT, snr_db)
    assert psnr_db(tv(OPERATOR, snapshot), CUBE) > psnr_db(gap_tv(snapshot[0], APERTURE[0], 16, 1), CUBE) + lead_db


def test_cube_gives_the_snapshot_back():
    assert relative_residual(OPERATOR(tv(OPERATOR, SNAPSHOT)), SNAPSHOT) < 0.01


@pytest.mark.parametrize(("data_scale", "mask_scale"), [(1e-12, 1), (6e4, 1), (1, 4095), (1, 1e-6)])
def test_scales_do_not_matter(data_scale, mask_scale):
    scaled = tv(TextbookCassi(APERTURE * mask_scale, 16), SNAPSHOT * data_scale)
    np.testing.assert_allclose(scaled * mask_scale / data_scale, tv(OPERATOR, SNAPSHOT), atol=2e-3)


def test_bad_pixels_are_ignored_and_cost_little():
    bad = np.random.default_rng(0).random(SNAPSHOT.shape) < 0.05
    cube = tv(OPERATOR, np.where(bad, 1e9, SNAPSHOT), ~bad)
    np.testing.assert_allclose(tv(OPERATOR, np.where(bad, np.nan, SNAPSHOT)), cube, atol=1e-3)
    assert psnr_db(cube, CUBE) > psnr_db(tv(OPERATOR, SNAPSHOT), CUBE) - 1


def test_a_lost_region_and_an_unlit_margin_spoil_nothing_else():
    operator = TextbookCassi(APERTURE, 16, frame_shape=(70, 90))
    snapshot = operator(CUBE).numpy()
    snapshot[:, :12], snapshot[:, 50:] = np.nan, 5
    assert psnr_db(tv(operator, snapshot)[:, 16:], CUBE[:, 16:]) > psnr_db(tv(OPERATOR, SNAPSHOT), CUBE) - 2


def test_a_bright_patch_in_the_mask_does_not_make_it_diverge():
    mask = APERTURE.copy()
    mask[:, 20:22, 20:26] *= 4
    operator = TextbookCassi(mask, 16)
    assert psnr_db(tv(operator, operator(CUBE)), CUBE) > 18


def test_noise_std_is_a_lower_bound():
    noisy = with_noise(SNAPSHOT, 30)
    free = tv(OPERATOR, noisy)
    np.testing.assert_allclose(tv(OPERATOR, noisy, noise_std=np.full(noisy.shape, 1e-3)), free, atol=1e-4)
    assert tv(OPERATOR, noisy, noise_std=1.0).diff().abs().mean() < free.diff().abs().mean()


def test_calibrated_operator_gains_with_every_doubling_of_shots():
    cube = patches(31, 32, 40)
    operators = [prism_operator(random_apertures(shots, 32, 40)) for shots in (1, 2, 4, 8)]
    scores = [psnr_db(tv(operator, with_noise(operator(cube).numpy(), 45)), cube) for operator in operators]
    assert np.diff(scores).min() > 1.5
    assert scores[-1] > 28


@pytest.mark.parametrize("bands", [1, 3, 11])
def test_few_bands_in_any_order(bands):
    cube, operator = patches(bands, 32, 40), TextbookCassi(random_apertures(2, 32, 40), bands)
    assert psnr_db(tv(operator, operator(cube), wavelengths_nm=np.geomspace(700, 400, bands)), cube) > 24


def test_batch_items_are_scaled_each_by_itself():
    cubes = tv(OPERATOR, np.stack([SNAPSHOT, 100 * SNAPSHOT])[None])
    np.testing.assert_allclose(cubes[0, 1] / 100, tv(OPERATOR, SNAPSHOT), atol=2e-3)


@pytest.mark.parametrize("bands", [1, 2048])
@pytest.mark.parametrize("codes", ["random 0/1", "hadamard"])
def test_single_pixel_keeps_a_narrow_line(codes, bands):
    cube = patches(bands, 32, 32)
    cube[bands // 2] *= 0.5
    sign_changes = np.count_nonzero(np.diff(hadamard(32)), axis=1) + 1
    indices = np.outer(sign_changes, sign_changes).ravel().argsort(kind="stable")[:600]
    operator = (
        Hadamard((32, 32), indices, bands) if codes == "hadamard" else SinglePixel(random_apertures(400, 32, 32), bands)
    )
    measurement = operator(cube).numpy().copy()
    measurement[395, 0] = measurement[399] = np.nan
    estimate = tv(operator, measurement)
    assert psnr_db(estimate, cube) > 30
    assert estimate[bands // 2].mean() == pytest.approx(cube[bands // 2].mean(), rel=0.02)


def test_noisy_full_hadamard_set_is_denoised():
    cube, operator = patches(3, 32, 32), Hadamard((32, 32), bands=3)
    measurement = with_noise(operator(cube).numpy(), 20)
    assert psnr_db(tv(operator, measurement), cube) > psnr_db(operator.adjoint(measurement) / 1024, cube) + 4


def test_torch_path_agrees_and_passes_gradients():
    snapshot = torch.tensor(SNAPSHOT, requires_grad=True)
    cube = tv(OPERATOR, snapshot, iterations=12)
    np.testing.assert_allclose(cube.detach(), tv(OPERATOR, SNAPSHOT, iterations=12), atol=1e-3)
    # Autograd treats the chosen weight as a constant, so the derivative along the snapshot is only nearly the cube.
    (gradient,) = torch.autograd.grad(cube.sum(), snapshot)
    assert (gradient * snapshot).sum().item() == pytest.approx(cube.sum().item(), rel=0.1)


@pytest.mark.parametrize("shape", [(2, 3, 1, 7), (1, 2, 9, 1), (1, 3, 100, 50), (1, 2, 3, 1500)])
def test_compiled_proximal_step_agrees_with_torch(shape):
    target, last = torch.tensor(np.random.default_rng(0).normal(size=(2, *shape)))
    fast, reference, strength = ColourLineTv(target.float()), ColourLineTv(target), torch.full(shape[:1], 0.3)
    for _ in range(3):
        expected = reference.advance(target, last, strength.double(), 0.9)
        np.testing.assert_allclose(
            torch.stack(fast.advance(target.float(), last.float(), strength, 0.9)), torch.stack(expected), atol=1e-5
        )


def test_progress_counts_up_and_can_cancel():
    seen = []
    tv(OPERATOR, SNAPSHOT, progress=lambda *state: seen.append(state), iterations=2)
    assert seen == [(0, 2), (1, 2), (2, 2)]
    with pytest.raises(ZeroDivisionError):
        tv(OPERATOR, SNAPSHOT, progress=lambda done, total: 1 / (done - 3))


def test_dark_snapshot_gives_a_dark_cube():
    assert not tv(OPERATOR, 0 * SNAPSHOT).any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"measurement": SNAPSHOT[..., 1:]}, "this operator needs"),
        ({"measurement": SNAPSHOT * np.nan}, "No pixel"),
        ({"weights": np.ones(3)}, "does not fit"),
        ({"noise_std": -1.0}, "negative"),
        ({"wavelengths_nm": np.arange(3)}, "16 different wavelengths"),
        ({"operator": TextbookCassi(0 * APERTURE, 16)}, "passes no light"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(DataError, match=message):
        tv(**{"operator": OPERATOR, "measurement": SNAPSHOT} | change)


@pytest.mark.usefixtures("shared_data")
def test_real_strawberry_is_red():
    frame, mask, wavelengths_nm = next(rest for name, *rest in snapshots() if name == "tsa_scene5")
    operator = TextbookCassi(mask[None, 280:344], 28, 2)
    spectrum = tv(operator, frame[None, 280:344], wavelengths_nm=wavelengths_nm)[:, :, 200:400].mean((1, 2)).numpy()
    assert spectrum[wavelengths_nm > 610].mean() > 2 * spectrum[wavelengths_nm < 560].mean()
