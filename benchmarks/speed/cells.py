"""Which cells the table has, and running each in a process of its own."""

import multiprocessing
import os
import pkgutil
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from importlib.util import find_spec
from types import SimpleNamespace

from benchmarks.speed.features import FEATURES
from benchmarks.speed.usage import Stopwatch

INTERFACES = ("python", "command", "window")
CONTESTS = {"hadamard": ("ours", "spyrit", "deepinv"), "spc-tv": ("ours", "deepinv"), "cassi-tv": ("ours", "gap-tv")}
NOT_IN_THE_WINDOW = ("predict", "frames-fit", "batch-again", "info")

_PACKAGES = {"spyrit": "spyrit", "deepinv": "deepinv", "gap-tv": "skimage"}
multiprocessing.set_forkserver_preload(["benchmarks.speed.in_python"])


def absent(name, who):
    """Why there is no such cell here, if there is none."""
    if who == "window" and name in NOT_IN_THE_WINDOW:
        return "not offered"
    return f"{_PACKAGES[who]} is not installed" if who in _PACKAGES and not find_spec(_PACKAGES[who]) else None


def prepare(folder, name, size):
    names = [*FEATURES[name].inputs, "spc_bench" if name.startswith("spc") else "bench"]
    paths = _apart("forkserver", folder, "in_python:prepare", folder / "inputs", size, names)
    if "runs" in paths and size == "tenfold":  # Their bench is the paper's.
        paths["bench"] = prepare(folder, name, "paper").bench
    return SimpleNamespace(**paths)


def measure(folder, name, size, who):
    given = None if name in CONTESTS else prepare(folder, name, size)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        if given is None:
            return _apart("forkserver", scratch, "peers:measure", name, who, size)
        if who == "command":
            return _command([word.format(**vars(given)) for word in FEATURES[name].command.split()], scratch)
        return _apart("forkserver" if who == "python" else "spawn", scratch, f"in_{who}:measure", name, given)


def _apart(method, folder, target, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as process:
        return process.submit(_call, folder, target, *arguments).result()


def _call(folder, target, *arguments):
    function = pkgutil.resolve_name(f"benchmarks.speed.{target}")
    with chdir(folder):
        try:
            return function(*arguments)
        except SystemExit as error:  # It would end the whole table.
            raise RuntimeError(error) from None


def _command(words, folder):
    watch, line = Stopwatch(), ""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", "labapp", *words], cwd=folder, text=True, **streams) as process:
        for line in process.stderr:
            if found := re.match(r"(.+): (\d+)/\d+$", line):
                watch.step(found[1], int(found[2]))
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(line)
    return watch.stop(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024e-9)
