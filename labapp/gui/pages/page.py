"""What the pages share: controls on the left, results on the right, and buttons that say why they are off."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

from PySide6.QtCore import QByteArray, Qt
from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QComboBox, QFormLayout, QLayout, QPushButton, QScrollArea, QSplitter, QWidget

from labapp.gui.calls import Call
from labapp.gui.dialogs import ask_path
from labapp.gui.parts import Line, button, choice, column, holding, label, menu_button, offer, row
from labapp.gui.session import Session

Need = Callable[[], str | None]
"""It says what is missing, if anything is."""

_DECODERS = (("Automatic", "auto"), ("Learned", "learned"), ("Total variation", "tv"))


class Page(QWidget):
    """A subclass makes its widgets in `build`, and shows the session in them in `refresh`."""

    purpose = ""
    primary: QPushButton
    has_tall_controls = False
    """Whether one of them takes the height that is left."""

    def __init__(self, session: Session, name: str) -> None:
        super().__init__()
        self.session, self.runner, self.name = session, session.runner, name
        self._needs: dict[QPushButton, tuple[Need, ...]] = {}
        self._decoder_box: QComboBox | None = None
        self.form, self.hint, self._splitter = QFormLayout(), Line(), QSplitter(childrenCollapsible=False)
        self.form.setContentsMargins(0, 0, 6, 0)
        self.form.setVerticalSpacing(6)
        self.form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)

    def begin(self) -> None:
        self.controls = QScrollArea(widgetResizable=True)
        self.controls.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.controls.setWidget(holding(column(self.form, *[None] * (not self.has_tall_controls))))
        self._splitter.addWidget(self.controls)
        self._splitter.addWidget(holding(self.build()))
        self._splitter.setStretchFactor(1, 1)
        self.controls.setMinimumWidth(width := self.fontMetrics().horizontalAdvance("x") * 40)
        self._splitter.setSizes([width, 3 * width])
        self._splitter.restoreState(cast(QByteArray, self.session.settings.value(f"split/{self.name}", QByteArray())))
        heading = row(label(self.name, "title"), self.hint, stretch=(0, 1))
        heading.setSpacing(16)
        self.setLayout(column(heading, self._splitter, stretch=(0, 1), margin=10))
        self.session.changed.connect(self.sync)
        self.session.opened.connect(self.reset)
        self.sync()

    def build(self) -> QLayout:
        """Fill `form`, and return the results' layout."""
        raise NotImplementedError

    def refresh(self) -> None:
        pass

    def reset(self) -> None:
        """Forget what belongs to the last bench."""

    def enter(self) -> None:
        pass

    def leave(self) -> None:
        self.session.settings.setValue(f"split/{self.name}", self._splitter.saveState())

    def take(self, path: str) -> None:
        """A file or folder that was dropped on the page, if that accepts drops."""

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:  # noqa: N802
        event.setAccepted(self.session.bench is not None and any(url.isLocalFile() for url in event.mimeData().urls()))

    def dropEvent(self, event: QDropEvent) -> None:  # noqa: N802
        for url in event.mimeData().urls():
            if url.isLocalFile():
                self.take(str(Path(url.toLocalFile())))

    def act(self) -> None:
        self.primary.click()

    def sync(self) -> None:
        memory = self.session.memory
        if (box := self._decoder_box) is not None:
            built_in = [each for each in _DECODERS if each[1] != "learned" or self.system == "cassi"]
            trained = [(Path(each).stem, each) for each in memory.decoders]
            offer(box, [*built_in, *trained, ("From a file…", "")], memory.decoder)
        self.refresh()
        for each, needs in self._needs.items():
            missing = next(filter(None, (need() for need in needs)), None)
            each.setEnabled(missing is None)
            each.setToolTip(missing or "")
        self.hint.setText(self.primary.toolTip() or self.purpose)

    def section(self, title: str) -> None:
        self.form.addRow(label(title.upper(), "section"))

    def action(self, text: str, on_click: Callable[[], object], *needs: Need, role: str = "") -> QPushButton:
        made = button(text, on_click, role)
        self._needs[made] = needs
        return made

    def menu(self, text: str, entries: Mapping[str, Callable[[], object]], *needs: Need) -> QPushButton:
        made = menu_button(text, entries)
        self._needs[made] = needs
        return made

    def resumer(self, start: Callable[[Call], object], *functions: str, on_bench: bool, needs: Need) -> QPushButton:
        """A button that hands `start` the call that finishes the latest interrupted one of `functions`."""

        def interrupted() -> list[str]:
            return [each for each in self.session.memory.unfinished if each in functions]

        return self.action(
            "Resume",
            lambda: start(self.session.resumption(interrupted()[-1], on_bench=on_bench)),
            needs,
            lambda: None if interrupted() else "Nothing was interrupted.",
        )

    def decoder_box(self) -> QComboBox:
        self._decoder_box = box = choice()

        def chosen() -> None:
            if box.currentData():
                self.session.memory.decoder = box.currentData()
            elif path := self.ask_path("Open a decoder", "Decoders (*.safetensors)"):
                self.runner.look_up("decoder", "files:decoder_of", opened, source=path)
            self.session.remember()

        def opened(found: Any) -> None:
            if found.is_classifier and self.system == "cassi":
                self.runner.say(
                    "bad", f"{found.source} is a single-pixel camera's classifier. Choose a CASSI's decoder."
                )
            else:
                self.session.use_decoder(found.source, found.is_classifier)

        box.activated.connect(chosen)
        return box

    def ask_path(self, title: str, kinds: str = "", save_as: Path | None = None) -> str:
        self.runner.noticed.emit(None)
        return ask_path(self, self.session.settings, title, kinds, save_as)

    @property
    def system(self) -> str | None:
        return self.session.bench.system if self.session.bench else None

    @property
    def calibration(self) -> str | None:
        return self.session.calibration.path if self.session.calibration else None

    def chosen_apertures(self) -> dict[str, Any]:
        """As arguments of a call."""
        source, seed = self.session.memory.apertures or (None, 0)
        return {"apertures": source, "seed": seed or None}

    def has(self, kind: str) -> bool:
        return self.session.bench is not None and kind in self.session.bench.instruments

    def an_open_bench(self) -> str | None:
        return "Open a bench first, in step 1." if self.session.bench is None else None

    def a_free_bench(self) -> str | None:
        busy = [job.title for job in self.runner.jobs("bench") if job.title and not job.is_live]
        return f"{busy[0]} is under way." if busy else self.an_open_bench()

    def a_free_trainer(self) -> str | None:
        return "Training is under way." if self.runner.running("design", "finetune") else self.an_open_bench()

    def some_apertures(self) -> str | None:
        return None if self.session.memory.apertures else "Choose apertures first, in step 3."

    def a_calibration(self) -> str | None:
        return None if self.calibration else "Calibrate first, in step 4."
