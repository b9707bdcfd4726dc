"""Asking the user for files, for a few fields, or for a yes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PySide6.QtCore import QSettings, Qt
from PySide6.QtWidgets import QDialog, QDialogButtonBox, QFileDialog, QLineEdit, QMessageBox, QWidget

from labapp.gui.parts import button, column, form, label, menu_button, row, styled
from labapp.gui.session import Session

SPECTRUM_FILES = "Spectra (*.txt *.csv *.tsv *.jdx *.dx *.jcamp *.dat)"


def array_files(name: str) -> str:
    """A dialog's filter for all that the readers of apertures, masks, frames and cubes take."""
    from labapp.formats.arrays import READ_SUFFIXES

    return f"{name} ({' '.join(f'*{suffix}' for suffix in READ_SUFFIXES)} *ubyte)"


def ask_path(parent: QWidget, settings: QSettings, title: str, kinds: str = "", save_as: Path | None = None) -> str:
    """A file of `kinds`, or with none a folder; empty if the user gives up. Each question remembers its folder."""
    key = f"folders/{title}"
    folder = str(settings.value(key, str(save_as.parent) if save_as else settings.value("folders/last", "")))
    if save_as is not None:
        path, kind = QFileDialog.getSaveFileName(parent, title, str(Path(folder) / save_as.name), kinds)
        if path and not Path(path).suffix:
            path += kind.partition("*")[2].split()[0].rstrip(")") if "*" in kind else save_as.suffix
            path = "" if Path(path).exists() else path  # The dialog did not ask about replacing this one.
    elif kinds:
        path = QFileDialog.getOpenFileName(parent, title, folder, f"{kinds};;All files (*)")[0]
    else:
        path = QFileDialog.getExistingDirectory(parent, title, folder)
    if path:
        for each in (key, "folders/last"):
            settings.setValue(each, str(Path(path).parent))
    return path and str(Path(path))


def agrees(parent: QWidget, title: str, question: str) -> bool:
    yes, no = QMessageBox.StandardButton.Yes, QMessageBox.StandardButton.No
    return QMessageBox.question(parent, title, question, yes | no, no) == yes


class PathField(QWidget):
    """A path to type or to browse for. Without `kinds` it is a file or a folder of arrays."""

    def __init__(self, session: Session, name: str, if_empty: str = "", kinds: str = "") -> None:
        super().__init__()
        self._session, self._name, self.field = session, name, QLineEdit(placeholderText=if_empty)
        ways = {"A file…": lambda: self._browse(array_files(name)), "A folder…": lambda: self._browse("")}
        self.browse = button("…", lambda: self._browse(kinds)) if kinds else menu_button("…", ways)
        self.browse.setAccessibleName(f"Browse for: {name}")
        self.setLayout(row(self.field, self.browse))

    def path(self) -> str | None:
        typed = self.field.text().strip().strip('"')  # Windows copies a path with its quotes.
        return str(self._session.folder / Path(typed).expanduser()) if typed else None

    def _browse(self, kinds: str) -> None:
        self.field.setText(ask_path(self, self._session.settings, self._name, kinds) or self.field.text())


class Form(QDialog):
    """It keeps what was entered, so that after a refusal only the mistake needs mending."""

    def __init__(self, parent: QWidget, title: str, advice: str, on_ok: Callable[[], object], *rows: Any) -> None:
        super().__init__(parent, Qt.WindowType.Dialog)
        self.setWindowTitle(title)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Ok | QDialogButtonBox.StandardButton.Cancel)
        self.ok = styled(buttons.button(QDialogButtonBox.StandardButton.Ok), "primary")
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        self.accepted.connect(on_ok)
        self.setLayout(column(label(advice, "dim", wraps=True), form(*rows), None, buttons, margin=12))
        self.setMinimumWidth(self.fontMetrics().horizontalAdvance("x") * 90)

    def require(self, *fields: PathField) -> None:
        """OK is off while one of them is empty."""

        def refresh() -> None:
            self.ok.setEnabled(all(each.path() for each in fields))

        for each in fields:
            each.field.textChanged.connect(refresh)
        refresh()
