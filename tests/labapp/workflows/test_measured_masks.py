"""The quality gate on snapshots with a measured mask."""

import numpy as np
import pytest
from scipy.io import loadmat

import labapp
from calibration.metrics import psnr_db
from calibration.quality.measured_mask import register_mask
from calibration.sensing import MaskCubeCassi, TextbookCassi
from sim_backend.scenes import textured_objects

BAND_COUNT = 12
TRUTH = textured_objects((64, 64), 0).reflectance[6 : 6 + 2 * BAND_COUNT : 2]
MASK = (np.random.default_rng(0).random((64, 64)) < 0.5).astype(np.float32)
FRAME = TextbookCassi(MASK[None], BAND_COUNT, 2)(TRUTH)[0].numpy()
REAL_SNAPSHOTS = {
    "tsa": ("meas_real", ["scene1", "scene2", "scene4", "scene5"]),
    "smem": ("meas", ["04_scene5_meas", "blood_sample1", "blood_sample2", "fern_root", "resolution_target"]),
}


def reconstruct(source=FRAME, **changes):
    return labapp.reconstruct(source, **{"mask": MASK, "step": 2, "bands": BAND_COUNT, "decoder": "tv"} | changes)


@pytest.fixture(scope="module")
def healthy():
    return reconstruct()


def test_a_matching_mask_is_left_as_it_is(healthy):
    np.testing.assert_array_equal(healthy.cube.data, reconstruct(find_drift=False).cube.data)
    assert healthy.assessment.corrections == ()
    assert healthy.assessment.spectral_resolution_nm is None


@pytest.mark.parametrize(
    ("mask", "correction"),
    [
        (MASK.T, "was transposed"),
        (MASK[::-1], "was flipped vertically"),
        (np.rot90(MASK), "90 degrees clockwise"),
        (np.roll(MASK, 1, 0), "(-1.00, 0.00) pixels"),
    ],
)
def test_a_reoriented_or_shifted_mask_is_corrected(healthy, mask, correction):
    result = reconstruct(mask=mask)
    assert correction in result.assessment.corrections[0]
    assert psnr_db(result.cube.data, TRUTH) > psnr_db(healthy.cube.data, TRUTH) - 1
    with pytest.raises(labapp.QualityError):
        reconstruct(mask=mask, find_drift=False)


def test_cells_outside_a_shifted_mask_are_not_measured():
    is_nan = np.isnan(reconstruct(mask=np.roll(MASK, 2, 0)).cube.data)
    assert is_nan[:, -1].all()
    assert not is_nan[:, :-1].any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mask": np.random.default_rng(1).random((64, 64)) < 0.5}, "does not show the pattern of its mask"),
        ({"mask": 1 - MASK}, "inverse of its mask"),
        ({"mask": np.roll(MASK, 8, 0)}, "shifted by -8.0 rows"),
        ({"mask": np.roll(MASK, -2, 1)}, "2.0 pixels along the dispersion"),
        ({"step": 1, "bands": None}, "Use --step 2 --bands 12"),
        ({"source": FRAME[:, :64], "bands": None}, "no longer than the mask"),
        ({"source": FRAME[:, :64], "step": None}, "no longer than the mask"),
        ({"source": np.minimum(FRAME, np.quantile(FRAME, 0.6))}, "40% of the snapshot is saturated"),
    ],
)
def test_a_mismatch_is_rejected_with_its_cause(changes, message):
    with pytest.raises(labapp.LabappError, match=message):
        reconstruct(**changes)


@pytest.mark.parametrize("changes", [{"step": None}, {"bands": None}])
def test_a_derived_option_is_reported(changes):
    assert reconstruct(**changes).assessment.corrections[0].startswith("Assumed --step 2 --bands 12")


def test_saturated_pixels_are_left_out():
    ceiling = np.quantile(FRAME, 0.9)
    clipped, marked = reconstruct(np.minimum(FRAME, ceiling)), reconstruct(np.where(ceiling > FRAME, FRAME, np.nan))
    np.testing.assert_array_equal(clipped.cube.data, marked.cube.data)
    assert "saturated pixels (10.0%)" in clipped.assessment.corrections[0]


def test_masks_that_are_shifted_upwards():
    starts = np.arange(BAND_COUNT)[::-1]
    masks = np.array([np.pad(MASK, [(start, BAND_COUNT - 1 - start), (0, 0)]) for start in starts])
    frame = TextbookCassi(MASK[None], BAND_COUNT, offsets=np.outer(starts, [1, 0]))(TRUTH)[0].numpy()
    from_cube, from_mask = (reconstruct(frame, mask=mask, step=-1).cube.data for mask in (masks, MASK))
    np.testing.assert_allclose(from_cube, from_mask, atol=0.01)
    with pytest.raises(labapp.LabappError, match="Use --step -1"):
        reconstruct(frame, mask=masks, step=1)


def test_a_dual_disperser():
    code = (np.random.default_rng(2).random((64, 63 + BAND_COUNT)) < 0.5).astype(np.float32)
    masks = np.array([code[:, band : band + 64] for band in range(BAND_COUNT)])
    frame = MaskCubeCassi(masks[None], np.zeros((BAND_COUNT, 2)))(TRUTH)[0].numpy()
    from_cube = reconstruct(frame, mask=masks, step=0).cube.data
    np.testing.assert_array_equal(reconstruct(frame, mask=code, step=1).cube.data, from_cube)
    assert psnr_db(from_cube, TRUTH) > 22
    for step in None, 1:
        with pytest.raises(labapp.LabappError, match="--step 0"):
            reconstruct(frame, mask=masks, step=step)


@pytest.mark.parametrize(
    ("bench", "name"), [(key, name) for key, (_, names) in REAL_SNAPSHOTS.items() for name in names]
)
def test_real_snapshots_pass_only_with_their_own_mask(shared_data, bench, name):
    directory = shared_data / "cassi_real"
    frames = loadmat(directory / bench / f"{name}.mat", spmatrix=False)[REAL_SNAPSHOTS[bench][0]][None]
    for mask_bench in REAL_SNAPSHOTS:
        mask = loadmat(directory / mask_bench / "mask.mat", spmatrix=False)["mask"].astype(np.float32)
        operator = TextbookCassi(mask[None], (frames.shape[2] - 660) // 2 + 1, 2)
        tests = register_mask(operator, frames.astype(np.float32), find_drift=True).tests
        assert [test.name for test in tests if test.failure] == ["mask_correlation"] * (mask_bench != bench)


@pytest.mark.parametrize("frame", [FRAME - 1.5 * FRAME.mean(), np.random.default_rng(0).normal(size=FRAME.shape)])
def test_a_snapshot_with_too_much_dark_subtracted_or_only_noise_is_rejected(frame):
    with pytest.raises(labapp.LabappError, match=r"hold no light: \d+% of their pixels are negative"):
        reconstruct(frame)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("row_count", [1, 2])
def test_a_mask_of_one_or_two_rows(row_count):
    assert reconstruct(FRAME[:row_count], mask=MASK[:row_count]).cube.data.shape == (BAND_COUNT, row_count, 64)
