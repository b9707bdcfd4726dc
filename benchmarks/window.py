"""The window's start-up, live view, stalls, live reconstruction and memory, on simulated benches.

    python -m benchmarks.window [start] [live] [day] [memory]

By default all but `memory`. Without a screen, run it under `xvfb-run`. Memory is read from /proc.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FIRST_PAINT = """
import os, sys
from labapp.cli import main
from labapp.gui.bars import Header
Header.paintEvent = lambda *_: os._exit(0)
main(["gui"])
"""
FAST_CAMERA = """
import time
import numpy as np
from labapp.workflows import align
from sim_backend.twins import CameraTwin

if not {rate}:
    align._SHORTEST_PERIOD_S = 0


class Camera(CameraTwin):
    '''It replays a checkerboard on its own clock, and a frame that is not fetched in time is lost.'''

    shape, full_scale = {shape}, 16383.0

    def _open(self):
        down, across = (np.indices(self.shape) - 100) // 12
        lit = ((down + across) % 2 == 0) & (np.minimum(down, across) >= 0) & (np.maximum(down, across) < 64)
        noise = np.random.default_rng(0).integers(100, 200, (4, *self.shape))
        self._darks, self._frames = noise.astype(np.uint16), (noise + 11_000 * lit).astype(np.uint16)
        self._count = 0

    def _read(self):
        if {rate}:
            time.sleep(-time.perf_counter() % (1 / {rate}))
        self._count += 1
        return (self._frames if self.bench.truth.openness().mean() > 0.1 else self._darks)[self._count % 4].copy()
"""
LIVE_S = 5
MEMORY_FRAMES = 20_000


def start_up(folder: Path) -> None:
    times_s = []
    for _ in range(5):
        started_s = time.perf_counter()
        subprocess.run(
            [sys.executable, "-c", FIRST_PAINT], check=True, env=os.environ | {"XDG_CONFIG_HOME": str(folder)}
        )
        times_s.append(time.perf_counter() - started_s)
    print(f"From starting Python to the first paint: {statistics.median(times_s):.2f} s (target 1.5)")


class Driver:
    def __init__(self, folder: Path) -> None:
        from PySide6.QtCore import QSettings

        from labapp.gui.app import open_window

        self.folder = folder
        self.window = open_window(None, QSettings(str(folder / "settings.ini"), QSettings.Format.IniFormat))
        self.window.resize(1366, 700)
        self.wait(lambda: len(self.window.pages) == 7 and not self.window.session.runner.jobs())
        self.paints = 0
        image = self.window.page("Align").view.picture.image
        render = image.render

        def counted() -> None:
            self.paints += 1  # A picture is rendered once, when it is first painted.
            render()

        image.render = counted

    def wait(self, until=None) -> float:
        """By default until all work is done. It returns the event loop's longest stall in ms."""
        from PySide6.QtCore import QEventLoop, Qt, QTimer

        loop, timer = QEventLoop(), QTimer(interval=5, timerType=Qt.TimerType.PreciseTimer)
        last_s, longest_s = time.perf_counter(), 0.0

        def tick() -> None:
            nonlocal last_s, longest_s
            last_s, longest_s = time.perf_counter(), max(longest_s, time.perf_counter() - last_s)
            notice = self.window.banner.notice
            if (notice and notice.tone == "bad") or (until() if until else not self.window.session.runner.jobs()):
                loop.quit()

        timer.timeout.connect(tick)
        timer.start()
        loop.exec()
        timer.stop()
        if (notice := self.window.banner.notice) and notice.tone == "bad":
            raise SystemExit(f"{notice.text}\n{notice.details}")
        return 1000 * longest_s

    def rate(self, count) -> tuple[float, float]:
        """How fast `count()` rises once it has begun to, and the longest stall meanwhile."""
        before = count()
        self.wait(lambda: count() > before + 2)
        started_s, before = time.perf_counter(), count()
        stall_ms = self.wait(lambda: time.perf_counter() > started_s + LIVE_S)
        last = count()
        self.wait(lambda: count() > last)
        return (count() - before) / (time.perf_counter() - started_s), stall_ms

    def open(self, name: str, camera: str | None = None) -> None:
        from labapp.bench import template_text

        path, text = self.folder / name / "bench.toml", template_text("sim-cassi", (256, 256))
        path.parent.mkdir()
        if camera is not None:
            path.with_name("fast.py").write_text(camera, encoding="utf-8")
            text = text.replace('[camera]\ndriver = "sim"', '[camera]\ndriver = "fast.py:Camera"')
        path.write_text(text, encoding="utf-8")
        self.window.session.open(path)
        self.wait()
        self.window.simulation.answers.setChecked(True)

    def begin_design(self):
        page = self.window.go("Apertures").designer
        page.steps.setValue(1_000_000)
        page.design.click()
        return self.wait(lambda: not page.curves.plots[0].is_empty)

    def stop(self) -> None:
        self.window.header.stop.click()
        self.wait()


def live_view(driver: Driver) -> None:
    driver.open("fast", FAST_CAMERA.format(rate=32, shape=(1038, 1388)))

    def measure(what: str) -> None:
        rate, stall_ms = driver.rate(lambda: driver.paints)
        print(
            f"Live view of 1388x1038 from 32 frames/s, {what}: {rate:.1f} frames/s (target 30), stall {stall_ms:.0f} ms"
        )

    page = driver.window.go("Align")
    page.primary.click()
    measure("with its plots")
    page.modes["dmd"].click()
    driver.wait(lambda: page.numbers.sharpness is not None)
    measure("focusing")
    driver.begin_design()
    driver.window.go("Align").primary.click()
    measure("focusing while training")
    driver.stop()


def day(driver: Driver) -> None:
    driver.open("day")
    window, stalls_ms = driver.window, {}
    window.go("Calibrate").primary.click()
    stalls_ms["calibrating"] = driver.wait()
    page = window.go("Capture")
    page.primary.click()
    stalls_ms["capturing and reconstructing"] = driver.wait()
    page.live.click()
    rate, stalls_ms["reconstructing live"] = driver.rate(lambda: page.results)
    print(f"Live reconstruction of 256x256x31: {rate:.1f} cubes/s (target 5); {page.result.caption.text()}")
    driver.stop()
    first_ms, until_s = driver.begin_design(), time.perf_counter() + LIVE_S
    stalls_ms["training"] = max(first_ms, driver.wait(lambda: time.perf_counter() > until_s))
    driver.stop()
    for what, stall_ms in stalls_ms.items():
        print(f"Longest stall while {what}: {stall_ms:.0f} ms (target 100)")


def memory(driver: Driver) -> None:
    """Frames of a quarter the width, as fast as they can be drawn. Keeping each would still add 3.6 GB."""
    driver.open("memory", FAST_CAMERA.format(rate=0, shape=(260, 347)))
    page = driver.window.go("Align")
    page.automatic.setChecked(False)
    page.primary.click()
    processes, first = (os.getpid(), driver.window.session.runner.workers["bench"].process.pid), page.view.frames
    for frames in range(1000, MEMORY_FRAMES + 1001, MEMORY_FRAMES // 4):
        driver.wait(lambda frames=frames: page.view.frames >= first + frames)
        pages = (int(Path(f"/proc/{each}/statm").read_text().split()[1]) for each in processes)
        window_mb, bench_mb = (count * os.sysconf("SC_PAGE_SIZE") / 1e6 for count in pages)
        print(f"After {frames:>6,} frames: the window holds {window_mb:.1f} MB, the bench's process {bench_mb:.1f} MB")
    driver.stop()


def main(wanted: list[str]) -> None:
    from PySide6.QtWidgets import QApplication

    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # As the command line does.
    with tempfile.TemporaryDirectory() as folder:
        if "start" in wanted:
            start_up(Path(folder))
        _application, driver = QApplication([]), Driver(Path(folder))
        for name, part in {"live": live_view, "day": day, "memory": memory}.items():
            if name in wanted:
                part(driver)
        driver.window.shut_down()
        driver.wait(lambda: driver.window.session.runner.is_closed)


if __name__ == "__main__":
    main(sys.argv[1:] or ["start", "live", "day"])
