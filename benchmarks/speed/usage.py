"""Time and memory, as Linux counts them."""

import os
import re
import time
from pathlib import Path


def cpu_s(pids):
    fields = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


def peak_gb(pids):
    """The sum of each process's own peak."""
    return sum(int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) for pid in pids) * 1024e-9


class Stopwatch:
    def __init__(self):
        self._started_s, self._steps = time.perf_counter(), []

    def step(self, stage, done):
        if stage == "Training":
            self._steps.append((time.perf_counter(), done))

    def stop(self, cpu_s, peak_gb):
        cell = {"seconds": time.perf_counter() - self._started_s, "cpu_s": cpu_s, "peak_gb": peak_gb}
        if len(self._steps) > 1:
            (first_s, first), (last_s, last) = self._steps[0], self._steps[-1]
            cell["step_s"] = (last_s - first_s) / (last - first)
        return cell
