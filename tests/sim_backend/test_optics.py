import numpy as np
import pytest

from drivers import Prompt, UnsupportedError
from sim_backend import SCENES, Scene, SimulatedBench, SimulationSettings
from sim_backend.optics.relay import _FineGrid
from sim_backend.optics.spectra import Light

SIZE = (32, 40)
HALF_OPEN = (np.random.default_rng(0).random(SIZE) < 0.5).astype(float)


def bench(system="cassi", **settings):
    return SimulatedBench(SimulationSettings(**settings), system=system, size=SIZE)


def centroid(frame):
    return np.array([(frame * index).sum() for index in np.indices(frame.shape)]) / frame.sum()


def show(simulated, is_on):
    simulated.set_mirrors(np.full(simulated.settings.dmd_shape, is_on))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("wavelength_nm", [410, 690])
def test_a_cell_lands_where_the_geometry_says(seed, wavelength_nm):
    simulated, one = bench(seed=seed, leakage=0, stray_light=0, stuck_mirror_fraction=0), np.zeros(SIZE)
    one[5, 31] = 1
    frame = simulated.truth.frame(one, wavelength_nm) / simulated.camera_chip.pixel_gain
    expected = simulated.truth.pixels(np.array([[5.0, 31.0]]), wavelength_nm)[0]
    np.testing.assert_allclose(centroid(frame), expected, atol=0.03)


def test_the_rendering_grid_adds_under_a_thousandth():
    simulated = bench(seed=0)
    coarse = [simulated.truth.frame(HALF_OPEN, nm) for nm in (550, None)]
    relay = simulated.path.relay
    relay._narrowband_grid = relay._broadband_grid = _FineGrid(
        simulated.settings, relay._extent_cells, 14, relay.lens.pixel_axes()
    )
    for frame, nm in zip(coarse, (550, None), strict=True):
        assert np.linalg.norm(frame - simulated.truth.frame(HALF_OPEN, nm)) < 1e-3 * np.linalg.norm(frame)


def test_blur_moves_light_but_keeps_it():
    sharp, soft = (bench(defocus_cells=cells, stray_light=0).truth.frame(HALF_OPEN, 550) for cells in (0, 1.5))
    assert soft.sum() == pytest.approx(sharp.sum(), rel=3e-3)
    assert (soft**2).sum() < 0.85 * (sharp**2).sum()


def test_the_prism_spreads_blue_most():
    truth = bench(dispersion_cells=30, pixels_per_cell=1.5).truth
    blue, green, red = (truth.pixels(np.array([[16.0, 20.0]]), nm)[0] for nm in (400, 550, 700))
    assert np.hypot(*(red - blue)) == pytest.approx(45, rel=0.03)
    assert np.hypot(*(green - blue)) > 2 * np.hypot(*(red - green))


def test_without_the_filter_about_half_of_the_signal_is_infrared():
    wavelengths_nm = np.arange(350, 1000.0)
    filtered, bare = (bench(band_pass_filter=has).truth.response(wavelengths_nm) for has in (True, False))
    assert filtered[wavelengths_nm > 730].sum() < 1e-3 * filtered.sum()
    assert 0.35 < bare[wavelengths_nm > 700].sum() / bare.sum() < 0.6


def test_a_seed_draws_a_bench_and_an_override_leaves_the_rest():
    assert np.array_equal(bench(seed=1).expose_camera(5), bench(seed=1).expose_camera(5))
    assert not np.array_equal(bench(seed=1).expose_camera(5), bench(seed=2).expose_camera(5))
    assert np.array_equal(bench(seed=1).camera_chip.pixel_gain, bench(seed=1, rotation_deg=7).camera_chip.pixel_gain)


def test_the_camera_has_shot_noise_and_saturates():
    simulated = bench(scene="white", lamp_drift=0)
    show(simulated, True)
    simulated.clock.sleep(1)
    frames = np.array([simulated.expose_camera(15) for _ in range(20)], float) - 120
    is_lit = (frames.mean(axis=0) > 3000) & (frames.max(axis=0) < 16000)
    variance_per_count = np.mean(frames.var(axis=0, ddof=1)[is_lit] / frames.mean(axis=0)[is_lit])
    assert variance_per_count == pytest.approx(1 / 1.1, rel=0.04)
    assert simulated.expose_camera(1000).max() == 2**14 - 1


def test_closed_mirrors_leak_and_parked_ones_are_not_dark():
    simulated = bench(
        "spc", scene="white", leakage=0.01, detector_nonlinearity=0, lamp_drift=0, stuck_mirror_fraction=0
    )

    def volts():
        simulated.clock.sleep(0.01)
        return simulated.read_photodiode(200)

    parked = volts()
    show(simulated, True)
    opened = volts()
    show(simulated, False)
    closed = volts()
    simulated.set_shutter(is_open=False)
    dark = volts()
    assert (closed - dark) / (opened - dark) == pytest.approx(0.0105, abs=5e-4)
    assert parked - dark > 5 * (closed - dark)


def test_an_exposure_that_begins_too_soon_holds_the_pattern_before():
    simulated = bench(scene="white", mirror_settling_ms=5, leakage=0, stuck_mirror_fraction=0)
    show(simulated, False)
    simulated.clock.sleep(1)
    dark = simulated.expose_camera(10).sum(dtype=float)
    show(simulated, True)
    early = simulated.expose_camera(10).sum(dtype=float)
    simulated.clock.sleep(0.01)
    assert (early - dark) / (simulated.expose_camera(10).sum(dtype=float) - dark) == pytest.approx(0.5, abs=0.01)


def test_a_knock_moves_the_image_along_the_aperture():
    simulated, cell = bench(), np.array([[10.0, 10.0]])
    neighbour = simulated.truth.pixels(cell + np.array([1, -2]), 550)
    simulated.knock((1, -2))
    np.testing.assert_allclose(simulated.truth.pixels(cell, 550), neighbour, atol=0.05)


def test_the_spectrometer_sees_the_line_and_the_spot_that_it_is_aimed_at():
    simulated = bench(scene="colour-chart")
    simulated.set_light(Light("monochromator", 600, 5))
    levels = []
    for cell in [(27, 3), (27, 36)]:  # the white patch and the black one
        simulated.answer(Prompt("", "aim-probe", cell=cell))
        counts = simulated.expose_spectrometer(1) - 1500.0
        levels.append(counts.max())
        assert simulated.line_sensor.wavelengths_nm[counts.argmax()] == pytest.approx(600, abs=2.5)
    assert levels[0] > 10 * levels[1]


@pytest.mark.parametrize("name", SCENES)
def test_made_up_scenes_are_reflectances_of_any_size(name):
    reflectance = SCENES[name]((20, 33), 4).reflectance
    assert reflectance.shape[1:] == (20, 33)
    assert 0 <= reflectance.min() <= reflectance.max() <= 1
    assert reflectance.max() > 0.5


def test_a_cube_is_cropped_to_the_aperture_and_not_stretched():
    wide = np.tile(np.arange(80, dtype=np.float32), (2, 20, 1))
    cropped = Scene(wide, np.array([400.0, 700.0])).resized((20, 20)).reflectance
    np.testing.assert_allclose(cropped[0, 0], np.arange(30, 50))


def test_an_aperture_that_does_not_fit_is_refused():
    with pytest.raises(UnsupportedError, match="does not fit the simulated camera"):
        bench(camera_shape=(40, 40)).expose_camera(1)
