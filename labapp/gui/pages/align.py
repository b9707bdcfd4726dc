"""Step 2: the sensors live, and focusing."""

from typing import Any

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QCheckBox, QLayout, QRadioButton

from labapp.gui.calls import Call
from labapp.gui.live_view import FocusNumbers, LiveView
from labapp.gui.pages.page import Page
from labapp.gui.parts import choice, column, label, number, row, styled, ticked, wavelength

_PATTERNS = ("All on", "All off", "Checkerboard", "Fine checkerboard", "Grid", "Cross", "Letter F", "Chosen apertures")
_MODES = {
    None: ("Look around", "Drag the ends of the line for its profile. Saturated pixels are red."),
    "dmd": (
        "1. Focus the DMD on the camera",
        "With the white target in place, turn the camera's lens until all five numbers peak. If the corners peak at "
        "different places, the camera is tilted.",
    ),
    "scene": (
        "2. Focus the scene on the DMD",
        "With a finely textured scene in place, turn the objective in front of the DMD until the numbers peak.",
    ),
}


class AlignPage(Page):
    purpose = "Start the live view, then focus twice: the DMD on the camera, and the scene on the DMD."

    def build(self) -> QLayout:
        self.primary = self.action("", self._toggle, self.a_free_bench, role="primary")
        self.modes = {focus: QRadioButton(text) for focus, (text, _) in _MODES.items()}
        self.modes[None].setChecked(True)
        self.advice = label(role="dim", wraps=True)
        self.pattern = choice((text, text.lower().replace(" ", "-")) for text in _PATTERNS)
        self.narrow = QCheckBox("One wavelength")
        self.wavelength = wavelength()
        self.exposure = number(10, 0.001, 100_000, "ms", 3)
        self.exposure.setStepType(self.exposure.StepType.AdaptiveDecimalStepType)
        self.automatic = ticked("Automatic")
        self.expose = self.action("Expose again", self._steer, self._a_live_view)
        self.form.addRow(self.primary)
        self.section("What to do")
        for mode in self.modes.values():
            self.form.addRow(mode)
            mode.toggled.connect(lambda is_on: self._change_mode() if is_on else None)
        self.form.addRow(self.advice)
        self.section("Mirrors and light")
        self.form.addRow(self.pattern)
        self.form.addRow(row(self.narrow, self.wavelength, stretch=(1, 1)))
        self.section("Exposure")
        self.form.addRow(row(self.automatic, self.exposure, stretch=(1, 1)))
        self.form.addRow(self.expose)
        for signal in (self.pattern.currentIndexChanged, self.wavelength.valueChanged, self.exposure.valueChanged):
            signal.connect(self._steer)
        for box in (self.narrow, self.automatic):
            box.toggled.connect(self._steer)

        self.view, self.numbers, self.trouble = LiveView(), FocusNumbers(), label(role="warning", wraps=True)
        self.trouble.hide()
        self.view.side.addWidget(self.numbers)
        return column(self.trouble, self.view, stretch=(0, 1))

    @property
    def focus(self) -> str | None:
        return next(focus for focus, mode in self.modes.items() if mode.isChecked())

    def refresh(self) -> None:
        is_live, bench = self.runner.running("watch") is not None, self.session.bench
        self.primary.setText("Stop the live view" if is_live else "Start the live view")
        if not is_live and not self.view.picture.is_empty:
            self.view.picture.caption.setText("Camera  ·  stopped: this is its last frame")
        styled(self.primary, "" if is_live else "primary")
        self.advice.setText(_MODES[self.focus][1])
        self.modes["dmd"].setEnabled(self.has("camera") and self.has("dmd"))
        self.modes["scene"].setEnabled(self.has("dmd"))
        self.pattern.setEnabled(self.focus is None and self.has("dmd"))
        self.narrow.setEnabled(self.has("source"))
        self.wavelength.setEnabled(self.has("source") and self.narrow.isChecked())
        self.automatic.setEnabled(bool(bench and bench.can_expose))
        self.exposure.setEnabled(self.automatic.isEnabled() and not self.automatic.isChecked())
        self.numbers.setVisible(self.focus is not None)
        self.view.set_focusing(self.focus is not None)

    def reset(self) -> None:
        self.modes[None].setChecked(True)
        self.narrow.setChecked(False)
        self.view.empty()

    def leave(self) -> None:
        super().leave()
        self.runner.cancel(self.runner.running("watch"))

    def _a_live_view(self) -> str | None:
        return None if self.runner.running("watch") and self.automatic.isChecked() else "It needs the live view."

    def _call(self) -> Call:
        pattern: dict[str, Any] = {} if self.focus else {"pattern": self.pattern.currentData()}
        if pattern.get("pattern") == "chosen-apertures":
            pattern = dict(zip(("pattern", "seed"), self.chosen_apertures().values(), strict=True))
        return self.session.call(
            "watch",
            on_bench=True,
            **pattern,
            focus=self.focus,
            wavelength_nm=self.wavelength.value() if self.narrow.isChecked() and self.has("source") else None,
            exposure_ms=None if self.automatic.isChecked() else self.exposure.value(),
        )

    def _toggle(self) -> None:
        if job := self.runner.running("watch"):
            self.runner.cancel(job)
        else:
            self.numbers.start_afresh()
            self.session.perform("Live view", self._call(), on_item=self._show)

    def _change_mode(self) -> None:
        if self.system == "cassi":  # Under the lamp, the prism smears every edge.
            with QSignalBlocker(self.narrow), QSignalBlocker(self.wavelength):
                if self.focus is not None and not self.narrow.isChecked():
                    self.wavelength.setValue(self.session.bench.middle_nm)
                self.narrow.setChecked(self.focus is not None)
        self._steer()

    def _steer(self) -> None:
        self.numbers.start_afresh()
        if job := self.runner.running("watch"):
            self.runner.steer(job, self._call())
        self.sync()

    def _show(self, sight: Any) -> None:
        self.view.draw(sight)
        if self.trouble.text() != (sight.trouble or ""):
            self.trouble.setText(sight.trouble or "")
            self.trouble.setVisible(sight.trouble is not None)
        if self.automatic.isChecked() and sight.exposure_ms and self.exposure.value() != sight.exposure_ms:
            with QSignalBlocker(self.exposure):
                self.exposure.setValue(sight.exposure_ms)
        if self.focus is not None and sight.focus == self.focus:
            self.numbers.draw(sight)
            if self.focus == "scene" and sight.sharpness is not None and "Align" not in self.session.done_steps:
                self.session.finish_step("Align")
