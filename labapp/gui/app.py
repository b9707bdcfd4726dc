"""Starting the window."""

import signal
import sys
import traceback
from pathlib import Path
from types import TracebackType

from PySide6.QtCore import QSettings, QTimer
from PySide6.QtWidgets import QApplication

from labapp.gui.messages import Failure
from labapp.gui.window import Window


def open_window(bench_file: Path | None, settings: QSettings) -> Window:
    """It is drawn before anything slow is begun."""
    window = Window(settings)
    window.show()

    def begin() -> None:
        if bench_file is not None:
            window.session.open(bench_file)
        else:
            window.session.runner.warm_up("bench")
        window.build_pages()

    QTimer.singleShot(50, window, begin)
    return window


def run(bench_file: Path | None) -> None:
    application = QApplication.instance() or QApplication(["labapp"])
    window = open_window(bench_file, QSettings("labapp", "labapp"))

    def live_on(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        text = f"The window has a fault of its own ({kind.__name__}: {error}). Copy the details, and report them."
        window.session.runner.report(Failure("fault", text, "".join(traceback.format_exception(error))))

    sys.excepthook = live_on
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda *_: QTimer.singleShot(0, window, window.shut_down))
    pulse = QTimer(interval=250)  # Python hears a signal only while it runs.
    pulse.timeout.connect(lambda: None)
    pulse.start()
    application.exec()
