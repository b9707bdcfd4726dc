"""Step 7: collecting scenes, and tuning the decoder on them."""

from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QLayout, QLineEdit

from labapp.gui.calls import Call, Deletion
from labapp.gui.dialogs import PathField
from labapp.gui.pages.decoding import decoding
from labapp.gui.pages.page import Page
from labapp.gui.parts import (
    Line,
    choice,
    column,
    counted,
    label,
    number,
    offer,
    reveal,
    row,
    scores_line,
    stem_of,
    styled,
    ticked,
    whole,
)
from labapp.gui.plots import Picture, TrainingCurves
from labapp.gui.runner import in_window_words

_PICTURES = 3


class FinetunePage(Page):
    purpose = "Teach the decoder this bench. It is judged on data that it never trained on, and you decide."

    def build(self) -> QLayout:
        self.scenes, self.readings = whole(6, 1, 10_000, "scenes"), whole(0, 0, 24, "regions")
        self.reference = ticked("With a reference scan of each")
        self.labels = QLineEdit("0,1,2,3,4,5,6,7,8,9")
        ready = (self.a_free_bench, self.some_apertures, self._what_collecting_needs)
        self.collect = self.action("Collect", lambda: self._collect(self._collect_call()), *ready)
        self.resume_collecting = self.resumer(self._collect, "collect", on_bench=True, needs=self.a_free_bench)
        self.section("1. Collect scenes")
        self.form.addRow("Add", self.scenes)
        self.form.addRow("Labels", self.labels)
        self.form.addRow("Spectrometer", self.readings)
        self.form.addRow(self.reference)
        self.form.addRow(row(self.collect, self.resume_collecting, stretch=(2, 1)))

        self.source, self.decoder, self.minutes = choice(), Line(""), number(5, 0.05, 10_000, "min", 2)
        self.steps = whole(0, 0, 100_000_000, "steps", "None")
        self.data = PathField(self.session, "Scenes to train on", "Made-up ones")
        trainable = (self.a_free_trainer, self._something_to_tune, self._no_verdict_due)
        self.primary = self.action("Train", lambda: self._train(self._train_call()), *trainable, role="primary")
        self.resume = self.resumer(self._train, "finetune", on_bench=False, needs=self.a_free_trainer)
        self.section("2. Train")
        for name, field in (("On", self.source), ("Start from", self.decoder), ("Time limit", self.minutes)):
            self.form.addRow(name, field)
        self.form.addRow("Step limit", self.steps)
        self.form.addRow("Other scenes", self.data)
        self.form.addRow(row(self.primary, self.resume, stretch=(2, 1)))

        self.accept = self.action("Accept", self._accept, self._a_result)
        self.discard = self.action("Discard", self._discard, self._a_result)
        self.section("3. Decide")
        report = self.action("Report", lambda: reveal(self.result.report), self._a_result)
        self.form.addRow(row(self.accept, self.discard, report))

        self.result: Any = None
        self.verdict, self.curves = (
            label(role="good", wraps=True),
            TrainingCurves("The curves come once training has begun."),
        )
        self.pictures = [Picture() for _ in range(_PICTURES)]
        self.reset()
        return column(self.verdict, row(*self.pictures), self.curves, stretch=(0, 3, 2))

    def refresh(self) -> None:
        memory = self.session.memory
        self.decoder.setText(Path(memory.decoder).stem if memory.decoder in memory.decoders else "The learned decoder")
        self.form.setRowVisible(self.labels, self._is_classifier())
        for field in (self.scenes, self.reference):
            self.form.setRowVisible(field, not self._is_classifier())
        self.form.setRowVisible(self.readings, self.system == "cassi" and self.has("spectrometer"))
        styled(self.accept, "primary" if self.result and self.result.is_better else "")
        if self.isVisible() and self.session.bench is not None:
            folders = {"The collected scenes": self._collection(), "The captured runs": self.session.folder / "runs"}
            if self._is_classifier():
                del folders["The captured runs"]  # They have no labels.
            sources = [(name, str(folder)) for name, folder in folders.items() if folder.is_dir()]
            offer(self.source, [*sources, ("The calibration alone", "")])

    def enter(self) -> None:
        self.sync()
        if self.primary.isEnabled():
            self.runner.warm_up("training")

    def reset(self) -> None:
        self.result = None
        self.verdict.hide()
        self.curves.empty()
        for index, picture in enumerate(self.pictures):
            picture.empty("Before and after will be here, on scenes that were kept aside.")
            picture.caption.clear()
            picture.setVisible(index == 0)

    def _is_classifier(self) -> bool:
        return self.session.memory.decoders.get(self.session.memory.decoder, False)

    def _collection(self) -> Path:
        """One for each set of apertures."""
        source, seed = self.session.memory.apertures or ("", 0)
        name = stem_of(source) if Path(source).is_absolute() else source.replace(":", "-")
        return self.session.folder / "scenes" / (name + f"-seed-{seed}" * bool(seed))

    def _what_collecting_needs(self) -> str | None:
        return None if self._is_classifier() or not self.reference.isChecked() else self.a_calibration()

    def _something_to_tune(self) -> str | None:
        if self.system == "spc" and self.session.memory.decoder not in self.session.memory.decoders:
            return "A single-pixel camera's decoder comes with its apertures. Design some first, in step 3."
        return None if self.system == "spc" and self.source.currentData() else self.a_calibration()

    def _no_verdict_due(self) -> str | None:
        return "Accept or discard the tuned decoder." if self.result else None

    def _a_result(self) -> str | None:
        return None if self.result else "Train first."

    def _collect_call(self) -> Call:
        wanted: dict[str, Any] = {"labels": self.labels.text().strip()}
        if not self._is_classifier():
            readings = self.readings.value() if self.form.isRowVisible(self.readings) else 0
            wanted = {
                "scenes": self.scenes.value(),
                "reference": self.reference.isChecked(),
                "readings": readings or None,
            }
        where = {"folder": self._collection(), "calibration": self.calibration}
        return self.session.call("collect", on_bench=True, **self.chosen_apertures() | where | wanted)

    def _collect(self, call: Call) -> None:
        def done(result: Any) -> None:
            self.runner.say(
                "good", " ".join([f"{result.folder} holds {counted(result.scenes, 'scene')}.", *result.notes])
            )
            self.sync()
            self.source.setCurrentIndex(0)

        self.session.perform("Collecting", call, done)

    def _train_call(self) -> Call:
        memory, source = self.session.memory, self.source.currentData()
        apertures = memory.apertures[0] if memory.apertures and Path(memory.apertures[0]).is_absolute() else None
        return self.session.call(
            "finetune",
            runs=[source] if source else [],
            output=self.session.numbered("decoders", "tuned", ".safetensors"),
            calibration=self.calibration,
            decoder=memory.decoder if memory.decoder in memory.decoders else None,
            apertures=None if source else apertures,
            data=self.data.path(),
            minutes=self.minutes.value(),
            steps=self.steps.value() or None,
        )

    def _train(self, call: Call) -> None:
        self.reset()
        start = call.arguments.get("decoder")
        self._tunes_classifier = self.session.memory.decoders.get(start, False) if start else False
        self.session.perform("Fine-tuning", call, self._trained, on_step=self.curves.add)

    def _trained(self, result: Any) -> None:
        self.result = result
        head = "Better" if result.is_better else "No better"
        text = f"{head}, on {result.kept_aside}{' (simulated)' * result.simulated}."
        text += f"\nBefore: {scores_line(result.before)}\nAfter: {scores_line(result.after)}"
        styled(self.verdict, "good" if result.is_better else "warning").setText(
            "\n".join([text, *map(in_window_words, result.notes)])
        )
        self.verdict.show()
        first_scene = next(iter(result.pictures), "").partition(":")[0]
        shown = [each for each in result.pictures.items() if each[0].partition(":")[0] == first_scene]
        for index, picture in enumerate(self.pictures):
            picture.setVisible(index < len(shown))
            if index < len(shown):
                picture.draw(shown[index][1], caption=shown[index][0])
        self.sync()

    def _accept(self) -> None:
        """It changes no file, so the history gets the call that decodes a run from now on."""
        path, self.result = self.result.decoder, None
        self.session.use_decoder(path, self._tunes_classifier)
        run = self.session.memory.last_run or str(self.session.numbered("runs", "run", ".h5"))
        self.runner.recorded.emit("Accepting the decoder", decoding(self.session, run))
        self.runner.say("good", f"{Path(path).name} is now the decoder, in Capture and Inspect too.")
        self.session.finish_step("Fine-tune")

    def _discard(self) -> None:
        paths = [self.result.decoder, self.result.report]
        self.runner.recorded.emit("Discarding the decoder", Deletion("discard", {"paths": paths}))
        self.runner.look_up(f"discard {paths[0]}", "files:discard", lambda _: None, paths=paths)
        self.reset()
        self.sync()
