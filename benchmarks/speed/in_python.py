"""Cells in Python. Each is forked from a process that has imported this module, and with it every library."""

import os
import pkgutil
import time
from importlib import import_module

import labapp
from benchmarks.speed.features import FEATURES
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.usage import Stopwatch, peak_gb
from calibration.decoders import warm_up
from calibration.sensing import Hadamard, KernelCassi, TextbookCassi

for package in ("labapp.workflows", "labapp.formats", "labapp.reports", "sim_backend.optics"):
    for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
        import_module(module.name)
for name in ("torch._dynamo", "sim_backend.twins", "scipy.io"):
    import_module(name)
for kind in (Hadamard, KernelCassi, TextbookCassi):
    warm_up(kind)
with labapp.simulated_bench(size=(24, 24)) as bench:
    bench.camera.read()


def prepare(folder, size, names):
    given = Inputs(folder, size)
    return {name: str(getattr(given, name)) for name in names}


def measure(name, given):
    watch, started_s = Stopwatch(), time.process_time()
    FEATURES[name].call(given, lambda progress: watch.step(progress.stage, progress.done))
    return watch.stop(time.process_time() - started_s, peak_gb([os.getpid()]))
