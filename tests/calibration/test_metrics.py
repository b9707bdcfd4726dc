import numpy as np
import pytest
from skimage.metrics import structural_similarity

from calibration.errors import DataError
from calibration.metrics import psnr_db, relative_residual, sam_rad, ssim


def test_psnr_scales_to_the_peak_clips_and_averages_bands():
    truth = np.array([[[50.0]], [[25.0]], [[50.0]]])
    assert psnr_db([[[45]], [[25.5]], [[80]]], truth) == pytest.approx((20 + 40 + 100) / 3)


def test_sam_skips_dark_truth_and_charges_a_dark_estimate():
    truth = np.array([[[1, 0, 1]], [[0, 0, 1]]])
    estimate = np.array([[[2, 5, 0]], [[2, 5, 0]]])
    assert sam_rad(estimate, truth) == pytest.approx((np.pi / 4 + np.pi / 2) / 2)


def test_residual_leaves_out_nan_and_weight_zero():
    assert relative_residual([3, 5, 9, 9], [3, 4, np.nan, 1], [1, 1, 1, 0]) == pytest.approx(0.2)


def test_shapes_that_would_broadcast_are_refused():
    with pytest.raises(DataError, match="cannot be compared"):
        psnr_db(np.ones((1, 2, 2)), np.ones((3, 2, 2)))


def test_ssim_agrees_with_scikit_image():
    random = np.random.default_rng(0)
    truth = random.random((3, 20, 30))
    truth /= truth.max()
    estimate = np.clip(truth + random.normal(0, 0.2, truth.shape), 0, 1)
    expected = structural_similarity(
        estimate, truth, data_range=1, channel_axis=0, gaussian_weights=True, use_sample_covariance=False
    )
    assert ssim(5 * estimate, 5 * truth) == pytest.approx(expected)
