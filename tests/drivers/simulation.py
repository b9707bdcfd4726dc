"""A small simulated bench for drivers' tests."""

import numpy as np

from drivers import Host
from sim_backend import SimulatedBench, SimulationSettings


def small_bench(size=(16, 16), **settings):
    """A single-pixel bench under a steady lamp, with every mirror on."""
    defaults = {"dmd_shape": (16, 16), "lamp_drift": 0, "stuck_mirror_fraction": 0}
    bench = SimulatedBench(SimulationSettings(**defaults | settings), system="spc", size=size)
    bench.set_mirrors(np.ones(bench.settings.dmd_shape, bool))
    return bench


def host_of(bench, prompts=None):
    """The simulated stage answers the operator's prompts, which are added to `prompts`."""

    def ask(prompt):
        if prompts is not None:
            prompts.append(prompt)
        bench.answer(prompt)

    return Host(bench.clock, ask)


def cancel_after(host, seconds):
    """Cancel once, that much later on the virtual clock."""
    due_s = [host.clock.now_s() + seconds]

    def cancel_when_due():
        if due_s and host.clock.now_s() >= due_s[0]:
            due_s.clear()
            host.cancel.set()

    host.clock.watchers.append(cancel_when_due)
