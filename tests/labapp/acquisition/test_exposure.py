import numpy as np
import pytest

import labapp
from calibration.patterns import as_codes, random_codes
from labapp.acquisition import Meter, auto_expose
from labapp.acquisition.exposure import brightest_probes
from sim_backend import Scene
from tests.labapp.acquisition.benches import steady_bench

ALL_ON = np.ones((16, 16), bool)


@pytest.mark.parametrize("brightness", [0.008, 0.1, 1, 8, 300])
@pytest.mark.parametrize(("template", "sensor"), [("sim-cassi", "camera"), ("sim-spc", "spectrometer")])
def test_the_level_lands_under_full_scale_from_few_frames(template, sensor, brightness, monkeypatch):
    brightness = np.clip(brightness, 0.02, 30) if sensor == "spectrometer" else brightness
    with steady_bench(template, simulation={"brightness": brightness}) as bench:
        sensor, reads = bench.sensor(sensor), []
        monkeypatch.setattr(sensor, "read", lambda read=sensor.read: reads.append(1) or read())
        bench.light_scene()
        auto_expose(bench, Meter(sensor), [ALL_ON])
        assert len(reads) <= 8
        lit = sensor.read().astype(float)
        bench.darken()
        assert 0.6 < (lit - sensor.read()).max() / sensor.full_scale < 0.85


def test_hot_pixels_neither_shorten_the_exposure_nor_flag_frames(tmp_path):
    with steady_bench(size=(32, 32), simulation={"brightness": 0.01}) as bench:
        run = labapp.capture(bench, np.ones((32, 32)), tmp_path / "run.h5")
    assert run.raw_darks().max() == run.header.full_scale
    assert run.aperture_readings().max() > 0.6 * run.header.full_scale
    assert run.describe()["saturated_frames"] == 0


def test_the_brightest_slit_has_headroom_though_it_comes_last(tmp_path):
    reflectance = np.full((2, 16, 16), 0.02)
    reflectance[..., 14:] = 1
    slits = np.broadcast_to(np.eye(16)[:, None, :], (16, 16, 16))
    with steady_bench(scene=Scene(reflectance, np.array([400, 700]))) as bench:
        run = labapp.capture(bench, slits, tmp_path / "run.h5")
    assert 0.3 < run.aperture_readings().max() / run.header.full_scale < 0.85


@pytest.mark.parametrize(
    "codes", [random_codes((9, 7), 3), random_codes((9, 7), 50), as_codes(np.eye(99).reshape(-1, 9, 11))]
)
def test_every_pattern_lies_inside_a_probe(codes):
    probes = np.array(brightest_probes(codes))
    assert len(probes) <= 32
    assert all((probes | ~pattern).all(axis=(1, 2)).any() for chunk in codes.chunks() for pattern in chunk)


@pytest.mark.parametrize(
    ("template", "sensor", "brightness", "cause"),
    [
        ("sim-cassi", "camera", 0, "No light reaches the camera"),
        ("sim-cassi", "camera", 1e5, "saturates even at its shortest exposure"),
        ("sim-spc", "spectrometer", 0, "No light reaches the spectrometer"),
        ("sim-spc", "spectrometer", 1e4, "saturates even at its shortest exposure"),
        ("sim-spc", "detector", 0, "No light reaches the detector"),
        ("sim-spc", "detector", 50, "The detector saturates"),
    ],
)
def test_hopeless_light_fails_before_a_file_is_made(tmp_path, template, sensor, brightness, cause):
    bench = steady_bench(template, simulation={"brightness": brightness})
    with bench, pytest.raises(labapp.LabappError, match=cause):
        labapp.capture(bench, "random:2", tmp_path / "run.h5", sensor=sensor)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("time_constant_ms", [30, 1000])
def test_a_slow_detector_is_not_taken_for_a_dark_one(tmp_path, time_constant_ms):
    bench = steady_bench("sim-spc", simulation={"detector_time_constant_ms": time_constant_ms})
    with bench, pytest.raises(labapp.LabappError, match="detector is too slow"):
        labapp.capture(bench, "random:2", tmp_path / "run.h5")
