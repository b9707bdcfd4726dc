"""The strips around the pages: what is open, what is asked or went wrong, and what is running."""

from pathlib import Path

from PySide6.QtWidgets import QApplication, QFrame, QLineEdit, QMenu, QPlainTextEdit, QProgressBar, QPushButton, QWidget

from labapp.gui.parts import Line, button, column, label, row, spoken_apertures, styled
from labapp.gui.runner import Notice, Runner
from labapp.gui.session import Session
from labapp.gui.worker import Job, Worker


class Header(QFrame):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.name, self.badge, self.facts = label(role="name"), label(role="badge"), Line()
        self.stop = button("■  Stop (Esc)", session.stop, "stop")
        self.stop.setToolTip("Halt all work, park the DMD and close the shutter. What is finished is kept.")
        self.setLayout(layout := row(self.name, self.badge, self.facts, self.stop, stretch=(0, 0, 1), spacing=14))
        layout.setContentsMargins(14, 2, 10, 7)
        session.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        session, bench, path = self._session, self._session.bench, self._session.bench_file
        self.name.setText("No bench is open" if path is None else f"{path.parent.name[:24]}/{path.name[:24]}")
        kinds = {kind: each.simulated for kind, each in bench.instruments.items()} if bench else {}
        twins = [kind for kind, is_simulated in kinds.items() if is_simulated]
        self.badge.setText("SIMULATED" if all(kinds.values()) else f"SIMULATED: {', '.join(twins)}")
        self.badge.setVisible(bool(twins))
        styled(self, "simulated" if twins else "panel")
        facts = []
        if bench is not None:
            facts = [f"{bench.system.upper()}, {bench.size[0]} \u00d7 {bench.size[1]} cells"]
            facts.append(Path(session.calibration.path).name if session.calibration else "not calibrated")
            facts += [spoken_apertures(*session.memory.apertures)] if session.memory.apertures else []
        self.facts.setText("   ·   ".join(facts))


class Prompt(QFrame):
    """A step that needs the operator, large enough to read from the table."""

    def __init__(self, runner: Runner) -> None:
        super().__init__()
        self._runner = runner
        self.answers_itself = False
        self.text, self.done = label(wraps=True), button("Done (Enter)", self._answer, "primary")
        self.cancel = button("Cancel", lambda: runner.cancel(self._asking()))
        self.done.setAutoDefault(True)
        self.setLayout(row(self.text, self.done, self.cancel, stretch=(1,), margin=10))
        styled(self, "prompt").hide()
        runner.changed.connect(self.refresh)

    def refresh(self) -> None:
        job, was_hidden = self._asking(), self.isHidden()
        if job is not None and self.answers_itself:
            self._answer()
            return
        self.setVisible(job is not None)
        self.text.setText(job.question or "" if job else "")
        if job is not None and was_hidden:
            if not isinstance(QApplication.focusWidget(), QLineEdit | QPlainTextEdit):  # A typed space would answer.
                self.done.setFocus()
            QApplication.alert(self.window())

    def _asking(self) -> Job | None:
        return next((job for job in self._runner.jobs("bench") if job.question), None)

    def _answer(self) -> None:
        if (job := self._asking()) is not None:
            self._runner.answer(job)


class Banner(QFrame):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.notice: Notice | None = None
        self.text, self.reconnect = label(wraps=True), button("Reconnect", session.reconnect, "primary")
        self.copy = button("Copy details", self._copy)
        self.choose = styled(QPushButton("Choose"), "primary")
        self.choose.setMenu(QMenu(self.choose))
        self.choose.menu().triggered.connect(lambda action: self._try_again(action.data()))
        dismiss = button("Dismiss", lambda: self.announce(None))
        self.setLayout(row(self.text, self.choose, self.reconnect, self.copy, dismiss, stretch=(1,), margin=8))
        session.runner.noticed.connect(self.announce)
        self.hide()

    def announce(self, notice: Notice | None) -> None:
        self.notice = notice
        self.setVisible(notice is not None)
        if notice is not None:
            styled(self, notice.tone)
            self.text.setText(notice.text)
            self.reconnect.setVisible(notice.offers_reconnect)
            self.copy.setVisible(bool(notice.details))
            self.choose.setVisible(bool(notice.choices))
            self.choose.menu().clear()
            for name in notice.choices:
                self.choose.menu().addAction(name.replace("&", "&&")).setData(name)

    def _try_again(self, name: str) -> None:
        if self.notice is not None:
            again = self.notice.choices[name]
            self.announce(None)
            again()

    def _copy(self) -> None:
        QApplication.clipboard().setText(self.notice.details if self.notice else "")


class Activity(QWidget):
    """What one worker is doing."""

    def __init__(self, runner: Runner, worker: Worker) -> None:
        super().__init__()
        self._worker = worker
        self.text, self.bar = Line(""), QProgressBar(textVisible=False)
        self.cancel = button("Cancel", lambda: runner.cancel(self._job()))
        self.setLayout(row(column(self.text, self.bar, spacing=3), self.cancel, stretch=(1,)))
        for signal in (worker.changed, worker.advanced):
            signal.connect(self._refresh)
        self.hide()

    def _job(self) -> Job | None:
        return next((job for job in self._worker.jobs if job.title), None)

    def _refresh(self) -> None:
        self.setVisible((job := self._job()) is not None)
        if job is None:
            return
        step, parts = None if job.is_live else job.step, [f"{'●  ' * job.is_live}{job.title}"]
        if job.is_cancelled or job.question:
            parts.append("stopping" if job.is_cancelled else "waiting for you")
        elif step is not None:
            parts += [step.stage.lower()] * (step.stage != job.title)
            parts += [f"{step.done:,} of {step.total:,}"] * (step.total > 1)
            parts += [f"{spoken_duration(left_s)} left"] if (left_s := job.seconds_left()) else []
        self.text.setText("  ·  ".join(parts))
        done, total = (step.done, step.total) if step and step.total > 1 else (0, int(bool(job.question)))
        self.bar.setVisible(not job.is_live)
        self.bar.setRange(0, 1000 * bool(total))
        self.bar.setValue(1000 * done // max(total, 1))
        self.cancel.setEnabled(not job.is_cancelled and job.call is not None)


def spoken_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
