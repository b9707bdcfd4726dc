"""The part of step 6 that lists runs and cubes, and keeps the runs' notes."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QLineEdit, QTreeWidgetItem

from labapp.gui.parts import Line, counted, tree
from labapp.gui.session import Session

_PATH = Qt.ItemDataRole.UserRole


class RunList:
    """The page places `tree`, `facts` and `note`. `on_change` hears of each new listing or choice."""

    def __init__(self, session: Session, on_change: Callable[[], None]) -> None:
        self._session, self._on_change = session, on_change
        self.tree, self.facts, self.note = tree(), Line(), QLineEdit(placeholderText="Notes")
        self.tree.currentItemChanged.connect(lambda: self._choose())
        self.note.editingFinished.connect(self.save_note)
        self.being_written: list[str] = []
        self._runs: list[Any] = []
        self._other_cubes: list[str] = []
        self._other_runs: list[str] = []
        self._wanted: str | None = None
        self._noted: Any = None

    def chosen(self) -> str | None:
        return item.data(0, _PATH) if (item := self.tree.currentItem()) else None

    def run(self) -> Any:
        """The chosen one, or the chosen cube's."""
        chosen = self.chosen()
        return next((run for run in self._runs if chosen in (run.path, *run.cubes)), None)

    def cubes(self) -> list[str]:
        return list(dict.fromkeys([*self._other_cubes, *(path for run in self._runs for path in run.cubes)]))

    def name(self, cube: str) -> str:
        """Batches give their cubes the same names, in folders of their own."""
        path, batches = Path(cube), self._folder.with_name("cubes")
        return path.relative_to(batches).as_posix() if path.is_relative_to(batches) else path.name

    def has_runs(self) -> bool:
        return any(Path(run.path).is_relative_to(self._folder) for run in self._runs)

    def add(self, path: str, *, is_run: bool) -> None:
        """List and choose one from outside the bench's folder of runs."""
        if path not in (others := self._other_runs if is_run else self._other_cubes):
            others.insert(0, path)
        self._wanted = path
        self.browse()

    def browse(self) -> None:
        if self._session.bench_file is None:
            self._list([])
            return
        places: dict[str, Any] = {"folder": str(self._folder), "others": self._other_runs}
        self._session.runner.look_up("runs", "files:catalogue", self._list, **places, being_written=self.being_written)

    def empty(self) -> None:
        self._other_cubes, self._other_runs = [], []
        self._list([])

    def save_note(self) -> None:
        if self._noted is not None and self.note.isModified():
            self._noted.note = self.note.text()
            self.note.setModified(False)
            call = self._session.call("write_note", run=self._noted.path, text=self._noted.note)
            self._session.perform("Writing notes", call)

    @property
    def _folder(self) -> Path:
        return self._session.folder / "runs"

    def _list(self, runs: list[Any]) -> None:
        """What is new is chosen; otherwise the choice stays."""
        known = {path for run in self._runs for path in (run.path, *run.cubes)}
        fresh = [path for run in runs for path in (*run.cubes, run.path) if path not in known]
        wanted, self._wanted, self._runs = self._wanted or next(iter(fresh), self.chosen()), None, runs
        with QSignalBlocker(self.tree):
            self.tree.clear()
            items = {cube: self._item(self.tree, cube, self.name(cube)) for cube in self._other_cubes}
            for run in runs:
                path = Path(run.path)
                name = path.relative_to(self._folder).as_posix() if path.is_relative_to(self._folder) else path.name
                state = "  (unreadable)" if run.trouble else "" if run.complete else "  (unfinished)"
                items[run.path] = parent = self._item(self.tree, run.path, name + state)
                items |= {cube: self._item(parent, cube, self.name(cube)) for cube in run.cubes}
            self.tree.expandAll()
            if wanted in items:
                self.tree.setCurrentItem(items[wanted])
        self._choose()

    def _item(self, parent: Any, path: str, text: str) -> QTreeWidgetItem:
        item = QTreeWidgetItem(parent, [text])
        item.setData(0, _PATH, path)
        return item

    def _choose(self) -> None:
        self.save_note()
        self._noted = run = self.run()
        self.note.setEnabled(run is not None)
        self.note.setText(run.note if run else "")
        self.note.setCursorPosition(0)
        self.facts.setText("" if run is None else run.trouble or _spoken_run(run))
        self._on_change()


def _spoken_run(run: Any) -> str:
    frames = f"{run.frames_done:,} of " * (not run.complete) + counted(run.frames_total, "frame")
    made = datetime.fromisoformat(run.created).astimezone()
    return f"{made:%d %b %H:%M}, {frames}{', simulated' * run.simulated}"
