"""The window: the steps of the day, and what surrounds them."""

import pkgutil
from collections.abc import Callable
from typing import Any, cast

from PySide6.QtCore import QByteArray, QSettings, Qt, QTimer
from PySide6.QtGui import QAction, QCloseEvent, QKeySequence
from PySide6.QtWidgets import QApplication, QFrame, QListWidget, QMainWindow, QMenu, QMessageBox, QStackedWidget

from labapp.gui.bars import Activity, Banner, Header, Prompt
from labapp.gui.dialogs import agrees
from labapp.gui.history import History
from labapp.gui.messages import Failure
from labapp.gui.pages.page import Page
from labapp.gui.parts import Line, button, column, holding, reveal, row, styled
from labapp.gui.session import Session
from labapp.gui.simulation_panel import SimulationPanel
from labapp.gui.theme import apply_theme

STEPS = {
    "Bench": "bench:BenchPage",
    "Align": "align:AlignPage",
    "Apertures": "apertures:AperturesPage",
    "Calibrate": "calibrate:CalibratePage",
    "Capture": "capture:CapturePage",
    "Inspect": "inspect:InspectPage",
    "Fine-tune": "finetune:FinetunePage",
}
"""Each page is imported and built when it is first needed, so that the window is up before pyqtgraph loads."""


class Window(QMainWindow):
    def __init__(self, settings: QSettings) -> None:
        super().__init__()
        self.session = session = Session(settings)
        self.pages: dict[str, Page] = {}
        self._settings, self._runner, self._stack = settings, session.runner, QStackedWidget()
        self._set_dark(settings.value("theme", "dark") == "dark")
        self.header, self.prompt, self.banner = Header(session), Prompt(session.runner), Banner(session)
        self.simulation, self.history = SimulationPanel(session), History(session)
        self.activities = {place: Activity(session.runner, worker) for place, worker in session.runner.workers.items()}
        self.status, self.next = Line(), button("", lambda: self.go(self._following()))
        self.steps = styled(QListWidget(), "steps")
        self.steps.addItems(list(STEPS))
        self.steps.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self._lay_out()
        self._add_menus()

        self.steps.currentRowChanged.connect(self._turn_page)
        self.simulation.answers.toggled.connect(self._refresh)
        session.changed.connect(self._refresh)
        session.stopped.connect(lambda: self.status.setText("Stopped. The DMD is parked and a driven shutter closed."))
        self.steps.setCurrentRow(0)
        self.setMinimumSize(1000, 600)  # Or a long message would push the window past a small screen's edge.
        self.resize(1340, 700)
        self.restoreGeometry(cast(QByteArray, settings.value("geometry", QByteArray())))
        self.restoreState(cast(QByteArray, settings.value("layout", QByteArray())))

    def page(self, name: str) -> Any:
        if name not in self.pages:
            self.pages[name] = page = pkgutil.resolve_name(f"labapp.gui.pages.{STEPS[name]}")(self.session, name)
            page.begin()
            self._stack.addWidget(page)
        return self.pages[name]

    def go(self, name: str) -> Any:
        self.steps.setCurrentRow(list(STEPS).index(name))
        return self.page(name)

    def build_pages(self) -> None:
        """One for each turn of the event loop."""
        if unbuilt := [name for name in STEPS if name not in self.pages]:
            self.page(unbuilt[0])
            QTimer.singleShot(20, self, self.build_pages)

    def closeEvent(self, event: QCloseEvent) -> None:  # noqa: N802
        runner = self._runner
        if runner.is_closing and not runner.is_closed:
            question = "The work has not stopped yet. End it by force? The DMD and the shutter may stay as they are."
            if agrees(self, "Close labapp", question):
                for worker in runner.workers.values():
                    if worker.process is not None:
                        worker.process.kill()
        elif not runner.is_closing and self._may_close():
            self.shut_down()
        event.setAccepted(runner.is_closed)

    def shut_down(self) -> None:
        """Stop the work and leave the bench safe, without asking. The window closes once that is done."""
        if self._runner.is_closing:
            return
        for page in self.pages.values():
            page.leave()
        self._settings.setValue("geometry", self.saveGeometry())
        self._settings.setValue("layout", self.saveState())
        self._stack.setEnabled(False)
        self._runner.close(self._warn)

    def _may_close(self) -> bool:
        working = self._runner.jobs("bench", "compute", "training")
        titles = " and ".join(job.title for job in working if job.title and job.call and not job.is_live)
        question = f"{titles} is under way. Stop and close? What is finished is kept, and runs and training can resume."
        return (not titles or agrees(self, "Close labapp", question)) and self.page("Bench").may_drop_edits()

    def _warn(self, failure: Failure) -> None:
        if "by hand" in failure.text:
            QMessageBox.warning(self, "The bench may not be safe", failure.text)

    def _lay_out(self) -> None:
        rail, foot = styled(QFrame(), "panel"), styled(QFrame(), "panel")
        rail.setLayout(column(self.steps, self.simulation, stretch=(1,), margin=8))
        rail.setFixedWidth(self.fontMetrics().horizontalAdvance("x") * 27)
        doing = row(*self.activities.values(), self.status, self.next, stretch=[3] * len(self.activities) + [1])
        foot.setLayout(column(doing, self.history.strip, margin=6, spacing=2))
        middle = column(self.prompt, self.banner, self._stack, foot, stretch=(0, 0, 1), spacing=0)
        body = row(rail, middle, stretch=(0, 1), spacing=0)
        self.setCentralWidget(holding(column(self.header, body, stretch=(0, 1), spacing=0)))
        self.addDockWidget(Qt.DockWidgetArea.RightDockWidgetArea, self.history)
        self.history.hide()

    def _add_menus(self) -> None:
        def add(menu: QMenu, text: str, keys: str, slot: Callable[[], object]) -> QAction:
            action = menu.addAction(text)
            action.setShortcuts(QKeySequence.listFromString(keys))
            action.triggered.connect(lambda: slot())
            return action

        file, run, view = (self.menuBar().addMenu(name) for name in ("&File", "&Run", "&View"))
        add(file, "&Open a bench…", "Ctrl+O", lambda: self.go("Bench").choose_file())
        add(file, "&Save the bench", "Ctrl+S", lambda: self.page("Bench").save.click())
        add(file, "Show the bench's &folder", "", lambda: reveal(self.session.folder))
        add(file, "&Quit", "Ctrl+Q", self.close)
        add(run, "&Do this step", "F5; Ctrl+Return", lambda: cast(Page, self._stack.currentWidget()).act())
        add(run, "&Stop", "Esc", self.session.stop).setShortcutContext(Qt.ShortcutContext.ApplicationShortcut)
        add(run, "&Copy the last action", "Ctrl+Shift+C", self.history.copy)
        for number, name in enumerate(STEPS, 1):
            add(view, name, f"Ctrl+{number}", lambda name=name: self.go(name))  # type: ignore[misc]
        add(view, "&Next step", "Ctrl+PgDown", lambda: self._step_by(1))
        add(view, "&Previous step", "Ctrl+PgUp", lambda: self._step_by(-1))
        view.addSeparator()
        add(view, "&History", "Ctrl+H", self.history.toggleViewAction().trigger)
        add(view, "&Dark or light", "", lambda: self._set_dark(self._settings.value("theme") != "dark"))
        add(
            view,
            "F&ull screen",
            "F11",
            lambda: self.setWindowState(self.windowState() ^ Qt.WindowState.WindowFullScreen),
        )

    def _set_dark(self, is_dark: bool) -> None:
        self._settings.setValue("theme", "dark" if is_dark else "light")
        apply_theme(cast(QApplication, QApplication.instance()), is_dark)

    def _following(self) -> str:
        """A tuned decoder is for capturing with."""
        return [*STEPS, "Capture"][self.steps.currentRow() + 1]

    def _step_by(self, steps: int) -> None:
        self.steps.setCurrentRow(min(max(self.steps.currentRow() + steps, 0), len(STEPS) - 1))

    def _turn_page(self, index: int) -> None:
        if isinstance(shown := self._stack.currentWidget(), Page):
            shown.leave()
        if self.banner.notice is not None and self.banner.notice.tone == "good":
            self.banner.announce(None)
        page = self.page(list(STEPS)[index])
        self._stack.setCurrentWidget(page)
        page.enter()
        self._refresh()

    def _refresh(self) -> None:
        session, names, index = self.session, list(STEPS), self.steps.currentRow()
        if self._runner.is_closed:
            QTimer.singleShot(0, self, self.close)
        for number, name in enumerate(names):
            self.steps.item(number).setText(f"{number + 1}   {name}" + "   ✓" * (name in session.done_steps))
        self.next.setText(f"Next: {self._following()}  →")
        self.next.setEnabled(session.bench is not None)
        styled(self.next, "primary" if names[index] in session.done_steps else "")
        self.status.setHidden(is_busy := any(job.title for job in self._runner.jobs()))
        if is_busy:
            self.status.clear()
        twins = [each.simulated for each in session.bench.instruments.values()] if session.bench else []
        self.setWindowTitle(
            " - ".join(filter(None, ["SIMULATED" * any(twins), str(session.bench_file or ""), "labapp"]))
        )
        # With one real instrument on the table, a person has to do what is asked.
        self.simulation.answers.setEnabled(all(twins))
        self.prompt.answers_itself = bool(twins) and all(twins) and self.simulation.answers.isChecked()
        self.prompt.refresh()
