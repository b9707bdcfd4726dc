"""The camera driver through real harvesters, on two GenTL producers that other people wrote."""

import json
import platform
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from drivers import (
    CancelledError,
    DeviceLostError,
    Host,
    InstrumentError,
    MissingLibraryError,
    OpenError,
    UnsupportedError,
)
from drivers.genicam import GenICamCamera
from drivers.genicam.harvesters_link import HarvestersLink, find_producer
from drivers.genicam.process_link import ProcessLink
from tests.drivers.rigs_dmd_camera import producer, producer_files, tlsimu_camera, viky_camera


def number_of(frame, top=0, left=0):
    """TLSimu draws (row + column + the frame's number) mod 256."""
    assert frame.dtype == np.uint8
    numbers = (frame - np.add.outer(top + np.arange(frame.shape[0]), left + np.arange(frame.shape[1]))) % 256
    assert numbers.min() == numbers.max()
    return int(numbers[0, 0])


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=100)


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64") or not Path(sys.prefix, "installed.json").exists(),
    reason="needs the environment that run.py makes, on Linux x86-64",
)
def test_the_test_command_provides_both_producers_so_that_nothing_here_is_skipped():
    assert [name for name, file in producer_files().items() if not file.is_file()] == [], "use: python run.py test"


def test_each_trigger_gives_its_own_frame_which_stays_valid():
    with tlsimu_camera(None, Host(), region=(3, 5, 1035, 1383), make_link=ProcessLink) as camera, camera:
        frames = [camera.read() for _ in range(40)]
        assert (camera.shape, camera.full_scale, camera.exposure_range_ms) == ((1035, 1383), 255, None)
        assert camera.identity == "EMVA_D TLSimuMono SN_InterfaceA_0"
    assert (np.diff([number_of(frame, 3, 5) for frame in frames]) % 256).tolist() == [1] * 39


def test_the_format_is_taken_from_the_frames_and_not_from_the_node():
    with tlsimu_camera(None, Host()) as camera, camera:
        assert camera.snapshot()["pixel_format"] == "Mono8"
        number_of(camera.read())
    refusal = pytest.raises(UnsupportedError, match="sends Mono8 frames")
    with tlsimu_camera(None, Host(), pixel_format="Mono16") as camera, refusal:
        camera.open()


def test_a_frame_from_an_unnoticed_trigger_is_dropped():
    with tlsimu_camera(None, Host(), pixel_format="Mono8") as camera, camera:
        before = number_of(camera.read())
        camera._thread.call(camera._link.execute, "TriggerSoftware")
        while not camera._thread.call(lambda: camera._link._acquirer.data_streams[0].num_awaiting_delivery):
            time.sleep(0.005)
        assert (number_of(camera.read()) - before) % 256 == 2


def test_the_single_frame_fallback_works_on_a_real_producer():
    with tlsimu_camera(None, Host(), pixel_format="Mono8", mode="single-frame") as camera, camera:
        assert number_of(camera.read()) != number_of(camera.read())


def test_a_free_running_camera_has_no_backlog_after_a_pause():
    with viky_camera(None, Host()) as camera, camera:
        assert (camera.snapshot()["mode"], camera.shape, camera.exposure_ms) == ("free-run", (400, 400), None)
        areas = []
        for ball_size in (4, 40, 4):
            time.sleep(0.2)
            camera._features.set("BouncingBallSize", ball_size)
            areas.append(np.count_nonzero(camera.read() == 0))
        assert areas[1] > 10 * max(areas[0], areas[2]) > 0


def test_numbers_are_rounded_to_the_steps_of_real_nodes():
    with viky_camera(None, Host()) as camera, camera:
        assert camera._features.set("AcquisitionFrameRate", np.float32(20.6)).value == 21
        camera._features.set("AcquisitionFrameRate", np.int64(20))


def test_the_wait_for_a_slow_frame_can_be_cancelled():
    with viky_camera(None, Host()) as camera, camera:
        camera._features.set("AcquisitionFrameRate", 1)
        threading.Timer(0.1, camera.host.cancel.set).start()
        with pytest.raises(CancelledError):
            camera.read()
        with camera.host.shielded():
            camera._features.set("AcquisitionFrameRate", 20)


def test_two_cameras_can_use_one_producer_and_ctrl_c_stays_ours():
    on_ctrl_c = signal.getsignal(signal.SIGINT)
    first, second = (GenICamCamera(GenICamCamera.Settings(producer=producer("Viky"), serial=n)) for n in (0, 1))
    with first:
        with second:
            assert second.read().shape == (400, 400)
        if sys.platform != "win32":
            first._link._process.send_signal(signal.SIGINT)
        assert first.read().shape == (400, 400)
        assert signal.getsignal(signal.SIGINT) is on_ctrl_c
    assert (first._link._process.returncode, second._link._process.returncode) == (0, 0)
    with pytest.raises(InstrumentError, match="closed"):
        first.read()
    assert first.snapshot()["pixel_format"] == "Mono8"


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
def test_a_producer_that_hangs_can_be_cancelled_and_one_that_crashes_is_a_lost_camera():
    with viky_camera(None, Host(), make_link=ProcessLink) as camera:
        camera.open()
        hung = camera._link._process
        hung.send_signal(signal.SIGSTOP)
        threading.Timer(0.1, camera.host.cancel.set).start()
        with pytest.raises(CancelledError):
            camera.read()
        camera.close()
        assert hung.returncode == -signal.SIGKILL

        camera.host.cancel.clear()
        camera.open()
        camera._link._process.kill()
        with pytest.raises(DeviceLostError, match="producer has crashed"):
            camera.read()


def test_a_killed_program_leaves_no_process_behind_that_holds_the_camera():
    # The producer's process inherits this standard error, so `python` returns only once both have ended.
    script = f"""
import os, subprocess
subprocess.DEVNULL = None
from drivers.genicam import GenICamCamera
camera = GenICamCamera(GenICamCamera.Settings(producer={str(producer("Viky"))!r}, serial=0))
camera.open()
print(camera.read().shape, flush=True)
os.kill(os.getpid(), 9)
"""
    done = python("-c", script)
    assert (abs(done.returncode), done.stdout.strip()) == (9, "(400, 400)")


def test_a_process_that_freezes_in_its_producer_ends_by_itself():
    freezing = """
from drivers.genicam import process_link
process_link._FROZEN_S = 0.2
process_link._answer = lambda *_: process_link.threading.Event().wait(0.1) or sum(range(10**15))
process_link.serve()
"""
    done = python("-c", freezing)
    assert (done.returncode, done.stderr[:7]) == (1, "Timeout")


@pytest.mark.parametrize(("serial", "problem"), [(None, "several cameras"), ("7", "no camera 7")])
def test_a_serial_that_picks_no_single_camera_lists_them(serial, problem):
    with viky_camera(None, Host(), serial=serial) as camera, pytest.raises(OpenError, match=f"{problem}.*: 0, 1, 2"):
        camera.open()


def test_producers_are_found_on_the_search_path(tmp_path, monkeypatch):
    monkeypatch.setenv("GENICAM_GENTL64_PATH", str(tmp_path))
    with pytest.raises(MissingLibraryError, match=f"Install its maker's software.*Tried: .*{tmp_path.name}"):
        find_producer(None)
    (tmp_path / "Usb.cti").touch()
    assert find_producer(None).name == "Usb.cti"
    (tmp_path / "Vimba1394TL.cti").touch()
    assert find_producer(tmp_path / "bench" / "vimba1394tl.cti").name == "Vimba1394TL.cti"
    with pytest.raises(OpenError, match=r"Set `producer`.*Usb\.cti.*Vimba1394TL\.cti"):
        find_producer(None)
    with pytest.raises(MissingLibraryError, match=r"Tried: .*Other\.cti.*These are installed"):
        find_producer(tmp_path / "Other.cti")


def test_a_file_that_is_no_producer_is_named(tmp_path):
    pytest.importorskip("genicam")
    (tmp_path / "broken.cti").write_text("text")
    with pytest.raises(MissingLibraryError, match=r"broken\.cti did not load"):
        GenICamCamera(GenICamCamera.Settings(producer=tmp_path / "broken.cti")).open()


def test_missing_harvesters_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "harvesters", None)
    with pytest.raises(MissingLibraryError, match="pip install harvesters"):
        GenICamCamera(make_link=HarvestersLink).open()


def test_vendor_packages_stay_out_of_the_program_and_a_forgotten_camera_does_not_spoil_the_exit():
    script = f"""
import sys, drivers.alp, drivers.dlpc900
from drivers.genicam import GenICamCamera
camera = GenICamCamera(GenICamCamera.Settings(producer={str(producer("Viky"))!r}, serial=0))
camera.open()
assert not {{"harvesters", "genicam", "hid", "numba"}} & sys.modules.keys()
print(camera.read().shape)
"""
    done = python("-c", script)
    assert (done.returncode, done.stdout.strip(), done.stderr) == (0, "(400, 400)", "")


@pytest.mark.parametrize(("name", "serial"), [("TLSimu", "SN_InterfaceB_0"), ("Viky", "2")])
def test_the_doctor_passes_a_bench_of_one_camera(tmp_path, name, serial):
    bench_file = tmp_path / "bench.toml"
    bench_file.write_text(f"[camera]\ndriver = 'genicam'\nproducer = '{producer(name)}'\nserial = '{serial}'\n")
    done = python("-m", "labapp", "doctor", bench_file, "--json")
    assert (done.returncode, json.loads(done.stdout)["ok"]) == (0, True), done.stderr
