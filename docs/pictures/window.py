"""Clicks through a day on the simulated benches and draws the manual's pictures: `python docs/pictures/window.py`.

Given a folder, it puts a picture of every step there instead. Without a screen, run it under `xvfb-run`.
"""

import sys
import tempfile
import time
from pathlib import Path

from PIL import Image
from PySide6.QtCore import QEventLoop, QSettings, QTimer
from PySide6.QtWidgets import QApplication

from labapp.gui.app import open_window

IN_THE_MANUAL = {"inspect": "window", "focus": "window-align", "calibrate": "window-calibrate", "digit": "window-digit"}


def wait(condition=None) -> None:
    """By default, until all work is done."""
    loop, timer = QEventLoop(), QTimer(interval=200)
    timer.timeout.connect(lambda: (condition() if condition else not window.session.runner.jobs()) and loop.quit())
    timer.start()
    loop.exec()
    timer.stop()
    if window.banner.notice and window.banner.notice.tone == "bad":
        sys.exit(f"{window.banner.notice.text}\n{window.banner.notice.details}")


def press(button, until=None) -> None:
    assert button.isEnabled(), button.toolTip()
    button.click()
    wait(until)


def picture(name: str) -> None:
    due_s = time.monotonic() + 0.5
    wait(lambda: time.monotonic() > due_s)
    if len(sys.argv) > 1:
        window.grab().save(str(Path(sys.argv[1]) / f"{name}.png"))
    elif name in IN_THE_MANUAL:
        path = Path(__file__).with_name(f"{IN_THE_MANUAL[name]}.png")
        window.grab().save(str(path))
        Image.open(path).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, 4).save(path, optimize=True)


def align(has_camera: bool) -> None:
    page = window.go("Align")
    frames = page.view.frames
    press(page.primary, lambda: page.view.frames > frames + 20)
    picture("live" if has_camera else "spc-live")
    page.modes["dmd" if has_camera else "scene"].click()
    wait(lambda: page.numbers.sharpness is not None)
    picture("focus" if has_camera else "spc-focus")


def cassi() -> None:
    press(window.page("Bench").cards["sim-cassi"])
    press(window.page("Bench").primary)
    picture("bench")
    window.simulation.answers.setChecked(True)
    align(has_camera=True)
    window.simulation.answers.setChecked(False)
    press(window.go("Calibrate").primary, window.prompt.isVisible)
    picture("prompt")
    window.simulation.answers.setChecked(True)
    wait()
    picture("calibrate")
    window.go("Apertures").library.setCurrentRow(1)
    wait()
    picture("apertures")
    page = window.go("Capture")
    page.stem.setText("chart")
    page.notes.setPlainText("Colour chart, halogen lamp")
    press(page.primary)
    picture("capture")
    page = window.go("Inspect")
    wait()
    page.decoder.setCurrentIndex(page.decoder.findData("learned"))
    page.decoder.activated.emit(page.decoder.currentIndex())
    press(page.decode)
    page.beside.setCurrentIndex(page.beside.findText("chart-001-auto.npz"))
    wait()
    press(page.primary)
    picture("inspect")
    if len(sys.argv) > 1:
        page = window.go("Fine-tune")
        page.steps.setValue(30)
        press(page.primary)
        picture("finetune")


def single_pixel() -> None:
    press(window.go("Bench").cards["sim-spc"])
    align(has_camera=False)
    press(window.go("Calibrate").primary)
    picture("spc-calibrate")
    page = window.go("Capture")
    press(page.primary, lambda: not page.result.is_empty)
    picture("spc-filling")
    wait()
    page = window.go("Apertures")
    page.makers.setCurrentIndex(1)
    page.designer.steps.setValue(300)
    press(page.designer.design)
    picture("spc-design")
    window.session.disturb(scene="digit")
    window.page("Capture").stem.setText("digit")
    window.page("Capture").notes.clear()
    press(window.go("Capture").primary)
    picture("digit")
    window.history.show()
    window.go("Inspect")
    wait()
    picture("history")


if __name__ == "__main__":
    application = QApplication([])
    with tempfile.TemporaryDirectory(prefix="lab-") as folder:
        settings = QSettings(f"{folder}/settings.ini", QSettings.Format.IniFormat)
        settings.setValue("folders/practice", folder)
        window = open_window(None, settings)
        window.resize(1366, 700)
        picture("welcome")
        cassi()
        single_pixel()
        window.shut_down()
        wait(lambda: window.session.runner.is_closed)
