import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from calibration.design.baselines import blue_noise_apertures, random_apertures
from calibration.design.element import Aperture
from calibration.design.recipe import ApertureSettings, RegularizerSettings


def aperture(shape=(2, 16, 16), size=(32, 32), **settings):
    start = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    return Aperture(start, size, ApertureSettings(**settings), RegularizerSettings())


def test_a_kernel_is_tiled_and_not_enlarged():
    element = aperture((1, 3, 4), (7, 9))
    code = element.code(element.values()).detach()
    assert code.shape == (1, 7, 9)
    np.testing.assert_array_equal(code[0], np.tile(element.values().detach()[0], (3, 3))[:7, :9])


@given(
    st.floats(0.1, 0.9),
    st.sampled_from([(0, 1), (-1, 1), (0, 0.25, 0.5, 0.75, 1)]),
    st.booleans(),
    st.sampled_from(["direct", "sine"]),
)
def test_what_is_saved_has_the_levels_symmetry_and_transmittance(target, levels, symmetric, parameterisation):
    element = aperture(levels=levels, transmittance=target, symmetric=symmetric, parameterisation=parameterisation)
    element.snap()
    code = element.code(element.values())
    assert set(code.unique().tolist()) <= set(levels)
    np.testing.assert_allclose(element.passed(code).mean((1, 2)), target, atol=0.01)
    assert torch.equal(code, code.flip(1, 2)) == symmetric


@pytest.mark.parametrize("levels", [(0, 1), (-1, 1), (0, 0.25, 0.5, 0.75, 1), tuple(np.arange(16) / 15)])
@pytest.mark.parametrize("parameterisation", ["direct", "sine"])
def test_the_constraint_alone_leads_to_the_levels(levels, parameterisation):
    element = aperture(levels=levels, parameterisation=parameterisation)
    optimiser, first = torch.optim.Adam(element.parameters(), 0.01), element.curves()["unquantised"]
    for _ in range(80):
        optimiser.zero_grad()
        element.constraint(element.values(), 1).backward()
        optimiser.step()
        element.settle()
    assert element.curves()["unquantised"] < first / 8


def test_thresholding_is_binary_forwards_and_passes_gradients_back():
    element = aperture(method="threshold")
    element.values().sum().backward()
    np.testing.assert_allclose(element.values().detach(), element.kernel > 0.5, atol=1e-6)
    assert (element.kernel.grad == 1).all()


def test_manufacturing_noise_is_bounded_by_its_share_of_the_range():
    error = aperture(levels=(-1, 1)).manufactured(torch.zeros(1, 64, 64), 0.1)
    assert (float(error.min()), float(error.max())) == pytest.approx((0, 0.2), abs=0.002)


def test_blue_noise_has_little_power_at_low_frequencies():
    def low_power(apertures):
        assert apertures.mean() == pytest.approx(0.3, abs=0.001)
        return np.mean(np.abs(np.fft.fft2(apertures[0] - 0.3))[1:6, 1:6] ** 2)

    random = np.random.default_rng(0)
    blue, white = (low_power(make(random, (1, 64, 64), 0.3)) for make in (blue_noise_apertures, random_apertures))
    assert blue < white / 8
