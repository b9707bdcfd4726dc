"""Step 6: browsing runs, comparing their cubes with each other and with the spectrometer, and exporting."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QCheckBox, QLayout

from labapp.gui.cube_view import CubeView
from labapp.gui.dialogs import array_files
from labapp.gui.pages.decoding import batch_decoding, decoding, reconstruction, spoken_batch, spoken_result, warning_of
from labapp.gui.pages.foreign import SnapshotsForm, SpectraForm
from labapp.gui.pages.page import Page
from labapp.gui.pages.run_list import RunList
from labapp.gui.parts import choice, column, offer, row, stem_of

_DATA_FILES = "MATLAB (*.mat);;NumPy (*.npz);;TIFF (*.tif);;ENVI (*.hdr)"


class InspectPage(Page):
    purpose = "Click in the picture for spectra, then read the same regions with the spectrometer."
    has_tall_controls = True

    def build(self) -> QLayout:
        self.setAcceptDrops(True)
        self.list = RunList(self.session, self._show_choice)
        self.decode = self.action("Reconstruct", self._decode, self._a_run, self._no_decoding)
        batchable = (self.a_free_bench, self._cubes_to_make, self._no_decoding)
        self.decode_all = self.action("Reconstruct all", self._decode_all, *batchable)
        self.finish = self.action("Resume", self._finish, self.a_free_bench, self._an_unfinished_run)
        self.beside = choice()
        self.beside.currentIndexChanged.connect(lambda: self._load(1, self.beside.currentData()))
        readable = (self._a_cube, self.a_free_bench, self._a_spectrometer)
        self.primary = self.action("Read the spectrometer", self._take_readings, *readable, role="primary")
        loaders = {"Saved readings…": self._load_readings, "Exported spectra…": self._ask_for_spectra}
        self.load = self.menu("Load", loaders, self._a_cube)
        self.export = self.action(
            "Data…", self._export, lambda: None if self.list.chosen() else "Choose a run or a cube."
        )
        self.figure = self.action("Figure…", self._export_figure, self._a_cube)
        openers = {
            "A cube or a run…": lambda: self.take(self.ask_path("Open", array_files("Cubes and runs"))),
            "A folder of bands…": lambda: self.take(self.ask_path("Open")),
            "Snapshots from other software…": self._ask_for_snapshots,
        }
        self.decoder, self.open = self.decoder_box(), self.menu("Open", openers)
        for part in (self.list.tree, self.list.facts, self.list.note):
            self.form.addRow(part)
        self.form.addRow(row(self.decoder, self.decode, stretch=(1,)))
        self.force = QCheckBox("Write cubes that fail the quality gate")
        self.force.setToolTip("They are marked as doubtful in their files.")
        self.form.addRow(self.force)
        self.form.addRow(row(self.open, self.finish, self.decode_all))
        self.section("Compare")
        self.form.addRow("Beside it", self.beside)
        self.form.addRow(row(self.primary, self.load, stretch=(1,)))
        self.section("Export")
        self.form.addRow(row(self.export, self.figure))
        self.view = CubeView()
        self.view.regions_changed.connect(self.sync)
        self.spectra_form: SpectraForm | None = None
        self.snapshots_form: SnapshotsForm | None = None
        self._readings: str | None = None
        self._scene: str | None = None
        """The run or lone cube that those readings are of."""
        return column(self.view)

    def refresh(self) -> None:
        outputs = [job.call.arguments.get("output") for job in self.runner.jobs("bench", "compute") if job.call]
        if (writers := [each for each in outputs if each]) != self.list.being_written:
            self.list.being_written = writers
            if self.isVisible():
                self.list.browse()

    def enter(self) -> None:
        self.list.browse()

    def leave(self) -> None:
        super().leave()
        self.list.save_note()

    def reset(self) -> None:
        self.list.empty()
        self.view.put(0, None, None)

    def take(self, path: str) -> None:
        def opened(cube: Any) -> None:
            if cube is not None:
                self.view.put(0, path, cube)
            self.list.add(path, is_run=cube is None)

        if path:
            self.runner.look_up(f"open {path}", "files:cube", opened, self.take, source=path)

    def _show_choice(self) -> None:
        run, path = self.list.run(), self.list.chosen()
        if (scene := run.path if run else path) != self._scene:
            self._scene, self._readings = scene, None
        if run is not None and path == run.path:
            path = next(iter(run.cubes), None)
            if path is None:
                self.view.pictures[0].caption.setText(Path(run.path).name)
                self.view.pictures[0].empty("This run has no cube yet. Reconstruct it.")
        offer(self.beside, [("Nothing", ""), *((self.list.name(cube), cube) for cube in self.list.cubes())])
        if run is not None:
            self.runner.warm_up("compute")
        self._load(0, path)
        self._load(1, self.beside.currentData())
        self.sync()

    def _load(self, side: int, path: str | None) -> None:
        def show(cube: Any) -> None:
            self.view.put(side, path, cube)
            if cube is not None:
                self.session.finish_step("Inspect")
            if self._readings and self.view.cubes[0] is not None:
                call = self.session.call("compare", cubes=self._cubes(), readings=self._readings)
                self.runner.look_up("angles", "calls:perform", self._compared, call=call)

        self.runner.forget(f"cube {side}")
        if not path and self.view.paths[side]:
            show(None)
        elif path and path != self.view.paths[side]:
            self.runner.look_up(f"cube {side}", "files:cube", show, source=path)

    def _cubes(self) -> list[str]:
        return [path for path in self.view.paths if path]

    def _a_run(self) -> str | None:
        return self.an_open_bench() or (None if self.list.run() else "Choose a run.")

    def _an_unfinished_run(self) -> str | None:
        return self._a_run() or ("This run is finished." if getattr(self.list.run(), "complete", True) else None)

    def _cubes_to_make(self) -> str | None:
        if self.session.memory.decoders.get(self.session.memory.decoder):
            return "A classifier makes no cubes."
        return None if self.list.has_runs() else "Capture a run in step 5."

    def _no_decoding(self) -> str | None:
        if self.runner.running("reconstruct", "reconstruct_folder"):
            return "A reconstruction is under way."
        return self.a_calibration() if self.system == "cassi" else None

    def _a_cube(self) -> str | None:
        if self.view.cubes[0] is not None:
            return None
        return "Reconstruct this run." if self.list.run() else "Capture a run in step 5, or open a cube."

    def _a_spectrometer(self) -> str | None:
        if self.view.cubes[0].wavelengths_nm is None:
            return "This picture has no wavelengths to compare. Click in it for values, or export it."
        return None if self.has("spectrometer") else "This bench has no spectrometer. Load readings instead."

    def _ask_for_snapshots(self) -> None:
        if missing := self.an_open_bench():
            self.runner.say("warning", missing)
            return
        self.snapshots_form = self.snapshots_form or SnapshotsForm(self, self._decode_snapshots)
        self.snapshots_form.open()

    def _decode_snapshots(self, arguments: dict[str, Any]) -> None:
        def done(result: Any) -> None:
            self.take(call.arguments["output"])
            self._decoded(result)

        call = reconstruction(
            self.session, self.session.folder / "cubes", **arguments, force=self.force.isChecked() or None
        )
        self.session.perform("Reconstructing", call, done)

    def _decode(self) -> None:
        call = decoding(self.session, self.list.run().path, self.force.isChecked())
        self.session.perform("Reconstructing", call, self._decoded)

    def _decode_all(self) -> None:
        def done(batch: Any) -> None:
            self.runner.say("warning" if batch.errors or batch.doubtful else "good", spoken_batch(batch))

        self.session.perform("Reconstructing", batch_decoding(self.session, self.force.isChecked()), done)

    def _decoded(self, result: Any) -> None:
        warning = warning_of(result)
        self.runner.say("warning" if warning else "good", warning or spoken_result(result))

    def _finish(self) -> None:
        arguments = {
            "apertures": None,
            "output": self.list.run().path,
            "resume": True,
        }  # The run knows its own apertures.
        self.session.perform("Capturing", replace(self.session.call("capture", on_bench=True), arguments=arguments))

    def _take_readings(self) -> None:
        self._compare("Reading the spectrometer", on_bench=True)

    def _ask_for_spectra(self) -> None:
        if not (regions := len(self.view.regions())):
            self.runner.say("warning", "First click in the picture, where each spectrum was taken.")
            return
        if self.spectra_form is None or len(self.spectra_form.spectra) != regions:
            self.spectra_form = SpectraForm(self, regions, lambda files: self._compare("Comparing", **files))
        self.spectra_form.open()

    def _compare(self, title: str, **source: Any) -> None:
        path = self.session.numbered("readings", stem_of(self._cubes()[0]), ".json")
        call = self.session.call("compare", cubes=self._cubes(), regions=self.view.regions(), **source, save=path)
        self.session.perform(title, call, lambda result: self._compared(result, str(path)))

    def _load_readings(self) -> None:
        if path := self.ask_path("Load readings", "Readings (*.json)"):
            call = self.session.call("compare", cubes=self._cubes(), readings=path)
            self.session.perform("Comparing", call, lambda result: self._compared(result, path))

    def _compared(self, comparison: Any, readings: str | None = None) -> None:
        if self.view.cubes[0] is None:
            return
        self.view.comparison = comparison
        if readings is not None:
            self._readings = readings
            self.view.set_regions(list(comparison.regions))
            if comparison.notes:
                self.runner.say("warning", " ".join(comparison.notes))
        self.view.draw_spectra()

    def _export(self) -> None:
        source = self.list.chosen() or ""
        if path := self.ask_path("Export data", _DATA_FILES, self.session.folder / f"{stem_of(source)}.mat"):
            self._write("export", path, source=source)

    def _export_figure(self) -> None:
        view, suggested = self.view, self.session.folder / f"{stem_of(self._cubes()[0])}.pdf"
        if not (path := self.ask_path("Export a figure", "PDF (*.pdf);;SVG (*.svg);;PNG (*.png)", suggested)):
            return
        if view.comparison is not None and view.regions() == list(view.comparison.regions):
            self._write("compare", path, cubes=self._cubes(), readings=self._readings)
        else:
            band = None if view.colour.isChecked() else view.band.value()
            self._write("write_figure", path, cubes=self._cubes(), regions=view.regions(), band=band)

    def _write(self, function: str, path: str, **arguments: Any) -> None:
        call = self.session.call(function, **arguments, output=path, overwrite=Path(path).exists() or None)
        self.session.perform("Exporting", call, lambda _: self.runner.say("good", f"{path} is written."))
