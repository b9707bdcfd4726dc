"""Every action of the day, ready to be copied as a command or a script."""

import os
from datetime import datetime

from PySide6.QtGui import QFontDatabase
from PySide6.QtWidgets import QApplication, QDockWidget, QListWidget, QPlainTextEdit, QWidget

from labapp.gui.calls import Call
from labapp.gui.parts import Line, button, column, holding, row
from labapp.gui.session import Session


class History(QDockWidget):
    def __init__(self, session: Session) -> None:
        super().__init__("History")
        self.setObjectName("history")
        self._session = session
        self.calls: list[Call] = []
        self.list, self._script = QListWidget(), QPlainTextEdit(readOnly=True)
        self._script.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self.setWidget(holding(column(self.list, self._script, margin=6)))

        self._line = Line()
        self.copy_command = button("Copy command", lambda: self._copy(as_script=False), "link")
        self.copy_script = button("Copy script", lambda: self._copy(as_script=True), "link")
        toggle = button("History", self.toggleViewAction().trigger, "link")
        self.strip: QWidget = holding(row(self._line, self.copy_command, self.copy_script, toggle, stretch=(1,)))
        """For the foot of the window: the action that is chosen here, which is the latest unless another was picked."""
        self.list.currentRowChanged.connect(self._show)
        session.runner.recorded.connect(self._record)
        self._show(-1)

    def copy(self) -> None:
        """The command, or where there is none, the script."""
        self._copy(as_script=not self.copy_command.isEnabled())

    def _record(self, title: str, call: Call) -> None:
        if call.is_live and self.calls and self.calls[-1].function == call.function:
            self.calls[-1] = call
        else:
            self.calls.append(call)
            self.list.addItem(f"{datetime.now():%H:%M:%S}  {title}")
        self.list.setCurrentRow(len(self.calls) - 1)
        self._show(len(self.calls) - 1)

    def _show(self, index: int) -> None:
        call = self.calls[index] if index >= 0 else None
        command = call.command() if call else None
        summary = call.summary() if call else "What you do appears here as a command."
        self._line.setText(summary.replace(f"{self._session.folder}{os.sep}", ""))  # What is copied keeps whole paths.
        self._script.setPlainText("\n\n".join(filter(None, [command, call.script() if call else None])))
        self.copy_command.setEnabled(command is not None)
        self.copy_command.setToolTip("" if command else "Only a script can repeat this.")
        self.copy_script.setEnabled(call is not None)

    def _copy(self, *, as_script: bool) -> None:
        if self.calls:
            call = self.calls[self.list.currentRow()]
            QApplication.clipboard().setText(call.script() if as_script else call.command() or "")
