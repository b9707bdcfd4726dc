"""The camera driver on the stand-in, which has what the real producers lack: exposure, deep pixels and faults."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drivers import CancelledError, DeviceLostError, InstrumentError, ReadingLostError, UnsupportedError
from drivers.genicam.link import Feature, RawFrame
from drivers.genicam.pixels import FORMATS, decode
from sim_backend.emulators.genicam_models import depth_of, to_bytes
from tests.drivers.rigs_dmd_camera import cancel_once, cassi_bench, genicam_camera

MODELS = ["modern", "older", "stingray", "free-running"]
SWITCHING = [True, False, False, True, True, False, True, False]


@pytest.fixture
def bench():
    bench = cassi_bench(mirror_settling_ms=0, lamp_drift=0)
    bench.put("colour-chart")
    light(bench, True)
    return bench


@contextmanager
def opened(bench, model="modern", nodes=None, quirks=None, **settings):
    with genicam_camera(bench, bench.host, model, **settings) as camera:
        camera.emulator.nodes = {name: node for name, node in (camera.emulator.nodes | (nodes or {})).items() if node}
        vars(camera.emulator).update(quirks or {})
        camera.open()
        yield camera


def light(bench, is_on):
    bench.set_mirrors(np.full(bench.settings.dmd_shape, is_on))


def signal(camera, frame):
    """In the chip's own counts, above its black level."""
    return np.quantile(frame, 0.999) / camera.full_scale * 16_383 - 120


def follows(bench, camera):
    lit = []
    for is_on in SWITCHING:
        light(bench, is_on)
        lit.append(signal(camera, camera.read()) > 200)
        bench.clock.sleep(0.3)
    return lit == SWITCHING


@pytest.mark.parametrize(
    ("pixel_format", "data", "pixels"),
    [
        ("Mono12Packed", "AB 3C 12", [0xABC, 0x123]),
        ("Mono12p", "BC 3A 12", [0xABC, 0x123]),
        ("Mono10p", "FF 03 10 40 55", [0x3FF, 0, 1, 0x155]),
        ("Mono12", "BC 0A 23 01", [0xABC, 0x123]),
    ],
)
def test_known_bytes_give_known_pixels(pixel_format, data, pixels):
    assert decode(RawFrame(bytes.fromhex(data)), pixel_format, (1, len(pixels))).tolist() == [pixels]


@settings(max_examples=200)
@given(st.sampled_from(list(FORMATS)), st.integers(1, 7), st.integers(1, 9), st.integers(0, 5), st.booleans())
def test_any_format_size_and_padding_decodes_exactly(pixel_format, rows, columns, padding, is_big):
    pixels = np.random.default_rng(columns).integers(2 ** depth_of(pixel_format), size=(rows, columns), dtype=np.uint16)
    data = to_bytes(pixels, pixel_format, padding, is_big_endian=is_big)
    frame = RawFrame(data + b"chunk", True, pixel_format, rows, columns, padding, "big" if is_big else "little")
    assert np.array_equal(decode(frame, pixel_format, (rows, columns)), pixels)
    with pytest.raises(ReadingLostError, match="too few"):
        decode(replace(frame, data=data[: len(data) - padding - 1]), pixel_format, (rows, columns))


def test_a_frame_of_another_size_is_refused():
    with pytest.raises(UnsupportedError, match=r"Mono8 frames of 2x2 pixels.*set to Mono8 and 4x1"):
        decode(RawFrame(bytes(4), rows=2, columns=2), "Mono8", (4, 1))


@pytest.mark.parametrize(
    ("model", "mode", "pixel_format"),
    [
        ("modern", "software-trigger", "Mono14"),
        ("older", "software-trigger", "Mono14"),
        ("stingray", "single-frame", "Mono12Packed"),
        ("free-running", "free-run", "Mono14"),
    ],
)
def test_every_model_gives_whole_fresh_linear_frames(bench, model, mode, pixel_format):
    with opened(bench, model) as camera:
        assert (camera.snapshot()["mode"], camera.snapshot()["pixel_format"]) == (mode, pixel_format)
        assert (camera.shape, camera.exposure_ms) == (bench.camera_shape, 10)
        assert follows(bench, camera)
        light(bench, True)
        for exposure_ms in (np.float32(4), np.int64(12)):
            assert camera.set_exposure(exposure_ms) == exposure_ms
            expected = np.quantile(bench.expose_camera(float(exposure_ms)), 0.999) - 120
            assert signal(camera, camera.read()) == pytest.approx(expected, rel=0.08)


def test_the_exposure_is_rounded_read_back_and_may_last_a_minute(bench):
    with opened(bench) as camera:
        assert camera.exposure_range_ms == pytest.approx((0.033, 67_000))
        assert camera.set_exposure(1.23456) == pytest.approx(1.235)
        camera.set_exposure(60_000)
        began_s = bench.clock.now_s()
        assert camera.read().max() == camera.full_scale
        assert bench.clock.now_s() - began_s == pytest.approx(60.045, abs=0.002)


def test_a_raw_exposure_is_used_only_once_its_unit_is_given(bench):
    nodes = {"ExposureTime": None, "ExposureTimeRaw": Feature(500, True, 2, 4095, 1)}
    with opened(bench, nodes=nodes) as camera:
        assert (camera.exposure_ms, camera.exposure_range_ms) == (None, None)
        assert follows(bench, camera)
    with opened(bench, nodes=nodes, exposure_raw_us=20) as camera:
        assert camera.set_exposure(5.004) == pytest.approx(5)
        assert camera.emulator.nodes["ExposureTimeRaw"].value == 250


@pytest.mark.parametrize(("model", "node", "gain"), [("modern", "Gain", 3.5), ("older", "GainRaw", 400)])
def test_the_gain_goes_to_whichever_node_the_camera_has(bench, model, node, gain):
    with opened(bench, model, gain=gain) as camera:
        assert camera.emulator.nodes[node].value == camera.snapshot()["gain"] == gain


def test_a_firewire_gamma_is_not_switched_on_by_writing_one(bench):
    with opened(bench, "stingray") as camera:
        assert [camera.emulator.nodes[name].value for name in ("Gamma", "LUTEnable", "HighSNRImages")] == [0, False, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gain": 99}, "cannot set Gain to 99. Choose 0 to 24.4"),
        ({"region": (0, 0, 10, 5000)}, "region ends at pixel 5000"),
        ({"trigger_line": "Line9"}, "no TriggerSource Line9. It offers Line1, Software"),
        ({"model": "stingray", "mode": "software-trigger"}, "no TriggerSoftware"),
        ({"model": "stingray", "pixel_format": "Mono14"}, "It offers Mono8, Mono12Packed, Mono16"),
        ({"nodes": {"LUTEnable": Feature(True, False)}}, "keeps LUTEnable at True"),
        ({"nodes": {"PixelFormat": Feature("Mono14p", choices=("Mono14p", "Mono10Packed"))}}, "this driver reads"),
        ({"pixel_format": "Mono16", "quirks": {"is_big_endian": True}}, 'Set byte_order = "big"'),
    ],
)
def test_what_the_camera_cannot_do_is_refused_on_opening(bench, options, message):
    with pytest.raises(UnsupportedError, match=message), opened(bench, **options):
        pass
    assert bench.trigger_inputs == []


@pytest.mark.parametrize(
    ("pixel_format", "nodes", "full_scale"),
    [
        ("Mono12p", {"AdcBitDepth": Feature("Bit10")}, 4092),
        ("Mono12", {"AdcBitDepth": Feature("Bit8"), "PixelDynamicRangeMax": Feature(255)}, 4080),
        ("Mono8", {"AdcBitDepth": Feature("Bit12"), "PixelDynamicRangeMax": Feature(4095)}, 255),
    ],
)
def test_full_scale_follows_the_converter_depth(bench, pixel_format, nodes, full_scale):
    with opened(bench, nodes=nodes, pixel_format=pixel_format) as camera:
        camera.set_exposure(5000)
        assert camera.read().max() == camera.full_scale == full_scale


def test_full_scale_follows_the_stated_dynamic_range(bench):
    with opened(bench, nodes={"PixelDynamicRangeMax": Feature(4000)}, pixel_format="Mono12") as camera:
        assert camera.full_scale == 4000


@pytest.mark.parametrize(("fills_high_bits", "full_scale"), [(True, 65_532), (False, 16_383)])
def test_saturation_shows_wherever_the_bits_sit_in_mono16(bench, fills_high_bits, full_scale):
    quirks = {"fills_high_bits": fills_high_bits, "is_big_endian": True, "line_padding": 6}
    with opened(bench, "stingray", quirks=quirks, pixel_format="Mono16", byte_order="big") as camera:
        assert follows(bench, camera)
        light(bench, True)
        camera.set_exposure(5000)
        assert camera.read().max() == camera.full_scale == full_scale


@given(st.data())
def test_any_region_is_cut_exactly_whatever_the_cameras_steps(data):
    bench = cassi_bench(camera_shape=(150, 164))
    numbered = np.arange(150 * 164, dtype=np.uint16).reshape(150, 164)
    bench.expose_camera = lambda _: numbered
    top, left = data.draw(st.integers(0, 149)), data.draw(st.integers(0, 163))
    rows, columns = data.draw(st.integers(1, 150 - top)), data.draw(st.integers(1, 164 - left))
    with opened(bench, region=(top, left, rows, columns)) as camera:
        assert np.array_equal(camera.read(), numbered[top : top + rows, left : left + columns])
        assert camera.emulator.nodes["Width"].value <= max(columns + 6, 8)


def test_frames_that_nobody_triggered_are_never_handed_over(bench):
    with opened(bench) as camera:
        bench.faults.rates["stale-frame"] = 1
        assert follows(bench, camera)
        assert bench.faults.struck["stale-frame"] >= len(SWITCHING)


def test_a_frame_that_comes_before_its_exposure_has_ended_is_refused(bench):
    with opened(bench) as camera:
        camera.emulator.readout_s = -0.008
        with pytest.raises(ReadingLostError, match="an old one"):
            camera.read()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("fault", ["lost-reading", "incomplete-frame", "late-frame"])
def test_a_bad_frame_is_an_error_or_skipped_and_never_turns_up_later(bench, model, fault):
    with opened(bench, model, timeout_s=0.5) as camera:
        bench.faults.rates[fault] = 1
        with pytest.raises(ReadingLostError, match=f"camera Stand-in {model} 0 sent"):
            camera.read()
        bench.faults.rates.clear()
        light(bench, False)
        bench.clock.sleep(3.49)
        assert signal(camera, camera.read()) < 200
        assert follows(bench, camera)


def test_a_camera_that_stays_silent_is_lost(bench):
    with opened(bench) as camera:
        bench.faults.rates["lost-reading"] = 1
        for _ in range(3):
            with pytest.raises(ReadingLostError, match=r"no frame within 3\.01 s"):
                camera.read()
        with pytest.raises(DeviceLostError, match="Stand-in modern 0 has stopped sending frames"):
            camera.read()


def test_a_hung_call_can_be_cancelled_and_the_camera_is_released(bench):
    with opened(bench) as camera:
        bench.faults.inject("camera-hang")
        cancel_once(camera.emulator.is_hanging, bench.host)
        with pytest.raises(CancelledError):
            camera.read()
        camera.emulator.unblocked.set()
        camera.close()
        assert (camera.emulator.is_open, camera.emulator.describe("TriggerMode").value) == (False, "Off")


def test_a_hung_call_times_out(bench):
    with opened(bench, timeout_s=0.2) as camera:
        bench.faults.inject("camera-hang")
        with pytest.raises(DeviceLostError, match="GenICam camera has stopped answering"):
            camera.read()


def play(bench, camera):
    camera.arm(len(SWITCHING))
    bench.play([np.full(bench.settings.dmd_shape, is_on) for is_on in SWITCHING], camera.trigger_period_ms)
    return [signal(camera, frame) > 200 for frame in camera.read_block(2)]


@pytest.mark.parametrize(("model", "line", "least_ms"), [("modern", "Line1", 30), ("stingray", "InputLines", 72.3)])
def test_triggered_blocks_run_near_the_cameras_own_rate_between_single_reads(bench, model, line, least_ms):
    with opened(bench, model, trigger_line=line) as camera:
        assert least_ms <= camera.trigger_period_ms <= least_ms / 0.97
        for _ in range(2):
            assert play(bench, camera) == SWITCHING
            assert follows(bench, camera)
        assert camera.emulator.nodes["TriggerActivation"].value == "RisingEdge"


@pytest.mark.parametrize("fault", ["lost-trigger", "lost-reading", "incomplete-frame", "late-frame"])
def test_a_block_comes_whole_or_not_at_all(bench, fault):
    with opened(bench, trigger_line="Line1") as camera:
        bench.faults.inject(fault, after=2)
        with pytest.raises(ReadingLostError):
            play(bench, camera)
        assert play(bench, camera) == SWITCHING


def test_an_armed_camera_takes_no_single_reading_and_disarms_after_a_cancellation(bench):
    with opened(bench, trigger_line="Line1") as camera:
        camera.arm(3)
        with pytest.raises(InstrumentError, match="is armed"):
            camera.read()
        bench.host.cancel.set()
        camera.make_safe()
        bench.host.cancel.clear()
        assert follows(bench, camera)
