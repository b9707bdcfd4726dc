"""The workflows through the real drivers, each on its emulator, against the same bench's twins."""

from contextlib import suppress
from functools import partial

import numpy as np
import pytest

import labapp
from benchmarks import misfiling, spc_rate
from drivers import DeviceLostError
from labapp.formats.run_layout import Flag
from tests.drivers import rigs
from tests.drivers.emulated_bench import emulated_bench
from tests.drivers.rigs_dmd_camera import alp_dmd, dlpc900_dmd, genicam_camera

SIZE = (16, 16)
STEADY = {"simulation": {"lamp_drift": 0}}


def captured(template, drivers, output, **options):
    with emulated_bench(template, SIZE, drivers, **STEADY) as bench:
        return labapp.capture(bench, "random:12", output, **options)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize(
    ("template", "drivers", "sensor", "exposure_ms"),
    [
        ("sim-cassi", [alp_dmd, genicam_camera, rigs.cornerstone, rigs.ocean_usb], "camera", 20),
        ("sim-cassi", [dlpc900_dmd, partial(genicam_camera, model="stingray"), rigs.manual_source], "camera", 20),
        ("sim-spc", [alp_dmd, rigs.multimeter_34401a, rigs.cornerstone], "detector", 4),
        ("sim-spc", [dlpc900_dmd, rigs.multimeter_34465a, rigs.manual_source], "detector", 4),
        ("sim-spc", [alp_dmd, rigs.pm100d], "detector", 6),
        ("sim-spc", [alp_dmd, rigs.ocean_usb], "spectrometer", 20),
        ("sim-spc", [dlpc900_dmd, rigs.ocean_serial], "spectrometer", 20),
    ],
    ids=["genicam", "stingray", "34401a", "34465a", "pm100d", "ocean-usb", "ocean-serial"],
)
def test_a_capture_equals_the_twins_within_noise(tmp_path, template, drivers, sensor, exposure_ms):
    options = {"sensor": sensor, "exposure_ms": exposure_ms, "darks": 4}
    real = captured(template, drivers, tmp_path / "real.h5", **options)
    twins = captured(template, [], tmp_path / "twins.h5", averages=8, **options)
    assert real.simulated
    assert "simulated" not in real.header.settings[sensor]["identity"]

    # A camera's counts may fill the high bits, and the power meter reads watts.
    scale = 1 if sensor == "spectrometer" else twins.header.full_scale / real.header.full_scale
    measured = scale * real.aperture_readings()
    expected = twins.aperture_readings()[..., 21 if sensor == "spectrometer" else 0 :]
    repeats = twins.raw_frames().reshape(-1, 8, *twins.reading_shape)
    noise = np.sqrt(repeats.var(axis=1, ddof=1).mean())
    assert rms(measured - expected) < 1.6 * noise < 0.5 * rms(expected - np.roll(expected, 1, axis=0))


def test_a_cassi_calibration_equals_the_twins_within_noise(tmp_path):
    def calibrated(drivers, name):
        with emulated_bench("sim-cassi", aperture.shape, drivers) as bench:
            fit = labapp.calibrate(bench, tmp_path / name).fit
            truth = np.array([bench.simulation.truth.frame(aperture, nm) for nm in wavelengths_nm])
        frames = np.array([fit.model.predict(aperture[None], nm)[0] for nm in wavelengths_nm])
        # One scale for all wavelengths, since the two cameras count differently.
        return fit, frames * np.vdot(frames, truth) / np.vdot(frames, frames) / rms(truth), truth / rms(truth)

    aperture = (np.random.default_rng(0).random((48, 48)) < 0.5).astype(np.float32)
    wavelengths_nm = (463, 547, 633)
    twin_fit, by_twins, truth = calibrated([], "twins.h5")
    fit, by_drivers, _ = calibrated([alp_dmd, genicam_camera, rigs.cornerstone, rigs.ocean_usb], "real.h5")
    assert fit.measured_lines == twin_fit.measured_lines > 0
    assert rms(by_drivers - by_twins) < twin_fit.noise_error
    assert rms(by_drivers - truth) < rms(by_twins - truth) + twin_fit.noise_error


@pytest.mark.parametrize("name", misfiling.CASES)
def test_no_measurement_is_filed_under_the_wrong_pattern(tmp_path, name):
    case = misfiling.CASES[name]
    changes = 15 if case.sensor == "spectrometer" else 60
    misfiled, struck = misfiling.count_misfiled(case, changes, 0.05, tmp_path)
    assert misfiled == 0
    assert struck.total() >= 3


def test_the_count_of_misfiled_measurements_can_fail(tmp_path):
    assert misfiling.count_misfiled(misfiling.CONTROL, 20, 0.0, tmp_path)[0] == 20


@pytest.mark.parametrize(("dmd", "meter", "exposure_ms"), [(alp_dmd, "34401A", 20), (dlpc900_dmd, "34465A", 0.4)])
def test_a_block_runs_at_the_meters_rate_by_the_emulators_clock(tmp_path, dmd, meter, exposure_ms):
    rate = spc_rate.measure(dmd, meter, exposure_ms, 64, tmp_path / "run.h5")
    assert rate.blocks == 1
    assert 0.85 <= rate.worst_block_hz / rate.meter_hz <= 1


@pytest.mark.parametrize(
    ("template", "drivers", "sensor", "kind", "name"),
    [
        ("sim-cassi", [alp_dmd, genicam_camera], "camera", "dmd", "ALP"),
        ("sim-cassi", [dlpc900_dmd, genicam_camera], "camera", "dmd", "DLPC900"),
        ("sim-cassi", [alp_dmd, genicam_camera], "camera", "camera", "camera"),
        ("sim-cassi", [rigs.cornerstone], "camera", "source", "monochromator at ASRL"),
        ("sim-spc", [rigs.multimeter_34401a], "detector", "detector", "multimeter at ASRL"),
        ("sim-spc", [rigs.multimeter_34465a], "detector", "detector", "multimeter at USB"),
        ("sim-spc", [rigs.pm100d], "detector", "detector", "power meter at ASRL"),
        ("sim-spc", [rigs.ocean_usb], "spectrometer", "spectrometer", "Ocean spectrometer USB2"),
        ("sim-spc", [rigs.ocean_serial], "spectrometer", "spectrometer", "Ocean spectrometer on"),
    ],
    ids=["alp", "dlpc900", "camera", "cornerstone", "34401a", "34465a", "pm100d", "ocean-usb", "ocean-serial"],
)
def test_an_unplugged_device_ends_the_run_with_its_name_and_the_run_resumes(
    tmp_path, template, drivers, sensor, kind, name
):
    def unplug(progress):
        # A source has nothing to do between the first frame and the last.
        if progress.stage == "Taking darks" if kind == "source" else progress.done >= 4:
            bench.simulation.faults.unplugged.add(kind)

    output, options = tmp_path / "run.h5", {"sensor": sensor, "exposure_ms": 20, "darks": 2}
    tables = STEADY | {"dmd": {"sequence_limit": 4}}
    with emulated_bench(template, SIZE, drivers, **tables) as bench:
        with pytest.raises(DeviceLostError, match=name):
            labapp.capture(bench, "random:12", output, progress=unplug, **options)
        interrupted = labapp.read_run(output)
        kept = interrupted.raw_frames()
        # Stepping has read one frame more than it has reported.
        assert len(kept) == (0 if kind == "source" else 4 if interrupted.has(Flag.TRIGGERED).any() else 5)

        bench.simulation.faults.unplugged.clear()
        instrument = bench.instrument(kind)
        with suppress(DeviceLostError):
            instrument.close()
        instrument.open()
        resumed = labapp.capture(bench, None, output, resume=True)
        whole = labapp.capture(bench, "random:12", tmp_path / "whole.h5", **options)
    assert resumed.complete
    assert np.array_equal(resumed.raw_frames()[: len(kept)], kept)
    resumed_levels, levels = (run.aperture_readings().reshape(12, -1).mean(axis=1) for run in (resumed, whole))
    assert resumed_levels == pytest.approx(levels, rel=0.01)
