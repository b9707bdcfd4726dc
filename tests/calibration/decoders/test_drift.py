import numpy as np
import pytest
from scipy import ndimage

from benchmarks.real_snapshots import snapshots
from benchmarks.scenes import prism_operator, random_apertures, with_noise
from calibration.decoders import Drift, find_drift
from calibration.errors import DataError
from calibration.sensing import TextbookCassi
from tests.calibration.decoders.cubes import patches


def test_sign_convention():
    np.testing.assert_allclose(Drift(1, 2, 90).apply(15, 20, (21, 41)), [10 + 1, 25 + 2])
    frame = np.zeros((1, 9, 9))
    frame[0, 5, 2] = 1
    back = Drift(1, -2, 0).undo(frame)
    assert back[0, 4, 4] == pytest.approx(1)
    assert np.isnan(back[0, 8]).all()


@pytest.mark.parametrize("drift", [Drift(0, 0, 0), Drift(1.1, -1.6, 0.4)])
def test_calibrated_snapshot(drift):
    operator = prism_operator(random_apertures(1, 96, 112))
    frame = ndimage.rotate(operator(patches(31, 96, 112))[0], drift.turn_deg, reshape=False, order=5)
    snapshot = with_noise(ndimage.shift(frame, drift[:2], order=5)[None], 37)
    snapshot[np.random.default_rng(0).random(snapshot.shape) < 0.003] = np.nan
    np.testing.assert_allclose(find_drift(operator, snapshot), drift, atol=0.12)


@pytest.mark.usefixtures("shared_data")
def test_shift_put_into_a_real_mask():
    frame, mask, _ = next(rest for name, *rest in snapshots() if name == "tsa_scene5")
    before, after = (
        find_drift(
            TextbookCassi(ndimage.shift(mask, shift, mode="nearest")[None, 280:328], 28, 2), frame[None, 280:328]
        )
        for shift in ((0, 0), (0.4, -0.6))
    )
    np.testing.assert_allclose(np.subtract(before, after), [0.4, -0.6, 0], atol=0.1)


def test_dark_snapshot_is_refused():
    operator = TextbookCassi(random_apertures(1, 32, 32), 4)
    with pytest.raises(DataError, match="with light in it"):
        find_drift(operator, np.zeros(operator.measurement_shape))
