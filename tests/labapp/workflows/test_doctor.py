import pytest

import labapp
from drivers import Line
from labapp.bench import parse_bench, template_config
from sim_backend.twins import CameraTwin
from tests.labapp.acquisition.benches import steady_bench
from tests.labapp.bench.test_bench import OWN_CAMERA

OPTICAL = {"light", "follows", "settling", "linearity"}
SPECTRAL = {"acquisition": {"sensor": "spectrometer"}}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("template", "tables", "extra"),
    [("sim-cassi", {}, set()), ("sim-spc", {}, {"triggers"}), ("sim-spc", SPECTRAL, set())],
)
def test_a_sound_bench_passes_every_check(template, tables, extra, seed):
    with steady_bench(template, seed=seed, simulation={"lamp_drift": 0.02}, **tables) as bench:
        diagnosis = labapp.doctor(bench, lamp=True)
        assert set(diagnosis.checks) == {*bench.instruments, *OPTICAL, *extra, "wavelengths"}
        assert (bench.simulation.is_parked, bench.simulation.is_shutter_open) == (True, False)
        assert bench.dmd.settings.settle_ms == 1
    assert diagnosis.failed == []


@pytest.mark.parametrize(
    ("template", "simulation", "tables", "failed"),
    [
        ("sim-cassi", {"brightness": 0}, {}, {"light", "wavelengths"}),
        ("sim-cassi", {"mirror_settling_ms": 4}, {}, {"settling"}),
        ("sim-cassi", {"camera_gamma": 0.8}, {}, {"linearity"}),
        ("sim-cassi", {"spectrometer_error_nm": 0.8}, {}, {"wavelengths"}),
        ("sim-cassi", {"spectrometer_error_nm": -15}, {}, {"wavelengths"}),
        ("sim-spc", {"brightness": 0.15}, {}, set()),
        ("sim-spc", {"detector_time_constant_ms": 0.3}, {}, {"triggers"}),
        ("sim-spc", {"detector_time_constant_ms": 1}, {"detector": {"block_limit": 0}}, {"settling"}),
        ("sim-spc", {"detector_time_constant_ms": 30}, {}, {"follows", "triggers", "settling"}),
        ("sim-spc", {"detector_nonlinearity": 0.3, "brightness": 4}, {}, {"linearity"}),
        ("sim-spc", {}, SPECTRAL | {"spectrometer": {"discard": 0}}, {"follows", "settling"}),
    ],
)
def test_each_fault_fails_its_own_check(template, simulation, tables, failed):
    with steady_bench(template, simulation=simulation, **tables) as bench:
        assert set(labapp.doctor(bench, lamp=template == "sim-cassi").failed) == failed


@pytest.mark.parametrize(
    ("template", "fault", "rate", "check"),
    [
        ("sim-cassi", "stale-reading", 1, "follows"),
        ("sim-cassi", "lost-reading", 1, "camera"),
        ("sim-spc", "lost-trigger", 1, "triggers"),
        *(("sim-spc", f"unplug-{kind}", 1, kind) for kind in ("dmd", "source", "spectrometer", "detector")),
    ],
)
def test_injected_faults_are_found(template, fault, rate, check):
    bench = steady_bench(template)
    bench.simulation.faults.rates[fault] = rate
    assert labapp.doctor(bench).failed[0] == check


@pytest.mark.parametrize("brightness", [0.001, 0.03])
def test_dim_single_pixel_lamp_is_named(brightness):
    with steady_bench("sim-spc", simulation={"brightness": brightness}) as bench:
        diagnosis = labapp.doctor(bench)
    assert diagnosis.failed == ["light"]
    assert "too dim" in diagnosis.checks["light"].detail


def test_a_source_that_lands_elsewhere_is_found(monkeypatch):
    with steady_bench() as bench:
        monkeypatch.setattr(bench.source, "_tune", lambda wavelength_nm: Line(wavelength_nm / 10, 5))
        assert labapp.doctor(bench).failed == ["source"]


def test_the_advised_settling_time_cures_the_fault():
    slow = {"mirror_settling_ms": 4}
    with steady_bench(simulation=slow) as bench:
        assert "Set [dmd] settle_ms = 5." in labapp.doctor(bench).checks["settling"].detail
    with steady_bench(simulation=slow, dmd={"settle_ms": 5}) as bench:
        assert labapp.doctor(bench).ok


@pytest.mark.parametrize(("gamma", "failed"), [(1, []), (0.6, ["linearity"])])
def test_a_camera_with_no_exposure_control_is_measured_through_the_mirrors(monkeypatch, gamma, failed):
    monkeypatch.setattr(CameraTwin, "exposure_range_ms", None)
    with steady_bench(simulation={"camera_gamma": gamma}) as bench:
        diagnosis = labapp.doctor(bench)
    assert diagnosis.failed == failed
    assert set(diagnosis.checks) > OPTICAL


def test_a_partial_or_mixed_bench_gets_the_checks_that_apply():
    alone = labapp.doctor(parse_bench("", overrides={"camera": OWN_CAMERA}))
    assert (alone.ok, alone.simulated, list(alone.checks)) == (True, False, ["camera"])
    mixed = labapp.doctor(template_config("sim-cassi", (16, 16), camera=OWN_CAMERA, source=None))
    assert (mixed.ok, mixed.simulated, list(mixed.checks)) == (True, True, ["dmd", "camera", "spectrometer"])
    assert not labapp.doctor(parse_bench("")).ok


def test_one_missing_package_leaves_the_other_checks_running():
    broken = {"driver": "tests.labapp.bench.needs_a_package:Spectrometer"}
    diagnosis = labapp.doctor(template_config("sim-cassi", (16, 16), spectrometer=broken))
    assert diagnosis.failed == ["spectrometer"]
    assert "absent_vendor_package" in diagnosis.checks["spectrometer"].detail
    assert set(diagnosis.checks) > OPTICAL
