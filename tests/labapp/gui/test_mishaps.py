import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PySide6.QtCore import Qt

import labapp
from labapp.cli import main
from labapp.gui.calls import Call

DRIVERS = """
from pathlib import Path
from sim_backend.twins import DmdTwin, PhotodiodeTwin, SourceTwin

HERE = Path(__file__).parent


class Dmd(DmdTwin):
    def _show(self, mirrors):
        super()._show(mirrors)
        (HERE / "dmd").write_text("showing")

    def _park(self):
        super()._park()
        (HERE / "dmd").write_text("parked")


class Source(SourceTwin):
    def _set_shutter(self, *, is_open):
        super()._set_shutter(is_open=is_open)
        (HERE / "shutter").write_text("open" if is_open else "closed")


class Detector(PhotodiodeTwin):
    readings = 0

    def _read(self):
        Detector.readings += 1
        while Detector.readings > 100 and (HERE / "hold").exists():
            (HERE / "held").touch()
            self._require_plugged()
            self.host.wait(0.01)
        return super()._read()
"""


@pytest.fixture
def bench_file(small_bench):
    """Its instruments write down their state, and the detector stays in mid-run for as long as `hold` exists."""
    drivers = [
        (f'[{kind}]\ndriver = "sim"', f'[{kind}]\ndriver = "told.py:{kind.title()}"')
        for kind in ("dmd", "source", "detector")
    ]
    path = small_bench("sim-spc", (16, 16), *drivers, ("block_limit = 512", "block_limit = 0"))
    (path.parent / "told.py").write_text(DRIVERS)
    (path.parent / "hold").touch()
    return path


def state(bench_file):
    return [(bench_file.parent / name).read_text() for name in ("dmd", "shutter")]


def capture_half(user, bench_file):
    page = user.go("Capture")
    page.notes.setPlainText("ha")
    user.press(page.primary, (bench_file.parent / "held").exists)
    page.notes.setPlainText("half")
    assert state(bench_file) == ["showing", "open"]
    assert "Capturing" in user.window.activities["bench"].text.text()
    assert not user.window.page("Calibrate").primary.isEnabled()
    return page


def resume(user, bench_file):
    path = bench_file.parent / "runs" / "run-001.h5"
    kept = labapp.read_run(path).raw_frames()
    assert 50 < len(kept) < 100
    (bench_file.parent / "hold").unlink()
    page = user.go("Capture")
    user.press(page.resume)
    run = labapp.read_run(path)
    assert run.complete
    assert np.array_equal(run.raw_frames()[: len(kept)], kept)
    assert labapp.read_note(path) == "half"
    assert not page.result.is_empty
    assert not page.resume.isEnabled()


def test_stop_halts_the_run_and_leaves_the_bench_safe(user, bench_file):
    window = user.start(bench_file)
    capture_half(user, bench_file)
    window.activateWindow()
    user.wait(window.isActiveWindow)
    user.qtbot.keyClick(window, Qt.Key.Key_Escape)
    user.wait()
    assert state(bench_file) == ["parked", "closed"]
    assert user.message.endswith("Finish it with Resume.")
    assert "(unfinished)" in user.go("Inspect").list.tree.topLevelItem(0).text(0)
    resume(user, bench_file)

    user.press(user.go("Apertures").primary)
    assert state(bench_file)[0] == "showing"
    user.press(window.header.stop)
    assert state(bench_file) == ["parked", "closed"]


def test_a_device_is_unplugged_in_mid_run_and_plugged_back(user, bench_file):
    window = user.start(bench_file)
    capture_half(user, bench_file)
    cable = next(action for action in window.simulation.cables.actions() if action.text() == "detector")
    cable.trigger()
    user.wait()
    assert "detector does not answer" in user.message
    assert state(bench_file) == ["parked", "closed"]
    row = window.page("Bench").instruments.findItems("Detector", Qt.MatchFlag.MatchExactly)[0]
    assert "Not answering" in row.text(1)
    user.click(window.banner.reconnect)
    user.wait()
    assert "unplugged" in user.message
    cable.trigger()
    user.press(window.banner.reconnect)
    resume(user, bench_file)


def test_closing_in_mid_run_asks_and_loses_nothing(user, bench_file):
    window = user.start(bench_file)
    window.resize(1010, 610)
    window.history.show()
    capture_half(user, bench_file)
    user.agrees = False
    assert not window.close()
    assert "Capturing is under way" in user.questions[0]
    assert state(bench_file) == ["showing", "open"]
    user.agrees = True
    user.close()
    assert state(bench_file) == ["parked", "closed"]

    window = user.start(bench_file)
    assert (window.height(), window.history.isVisible()) == (610, True)
    assert user.session.recent == [str(bench_file)]
    resume(user, bench_file)


def test_a_crash_of_the_bench_process_is_survived(user, bench_file):
    window = user.start(bench_file)
    capture_half(user, bench_file)
    user.session.runner.workers["bench"].process.kill()
    user.wait()
    assert "ended abruptly" in user.message
    user.press(window.banner.reconnect)
    resume(user, bench_file)


def test_a_prompt_and_a_training_are_cancelled(user, small_bench):
    window = user.start(small_bench("sim-spc", (16, 16)))
    user.click(user.go("Calibrate").primary)
    user.wait(window.prompt.isVisible, answers=False)
    user.press(window.prompt.cancel)
    assert (user.message, user.session.calibration) == ("Cancelled.", None)

    page = user.go("Apertures")
    page.makers.setCurrentIndex(1)
    page.designer.steps.setValue(1_000_000)
    page.designer.minutes.setValue(30)
    user.press(page.designer.design, lambda: not page.designer.curves.plots[0].is_empty)
    align = user.go("Align")
    user.click(align.modes["scene"])
    user.press(align.primary, lambda: align.view.frames > 0)
    user.press(window.activities["training"].cancel, lambda: not user.session.runner.jobs("training"))
    assert "steps are kept. Go on with Resume." in user.message
    assert user.session.runner.running("watch")
    assert page.designer.resume.isEnabled()


def test_bad_files_get_a_message_and_change_nothing(spawned, user, small_bench, tmp_path):
    path = small_bench("sim-spc", (16, 16), ("averages = 1", "avrages = 1"))
    window = user.start(path)
    bench = window.page("Bench")
    assert "Did you mean 'averages'" in user.message
    bench.editor.find("avrages")
    bench.editor.insertPlainText("averages")
    user.agrees = False
    assert not window.close()
    assert "not saved" in user.questions[0]
    user.press(bench.save)

    np.save(wrong := tmp_path / "wrong.npy", np.ones((3, 5), bool))
    page = user.go("Apertures")
    user.paths += [wrong, path, wrong]
    user.click(page.add)
    user.wait()
    assert "must be 16x16" in user.message
    assert page.library.count() == 2
    user.choose(window.simulation.scene, "From a cube file…")
    user.wait(lambda: window.simulation.scene.currentText() == "Colour chart")
    user.click(user.go("Calibrate").open)
    user.wait()
    assert "not HDF5" in user.message


def test_the_window_holds_none_of_the_heavy_libraries(tmp_path):
    pages = "align, apertures, bench, calibrate, capture, finetune, inspect"
    heavy = ["torch", "numba", "h5py", "cv2", "pydantic", "matplotlib", "calibration", "drivers"]
    code = f"import sys, labapp.gui.app; assert 'pyqtgraph' not in sys.modules; from labapp.gui.pages import {pages}; "
    code += f"assert not sys.modules.keys() & {heavy}"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(labapp.__file__).parents[1])


def test_the_verb_refuses_a_missing_file(tmp_path, capsys):
    assert main(["gui", str(tmp_path / "none.toml"), "--json"]) == 1
    assert "no bench file" in json.loads(capsys.readouterr().out)["error"]


@pytest.mark.parametrize(
    ("call", "command"),
    [
        (
            Call("collect", {"folder": "/a b", "reference": False, "scenes": 2}, "/x.toml"),
            "labapp collect /x.toml --output '/a b' --no-reference --scenes 2",
        ),
        (
            Call("compare", {"cubes": ["/$1.npz", "/2.npz"], "regions": ["1:2,3:4", "5,6"]}, "/x.toml"),
            "labapp compare '/$1.npz' /2.npz --bench /x.toml --region 1:2,3:4 --region 5,6",
        ),
        (
            Call("design", {"recipe": "cassi", "changes": {"size": [8, 9]}, "resume": True}),
            "labapp design cassi --set 'size=[8, 9]' --resume",
        ),
        (Call("upload", {"apertures": "grid"}, "/x.toml"), None),
    ],
)
def test_calls_as_commands(call, command):
    assert call.command() == command
