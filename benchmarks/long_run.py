"""Does a long capture keep its pace and its memory, and do the other uses of a run grow in proportion? Simulated.

Each run is cancelled at 90 % and resumed. Times are processor time, the twin's included. It needs Linux.
"""

import argparse
import mmap
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

import labapp
from calibration.patterns import chunked
from drivers import CancelledError

BENCHES = {"CASSI, stepped": "sim-cassi", "SPC, in blocks": "sim-spc"}


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def measure(template: str, frames: int, folder: Path, memory: Callable[[], int] = resident_bytes) -> dict:
    path, cancel = folder / f"{template}-{frames}.h5", threading.Event()
    marks: list[tuple[int, float, int]] = []  # Frames, time and memory, at each tenth.
    resumed_s: list[float] = []

    def watch(progress: labapp.Progress) -> None:
        if progress.stage == "Capturing":
            if progress.done >= len(marks) * frames / 10:
                marks.append((progress.done, time.process_time(), memory()))
            if progress.done >= 0.9 * frames:
                cancel.set()

    simulation = {"dmd_shape": (128, 128), "camera_shape": (48, 64), "dispersion_cells": 8}
    tables = {"simulation": simulation, "acquisition": {"reference_every": 0}}
    with labapp.simulated_bench(template, (16, 16), **tables) as bench:
        with suppress(CancelledError):
            labapp.capture(bench, f"random:{frames}", path, progress=watch, cancel=cancel)
        started_s = time.process_time()
        run = labapp.capture(bench, None, path, resume=True, progress=lambda _: resumed_s.append(time.process_time()))
    end_bytes = memory()

    def read_in_parts() -> int:
        return sum(len(run.raw_frames(part)) for part in chunked(frames, int(np.prod(run.reading_shape))))

    described, info_s = _timed(lambda: labapp.info(path))
    read, read_s = _timed(read_in_parts)
    done, times_s, held = np.array(marks).T
    paces_ms = 1000 * np.diff(times_s) / np.diff(done)
    return {
        "frames": min(described["frames_done"], read),
        "file, MB": path.stat().st_size / 1e6,
        "memory at each tenth, MB": held[1:] / 1e6,
        "memory after resuming, MB": end_bytes / 1e6,
        "a frame in the first and the ninth tenth, ms": paces_ms[[0, -1]],
        "resuming, ms": 1000 * (resumed_s[0] - started_s),
        "info, ms": 1000 * info_s,
        "reading every frame, ms": 1000 * read_s,
    }


def _timed(work: Callable):
    started_s = time.process_time()
    return work(), time.process_time() - started_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, nargs="+", default=[10_000, 100_000])
    options = parser.parse_args()
    for name, template in BENCHES.items():
        for frames in options.frames:
            with tempfile.TemporaryDirectory() as folder:
                figures = measure(template, frames, Path(folder))
            print(f"{name} (simulated)")
            for figure, values in figures.items():
                print(f"  {figure:46}", *(f"{value:.6g}" for value in np.atleast_1d(np.round(values, 2))), flush=True)


if __name__ == "__main__":
    main()
