import numpy as np
import pytest
import scipy.io
import scipy.sparse
from PIL import Image

import labapp
from calibration.metrics import psnr_db
from tests.conftest import CASSI

APERTURES = np.random.default_rng(0).random((4, 48, 56)) < 0.5


@pytest.fixture
def run(cassi_bench, tmp_path):
    return labapp.capture(cassi_bench, APERTURES, tmp_path / "run.h5")


def snapshot(mask, cube, step):
    frame = np.zeros((mask.shape[-2], mask.shape[-1] + step * (len(cube) - 1)))
    for band, coded in enumerate(mask * cube):
        frame[:, band * step : band * step + mask.shape[-1]] += coded
    return frame


def test_a_run_becomes_reflectance_and_a_picture(run, calibration, truth, tmp_path):
    result = labapp.reconstruct(run.path, tmp_path / "cube.npz", calibration=calibration.path)
    with np.load(tmp_path / "cube.npz") as file:
        cube = np.moveaxis(file["cube"], -1, 0)
        np.testing.assert_array_equal(file["wavelengths_nm"], np.arange(400, 701, 10))
    assert psnr_db(cube, truth) > 24
    assert cube.mean() == pytest.approx(truth.mean(), rel=0.03)
    assert 0.002 < result.residual < 0.02
    assert (result.cube.simulated, result.cube.sources) == (True, (str(run.path), str(calibration.path)))
    with Image.open(tmp_path / "cube.png") as picture:
        assert picture.size == (56, 48)


def test_plain_frames_give_the_runs_cube_even_with_holes(run, calibration, truth):
    frames = run.raw_frames().astype(float)
    frames[:, 100:104, 110:114] = np.nan
    plain = labapp.reconstruct(frames, calibration=calibration, apertures=APERTURES, exposure_ms=run.header.exposure_ms)
    from_run = labapp.reconstruct(run, calibration=calibration)
    assert psnr_db(plain.cube.data, truth) == pytest.approx(psnr_db(from_run.cube.data, truth), abs=0.5)


def test_signed_codes_and_a_bench_with_no_shutter(calibration, truth, tmp_path):
    with labapp.simulated_bench(**CASSI, source=None) as bench:
        run = labapp.capture(bench, 2.0 * APERTURES[:3] - 1, tmp_path / "run.h5")
    assert psnr_db(labapp.reconstruct(run, calibration=calibration).cube.data, truth) > 23


def test_the_calibrated_operator_beats_a_scanned_mask_cube(cassi_bench, run, calibration, truth, tmp_path):
    scan = labapp.scan_masks(cassi_bench, APERTURES, tmp_path / "scan.h5")
    ours, scanned = (
        labapp.reconstruct(run, calibration=calibration, mask=mask).cube.data for mask in (None, scan.path)
    )
    assert psnr_db(ours, truth) > psnr_db(scanned, truth) > 20
    other = labapp.capture(cassi_bench, ~APERTURES, tmp_path / "other.h5")
    with pytest.raises(labapp.LabappError, match="scan of other apertures"):
        labapp.reconstruct(other, calibration=calibration, mask=scan)


def test_the_exported_matrix_explains_the_exported_frames(run, calibration, truth, tmp_path):
    labapp.export(run.path, tmp_path / "y.mat", calibration=calibration)
    frames = scipy.io.loadmat(tmp_path / "y.mat")["frames"]
    for name, order in [("H.mat", "F"), ("H.npz", "C")]:
        labapp.export(calibration.path, tmp_path / name, form="matrix", apertures=APERTURES[:1])
        matrix = (
            scipy.io.loadmat(tmp_path / name, spmatrix=False)["H"]
            if order == "F"
            else scipy.sparse.load_npz(tmp_path / name)
        )
        miss = matrix @ np.concatenate([band.ravel(order) for band in truth]) - frames[0].ravel(order)
        assert np.nansum(miss**2) < 0.025**2 * np.nansum(frames[0] ** 2)


@pytest.mark.parametrize("suffix", [".mat", ".npz"])
def test_an_exported_mask_cube_can_be_imported(run, calibration, truth, tmp_path, suffix):
    labapp.export(run.path, tmp_path / "y.npy", calibration=calibration)
    labapp.export(calibration.path, tmp_path / f"masks{suffix}", form="mask-cube", apertures=run.path)
    cube = labapp.reconstruct(tmp_path / "y.npy", mask=tmp_path / f"masks{suffix}").cube
    assert psnr_db(cube.data, truth) > 20
    assert cube.wavelengths_nm[-1] == 700


@pytest.mark.parametrize("scale", [1, 4000])
@pytest.mark.parametrize("layout", ["mask", "transposed", "cube", "shifted cube"])
def test_a_measured_mask_keeps_the_datas_scale(truth, scale, layout):
    cube, mask = scale * truth[::4], np.random.default_rng(1).random((48, 56))
    frame = snapshot(mask, cube, 2)
    shifted = np.array([np.pad(mask, [(0, 0), (2 * band, 14 - 2 * band)]) for band in range(8)])
    given = {"mask": mask, "transposed": mask.T, "cube": np.array([mask] * 8), "shifted cube": shifted}[layout]
    found = labapp.reconstruct(frame.T if layout == "transposed" else frame, mask=given, step=2, bands=8).cube
    data = found.data.swapaxes(1, 2) if layout == "transposed" else found.data
    assert np.linalg.norm(snapshot(mask, data, 2) - frame) < 0.03 * np.linalg.norm(frame)
    assert psnr_db(data, cube) > 20
    assert found.wavelengths_nm is None


def test_the_published_strawberry_is_red(shared_data, tmp_path):
    folder = shared_data / "cassi_real" / "tsa"
    labapp.reconstruct(folder / "scene5.mat", tmp_path / "berry.npz", mask=folder / "mask.mat", step=2, bands=28)
    with Image.open(tmp_path / "berry.png") as picture:
        red, green, blue = np.asarray(picture)[250:450, 250:450].mean(axis=(0, 1))
    assert red > 1.4 * max(green, blue)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "need --calibration and --apertures, or --mask"),
        ({"mask": np.ones((20, 20))}, "--step and --bands"),
        ({"mask": np.ones((20, 20)), "step": 2, "bands": 5}, "These do: --step 1 --bands 7, --step 2 --bands 4"),
        ({"mask": np.ones((18, 20)), "step": 2}, "do not belong together"),
        ({"mask": np.ones((20, 20)), "bands": 4, "wavelengths": "400:700:10"}, "lists 31"),
        ({"mask": np.ones((20, 20)), "step": 2, "decoder": "best"}, "no decoder 'best'"),
    ],
)
def test_options_that_do_not_fit_are_explained(options, message):
    with pytest.raises(labapp.LabappError, match=message):
        labapp.reconstruct(np.ones((20, 26)), **options)


def test_a_run_needs_its_own_calibration(run, calibration, tmp_path):
    with pytest.raises(labapp.LabappError, match="needs --calibration"):
        labapp.reconstruct(run)
    with pytest.raises(labapp.LabappError, match="--apertures does not go with a run"):
        labapp.reconstruct(run, calibration=calibration, apertures=APERTURES)
    with labapp.simulated_bench(**CASSI | {"seed": 4}) as bench:
        other = labapp.capture(bench, APERTURES[:1], tmp_path / "other.h5")
    with pytest.raises(labapp.LabappError, match="from another bench"):
        labapp.reconstruct(other, calibration=calibration)


def test_a_burnt_out_snapshot_is_refused(cassi_bench, calibration, tmp_path):
    run = labapp.capture(cassi_bench, APERTURES[:1], tmp_path / "run.h5", exposure_ms=600)
    with pytest.raises(labapp.LabappError, match="shorter exposure"):
        labapp.reconstruct(run, calibration=calibration)


def test_a_dark_does_not_pass_for_reflectance(run, calibration):
    options = {"calibration": calibration, "exposure_ms": run.header.exposure_ms}
    with pytest.raises(labapp.LabappError, match="no light"):
        labapp.reconstruct(run.raw_darks(), apertures=APERTURES, **options)


def test_fewer_bands_leave_the_rest_of_the_light_out(run, calibration):
    whole = labapp.reconstruct(run, calibration=calibration).cube
    part = labapp.reconstruct(run, calibration=calibration, wavelengths="650:450:10").cube
    np.testing.assert_array_equal(part.wavelengths_nm, np.arange(450, 651, 10))
    np.testing.assert_allclose(part.data, whole.data[5:26], atol=1e-3)
