"""Step 5: capturing, with the result as it comes."""

import time
from collections import deque
from pathlib import Path
from typing import Any

from PySide6.QtCore import QRegularExpression, Qt
from PySide6.QtGui import QRegularExpressionValidator
from PySide6.QtWidgets import QCheckBox, QLayout, QLineEdit, QPlainTextEdit

from labapp.gui.calls import Call
from labapp.gui.pages.decoding import decoding, spoken_result, warning_of
from labapp.gui.pages.page import Page
from labapp.gui.parts import Line, column, counted, holding, label, number, row, spoken_apertures, whole
from labapp.gui.plots import Picture, Plot
from labapp.gui.worker import Job

_CAPTURES = ("capture", "capture_series")


class CapturePage(Page):
    purpose = "Capture through the chosen apertures. Live reconstruction keeps nothing, and is for setting up a scene."

    def build(self) -> QLayout:
        ready = (self.a_free_bench, self.some_apertures)
        self.primary = self.action("Capture", lambda: self._start(self._call()), *ready, role="primary")
        self.resume = self.resumer(self._start, *_CAPTURES, on_bench=True, needs=self.a_free_bench)
        self.live = self.action("", self._toggle_live, *ready, self._a_way_to_decode)
        self.apertures, self.stem = Line(""), QLineEdit("run", maxLength=60)
        self.stem.setValidator(QRegularExpressionValidator(QRegularExpression(r"[\pL\pN][\pL\pN_ -]*"), self))
        self.exposure, self.averages = (
            number(0, 0, 100_000, "ms", 2, "As the bench file"),
            whole(0, 0, 10_000, "frames", "As the bench file"),
        )
        self.is_series, self.runs = QCheckBox("Timed series"), whole(10, 1, 9999, "runs")
        self.every = number(60, 0, 604_800, "s")
        self.is_series.toggled.connect(self.sync)
        self.notes = QPlainTextEdit(placeholderText="Notes, kept beside the run", tabChangesFocus=True)
        self.notes.setFixedHeight(3 * self.fontMetrics().height() + 12)
        self.decoder = self.decoder_box()
        self.decoder.activated.connect(lambda: self._go_live() if self.runner.running("reconstruct_live") else None)
        self.form.addRow(row(self.primary, self.resume, stretch=(2, 1)))
        self.form.addRow(self.live)
        self.section("The run")
        for name, field in (("Apertures", self.apertures), ("Name", self.stem), ("Exposure", self.exposure)):
            self.form.addRow(name, field)
        self.form.addRow("Average", self.averages)
        self.form.addRow(self.is_series)
        self.form.addRow("Take", self.runs)
        self.form.addRow("One every", self.every)
        self.form.addRow(self.notes)
        self.section("Reconstruction")
        self.form.addRow("Decoder", self.decoder)

        self.snapshot = Picture("Snapshot", "What the camera records will be here.")
        self.readings = Plot("Readings", "Aperture", waiting="One reading for each aperture.")
        self.result = Picture("Reconstruction", "Capture (F5), and the result will be here.")
        self.digit, self.chances = label(role="giant"), Plot("", "Class", "Probability (%)")
        self.digit.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.verdict = holding(column(self.digit, self.chances, stretch=(1, 1)))
        self.verdict.hide()
        self.summary = label(" ", "dim", wraps=True)
        self.results, self._was_capturing = 0, False
        self._noted: tuple[Path, str | None] | None = None
        """The run that is being taken, and the notes that it has so far."""
        self._arrivals_s: deque[float] = deque(maxlen=10)
        pictures = row(self.snapshot, self.readings, self.result, self.verdict, stretch=(2, 2, 3, 3))
        return column(pictures, self.summary, stretch=(1, 0))

    def refresh(self) -> None:
        if self._noted is not None and self._was_capturing and not self.runner.running(*_CAPTURES):
            self._save_notes()
            self._noted = None
        self._was_capturing = self.runner.running(*_CAPTURES) is not None
        apertures, is_live = self.session.memory.apertures, self.runner.running("reconstruct_live") is not None
        self.apertures.setText(spoken_apertures(*apertures) if apertures else "None")
        self.live.setText("Stop reconstructing live" if is_live else "Reconstruct live")
        for field in (self.runs, self.every):
            self.form.setRowVisible(field, self.is_series.isChecked())
        self.snapshot.setVisible(self.system != "spc" and not is_live)
        self.readings.setVisible(self.system == "spc" and not is_live)

    def reset(self) -> None:
        for panel in (self.snapshot, self.readings, self.result):
            panel.empty()
        self._show_kind(is_class=False)
        self.summary.setText(" ")

    def leave(self) -> None:
        super().leave()
        self._save_notes()
        self.runner.cancel(self.runner.running("reconstruct_live"))

    def _a_way_to_decode(self) -> str | None:
        return None if self.system == "spc" else self.a_calibration()

    def _call(self) -> Call:
        stem, is_series = self.stem.text().strip() or "run", self.is_series.isChecked()
        output = self.session.numbered("runs", stem, "" if is_series else ".h5")
        # Before the run, so that no way of ending it can lose them. An attempt that made no run may have left some.
        self._noted = output, None if output.with_suffix(".notes.txt").exists() else ""
        self._save_notes()
        return self.session.call(
            "capture_series" if is_series else "capture",
            on_bench=True,
            **self.chosen_apertures(),
            output=output,
            **({"runs": self.runs.value(), "every_s": self.every.value()} if is_series else {}),
            exposure_ms=self.exposure.value() or None,
            averages=self.averages.value() or None,
        )

    def _save_notes(self) -> None:
        if self._noted is not None and (text := self.notes.toPlainText().strip()) != self._noted[1]:
            self._noted = self._noted[0], text
            call = self.session.call("write_note", run=self._noted[0], text=text)
            self.runner.submit("files", Job("calls:perform", {"call": call}))
            self.runner.recorded.emit("Writing notes", call)

    def _start(self, call: Call) -> None:
        self.reset()
        self.session.perform("Capturing", call, self._captured, on_item=self._fill_in)
        if not self._a_way_to_decode():
            self.runner.warm_up("compute")

    def _fill_in(self, result: Any) -> None:
        if not self.session.memory.decoders.get(self.session.memory.decoder):
            self.result.draw(result.colour, caption="From the readings so far")

    def _captured(self, taken: Any) -> None:
        run = taken[-1] if isinstance(taken, list) else taken
        exposure = f" of {run.exposure_ms:,.5g} ms" if isinstance(run.exposure_ms, float) else ""
        name, frames = Path(run.path).relative_to(self.session.folder), counted(run.frames_done, "frame")
        saturated = f". Shorten the exposure: {run.saturated_frames:,} saturated." * bool(run.saturated_frames)
        self.summary.setText(f"{name}: {frames}{exposure}{', simulated' * run.simulated}{saturated}")
        self.session.memory.last_run = run.path
        self.session.finish_step("Capture")
        self.runner.look_up("readings", "files:first_readings", self._show_readings, path=run.path)
        if missing := self._a_way_to_decode():
            self.result.empty(f"The run is saved. {missing} Then reconstruct it in step 6.")
        else:
            self.session.perform("Reconstructing", decoding(self.session, run.path), self._decoded)

    def _show_readings(self, readings: Any) -> None:
        values, unit = readings
        if values.ndim == 2:
            self.snapshot.draw(values, caption=f"First snapshot: up to {values.max():,} counts")
        else:
            self.readings.name_axes("Aperture", f"Reading less the dark ({unit})")
            self.readings.draw_quickly(range(len(values)), values)

    def _decoded(self, result: Any) -> None:
        self._show(result)
        if warning := warning_of(result):
            self.runner.say("warning", warning)

    def _toggle_live(self) -> None:
        if job := self.runner.running("reconstruct_live"):
            self.runner.cancel(job)
        else:
            self._go_live()

    def _go_live(self) -> None:
        self._arrivals_s.clear()
        call = self.session.call(
            "reconstruct_live",
            on_bench=True,
            **self.chosen_apertures(),
            calibration=self.calibration,
            decoder=self.session.memory.decoder,
            exposure_ms=self.exposure.value() or None,
        )
        self.result.empty("Getting ready…")
        self.session.perform("Live reconstruction", call, on_item=self._show_live)

    def _show_live(self, result: Any) -> None:
        self._show(result)
        times_s = self._arrivals_s
        times_s.append(time.perf_counter())
        rate = f"{(len(times_s) - 1) / (times_s[-1] - times_s[0]):.1f} results/s" if len(times_s) > 1 else ""
        doubt = getattr(result, "doubt", None)
        self.summary.setText("  ·  ".join(filter(None, ["Live, and not saved", rate, doubt])))

    def _show(self, result: Any) -> None:
        self.results += 1
        self._show_kind(is_class := hasattr(result, "label"))
        if not is_class:
            self.result.draw(result.colour, caption=spoken_result(result))
            return
        self.digit.setText(str(result.label))
        self.chances.caption.setText(spoken_result(result))
        edges = [index - 0.5 for index in range(len(result.probabilities) + 1)]
        self.chances.draw_bars(edges, 100 * result.probabilities)
        self.chances.plot.getAxis("bottom").setTickSpacing(levels=[(max(1, len(edges) // 11), 0)])
        self.chances.plot.setYRange(0, 100)

    def _show_kind(self, is_class: bool) -> None:
        self.result.setVisible(not is_class)
        self.verdict.setVisible(is_class)
