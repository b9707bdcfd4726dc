import ctypes
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError

from drivers import CancelledError, DeviceLostError, InstrumentError, MissingLibraryError, OpenError, UnsupportedError
from drivers.alp import AlpDmd
from drivers.alp.dmd import prepare_picture
from drivers.alp.library import load_library, windows_places
from sim_backend.emulators.alp import AlpLibrary
from tests.drivers.rigs_dmd_camera import alp_dmd, cancel_once, cassi_bench, noise, pulses_of


@pytest.fixture
def bench():
    return cassi_bench()


@pytest.fixture
def rig(bench):
    def make(bench=bench, **settings):
        return alp_dmd(bench, bench.host, **{"settle_ms": 0} | settings)

    return make


@pytest.fixture
def dmd(rig):
    with rig() as dmd, dmd:
        yield dmd


def test_the_leftmost_mirror_is_the_top_bit():
    mirrors = np.zeros((768, 1024), bool)
    mirrors[0, [0, 9]] = True
    packed = prepare_picture(mirrors, packed=True)
    assert (packed.nbytes, packed[0, :3].tobytes()) == (98_304, b"\x80\x40\x00")


@pytest.mark.parametrize(("shape", "data_format"), [((768, 1024), 2), ((1080, 1920), 0)])
def test_each_pattern_is_on_the_mirrors_when_show_returns(rig, shape, data_format):
    with rig(cassi_bench(dmd_shape=shape)) as dmd, dmd:
        for mirrors in noise(4, shape):
            dmd.show(mirrors)
            assert np.array_equal(dmd.emulator.mirrors, mirrors)
        assert {sequence.controls[2110] for sequence in dmd.emulator.sequences.values()} == {data_format}
        assert dmd.emulator.refusals == []


def test_a_transposed_or_strided_array_arrives_unscrambled(dmd):
    for mirrors in (noise(1, (1024, 768))[0].T, noise(1, (768, 2048))[0][:, ::2]):
        dmd.show(mirrors)
        assert np.array_equal(dmd.emulator.mirrors, mirrors)


@pytest.mark.parametrize("wrong", [np.ones((768, 1024), np.uint8), np.full((768, 1024), 0.5), np.ones((4, 4), bool)])
def test_integers_greys_and_short_arrays_never_reach_the_library(dmd, wrong):
    with pytest.raises(UnsupportedError, match="booleans of shape"):
        dmd.show(wrong)
    assert dmd.emulator.mirrors is None


def test_a_shown_pattern_holds_for_a_minute_without_a_dark_phase(dmd, bench):
    mirrors = noise(1)[0]
    dmd.show(mirrors)
    for step_s in [20e-6] * 30 + [2.0] * 30:
        bench.clock.sleep(step_s)
        assert np.array_equal(dmd.emulator.mirrors, mirrors)
    dmd.confirm()


def test_a_sequence_longer_than_one_upload_plays_in_order(dmd, bench):
    patterns = noise(50)
    dmd.load(iter(patterns), 50)
    pulses = pulses_of(bench)
    assert dmd.play(2.0004) == 2.001
    bench.clock.sleep(0.001)
    for mirrors in patterns:
        assert np.array_equal(dmd.emulator.mirrors, mirrors)
        bench.clock.sleep(0.002001)
    bench.catch_up()
    assert np.diff(pulses) == pytest.approx([0.002001] * 49)
    assert dmd.emulator.refusals == []


def test_the_picture_time_is_explicit_and_read_back(dmd):
    dmd.load(noise(2), 2)
    assert dmd.play(0.001) == 0.044
    assert dmd.snapshot()["picture_time_us"] == 44
    assert dmd.play(5) == 5
    assert dmd.emulator.sequences[3].synch_width_us == 10
    with pytest.raises(UnsupportedError, match="up to 10 s"):
        dmd.play(10_001)


def test_loading_ends_the_pulses_of_a_held_pattern_and_reuses_the_memory(rig, bench):
    with rig() as dmd:
        dmd.emulator.memory_pictures = 7
        dmd.open()
        assert dmd.sequence_limit == 5
        for _ in range(3):
            dmd.show(noise(1)[0])
            dmd.load(noise(5), 5)
            pulses = pulses_of(bench)
            dmd.play(1)
            bench.clock.sleep(1)
            bench.catch_up()
            assert len(pulses) == 5


def test_external_triggers_pace_a_sequence_unless_they_would_be_missed(rig, bench):
    with rig(external_trigger_period_ms=4, sync_polarity="low") as dmd, dmd:
        dmd.emulator.external_period_ms = 4
        dmd.load(noise(3), 3)
        with pytest.raises(UnsupportedError, match="would miss external triggers that come every 4 ms"):
            dmd.play(4.5)
        pulses = pulses_of(bench)
        assert dmd.play(3) == 4
        bench.clock.sleep(1)
        bench.catch_up()
        assert np.diff(pulses) == pytest.approx([0.004, 0.004])
        assert [dmd.emulator.controls[control] for control in (2300, 2005, 2004)] == [2302, 2009, 2007]
        dmd.show(noise(1)[0])
        assert np.array_equal(dmd.emulator.mirrors, noise(1)[0])


def test_a_load_that_fails_leaves_nothing_to_play(dmd):
    dmd.load(noise(2), 2)
    with pytest.raises(UnsupportedError):
        dmd.load([noise(1)[0], np.zeros((2, 2), bool)], 2)
    with pytest.raises(UnsupportedError, match="Load one first"):
        dmd.play(1)


@pytest.mark.parametrize(
    "notice", [AlpDmd.confirm, lambda dmd: dmd.show(noise(1)[0]), lambda dmd: dmd.load(noise(1), 1)]
)
def test_a_dip_in_the_supply_is_reported_and_then_recovered_from(dmd, notice):
    dmd.show(noise(1)[0])
    dmd.emulator.dip_supply()
    with pytest.raises(DeviceLostError, match="dip in its supply"):
        notice(dmd)
    with pytest.raises(InstrumentError, match="no pattern on its mirrors"):
        dmd.confirm()
    dmd.show(noise(2)[1])
    assert np.array_equal(dmd.emulator.mirrors, noise(2)[1])


def test_a_passing_usb_error_is_cured_by_reconnecting(dmd, bench):
    dmd.show(noise(1)[0])
    bench.faults.inject("alp-usb-error")
    dmd.show(noise(2)[1])
    assert np.array_equal(dmd.emulator.mirrors, noise(2)[1])
    assert dmd.emulator.refusals == [("AlpSeqPut", 1011)]


def test_an_unplugged_board_is_named_and_can_be_opened_again(dmd, bench):
    bench.faults.unplugged.add("dmd")
    with pytest.raises(DeviceLostError, match="ALP DMD was unplugged"):
        dmd.show(noise(1)[0])
    with pytest.raises(DeviceLostError):
        dmd.close()
    with pytest.raises(OpenError, match="was not found"):
        dmd.open()
    bench.faults.unplugged.clear()
    dmd.open()
    dmd.show(noise(1)[0])
    assert np.array_equal(dmd.emulator.mirrors, noise(1)[0])


def test_a_hung_upload_can_be_cancelled_and_the_board_is_still_parked_and_freed(dmd, bench):
    bench.faults.inject("alp-hang")
    cancel_once(dmd.emulator.is_hanging, bench.host)
    with pytest.raises(CancelledError):
        dmd.show(noise(1)[0])
    dmd.close()
    assert (bench.is_parked, dmd.emulator.is_allocated) == (True, False)


def test_a_hung_upload_times_out_and_its_buffer_outlives_the_call(rig, bench):
    with rig(timeout_s=0.3) as dmd, dmd:
        bench.faults.inject("alp-hang")
        with pytest.raises(DeviceLostError, match="ALP DMD has not answered"):
            dmd.show(noise(1)[0])
        _reusing_freed_memory = [np.zeros((768, 128), np.uint8) for _ in range(20)]
        dmd.park()
        assert np.array_equal(dmd.emulator.sequences[2].packed[0], np.packbits(noise(1)[0], axis=1))


def test_a_board_without_a_dmd_or_with_another_serial_is_refused_and_released(rig):
    with rig() as dmd:
        dmd.emulator.dmd_type = 255
        with pytest.raises(OpenError, match="finds no DMD"):
            dmd.open()
        assert not dmd.emulator.is_allocated
    with rig(serial=7) as dmd, pytest.raises(OpenError, match="`serial`"):
        dmd.open()


def test_each_version_has_its_own_file_name_in_both_spellings_of_the_folder():
    for version, name in {"4.1": "alpD41.dll", "4.2": "alpV42.dll", "4.3": "alp4395.dll"}.items():
        assert [place.as_posix() for place in windows_places(version, Path("root"))] == [
            f"root/ALP-{version} high-speed API/x64/{name}",
            f"root/ALP-{version} API/x64/{name}",
        ]
    assert AlpDmd.Settings(version=4.3).version == "4.3"
    with pytest.raises(ValidationError):
        AlpDmd.Settings(version=4.4)


def test_a_missing_library_lists_the_paths_tried(monkeypatch):
    def refuse(path):
        raise OSError(path)

    monkeypatch.setattr(ctypes, "CDLL", refuse)
    with pytest.raises(MissingLibraryError, match=r"Install ViALUX.*Tried: .*(43\.so|4395\.dll).*(41\.so|D41\.dll)"):
        load_library(None, None)


def test_a_file_that_is_no_library_is_named_with_the_reason(tmp_path):
    (tmp_path / "alp.dll").write_text("text")
    with pytest.raises(MissingLibraryError, match=r"Tried: .*alp\.dll \(.+\)"):
        AlpDmd(AlpDmd.Settings(library=tmp_path / "alp.dll")).open()


def test_a_compiled_library_is_loaded_by_path(bench, tmp_path):
    if sys.platform == "win32" or not shutil.which("cc"):
        pytest.skip("needs the C compiler cc")
    # Every argument of the API is an integer or a pointer, so one signature forwards them all.
    emulator = AlpLibrary(bench)
    addresses = {name: ctypes.cast(f, ctypes.c_void_p).value for name, f in vars(emulator).items() if name[:3] == "Alp"}
    source = "typedef int f(long, long, long, long, long, long, long);\n" + "".join(
        f"int {name}(long a, long b, long c, long d, long e, long g, long h)"
        f"{{ return ((f *){address}UL)(a, b, c, d, e, g, h); }}\n"
        for name, address in addresses.items()
    )
    for name, text in {"whole.so": source, "basic.so": "int AlpbDevAlloc(void) { return 0; }"}.items():
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / name], input=text.encode(), check=True)

    with AlpDmd(AlpDmd.Settings(library=tmp_path / "whole.so"), bench.host) as dmd:
        dmd.show(noise(1)[0])
        assert np.array_equal(emulator.mirrors, noise(1)[0])
    with pytest.raises(MissingLibraryError, match="no function AlpDevAlloc"):
        AlpDmd(AlpDmd.Settings(library=tmp_path / "basic.so")).open()


def test_the_stand_in_enforces_the_state_rules(dmd):
    dmd.show(noise(1)[0])
    library, device, shown = dmd.emulator, 0x8000_0001, 2
    picture = np.zeros((768, 128), np.uint8)
    assert library.AlpSeqPut(device, shown, 0, 1, picture.ctypes) == 1008
    assert library.AlpSeqFree(device, shown) == 1008
    assert library.AlpProjControl(device, 2300, 2302) == 1002
    assert library.AlpDevFree(device) == 1002
    assert library.AlpDevHalt(5) == 1003
    dmd.park()
    assert library.AlpProjStart(device, shown) == 1018
