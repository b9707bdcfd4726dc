"""The fixture `rig` is one open instrument. A test runs on every rig of the kinds in its module's `KINDS`."""

from contextlib import ExitStack
from dataclasses import dataclass

import pytest

import labapp
from drivers import Dmd, Instrument, Prompt
from sim_backend import SimulatedBench
from sim_backend.twins import DmdTwin
from tests.drivers.contracts.rig_list import RIGS
from tests.drivers.simulation import host_of, small_bench


@dataclass
class Rig:
    instrument: Instrument
    prompts: list[Prompt]
    simulation: SimulatedBench | None = None
    dmd: Dmd | None = None


def pytest_generate_tests(metafunc):
    if "rig" in metafunc.fixturenames:
        kinds, bench_file = metafunc.module.KINDS, metafunc.config.getoption("--bench")
        if bench_file:
            names = [kind for kind in labapp.read_bench(bench_file).instruments if kind in kinds]
        else:
            needs_light = bool({"simulation", "wired_dmd"} & set(metafunc.fixturenames))
            makers = {name: maker for name, maker in RIGS.items() if maker.sees_the_simulation or not needs_light}
            names = [name for name, maker in makers.items() if maker.kind in kinds]
        metafunc.parametrize("rig", names, indirect=True)


@pytest.fixture
def rig(request):
    return request.getfixturevalue("lab_rig" if request.config.getoption("--bench") else "emulated_rig")(request.param)


@pytest.fixture
def simulation(rig):
    return rig.simulation or pytest.skip("needs the simulated light")


@pytest.fixture
def wired_dmd(rig):
    """A DMD whose trigger cable leads to the instrument."""
    if not (rig.instrument.block_limit and rig.dmd and rig.dmd.sequence_limit):
        pytest.skip("needs a trigger cable from a DMD")
    return rig.dmd


@pytest.fixture
def emulated_rig():
    def make(name):
        maker, prompts = RIGS[name], []
        simulation = small_bench(**maker.simulation)
        host = host_of(simulation, prompts)
        instrument = stack.enter_context(stack.enter_context(maker.make(simulation, host)))
        stack.callback(simulation.faults.unplugged.clear)
        if not maker.sees_the_simulation:
            return Rig(instrument, prompts)
        return Rig(instrument, prompts, simulation, stack.enter_context(DmdTwin(None, host, simulation)))

    with ExitStack() as stack:
        yield make


@pytest.fixture(scope="session")
def lab(pytestconfig):
    def ask(prompt):
        prompts.append(prompt)
        with pytestconfig.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
            # pytest keeps sys.stdin to itself, even here.
            print(f"\n{prompt.text} Then press Enter.", flush=True)
            console.readline()

    prompts = []
    with open(0, closefd=False) as console, labapp.open_bench(pytestconfig.getoption("--bench"), ask) as bench:
        yield bench, prompts


@pytest.fixture
def lab_rig(lab):
    bench, prompts = lab

    def make(kind):
        instrument = bench.instrument(kind)
        instrument.open()
        prompts.clear()
        is_wired = bench.has("dmd") and bench.sees_the_dmd(instrument)
        return Rig(instrument, prompts, dmd=bench.dmd if is_wired else None)

    with bench.working():
        yield make
        bench.host.cancel.clear()
