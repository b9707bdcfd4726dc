import shlex

import numpy as np
import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QApplication

import labapp
from labapp.cli import main
from labapp.formats.decoder import decoder_path


def copied(user, button):
    user.click(button)
    return QApplication.clipboard().text()


def test_a_day_on_the_cassi(user, small_bench, tmp_path):
    folder = small_bench("sim-cassi", (48, 56), ("# rotation_deg = 45", "rotation_deg = 10")).parent
    window = user.start()
    assert not window.go("Capture").primary.isEnabled()
    assert "Open a bench" in window.page("Capture").hint.text()

    bench = user.go("Bench")
    user.press(bench.cards["sim-cassi"])
    assert window.header.badge.isVisible()
    assert "SIMULATED" in window.windowTitle()
    user.press(bench.primary)
    assert "nothing wrong" in user.message

    user.click(window.next)
    align = window.page("Align")
    user.press(align.primary, lambda: not align.view.profile.is_empty and not align.view.spectrum.is_empty)
    assert align.exposure.value() == pytest.approx(23, rel=0.3)
    user.press(align.modes["dmd"], lambda: align.numbers.sharpness is not None)
    assert "white target" in user.prompts[-1]
    assert float(align.numbers.rotation.text().rstrip("°")) == pytest.approx(10, abs=0.4)
    sharp = align.numbers.sharpness[0]
    window.simulation.blurs["defocus_cells"].setValue(1)
    user.wait(lambda: align.numbers.sharpness[0] < 0.85 * sharp)
    window.simulation.blurs["defocus_cells"].setValue(0)
    user.press(align.modes["scene"], lambda: "Align" in user.session.done_steps)

    calibrate = user.go("Calibrate")
    user.prompts.clear()
    user.press(calibrate.primary)
    assert [text[:20] for text in user.prompts] == ["Put the white target", "Take the white targe"]
    assert calibrate.verdict.text().startswith("Good")
    user.wait(lambda: not any(each.is_empty for each in (*calibrate.pictures, *calibrate.plots)))

    apertures = user.go("Apertures")
    np.save(mask := tmp_path / "my mask.npy", own := np.random.default_rng(0).random((2, 48, 56)) < 0.3)
    (dropped := QMimeData()).setUrls([QUrl.fromLocalFile(str(mask))])
    no_keys = Qt.KeyboardModifier.NoModifier
    apertures.dropEvent(QDropEvent(QPointF(), Qt.DropAction.CopyAction, dropped, Qt.MouseButton.LeftButton, no_keys))
    user.wait()
    assert np.array_equal(apertures.mirrors.image.image, own[0])
    assert f"transmittance {own[0].mean():.1%}" in apertures.facts.text()
    assert "48 \u00d7 56 mirrors from row 360, column 484" in apertures.mirrors.caption.text()
    assert not apertures.predicted.is_empty
    user.press(apertures.primary)
    apertures.makers.setCurrentIndex(1)
    apertures.designer.steps.setValue(2)
    user.press(apertures.designer.design)
    assert np.array_equal(apertures.mirrors.image.image, np.load(folder / "apertures/cassi-001/apertures.npy")[0])
    assert window.page("Capture").decoder.currentText() == "cassi-001"
    apertures.makers.setCurrentIndex(0)
    user.choose(apertures.family, "Blue noise")
    apertures.seed.setValue(7)
    user.press(apertures.generate)

    capture = user.go("Capture")
    assert capture.decoder.currentText() == "Automatic"
    user.choose(capture.decoder, "Total variation")
    capture.stem.clear()
    user.qtbot.keyClicks(capture.stem, "../leaf 1")
    capture.notes.setPlainText("<b>under</b> the lamp")
    user.press(capture.primary)
    run = labapp.read_run(folder / "runs" / "leaf 1-001.h5")
    assert (run.frames_done, labapp.read_note(run.path)) == (4, "<b>under</b> the lamp")
    assert not capture.snapshot.is_empty
    assert "Decoder tv" in capture.result.caption.text()

    # What is copied does the same again.
    cube = labapp.read_cube(folder / "runs" / "leaf 1-001-tv.npz")
    words = shlex.split(copied(user, window.history.copy_command).replace("001-tv.npz", "again.npz"))
    assert main(words[1:]) == 0
    assert labapp.read_cube(folder / "runs" / "leaf 1-again.npz").data == pytest.approx(cube.data, abs=1e-3)

    user.choose(capture.decoder, "Learned")
    results = capture.results
    user.press(capture.live, lambda: capture.results >= results + 2)
    assert "results/s" in capture.summary.text()

    inspect = user.go("Inspect")
    user.press(inspect.decode)
    user.choose(inspect.beside, "leaf 1-001-tv.npz")
    user.wait()
    picture = inspect.view.pictures[0]
    place = picture.canvas.mapFromScene(picture.view.mapViewToScene(QPointF(23.5, 29.5)))
    user.qtbot.mouseClick(picture.canvas.viewport(), Qt.MouseButton.LeftButton, pos=place)
    assert inspect.view.regions() == ["27:32,21:26"]
    assert inspect.view.spectra.curves["A1"].yData == pytest.approx(cube.data[:, 27:32, 21:26].mean(axis=(1, 2)))
    inspect.view.band.triggerAction(inspect.view.band.SliderAction.SliderToMaximum)
    assert inspect.view.band_name.text() == "700 nm"
    assert np.array_equal(inspect.view.pictures[1].image.image, cube.data[-1])
    user.paths += [tmp_path / "band.png", tmp_path / "angles.pdf", tmp_path / "cube.mat"]
    user.press(inspect.figure)
    user.press(inspect.primary)
    angle_rad = inspect.view.comparison.regions["27:32,21:26"][1][1]
    assert angle_rad < 0.2
    assert f"{angle_rad:.3f}" in inspect.view.angles.text()
    user.press(inspect.figure)
    user.press(inspect.export)
    assert labapp.read_cube(tmp_path / "cube.mat").data.shape == (31, 48, 56)
    assert (tmp_path / "band.png").read_bytes()[1:4] + (tmp_path / "angles.pdf").read_bytes()[1:4] == b"PNGPDF"

    tune = user.go("Fine-tune")
    tune.scenes.setValue(2)
    user.click(tune.reference)
    user.press(tune.collect)
    tune.steps.setValue(2)
    user.press(tune.primary)
    assert "Before: Error on hidden pixels" in tune.verdict.text()
    assert not tune.curves.plots[0].is_empty
    user.press(tune.accept)
    assert capture.decoder.currentText() == "tuned-001"
    assert main(shlex.split(copied(user, window.history.copy_command))[1:]) == 0
    assert (folder / "runs" / "leaf 1-001-tuned-001.npz").is_file()
    user.paths.append(decoder_path("learned"))
    user.choose(capture.decoder, "From a file…")
    user.wait(lambda: capture.decoder.currentText() == "cassi-decoder")

    user.go("Calibrate")
    user.click(window.simulation.knock)
    user.press(calibrate.check)
    assert "Follow the drift" in calibrate.verdict.text()
    user.press(calibrate.follow)
    assert "calibration-002.h5" in window.header.facts.text()


def test_a_day_on_the_single_pixel_camera(user, small_bench):
    replacements = ("seed = 0", "seed = 3"), ("# lamp_drift = 0.02", "dmd_shape = [128, 128]")
    path = small_bench("sim-spc", (16, 16), *replacements)
    window = user.start(path)

    bench = user.go("Bench")
    bench.editor.insertPlainText("averages = many\n")
    user.click(bench.save)
    user.wait()
    assert "not valid TOML" in user.message
    assert "many" not in path.read_text()
    bench.editor.undo()
    bench.editor.find("block_limit = 512")
    bench.editor.insertPlainText("block_limit = 32")
    user.press(bench.save)
    assert "block_limit = 32  # readings" in path.read_text()

    align = user.go("Align")
    assert not align.modes["dmd"].isEnabled()
    user.click(align.modes["scene"])
    user.press(align.primary, lambda: align.numbers.sharpness is not None)
    assert " V " in align.view.trace.caption.text()

    calibrate = user.go("Calibrate")
    user.press(calibrate.primary)
    user.press(calibrate.check)
    assert calibrate.verdict.property("role") == "good"
    user.paths.append(path.parent / "calibrations" / "calibration-001.sweep.h5")
    user.press(calibrate.open)
    assert "calibration-002.h5" in window.header.facts.text()

    user.go("Apertures").library.setCurrentRow(1)
    user.choose(window.simulation.scene, "Digit")
    capture = user.go("Capture")
    user.press(capture.primary)
    assert "Decoder hadamard" in capture.result.caption.text()
    assert not capture.readings.is_empty

    # With the scene changed, only a script repeats it.
    window.history.list.setCurrentRow(len(window.history.calls) - 2)
    assert not window.history.copy_command.isEnabled()
    exec(copied(user, window.history.copy_script).replace("run-001", "again"), {})
    first, again = (labapp.read_run(path.parent / "runs" / name) for name in ("run-001.h5", "again.h5"))
    assert again.aperture_readings() == pytest.approx(first.aperture_readings(), abs=0.02)

    apertures = user.go("Apertures")
    apertures.makers.setCurrentIndex(1)
    apertures.designer.steps.setValue(150)
    apertures.designer.minutes.setValue(30)
    user.press(apertures.designer.design)
    assert "Accuracy" in user.message
    assert not apertures.designer.curves.plots[0].is_empty
    assert apertures.library.currentItem().text() == "spc-digits-001"

    user.go("Capture")
    user.click(capture.is_series)
    capture.runs.setValue(2)
    user.press(capture.primary)
    assert capture.digit.text() == "3"
    user.press(capture.live, lambda: "results/s" in capture.summary.text())

    inspect = user.go("Inspect")
    assert inspect.list.tree.topLevelItemCount() == 4
    inspect.list.tree.setCurrentItem(inspect.list.tree.findItems("run-001.h5", Qt.MatchFlag.MatchExactly)[0])
    user.wait()
    assert inspect.view.cubes[0].data.shape == (1, 16, 16)
    user.qtbot.keyClicks(inspect.list.note, "a three\r")
    user.wait()
    assert labapp.read_note(first.path) == "a three"

    assert not inspect.decode_all.isEnabled()
    user.choose(inspect.decoder, "Automatic")
    user.press(inspect.decode_all)
    assert user.message.startswith("4 new cubes.")
    user.wait(lambda: inspect.beside.findText("calibration-002-auto/run-002/run-0001.npz") > 0)
    assert main([*shlex.split(copied(user, window.history.copy_command))[1:]]) == 0
    user.choose(inspect.decoder, "spc-digits-001")

    tune = user.go("Fine-tune")
    user.click(window.simulation.answers)
    user.prompts.clear()
    user.press(tune.collect)
    assert not user.prompts
    tune.steps.setValue(3)
    user.press(tune.primary)
    assert "labelled captures" in tune.verdict.text()
    tuned = sorted((path.parent / "decoders").iterdir())
    user.press(tune.discard)
    assert not list((path.parent / "decoders").iterdir())
    assert sorted(shlex.split(copied(user, window.history.copy_command))[1:]) == list(map(str, tuned))
    for file in tuned:
        file.touch()
    exec(copied(user, window.history.copy_script), {})
    assert not list((path.parent / "decoders").iterdir())
    assert capture.decoder.currentText() == "spc-digits-001"
