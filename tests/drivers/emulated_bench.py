"""A whole bench whose real drivers all look into one simulation."""

from contextlib import ExitStack, contextmanager

import labapp
from labapp.bench import build_simulation, template_config
from tests.drivers.simulation import host_of


@contextmanager
def emulated_bench(template, size, rigs, **tables):
    """Each of `rigs` takes the place of the template's twin of its kind. `tables` change the template."""
    config = template_config(template, size, **tables)
    simulation = build_simulation(config)
    host = host_of(simulation)
    with ExitStack() as stack:
        instruments = [stack.enter_context(rig(simulation, host)) for rig in rigs]
        yield stack.enter_context(labapp.open_bench(config, instruments=instruments, host=host, simulation=simulation))
