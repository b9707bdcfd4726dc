"""Step 4: calibrating, and the morning check."""

from pathlib import Path
from typing import Any

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QLayout

from labapp.gui import theme
from labapp.gui.pages.page import Page
from labapp.gui.parts import choice, column, label, offer, reveal, row, styled
from labapp.gui.plots import Picture, Plot
from labapp.gui.runner import in_window_words

_STAGES = ("Put the white target in place", "The bench takes its frames", "Put the scene back", "The model is fitted")


class CalibratePage(Page):
    purpose = "One calibration holds for any aperture. On later days, the morning check says whether it still does."

    def build(self) -> QLayout:
        checkable = (self.a_free_bench, self.a_calibration)
        self.primary = self.action("Calibrate", self._calibrate, self.a_free_bench, self._no_fit, role="primary")
        self.check = self.action("Morning check", self._check, *checkable)
        self.follow = self.action("Follow the drift", self._follow, *checkable, self._some_drift)
        self.stages, self.facts = [label() for _ in _STAGES], label(role="dim", wraps=True)
        self.frame = choice()
        self.frame.currentIndexChanged.connect(self._show_frame)
        self.form.addRow(self.primary)
        for stage in self.stages:
            self.form.addRow(stage)
        self.section("Does it still hold?")
        self.form.addRow(row(self.check, self.follow))
        self.section("In use")
        self.open = self.action("Open another…", self._open, self.an_open_bench, self._no_fit)
        report = self.action("Full report", lambda: reveal(self.session.calibration.report), self.a_calibration)
        self.form.addRow(row(self.open, report))
        self.form.addRow("Unseen frame at", self.frame)
        self.form.addRow(self.facts)

        self.verdict = label(role="good", wraps=True)
        self.pictures = [Picture(caption) for caption in ("Measured", "Predicted", "Difference")]
        self.plots = [Plot() for _ in range(3)]
        self._shown: Any = ()
        self._has_drifted = False
        self.runner.advanced.connect(self._show_stages)
        return column(self.verdict, row(*self.pictures), row(*self.plots), stretch=(0, 1, 1))

    def refresh(self) -> None:
        self._show_stages()
        if self.session.calibration is not self._shown:
            self._shown, self._has_drifted = self.session.calibration, False
            self._show_calibration()

    def _show_stages(self) -> None:
        job, now = self.runner.running("calibrate"), -1
        if job is not None and job.question and "white target" in job.question:
            now = 2 if job.step else 0
        elif job is not None:
            now = 3 if job.step and job.step.stage == "Fitting" else 1 if job.step else 0
        for index, (stage, text) in enumerate(zip(self.stages, _STAGES, strict=True)):
            styled(stage, "" if index == now else "dim")
            stage.setText(f"{'✓' if index < now else '▶' if index == now else index + 1}   {text}")

    def _show_calibration(self) -> None:
        shown = self._shown
        tone = "good" if shown and shown.is_good else "warning"
        styled(self.verdict, tone).setText(shown.verdict if shown else "This bench is not calibrated yet.")
        self.facts.setText("\n".join(f"{name}: {fact}" for name, fact in shown.facts.items()) if shown else "")
        offer(self.frame, [(name, name) for name in shown.pictures] if shown else [])
        self.form.setRowVisible(self.frame, self.frame.count() > 1)
        self._show_frame()
        for index, plot in enumerate(self.plots):
            plot.empty("The fitted curves will be here." if index == 1 else "")
            plot.caption.clear()
            plot.setVisible(not shown or index < len(shown.charts))
        QTimer.singleShot(10, self, lambda: self._show_chart(shown, 0))

    def _show_chart(self, shown: Any, index: int) -> None:
        """One at a time, since laying out a plot takes tens of milliseconds."""
        if shown and shown is self._shown and index < len(shown.charts):
            plot, chart = self.plots[index], shown.charts[index]
            QTimer.singleShot(30, self, lambda: self._show_chart(shown, index + 1))
            plot.caption.setText(chart.title)
            plot.name_axes(chart.x_label, chart.y_label)
            plot.plot.addLegend(offset=(-2, -2), verSpacing=-6)
            plot.plot.enableAutoRange()
            if len(chart.lines) > 1:  # From zero, which leaves the legend room.
                plot.plot.setYRange(0, max(y.max() for _, y in chart.lines.values()))
            for colour, (name, (x, y)) in zip(theme.CURVES, chart.lines.items(), strict=False):
                if chart.is_scatter:
                    plot.draw_dots(name, x, y, colour)
                else:
                    plot.draw(name, x, y, colour, name=name or None)

    def _show_frame(self) -> None:
        pictures = list(self._shown.pictures[self.frame.currentData()].items()) if self._shown else []
        for index, picture in enumerate(self.pictures):
            picture.setVisible(not pictures or index < len(pictures))
            if index < len(pictures):
                picture.draw(pictures[index][1], (0, 1), pictures[index][0])
            else:
                picture.empty(
                    "A frame that the fit never saw will be here, beside its prediction." if index == 1 else ""
                )

    def _no_fit(self) -> str | None:
        return "A calibration is under way." if self.runner.running("calibrate") else None

    def _some_drift(self) -> str | None:
        return None if self._has_drifted else "The morning check has found no drift to follow."

    def _new_path(self) -> Any:
        return self.session.numbered("calibrations", "calibration", ".h5")

    def _calibrate(self) -> None:
        call = self.session.call("calibrate", on_bench=True, output=self._new_path())
        self.session.perform("Calibrating", call, self.session.use)

    def _open(self) -> None:
        path = self.ask_path("Open a calibration", "Calibrations and their sweeps (*.h5 *.hdf5)")
        if ".sweep." in Path(path).name:
            call = self.session.call("calibrate", bench=path, output=self._new_path())
            self.session.perform("Fitting the sweep", call, lambda fitted: self.session.load_calibration(fitted.path))
        elif path:
            self.session.load_calibration(path)

    def _check(self, update: Any = None) -> None:
        call = self.session.call("check", on_bench=True, calibration=self.calibration, update=update)
        self.session.perform("The morning check", call, self._checked)

    def _follow(self) -> None:
        self._check(self._new_path())

    def _checked(self, result: Any) -> None:
        self._has_drifted = "--update" in result.verdict
        drift = "" if result.drift_cells is None or not result.ok else f" Drift: {result.drift_cells:.2f} cells."
        styled(self.verdict, "good" if result.ok else "bad").setText(in_window_words(result.verdict) + drift)
        if result.updated is not None:
            self.runner.say("good", result.verdict)
            self.session.load_calibration(result.updated)
        self.sync()
