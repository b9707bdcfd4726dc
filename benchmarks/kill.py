"""Kill a capture at each of its writes, then reopen and resume the run. Simulated; needs Linux and a C compiler.

A preloaded library counts the calls that change a file, and sends the process SIGKILL before the chosen one, or
after half of its bytes. Each trial is a fork of one process, so that the imports are paid for once.
"""

import ctypes
import json
import mmap
import os
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import labapp

SHIM = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <unistd.h>
long writes, fatal = -1, torn, deed = SIGKILL, refusal;
static int is_refused(void) {
    long number = writes++;
    if (!refusal && number == fatal) kill(getpid(), deed);
    return refusal && number >= fatal && (errno = refusal);
}
#define REAL(name) ((long (*)()) dlsym(RTLD_NEXT, #name))
#define CHANGE(name, ...) { return is_refused() ? -1 : REAL(name)(__VA_ARGS__); }
#define WRITE(name, ...) { \
    if (torn && writes == fatal) REAL(name)(fd, data, size / 2, ##__VA_ARGS__); \
    CHANGE(name, fd, data, size, ##__VA_ARGS__) }
ssize_t write(int fd, const void *data, size_t size) WRITE(write)
ssize_t pwrite(int fd, const void *data, size_t size, off_t at) WRITE(pwrite, at)
ssize_t pwrite64(int fd, const void *data, size_t size, off64_t at) WRITE(pwrite64, at)
int ftruncate(int fd, off_t size) CHANGE(ftruncate, fd, size)
int ftruncate64(int fd, off64_t size) CHANGE(ftruncate64, fd, size)
int rename(const char *from, const char *to) CHANGE(rename, from, to)
"""

SCENARIOS = {
    "CASSI, stepped": ("sim-cassi", "random:6", {"acquisition": {"averages": 2, "darks": 2}}),
    "SPC, in blocks": ("sim-spc", "random:80", {"acquisition": {"darks": 2}, "detector": {"block_limit": 16}}),
}


def under_shim(folder: Path, module: str, *arguments: object):
    """Run a benchmark's module with the library preloaded, and return the JSON that it prints."""
    library = folder / "shim.so"
    subprocess.run(["cc", "-std=gnu11", "-shared", "-fPIC", "-xc", "-", "-o", library], input=SHIM.encode(), check=True)
    # A fork keeps only its own thread.
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"], "1")
    environment = os.environ | threads | {"LD_PRELOAD": str(library), "LABAPP_LOCKS": str(folder)}
    command = [sys.executable, "-B", "-m", module, *map(str, arguments)]
    root = Path(__file__).parents[1]
    return json.loads(subprocess.run(command, env=environment, cwd=root, stdout=subprocess.PIPE, check=True).stdout)


def in_shim(name: str) -> ctypes.c_long:
    return ctypes.c_long.in_dll(ctypes.CDLL(os.environ["LD_PRELOAD"]), name)


def arm(write: int, torn: bool = False, deed: int = signal.SIGKILL, refusal: int = 0) -> None:
    """At this write from now, send the signal `deed`; or refuse it and all later ones with the error `refusal`."""
    for name, value in {"writes": 0, "fatal": write, "torn": torn, "deed": deed, "refusal": refusal}.items():
        in_shim(name).value = value


def kill_captures(folder: Path, every: int = 1) -> dict[str, dict[str, int]]:
    """For each scenario, how often each outcome followed a kill at every `every`-th write."""
    return under_shim(folder, "benchmarks.kill", folder, every)


def _capture(scenario: str, path: Path, progress=None) -> labapp.Run:
    template, apertures, tables = SCENARIOS[scenario]
    simulation = {"lamp_drift": 0, "dmd_shape": (128, 128)}
    with labapp.simulated_bench(template, (16, 16), simulation=simulation, **tables) as bench:
        # A run that exists has to resume from itself alone.
        return labapp.capture(bench, None if path.exists() else apertures, path, resume=True, progress=progress)


def _killed_capture(scenario: str, path: Path, write: int, torn: bool) -> int | None:
    """The frames that the capture had reported as finished; None if it ended before that write."""
    reported = np.frombuffer(mmap.mmap(-1, 8), np.int64)

    def progress(step: labapp.Progress) -> None:
        reported[0] = step.done if step.stage == "Capturing" else 0

    if not (child := os.fork()):
        try:
            arm(write, torn)
            _capture(scenario, path, progress)
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL), "the capture failed by itself"
    return int(reported[0]) if status else None


def _outcome(scenario: str, path: Path, reported: int, whole: labapp.Run) -> str:
    if not path.exists():
        return "frames lost" if reported else "no file yet"
    run = labapp.read_run(path)
    kept = run.raw_frames()
    # The twin is seeded, so a finished frame equals that of the undisturbed run to the last bit.
    if run.frames_done < reported or not np.array_equal(kept, whole.raw_frames()[: len(kept)]):
        return "frames lost"
    if not np.array_equal(run.log["time_s"], whole.log["time_s"][: len(kept)]):
        return "log lost"
    resumed = _capture(scenario, path)
    expected = whole.aperture_readings()
    between_apertures = np.linalg.norm(expected - expected.mean(axis=0))
    agrees = np.linalg.norm(resumed.aperture_readings() - expected) < 0.1 * between_apertures
    intact = resumed.complete and np.array_equal(resumed.raw_frames()[: len(kept)], kept)
    return "intact and resumed" if agrees and intact else "resumed wrongly"


def _trials(root: Path, every: int) -> dict[str, Counter[str]]:
    outcomes = {}
    for scenario in SCENARIOS:
        with tempfile.TemporaryDirectory(dir=root) as folder:
            whole, path = _capture(scenario, Path(folder, "whole.h5")), Path(folder, "killed.h5")
            outcomes[scenario] = Counter()
            for torn in (False, True):
                write = every // 2 if torn else 0
                while (reported := _killed_capture(scenario, path, write, torn)) is not None:
                    outcomes[scenario][_outcome(scenario, path, reported, whole)] += 1
                    path.unlink(missing_ok=True)
                    write += every
                path.unlink()
    return outcomes


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for scenario, outcomes in kill_captures(Path(folder)).items():
            kills = sum(outcomes.values())
            bad = kills - outcomes.get("no file yet", 0) - outcomes.get("intact and resumed", 0)
            print(f"{scenario} (simulated): {kills} kills, {bad} with a loss (target 0): {outcomes}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(_trials(Path(sys.argv[1]), int(sys.argv[2]))))
    else:
        main()
