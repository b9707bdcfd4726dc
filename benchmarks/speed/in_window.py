"""Cells in the window: from a click in a fresh, offscreen window until it has shown the result."""

import os
import shutil
from pathlib import Path

from PySide6.QtCore import qInstallMessageHandler
from PySide6.QtWidgets import QApplication, QFileDialog

from benchmarks.speed.features import STEPS
from benchmarks.speed.usage import Stopwatch, cpu_s, peak_gb
from benchmarks.window import Driver


def measure(name, given):
    qInstallMessageHandler(lambda *_: None)  # It would list what an offscreen window cannot do.
    _application, driver = QApplication(["labapp", "-platform", "offscreen"]), Driver(Path.cwd())
    session = driver.window.session

    def pids():
        return [os.getpid(), *(worker.process.pid for worker in session.runner.workers.values() if worker.process)]

    def advanced():
        for job in session.runner.jobs("training"):
            if job.step:
                watch.step(job.step.stage, job.step.done)

    try:
        button = _arrange(driver, name, given)
        driver.wait()
        if not button.isEnabled():
            raise RuntimeError(f"The button is off: {button.toolTip()}")
        session.runner.advanced.connect(advanced)
        started_s, watch = cpu_s(pids()), Stopwatch()
        button.click()
        driver.wait()
        return watch.stop(cpu_s(pids()) - started_s, peak_gb(pids()))
    finally:
        driver.window.shut_down()
        driver.wait(lambda: session.runner.is_closed)


def _arrange(driver, name, given):
    """Open the bench with the feature's inputs, and return the button that starts it."""
    window, prefix = driver.window, "spc_" * name.startswith("spc")
    window.session.open(Path(shutil.copy(getattr(given, f"{prefix}bench"), "bench.toml")))
    driver.wait()
    window.simulation.answers.setChecked(True)
    if calibration := getattr(given, f"{prefix}calibration", None):
        window.session.load_calibration(calibration)
    Path("runs").mkdir()
    if run := getattr(given, f"{prefix}run", None):
        Path("runs/run-001.h5").symlink_to(run)
    driver.wait()

    match name:
        case "doctor":
            return window.go("Bench").primary
        case "calibrate" | "spc-calibrate":
            return window.go("Calibrate").primary
        case "check":
            return window.go("Calibrate").check
        case "capture":  # With no calibration, nothing is reconstructed after it.
            return window.go("Capture").primary
        case "reconstruct-tv" | "reconstruct-learned" | "spc-reconstruct":
            window.session.memory.decoder = "auto" if prefix else name.partition("-")[2]
            return window.go("Inspect").decode
        case "batch":
            for run in Path(given.runs).iterdir():
                Path("runs", run.name).symlink_to(run)
            window.session.load_calibration(given.runs_calibration)
            return window.go("Inspect").decode_all
        case "design":
            window.go("Apertures").makers.setCurrentIndex(1)
            designer = window.page("Apertures").designer
            designer.steps.setValue(STEPS)
            designer.minutes.setValue(60)
            return designer.design
        case "finetune":
            page = window.go("Fine-tune")
            page.steps.setValue(STEPS)
            page.minutes.setValue(60)
            return page.primary
        case "collect":
            page = window.go("Fine-tune")
            page.scenes.setValue(1)
            return page.collect
        case "compare" | "export":
            Path("runs/run-001.h5").symlink_to(Path(given.cube).with_name("run.h5"))
            Path("runs/run-001-auto.npz").symlink_to(given.cube)
            QFileDialog.getSaveFileName = lambda *_: (str(Path("cube.mat").absolute()), "")
            page = window.go("Inspect")
            return page.primary if name == "compare" else page.export
