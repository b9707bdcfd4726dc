import shutil
import sys
import tracemalloc

import pytest

from benchmarks.fault_jobs import JOBS
from benchmarks.faults import CONTROLS, FAULTS, HARMS, count_harm
from benchmarks.long_run import measure


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler")
def test_no_fault_loses_or_misfiles_a_frame(tmp_path):
    totals = count_harm(tmp_path, 2 * len(FAULTS), jobs=[name for name in JOBS if name != "calibrate"])
    assert {harm: totals["all"][harm] for harm in HARMS} == dict.fromkeys(HARMS, 0)
    assert totals["all"]["stopped"] >= 20
    assert (totals[CONTROLS[0]]["misfiled"], totals[CONTROLS[1]]["lost"]) == (1, 1)


def test_a_long_run_holds_no_frames_in_memory(tmp_path):
    tracemalloc.start()
    try:
        figures = measure("sim-cassi", 200, tmp_path, lambda: tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    held_mb = figures["memory at each tenth, MB"]
    assert figures["frames"] == 200
    assert held_mb[-1] - held_mb[0] < 0.1 * figures["file, MB"]
