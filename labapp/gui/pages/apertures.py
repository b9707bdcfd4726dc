"""Step 3: the library of apertures."""

from pathlib import Path
from typing import Any

from PySide6.QtCore import QRectF, QSignalBlocker, Qt
from PySide6.QtWidgets import QCheckBox, QGraphicsRectItem, QLayout, QListWidget, QSlider, QTabWidget, QWidget

from labapp.gui import theme
from labapp.gui.calls import Call
from labapp.gui.dialogs import array_files
from labapp.gui.pages.designer import Designer
from labapp.gui.pages.page import Page
from labapp.gui.parts import choice, column, counted, form, label, row, spoken_apertures, wavelength, whole
from labapp.gui.plots import Picture, pen


class AperturesPage(Page):
    purpose = "Choose what the mirrors will show. Drop in files, generate a baseline, or design your own."

    def build(self) -> QLayout:
        self.setAcceptDrops(True)
        self.library = QListWidget()
        self.library.setFixedHeight(5 * (self.fontMetrics().height() + 4) + 6)
        self.library.currentRowChanged.connect(self._choose)
        self.primary = self.action("Upload", self._upload, self.a_free_bench, self.some_apertures, role="primary")
        self.add = self.action("Add…", lambda: self._add_path(array_files("Apertures")), self.an_open_bench)
        folder = self.action("Folder…", lambda: self._add_path(""), self.an_open_bench)
        self.remove = self.action("Forget", self._remove, self.an_open_bench, self.some_apertures)
        self.form.addRow(self.library)
        self.form.addRow(row(self.add, folder, self.remove))
        self.form.addRow(self.primary)
        self.makers = QTabWidget()
        self.makers.addTab(self._generator(), "Generate")
        self.designer = Designer(self, lambda folder: self._add(folder, is_recorded=False))
        self.makers.addTab(self.designer.form, "Design")
        self.makers.currentChanged.connect(lambda: self.runner.warm_up("training"))
        self.form.addRow(self.makers)

        self.mirrors = Picture("On the DMD", "Choose apertures from the library.")
        self._outline = QGraphicsRectItem()
        self._outline.setPen(pen(theme.CANVAS_TEXT, 1))
        self.mirrors.view.addItem(self._outline, ignoreBounds=True)
        self.predicted = Picture("Predicted for a white target", "The prediction needs a calibration.")
        self.index, self.facts = QSlider(Qt.Orientation.Horizontal), label()
        self.index.setMaximum(0)
        self.whole_dmd, self.narrow = QCheckBox("Whole DMD"), QCheckBox("Predict at")
        self.wavelength = wavelength()
        for signal in (self.index.valueChanged, self.narrow.toggled, self.wavelength.valueChanged):
            signal.connect(self.sync)
        self.whole_dmd.toggled.connect(self._frame)
        self._asked: Call | None = None
        options = row(self.whole_dmd, self.index, self.narrow, self.wavelength, stretch=(0, 1))
        pictures = row(self.mirrors, self.predicted, stretch=(1, 1))
        return column(pictures, self.facts, options, self.designer.curves, stretch=(3, 0, 0, 2))

    def refresh(self) -> None:
        memory = self.session.memory
        names = [spoken_apertures(*each) for each in memory.library]
        with QSignalBlocker(self.library):
            if names != [self.library.item(index).text() for index in range(self.library.count())]:
                self.library.clear()
                self.library.addItems(names)
            self.library.setCurrentRow(memory.library.index(memory.apertures) if memory.apertures else -1)
        self.narrow.setEnabled(self.system == "cassi" and self.calibration is not None)
        self.wavelength.setEnabled(self.narrow.isEnabled() and self.narrow.isChecked())
        self.designer.refresh()
        if self.isVisible() and self.session.bench and memory.apertures:
            self._preview()
        elif not memory.apertures:
            self._asked = None
            self.facts.clear()
            for picture in (self.mirrors, self.predicted):
                picture.empty()

    def enter(self) -> None:
        self.sync()

    def reset(self) -> None:
        self._asked = None
        self.index.setValue(0)
        self.designer.curves.hide()

    def take(self, path: str) -> None:
        self._add(path)

    def _generator(self) -> QWidget:
        self.family = choice((("Random", "random"), ("Blue noise", "blue-noise"), ("Hadamard", "hadamard")))
        self.shots, self.seed = whole(4, 1, 1_000_000, "shots"), whole(0, 0, 1_000_000)
        self.generate = self.action("Add to the library", self._generate, self.an_open_bench)
        return form(("Kind", self.family), ("Count", self.shots), ("Seed", self.seed), self.generate)

    def _choose(self, index: int) -> None:
        """A design's apertures bring their decoder, and take it away again."""
        memory = self.session.memory
        before, memory.apertures = memory.apertures, memory.library[index] if index >= 0 else None
        if memory.apertures and memory.apertures[0] in memory.decoders:
            memory.decoder = memory.apertures[0]
        elif (before and before[0] == memory.decoder) or memory.decoders.get(memory.decoder):
            memory.decoder = "auto"
        with QSignalBlocker(self.index):
            self.index.setValue(0)
        self.session.remember()

    def _add_path(self, kinds: str) -> None:
        if path := self.ask_path("Add apertures", kinds):
            self._add(path)

    def _generate(self) -> None:
        family = self.family.currentData()
        self._add(f"{family}:{self.shots.value()}", 0 if family == "hadamard" else self.seed.value())

    def _add(self, source: str, seed: int = 0, *, is_recorded: bool = True) -> None:
        """Only what this bench can show gets in."""
        memory = self.session.memory

        def readable(_: Any) -> None:
            if Path(source).is_dir():
                self.runner.look_up(f"decoder {source}", "files:decoder_of", shelve, source=source)
            else:
                shelve(None)

        def shelve(decoder: Any) -> None:
            if decoder is not None:
                memory.decoders[source] = decoder.is_classifier
            if [source, seed] not in memory.library:
                memory.library.append([source, seed])
            self._choose(self.session.memory.library.index([source, seed]))

        call = self.session.call("preview_apertures", bench_file=self.session.bench_file, apertures=source, seed=seed)
        self.runner.noticed.emit(None)
        if is_recorded:
            self.runner.recorded.emit("Adding apertures", call)
        self.runner.look_up(f"add {source}", "calls:perform", readable, self._add, call=call)

    def _remove(self) -> None:
        library = self.session.memory.library
        del library[self.library.currentRow()]
        self._choose(len(library) - 1)

    def _preview(self) -> None:
        call = self.session.call(
            "preview_apertures",
            bench_file=self.session.bench_file,
            **self.chosen_apertures(),
            index=self.index.value(),
            calibration=self.calibration,
            wavelength_nm=self.wavelength.value() if self.wavelength.isEnabled() else None,
        )
        if call != self._asked:
            self._asked = call
            self.runner.look_up("preview", "calls:perform", self._show, call=call)

    def _show(self, preview: Any) -> None:
        if (bench := self.session.bench) is None:
            return
        self.session.finish_step("Apertures")
        self.index.setMaximum(preview.patterns - 1)
        self.index.setEnabled(preview.patterns > 1)
        (top, left), (rows, columns) = bench.offset_mirrors, (side * bench.cell_mirrors for side in bench.size)
        where = f"{rows} \u00d7 {columns} mirrors from row {top}, column {left}"
        self.mirrors.draw(preview.pattern, caption=f"On the DMD: {where}")
        self.mirrors.image.setRect(QRectF(left, top, columns, rows))
        self._outline.setRect(QRectF(0, 0, *(bench.dmd_shape or (rows, columns))[::-1]))
        self._frame()
        self.facts.setText(
            f"Pattern {self.index.value() + 1:,} of {preview.patterns:,}, for {counted(preview.shots, 'shot')}"
            f"   ·   transmittance {preview.transmittance:.1%}"
        )
        if preview.predicted is None:
            self.predicted.empty()
        elif self.system == "spc":
            self.predicted.draw(preview.predicted, caption="The light that each cell passes from a white target")
        else:
            caption = f"Predicted snapshot of a white target: up to {preview.predicted.max():,.4g} counts/ms"
            self.predicted.draw(preview.predicted, caption=caption)

    def _frame(self) -> None:
        if self.whole_dmd.isChecked():
            self.mirrors.view.setRange(self._outline.rect())
        else:
            self.mirrors.view.enableAutoRange()

    def _upload(self) -> None:
        call = self.session.call("upload", on_bench=True, **self.chosen_apertures(), index=self.index.value())
        self.session.perform("Uploading", call, self._uploaded)

    def _uploaded(self, _: None) -> None:
        self.runner.say("good", "The pattern is on the mirrors, until the next step uses them or you press Stop.")
