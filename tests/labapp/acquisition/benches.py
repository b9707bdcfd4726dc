import labapp


def steady_bench(template="sim-cassi", size=(16, 16), seed=0, simulation=None, **tables):
    """A small simulated bench whose lamp does not drift, so that two captures differ by noise alone."""
    simulation = {"lamp_drift": 0, "dmd_shape": (128, 256)} | (simulation or {})
    return labapp.simulated_bench(template, size, seed, simulation=simulation, **tables)
