"""What a capture costs beyond its instruments: time and memory for each frame, and the rate of triggered blocks.

The overhead is measured on an XGA DMD and a 1388x1038 camera that only hand over ready-made frames. It is the whole
of `labapp.capture` (choosing the exposure, making and placing patterns, saturation checks), less the time inside
the instruments and in storage.
"""

import tempfile
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import labapp
from drivers import Camera, Dmd, Mirrors, Reading
from labapp.acquisition import recorder
from labapp.bench import parse_bench
from labapp.formats.run_writer import Series


class InstantDmd(Dmd):
    identity, shape, is_lit = "instant DMD", (768, 1024), False

    def _open(self) -> None: ...
    def _close(self) -> None: ...
    def _park(self) -> None: ...

    def _show(self, mirrors: Mirrors) -> None:
        self.is_lit = bool(mirrors.any())


class InstantCamera(Camera):
    identity, shape, full_scale = "instant camera", (1038, 1388), 16383
    exposure_ms, exposure_range_ms = 10.0, (0.03, 60_000.0)

    def __init__(self, dmd: InstantDmd) -> None:
        super().__init__()
        self._dmd = dmd

    def _open(self) -> None: ...
    def _close(self) -> None: ...

    def _set_exposure(self, exposure_ms: float) -> float:
        self.exposure_ms = round(exposure_ms)
        return self.exposure_ms

    def _read(self) -> Reading:
        return _frame(self.exposure_ms * self._dmd.is_lit).copy()


@cache
def _frame(lit_ms: float) -> Reading:
    """With hot pixels at full scale, so that no saturation check can stop early."""
    random = np.random.default_rng(0)
    counts = 120 + lit_ms * random.uniform(20, 200, InstantCamera.shape)
    counts[random.random(counts.shape) < 2e-4] = np.inf
    return np.minimum(counts, InstantCamera.full_scale).astype(np.uint16)


@contextmanager
def time_inside(now_s: Callable[[], float], **functions: list[tuple[Any, str]]) -> Iterator[Counter[str]]:
    """Add up the time spent in each named group of functions."""
    seconds: Counter[str] = Counter()

    def timed(group: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            start_s = now_s()
            try:
                return function(*arguments, **keywords)
            finally:
                seconds[group] += now_s() - start_s

        return call

    with ExitStack() as patches:
        for group, places in functions.items():
            for owner, name in places:
                patches.enter_context(patch.object(owner, name, timed(group, getattr(owner, name))))
        yield seconds


def instant_capture(path: Path, count: int, system: str, size: tuple[int, int], cell_mirrors: int) -> labapp.Run:
    config = parse_bench("", overrides={"system": system, "aperture": {"size": size, "cell_mirrors": cell_mirrors}})
    dmd = InstantDmd(Dmd.Settings(settle_ms=0))
    with labapp.open_bench(config, instruments=[dmd, InstantCamera(dmd)]) as bench:
        return labapp.capture(bench, f"random:{count}", path, overwrite=True)


def overhead_ms(path: Path, count: int, *bench: Any) -> tuple[float, float]:
    """Processor time for each frame, darks included: acquisition's own on every thread, and storage's."""
    instruments = [(InstantDmd, "_show"), (InstantCamera, "_read")]
    storage = [(Series, "append"), (recorder, "create_run")]
    with time_inside(time.thread_time, instruments=instruments, storage=storage) as inside:
        start_s = time.process_time()
        run = instant_capture(path, count, *bench)
        total_s = time.process_time() - start_s
    assert not run.describe()["saturated_frames"]
    frames = run.frames_done + len(run.dark_log)
    return 1000 * (total_s - inside.total()) / frames, 1000 * inside["storage"] / frames


def peak_megabytes(path: Path, count: int, *bench: Any) -> float:
    tracemalloc.start()
    try:
        instant_capture(path, count, *bench)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def block_rate(path: Path) -> tuple[float, float, int]:
    """The share of the detector's rate from arming to the last reading, and over the whole run, by the twin's clock."""
    with labapp.simulated_bench("sim-spc", (64, 64)) as bench:
        now_s, detector = bench.host.clock.now_s, bench.detector
        with time_inside(now_s, blocks=[(detector, "arm"), (bench.dmd, "play"), (detector, "read_block")]) as inside:
            start_s = now_s()
            run = labapp.capture(bench, "random:4096", path, overwrite=True)
        least_s = run.frames_done * detector.trigger_period_ms / 1000
        return least_s / inside["blocks"], least_s / (now_s() - start_s), run.frames_done


def main() -> None:
    benches = {
        "CASSI, 482x512 cells": ("cassi", (482, 512), 1),
        "CASSI, 768x1024 cells": ("cassi", (768, 1024), 1),
        "CASSI, 384x512 cells of 2x2 mirrors": ("cassi", (384, 512), 2),
        "SPC, 128x128 cells of 6x6 mirrors, whole camera summed": ("spc", (128, 128), 6),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.h5")
        for name, bench in benches.items():
            instant_capture(path, 2, *bench)
            for count in (1, 16, 200):
                own_ms, storage_ms = min(overhead_ms(path, count, *bench) for _ in range(3))
                print(f"{name}, {count} shots: {own_ms:.2f} ms a frame (target < 2); storage {storage_ms:.2f} ms")
        few, many = (peak_megabytes(path, count, "cassi", (482, 512), 1) for count in (32, 320))
        print(f"Peak memory: {few:.1f} MB for 32 shots, {many:.1f} MB for 320 (target: the same)")
        within, overall, frames = block_rate(path)
        print(
            f"SPC, {frames} triggered readings (simulated): {within:.1%} of the detector's rate within blocks "
            f"(target 95 %), {overall:.1%} over the whole run"
        )


if __name__ == "__main__":
    main()
