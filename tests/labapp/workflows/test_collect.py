import threading

import numpy as np
import pytest

import labapp
from calibration.metrics import psnr_db, sam_rad
from drivers.errors import CancelledError, UnsupportedError
from labapp.formats.labels import read_labels
from sim_backend import SCENES, Scene
from tests.conftest import CASSI

SIZE = (48, 56)


def objects(seed, size=SIZE):
    return SCENES["textured-objects"](size, seed)


def when(stage, occurrence, action):
    """A progress callback that acts as the stage is half done for the nth time."""
    state = {"seen": 0, "is_due": True}

    def progress(step):
        if step.stage == stage and 2 * step.done < step.total:
            state["is_due"] = True
        elif step.stage == stage and state["is_due"]:
            state["seen"], state["is_due"] = state["seen"] + 1, False
            if state["seen"] == occurrence:
                action()

    return progress


def test_a_scene_that_moves_is_taken_again_and_its_truth_is_true(cassi_bench, calibration, tmp_path):
    scene = objects(11)
    moved = Scene(np.roll(scene.reflectance, 1, axis=2), scene.wavelengths_nm)
    cassi_bench.simulation.scenes = [scene]
    during_the_scan = when("Capturing", 4, lambda: cassi_bench.simulation.put(moved))
    result = labapp.collect(
        cassi_bench, "random:2", tmp_path, calibration=calibration, scenes=1, readings=2, progress=during_the_scan
    )
    assert [note.split(" after")[0] for note in result.notes] == ["Scene 1 moved"]
    (example,) = labapp.read_examples([tmp_path / "scene-001" / "run.h5", tmp_path])
    truth = cassi_bench.simulation.truth.reflectance(calibration.cassi.bands_nm)
    assert psnr_db(example.reference.data, truth) > 36
    assert (example.run.aperture_count, example.label, example.reference.units) == (2, None, "reflectance")
    assert len(example.readings) == 2
    for reading in example.readings:
        seen = truth[:, reading.rows, reading.columns].mean(axis=(1, 2))
        assert reading.at_bands(calibration.cassi.bands_nm) == pytest.approx(seen, abs=0.02)
    described = labapp.info(tmp_path)
    assert [described[key] for key in ("kind", "scenes", "references", "readings", "retakes")] == [
        "collection",
        1,
        1,
        2,
        1,
    ]


def test_an_uncalibrated_ghost_is_taken_out_and_a_drifting_lamp_is_no_motion(calibration, tmp_path):
    simulation = CASSI["simulation"] | {"ghost": 0.08, "lamp_drift": 0.01}
    with labapp.simulated_bench(**CASSI | {"simulation": simulation}) as bench:
        result = labapp.collect(bench, "random:1", tmp_path / "scenes", calibration=calibration, scenes=1)
        truth = bench.simulation.truth.reflectance(calibration.cassi.bands_nm)
    (note,) = result.notes
    assert float(note.split("ghost image of ")[1].split("%")[0]) == pytest.approx(8 / 0.92, abs=1.5)
    reference = labapp.read_examples(result.folder)[0].reference.data
    assert psnr_db(reference, truth) > 34
    assert sam_rad(reference, truth) < 0.07


def test_readings_alone_notice_a_scene_that_was_bumped(cassi_bench, calibration, tmp_path):
    bump = when("Reading the spectrometer", 1, lambda: cassi_bench.simulation.put(objects(5)))
    options = {"calibration": calibration, "scenes": 1, "reference": False, "regions": ["10,20"], "progress": bump}
    assert labapp.collect(cassi_bench, "random:1", tmp_path, **options).collection.scenes[0].retakes == 1
    (example,) = labapp.read_examples(tmp_path)
    assert (example.reference, example.readings[0].rows, example.readings[0].columns) == (
        None,
        slice(8, 13),
        slice(18, 23),
    )


def test_single_pixel_references_resume_add_and_notice_motion(tmp_path):
    size, folder, cancel = (16, 16), tmp_path / "scenes", threading.Event()
    with labapp.simulated_bench(
        "sim-spc", size, simulation={"lamp_drift": 0.02}, detector={"block_limit": 64}
    ) as bench:
        options = {"calibration": labapp.calibrate(bench, tmp_path / "calibration.h5"), "scenes": 2}
        with pytest.raises(CancelledError) as stopped:
            labapp.collect(
                bench, "random:8", folder, **options, progress=when("Capturing", 6, cancel.set), cancel=cancel
            )
        assert stopped.value.__notes__ == [f"{folder} keeps 1 scenes. Run the same command again to go on."]
        assert (len(labapp.read_examples(folder)), labapp.info(folder)["scenes_left"]) == (1, 1)
        begun = labapp.read_run(folder / "scene-002" / "scan.h5")
        result = labapp.collect(bench, "random:8", folder, **options)
        assert (result.added, result.notes, begun.complete) == (1, (), False)
        assert labapp.read_run(begun.path).header.created == begun.header.created

        scene = objects(5, size)
        bench.simulation.scenes = [scene] * 3
        blurred = Scene(0.7 * scene.reflectance + 0.3 * np.roll(scene.reflectance, 1, axis=1), scene.wavelengths_nm)
        swap = when("Capturing", 2, lambda: bench.simulation.put(blurred))
        result = labapp.collect(bench, "random:8", folder, **options | {"scenes": 1}, progress=swap)
        assert [scene.retakes for scene in result.collection.scenes] == [0, 0, 1]
        first, second, third = (example.reference.data for example in labapp.read_examples(folder))
        assert psnr_db(third[0], bench.simulation.truth.bucket_picture()) > 28 > psnr_db(first, second)


def test_labels_name_what_to_put_down_and_need_no_reference(tmp_path):
    with labapp.simulated_bench("sim-spc", (16, 16)) as bench:
        prompts, answer = [], bench.host.ask
        bench.host.ask = lambda prompt: (prompts.append(prompt.text), answer(prompt))
        labapp.collect(bench, "random:4", tmp_path, labels="8,1")
        assert "label 8 (1 of 2)" in prompts[0]
        bench.simulation.scenes = ["white"]
        with pytest.raises(UnsupportedError, match="has 1 scenes"):
            labapp.collect(bench, "random:4", tmp_path, labels=[3])
    eight, one = labapp.read_examples(tmp_path)
    assert (eight.label, one.label, eight.reference) == (8, 1, None)
    assert eight.run.aperture_readings().mean() > 1.2 * one.run.aperture_readings().mean()
    assert [example.label for example in labapp.read_examples(tmp_path / "scene-002")] == [1]


def test_the_stage_takes_its_scenes_from_a_folder(tmp_path):
    for name, level in (("a", 0.2), ("b", 0.8)):
        labapp.write_cube(labapp.Cube(np.full((2, 8, 8), level), [400, 700]), tmp_path / "cubes" / f"{name}.npz")
    with labapp.simulated_bench("sim-spc", (8, 8), simulation={"scenes": str(tmp_path / "cubes")}) as bench:
        labapp.collect(bench, "random:4", tmp_path / "scenes", scenes=2, reference=False)
        labapp.capture(bench, "random:4", tmp_path / "runs" / "one.h5")
    dim, bright, plain = labapp.read_examples([tmp_path / "scenes", tmp_path / "runs"])
    assert bright.run.aperture_readings() == pytest.approx(4 * dim.run.aperture_readings(), rel=0.03)
    assert plain.run.path.name == "one.h5"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "how many scenes"),
        ({"scenes": 0}, "Cannot collect 0"),
        ({"scenes": 1, "calibration": None}, "need --calibration"),
        ({"scenes": 3, "labels": "1,2"}, "2 labels for 3 scenes"),
        ({"labels": "1,x"}, "'x' is no label"),
        ({"scenes": 1, "regions": ["48,3"]}, "not within the 48x56"),
        ({"labels": "1", "readings": 2}, "CASSI's decoder only"),
    ],
)
def test_refusals_leave_nothing_behind(cassi_bench, calibration, tmp_path, options, message):
    with pytest.raises(labapp.LabappError, match=message):
        labapp.collect(cassi_bench, "random:1", tmp_path / "scenes", **{"calibration": calibration} | options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("text", ["3\n1\n\n4\n", "My 3 digits\n3; 1; 4", "\ufeffName;Label\r\na;3\r\nb;1\r\nc;4\r\n"])
def test_labels_as_people_save_them(tmp_path, text):
    (tmp_path / "labels.csv").write_text(text, encoding="utf-8")
    assert read_labels(tmp_path / "labels.csv") == [3, 1, 4]
