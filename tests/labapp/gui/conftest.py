import multiprocessing
import os
import shlex
from pathlib import Path

import pytest

os.environ["QT_QPA_PLATFORM"] = "offscreen"

from PySide6.QtCore import QSettings, Qt
from PySide6.QtWidgets import QFileDialog, QMessageBox
from typer.main import get_command

from labapp.cli import app
from labapp.gui import worker
from labapp.gui.app import open_window

PATIENCE_MS = 240_000
SLOW_IMPORTS = [
    "labapp.gui.backstage.bench",
    "labapp.gui.backstage.files",
    "labapp.reports.design",
    "labapp.reports.spectra",
    "labapp.workflows.finetune.cassi",
    "sim_backend.twins",
    "sim_backend.optics.relay",
    "torch._dynamo",
]


class User:
    """Clicks what is on the screen, answers dialogs from `paths` and `agrees`, and prompts with Done."""

    def __init__(self, qtbot, folder):
        self.qtbot, self.folder, self.window = qtbot, folder, None
        self.paths, self.kinds, self.questions, self.prompts, self.agrees = [], [], [], [], True

    def start(self, bench_file=None):
        settings = QSettings(str(self.folder / "settings.ini"), QSettings.Format.IniFormat)
        settings.setValue("folders/practice", str(self.folder))
        self.window = open_window(bench_file, settings)
        self.session = self.window.session
        self.wait(lambda: len(self.window.pages) == 7 and self.is_idle())
        return self.window

    def is_idle(self):
        return not self.session.runner.jobs()

    def wait(self, until=None, answers=True):
        def ready():
            if answers and self.window.prompt.isVisible():
                self.prompts.append(self.window.prompt.text.text())
                self.qtbot.mouseClick(self.window.prompt.done, Qt.MouseButton.LeftButton)
            notice = self.window.banner.notice
            if notice is not None and notice.details:
                pytest.fail(notice.details)
            is_ready = bool((until or self.is_idle)())
            if not is_ready and until is not None and self.is_idle() and notice is not None and notice.tone == "bad":
                pytest.fail(notice.text)
            return is_ready

        self.qtbot.waitUntil(ready, timeout=PATIENCE_MS)

    def click(self, widget):
        assert widget.isVisible()
        assert widget.isEnabled(), widget.toolTip()
        widget.click()

    def press(self, widget, until=None):
        """Click, and wait until that has gone well."""
        self.click(widget)
        self.wait(until)
        assert self.window.banner.notice is None or self.window.banner.notice.tone != "bad", self.message

    def choose(self, box, text):
        assert box.findText(text) >= 0
        box.setCurrentIndex(box.findText(text))
        box.activated.emit(box.currentIndex())

    def pick(self, button, text):
        """From a button's menu."""
        assert button.isVisible()
        assert button.isEnabled(), button.toolTip()
        (action,) = (each for each in button.menu().actions() if each.text() == text)
        action.trigger()
        self.wait()

    def go(self, name):
        page = self.window.go(name)
        self.wait(lambda: not self.session.runner.jobs("files"))
        return page

    def close(self):
        self.window.close()
        self.wait(lambda: not self.window.isVisible())

    @property
    def message(self):
        return self.window.banner.text.text() if self.window.banner.isVisible() else ""


def require_repeatable(call):
    """Whatever was done parses as a script, and as a command if it claims one."""
    compile(call.script(), "script", "exec")
    if (call.command() or "").startswith("labapp "):
        _, verb, *words = shlex.split(call.command())
        get_command(app).commands[verb].make_context(verb, words)


@pytest.fixture
def spawned():
    """Asked for first, it leaves the workers to start as they do for users."""


@pytest.fixture
def user(qtbot, tmp_path, monkeypatch, request):
    if "spawned" not in request.fixturenames and "forkserver" in multiprocessing.get_all_start_methods():
        # The same workers, but their imports are paid for once.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(SLOW_IMPORTS)
        monkeypatch.setattr(worker, "PROCESSES", context)
    made = User(qtbot, Path(tmp_path))

    def question(_parent, _title, text, *_):
        made.questions.append(text)
        return QMessageBox.StandardButton.Yes if made.agrees else QMessageBox.StandardButton.No

    def file_dialog(_parent, _title, _folder, kinds):
        made.kinds.append(kinds)
        return str(made.paths.pop(0)), ""

    for name in ("getOpenFileName", "getSaveFileName"):
        monkeypatch.setattr(QFileDialog, name, file_dialog)
    monkeypatch.setattr(QMessageBox, "question", question)
    monkeypatch.setattr(QMessageBox, "warning", lambda _parent, _title, text: made.questions.append(text))
    yield made
    if made.window is not None:
        made.window.shut_down()
        qtbot.waitUntil(lambda: made.session.runner.is_closed and not made.window.isVisible(), timeout=PATIENCE_MS)
        for call in made.window.history.calls:
            require_repeatable(call)
        made.window.deleteLater()


@pytest.fixture
def small_bench(tmp_path):
    """Writes a template at a small size, with some of its lines replaced."""
    from labapp.bench import template_text

    def write(template, size, *replacements):
        text = template_text(template, size)
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new)
        path = tmp_path / template / "bench.toml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    return write
