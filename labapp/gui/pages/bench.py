"""Step 1: choosing, editing and examining the bench."""

import re
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import QStandardPaths
from PySide6.QtGui import QColor, QFontDatabase, QSyntaxHighlighter
from PySide6.QtWidgets import (
    QLayout,
    QMenu,
    QPlainTextEdit,
    QPushButton,
    QStackedLayout,
    QTreeWidgetItem,
)

from labapp.gui import theme
from labapp.gui.dialogs import agrees
from labapp.gui.pages.page import Page
from labapp.gui.parts import Line, column, holding, label, menu_button, row, tree

_TEMPLATES = {
    "sim-cassi": "Simulated CASSI",
    "sim-spc": "Simulated single-pixel camera",
    "paper-cassi": "Real CASSI",
    "paper-spc": "Real single-pixel camera",
}
_BLURBS = {
    "sim-cassi": "A spectral cube from one snapshot, through a DMD and a prism",
    "sim-spc": "Pictures and digits from a DMD and one photodiode",
}
_KINDS = "Bench files (*.toml)"


class BenchPage(Page):
    purpose = "Check that every instrument answers, then go on to align them."

    def build(self) -> QLayout:
        idle = self._no_work
        self.primary = self.action("Run the doctor", self._doctor, self.a_free_bench, role="primary")
        self.save = self.action("Save and reconnect", self._save, self._some_edits, idle)
        self.reconnect = self.action("Reconnect", self.session.reconnect, self._a_file, idle)
        new = menu_button("New", {f"{title}…": partial(self._new, name) for name, title in _TEMPLATES.items()})
        self._recent = QPushButton("Recent")
        self._recent.setMenu(recent := QMenu(self._recent))
        recent.aboutToShow.connect(lambda: self._list_recent(recent))
        self.section("Bench file")
        self.form.addRow(row(self.action("Open…", self.choose_file, idle), new, self._recent))
        self.form.addRow(row(self.save, self.action("Save as…", self._save_as, self._a_file, idle)))
        self.section("Instruments")
        self.form.addRow(row(self.primary, self.reconnect))
        self.findings = label(wraps=True)
        self.form.addRow(self.findings)

        self.instruments = tree(2)
        self.instruments.setColumnWidth(0, 125)
        self._listed: Any = None
        self.editor, self._path = QPlainTextEdit(), Line()
        self.editor.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self._highlighter = _Toml(self.editor.document())
        self.editor.modificationChanged.connect(self.sync)
        state = column(label("State, and settings as read back", "dim"), self.instruments)
        self._views = QStackedLayout()
        self._views.addWidget(holding(self._welcome()))
        self._views.addWidget(holding(row(state, column(self._path, self.editor), stretch=(3, 5))))
        return column(self._views)

    def refresh(self) -> None:
        bench, path = self.session.bench, self.session.bench_file
        self._views.setCurrentIndex(path is not None)
        self.controls.setVisible(path is not None)
        self._path.setText(f"{path}{'  (not saved)' * self.editor.document().isModified()}")
        if (instruments := bench.instruments if bench else {}) != self._listed:
            self._listed = instruments
            self._list_instruments()

    def sync(self) -> None:
        super().sync()
        if self.session.bench is None and not self.runner.jobs("bench"):
            self.hint.setText("Mend the bench file, or reconnect." if self.session.bench_file else "")
        if self.session.bench_file is None:
            self.hint.setText("Choose a bench to begin.")

    def reset(self) -> None:
        self.findings.clear()
        self.editor.clear()
        self.runner.look_up("bench", "files:bench_text", self.editor.setPlainText, path=str(self.session.bench_file))

    def choose_file(self) -> None:
        if path := self.ask_path("Open a bench", _KINDS):
            self._open(path)

    def may_drop_edits(self) -> bool:
        question = "The bench file has changes that are not saved. Drop them?"
        return not self.editor.document().isModified() or agrees(self, "Unsaved changes", question)

    def _welcome(self) -> QLayout:
        self.cards = {name: self.action("", partial(self._practise, name), role="card") for name in _BLURBS}
        for name, card in self.cards.items():
            card.setAccessibleName(_TEMPLATES[name])
            card.setLayout(column(label(_TEMPLATES[name], "name"), label(_BLURBS[name], "dim"), margin=16, spacing=2))
        own = self.action("Open a bench file…", self.choose_file)
        fresh = [
            self.action("Set up a CASSI…", partial(self._new, "paper-cassi")),
            self.action("Set up a single-pixel camera…", partial(self._new, "paper-spc")),
        ]
        recent = [
            self.action(path.replace("&", "&&"), partial(self._open, path), role="link") for path in self.session.recent
        ]
        where = label(f"They need no hardware, and keep their files in {self._practice_folder()}.", "dim", wraps=True)
        parts = [label("LEARN AT YOUR DESK", "section"), *self.cards.values(), where]
        parts += [label("WORK AT THE TABLE", "section"), holding(row(own, *fresh))]
        parts += [label("RECENT", "section"), *recent] if recent else []
        return row(None, column(None, *parts, None, None), None, stretch=(1, 3, 1))

    def _list_instruments(self) -> None:
        self.instruments.clear()
        for kind, each in self._listed.items():
            state = "Not answering" if each.trouble else "Simulated" if each.simulated else f"Connected ({each.driver})"
            item = QTreeWidgetItem(self.instruments, ["DMD" if kind == "dmd" else kind.capitalize(), f"●  {state}"])
            item.setForeground(1, QColor(theme.RED if each.trouble else theme.AMBER if each.simulated else theme.GREEN))
            for name, value in (({"trouble": each.trouble} if each.trouble else {}) | each.settings).items():
                if name != "simulated" and value is not None:
                    QTreeWidgetItem(item, _setting(kind, name, value)).setToolTip(1, str(value))
        self.instruments.expandAll()

    def _list_recent(self, menu: QMenu) -> None:
        menu.clear()
        for path in self.session.recent:
            menu.addAction(path.replace("&", "&&")).triggered.connect(lambda _=False, path=path: self._open(path))

    def _no_work(self) -> str | None:
        busy = [job.title for job in self.runner.jobs() if job.title and not job.is_live]
        return f"{busy[0]} is under way. Let it finish, or stop it." if busy else None

    def _a_file(self) -> str | None:
        return None if self.session.bench_file else "Open a bench first."

    def _some_edits(self) -> str | None:
        return None if self.editor.document().isModified() else "The bench file has no changes."

    def _may_switch(self) -> bool:
        if busy := self._no_work():
            self.runner.say("warning", busy)
        return not busy and self.may_drop_edits()

    def _open(self, path: str) -> None:
        if self._may_switch():
            self.session.open(Path(path))

    def _practice_folder(self) -> Path:
        documents = QStandardPaths.writableLocation(QStandardPaths.StandardLocation.DocumentsLocation)
        return Path(str(self.session.settings.value("folders/practice", str(Path(documents) / "labapp"))))

    def _practise(self, template: str) -> None:
        path = self._practice_folder() / template / "bench.toml"
        if path.exists():
            self._open(str(path))
        elif self._may_switch():
            self._write(self.session.call("init", template=template, output=path))

    def _new(self, template: str) -> None:
        if self._may_switch() and (path := self.ask_path("New bench", _KINDS, self.session.folder / "bench.toml")):
            self._write(
                self.session.call("init", template=template, output=path, overwrite=Path(path).exists() or None)
            )

    def _save_as(self) -> None:
        if path := self.ask_path("Save the bench", _KINDS, self.session.bench_file):
            text, replaces = self.editor.toPlainText(), Path(path).exists() or None
            self._write(self.session.call("write_bench", text=text, output=path, overwrite=replaces))

    def _save(self) -> None:
        text = self.editor.toPlainText()
        self._write(self.session.call("write_bench", text=text, output=self.session.bench_file, overwrite=True))

    def _write(self, call: Any) -> None:
        self.session.perform("Writing the bench file", call, lambda path: self.session.open(Path(path)))

    def _doctor(self) -> None:
        self.findings.clear()
        self.session.perform("The doctor", self.session.call("doctor", on_bench=True), self._diagnosed)

    def _diagnosed(self, diagnosis: Any) -> None:
        checks = sorted(diagnosis.checks.items(), key=lambda named: named[1].ok)
        self.findings.setText("\n\n".join(f"{'✓' if each.ok else '✗'}  {name}: {each.detail}" for name, each in checks))
        name, worst = checks[0]
        if worst.ok:
            self.runner.say("good", f"The doctor finds nothing wrong in {len(checks)} checks.")
        else:
            self.runner.say("bad", f"The doctor's check of {name} fails: {worst.detail}")


def _setting(kind: str, name: str, value: Any) -> list[str]:
    """A unit moves from the name to the number."""
    stem, _, unit = name.rpartition("_")
    units = {"ms": "ms", "nm": "nm", "v": "V", "hz": "Hz", "db": "dB", "s": "s"}
    values = value if isinstance(value, list) else [value]
    text = (" \u00d7 " if name == "shape" else ", ").join(
        f"{v:.5g}" if isinstance(v, float) else str(v) for v in values
    )
    name, text = (stem, f"{text} {units[unit]}") if stem and unit in units else (name, text)
    counted = {"shape": "mirrors" if kind == "dmd" else "pixels", "full_scale": "counts" * (kind != "detector")}
    return [name.replace("_", " "), f"{text} {counted.get(name, '')}" if text else "one value"]


class _Toml(QSyntaxHighlighter):
    _PARTS = re.compile(r"""(?P<text>"[^"]*"|'[^']*')|(?P<comment>#.*)|(?P<table>^\s*\[[\w.]+\])""")
    _COLOURS = (("text", "#c98a4b"), ("comment", "#76808f"), ("table", "#2fa8a0"))

    def highlightBlock(self, text: str) -> None:  # noqa: N802
        for found in self._PARTS.finditer(text):
            self.setFormat(found.start(), len(found[0]), QColor(dict(self._COLOURS)[found.lastgroup or ""]))
