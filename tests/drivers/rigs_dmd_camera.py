"""The DMD and camera drivers, each unopened and wired to its emulator, which is its attribute `emulator`.

The emulators' modules list their faults. TLSimu and Viky are real producers: they run in real time, and show their
own pictures in place of the bench's.
"""

import sys
import threading
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from drivers import Host, InstrumentError
from drivers.alp import AlpDmd
from drivers.dlpc900 import Dlpc900
from drivers.genicam import GenICamCamera
from drivers.genicam.harvesters_link import HarvestersLink
from sim_backend import SimulatedBench, SimulationSettings
from sim_backend.emulators.alp import AlpLibrary
from sim_backend.emulators.dlpc900 import Dlpc900Board
from sim_backend.emulators.genicam import StandInCamera


def producer_files():
    package = find_spec("genicam") or pytest.skip("needs the extra 'genicam'")
    return {
        "TLSimu": Path(sys.prefix, "tlsimu", "genicam", "TLSimu.cti"),
        "Viky": Path(package.origin).with_name("viky.cti"),
    }


def producer(name):
    file = producer_files()[name]
    if not file.is_file():
        pytest.skip(f"needs {file}, which 'python run.py test' installs where a wheel holds it")
    return file


def cassi_bench(**simulation):
    """A quick bench, with the host for its instruments as the attribute `host`."""
    bench = SimulatedBench(SimulationSettings(**simulation), size=(16, 16))
    bench.host = Host(bench.clock, bench.answer)
    return bench


def noise(count, shape=(768, 1024)):
    return np.random.default_rng(0).integers(2, size=(count, *shape), dtype=bool)


def pulses_of(bench):
    """A list that takes the time of each pulse on the trigger cable from now on."""
    pulses = []
    bench.trigger_inputs[:] = [pulses.append]
    return pulses


def cancel_once(event, host):
    threading.Thread(target=lambda: event.wait(30) and host.cancel.set(), daemon=True).start()


@contextmanager
def _wired(driver, emulator=None):
    driver.emulator = emulator
    try:
        yield driver
    finally:
        with suppress(InstrumentError):
            driver.close()


def alp_dmd(bench, host, **settings):
    library = AlpLibrary(bench)
    return _wired(AlpDmd(AlpDmd.Settings(**settings), host, load_library=lambda *_: library), library)


def dlpc900_dmd(bench, host, **settings):
    board = Dlpc900Board(bench)
    settings = Dlpc900.Settings(**{"sync_polarity": "high"} | settings)
    return _wired(Dlpc900(settings, host, import_hid=lambda: board), board)


def genicam_camera(bench, host, model="modern", **settings):
    """`trigger_line="Line1"` connects the DMD's trigger cable ("InputLines" on the model "stingray")."""
    stand_in = StandInCamera(bench, model)
    return _wired(GenICamCamera(GenICamCamera.Settings(**settings), host, make_link=lambda *_: stand_in), stand_in)


def tlsimu_camera(bench, host, **settings):
    return _real_camera(host, {"producer": producer("TLSimu"), "serial": "SN_InterfaceA_0"} | settings)


def viky_camera(bench, host, **settings):
    return _real_camera(host, {"producer": producer("Viky"), "serial": "0"} | settings)


def _real_camera(host, settings):
    """The producer is loaded into this process, to spare each test the start of one, unless `make_link` is given."""
    make_link = settings.pop("make_link", HarvestersLink)
    in_real_time = Host(ask=host.ask, cancel=host.cancel)
    return _wired(GenICamCamera(GenICamCamera.Settings(**settings), in_real_time, make_link=make_link))
