import gzip
import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import labapp
from calibration.design.spc import SpcSystem
from calibration.metrics import psnr_db
from calibration.sensing import SinglePixel
from calibration.training.made_up_digits import made_up_digits
from calibration.training.pictures import as_views
from calibration.tuning.alignment import find_alignment
from labapp.cli import main
from labapp.errors import LabappError, QualityError
from labapp.formats.datasets import read_labelled, read_pictures
from labapp.workflows.design.parts import build_system
from labapp.workflows.spc import measured_run
from sim_backend.scenes import Scene

SIZE = (16, 16)
SMALL = {"size": SIZE, "shots": 16, "batch": 64, "steps": 120, "decoder.width": 48, "learning_rate": 0.02}


def spc_bench(sensor="detector", scene="textured-objects", **simulation):
    simulation = {"dmd_shape": (160, 320), "lamp_drift": 0, "stuck_mirror_fraction": 0} | simulation
    tables = {"aperture": {"cell_mirrors": 2}, "acquisition": {"sensor": sensor, "darks": 4}, "simulation": simulation}
    return labapp.simulated_bench("sim-spc", SIZE, 1, scene, **tables)


def grey(picture):
    return Scene(np.stack([picture, picture]).astype(np.float32), np.array([400.0, 700.0]))


def spc_system(calibration=None, **changes):
    return build_system(labapp.read_recipe("spc-image", changes), calibration)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("learned")


@pytest.fixture(scope="module")
def fitted(folder):
    with spc_bench() as bench:
        return labapp.calibrate(bench, folder / "calibration.h5")


@pytest.fixture(scope="module")
def classifier(folder):
    digits = made_up_digits(600, 5)
    np.savez(folder / "digits.npz", images=digits.images, labels=digits.labels)
    return labapp.design("spc-digits", folder / "digits", data=folder / "digits.npz", changes=SMALL)


@pytest.fixture(scope="module")
def imager(folder, fitted):
    changes = {"shots": 48, "steps": 40, "batch": 4, "stages": 2, "widths": [8, 8]}
    return labapp.design("spc-image", folder / "image", calibration=fitted, changes=changes)


def test_hadamard_baseline_starts_with_the_coarsest_rows_at_any_size():
    system = spc_system(size=(6, 6), shots=4, aperture="hadamard", levels=[-1, 1])
    codes = system.element(np.random.default_rng(0)).values().numpy()
    halves = np.array([1, 1, 1, -1, -1, -1])
    assert {each.tobytes() for each in codes} == {
        np.outer(down, across).astype(np.float32).tobytes()
        for down in (halves, halves**2)
        for across in (halves, halves**2)
    }


def test_a_signed_code_has_the_noise_of_both_its_exposures():
    torch.manual_seed(0)
    code = torch.tensor([1.0, -1.0]).repeat(8).view(1, 4, 4)
    values = spc_system(size=4, shots=1, levels=[-1, 1]).rig(code).measure(torch.ones(4000, 1, 4, 4)).values
    assert float(values.std()) == pytest.approx(8 * 0.01 * 2**0.5, rel=0.05)


def test_the_calibrated_system_predicts_a_run_in_its_units(fitted, tmp_path):
    with spc_bench(leakage=0.002) as bench:
        run = labapp.capture(bench, "random:24", tmp_path / "run.h5")
        scene = torch.from_numpy(bench.simulation.truth.bucket_picture()).float()[None, None]
    measured, system = measured_run(run, fitted.fit.model), spc_system(fitted)
    predicted = system.rig(torch.from_numpy(run.apertures())).actual(scene)
    textbook = SpcSystem(system.recipe, system.settings).operator(torch.from_numpy(run.apertures()))(scene)
    assert measured.values.shape == (1, 24, 1)
    assert (measured.values / predicted - 1).abs().max() < 0.005 < (measured.values / textbook - 1).abs().max()
    assert system.noise.read_variance == pytest.approx((256 * fitted.fit.model.noise) ** 2)


@pytest.mark.parametrize(("sensor", "brightness"), [("detector", 1), ("detector", 0.2), ("spectrometer", 1)])
def test_captured_digits_are_told_under_any_lamp(classifier, tmp_path, sensor, brightness):
    digits, told = made_up_digits(5, 99), []
    with spc_bench(sensor, brightness=brightness) as bench:
        for image in digits.images:
            bench.simulation.put(grey(image))
            run = labapp.capture(bench, classifier.apertures, tmp_path / "run.h5", overwrite=True)
            told.append(labapp.classify(run, classifier.folder).label)
    assert np.sum(told == digits.labels) >= 4


def test_classify_rejects_a_run_in_which_the_scene_changed(classifier, tmp_path):
    with spc_bench(scene="digit") as bench:
        twin = bench.simulation
        twin.faults.schedule_action(lambda: twin.put(grey(made_up_digits(1, 99).images[0])), after=30)
        run = labapp.capture(bench, classifier.apertures, tmp_path / "run.h5", exposure_ms=2)
    with pytest.raises(QualityError, match="scene moved"):
        labapp.classify(run, classifier.folder)


def test_a_live_classification_skips_the_round_in_which_the_scene_changed(classifier):
    results = []
    with spc_bench(scene="digit") as bench:
        twin = bench.simulation
        twin.faults.schedule_action(lambda: twin.put(grey(made_up_digits(1, 99).images[0])), after=30)
        labapp.reconstruct_live(
            bench, classifier.apertures, results.append, decoder=classifier.folder, exposure_ms=2, results=3
        )
    assert len(results) == 2


def test_classify_on_the_command_line_and_what_it_refuses(classifier, imager, tmp_path, capsys):
    with spc_bench(scene="digit") as bench:
        run = labapp.capture(bench, classifier.folder, tmp_path / "run.h5")
        other = labapp.capture(bench, classifier.apertures[::-1], tmp_path / "other.h5")
        fewer = labapp.capture(bench, classifier.apertures[:3], tmp_path / "fewer.h5")
    assert main(["classify", str(run.path), "--decoder", str(classifier.folder), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["label"] == np.argmax(result["probabilities"]) == 1
    assert sum(result["probabilities"]) == pytest.approx(1)
    for wrong, decoder, message in [
        (other, classifier, "other apertures"),
        (fewer, classifier, "16 apertures of 16x16 cells, not 3"),
        (run, imager, "no classifier"),
    ]:
        with pytest.raises(LabappError, match=message):
            labapp.classify(wrong, decoder.folder)
    for decoder, message in [(classifier.folder, "labapp classify"), ("learned", "for a CASSI")]:
        with pytest.raises(LabappError, match=message):
            labapp.reconstruct(run, decoder=decoder)


def test_a_pruned_classifier_reads_the_shots_that_are_left(classifier):
    network, is_kept = labapp.read_decoder(classifier.folder).network, torch.arange(16) % 4 > 0
    rig = spc_system(size=SIZE).rig(network.codes[is_kept])
    network.keep_shots(is_kept)
    measured = rig.measure(torch.rand(3, 1, *SIZE))
    assert network.misfit(rig.operator) is None
    assert torch.allclose(network(measured), network(replace(measured, values=1e-12 * measured.values)), atol=1e-3)


def test_an_image_decoder_gives_reflectance_or_counts(imager, fitted, tmp_path):
    with spc_bench() as bench:
        run, truth = labapp.capture(bench, imager.folder, tmp_path / "run.h5"), bench.simulation.truth.bucket_picture()
    calibrated = labapp.reconstruct(run, calibration=fitted, decoder=imager.folder)
    assert calibrated.cube.units == "reflectance"
    assert calibrated.cube.data.mean() == pytest.approx(truth.mean(), rel=0.03)
    assert psnr_db(calibrated.cube.data, truth[None]) > psnr_db(np.full((1, *SIZE), truth.mean()), truth[None]) + 1
    counts = labapp.reconstruct(run, decoder=imager.folder).cube.data
    assert counts.sum() == pytest.approx(labapp.reconstruct(run).cube.data.sum(), rel=0.03)


def test_an_image_decoder_is_tuned_by_the_method_that_its_inputs_allow(imager, fitted, tmp_path):
    with spc_bench() as bench:
        labapp.collect(bench, imager.folder, tmp_path / "scenes", calibration=fitted, scenes=2)
    runs = [each.run for each in labapp.read_examples(tmp_path / "scenes")]
    for given, method, chief in [
        ([], "calibration", "psnr_db"),
        (runs[:1], "self-supervised", "hidden_error"),
        (tmp_path / "scenes", "references", "psnr_db"),
    ]:
        result = labapp.finetune(
            given, tmp_path / f"{method}.safetensors", calibration=fitted, decoder=imager.folder, steps=8
        )
        assert (result.method, next(iter(result.after))) == (method, chief)
        assert result.is_better == (result.after != result.before)


def test_alignment_finds_an_upside_down_and_shifted_scene():
    torch.manual_seed(0)
    known, real = made_up_digits(500, 1).cropped_for(SIZE), made_up_digits(40, 2).cropped_for(SIZE)
    system = spc_system(size=SIZE, shots=20)
    codes = system.element(np.random.default_rng(0)).values().detach().round()
    moved = as_views(real.images).flip(2, 3).roll((1, -2), (2, 3))
    values, labels = system.rig(codes).measure(moved).values, torch.tensor(real.labels)
    alignment = find_alignment(codes, as_views(known.images), torch.tensor(known.labels), values, labels)
    predicted = SinglePixel(alignment.apertures(codes))(as_views(real.images)) + alignment.background(codes)[:, None]
    assert (
        torch.corrcoef(torch.stack([(each / each.mean(1, True)).flatten() for each in (predicted, values)]))[0, 1]
        > 0.97
    )


def test_labelled_captures_mend_a_misaligned_classifier(classifier, tmp_path):
    digits, shift = made_up_digits(40, 7), np.array([[1, 0, 4.0], [0, 1, -2]])
    with spc_bench() as bench:
        bench.simulation.scenes = [
            grey(cv2.warpAffine(each.astype(np.float32), shift, (28, 28), borderMode=cv2.BORDER_REPLICATE))
            for each in digits.images
        ]
        labapp.collect(bench, classifier.folder, tmp_path / "scenes", labels=digits.labels)
    result = labapp.finetune(tmp_path / "scenes", tmp_path / "tuned.safetensors", decoder=classifier.folder, steps=600)
    assert result.method == "labels"
    assert result.before["accuracy"] <= 0.5 < result.after["accuracy"]
    first = labapp.read_examples(tmp_path / "scenes")[0]
    assert labapp.classify(first.run, result.decoder).label == first.label
    with pytest.raises(LabappError, match="has no label"):
        labapp.finetune([first.run], tmp_path / "other.safetensors", decoder=classifier.folder)


def write_idx(path, values):
    opened = gzip.open if path.suffix == ".gz" else open
    with opened(path, "wb") as file:
        file.write(
            bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes() + values.astype("u1").tobytes()
        )


def test_idx_files_win_in_a_folder_and_training_and_scoring_take_their_own(tmp_path):
    write_idx(tmp_path / "train-images-idx3-ubyte.gz", np.full((3, 5, 7), 255))
    write_idx(tmp_path / "train-labels-idx1-ubyte", np.array([2, 0, 1]))
    write_idx(tmp_path / "t10k-images.idx3-ubyte", np.full((2, 5, 7), 9))
    np.savez(tmp_path / "more.npz", Images=np.ones((2, 16)), labels=np.eye(3)[[2, 1]])
    assert read_labelled(tmp_path).examples.labels.tolist() == [2, 0, 1]
    assert read_pictures(tmp_path, False).examples.images.shape == (2, 5, 7)
    flat = read_labelled(tmp_path / "more.npz").examples
    assert (flat.images.shape, flat.labels.tolist()) == ((2, 4, 4), [2, 1])
    with pytest.raises(LabappError, match="Put t10k-labels-idx1-ubyte beside it"):
        read_labelled(tmp_path, False)
    np.savez(tmp_path / "more.npz", images=np.ones((2, 4, 4)), labels=[0.5, 1])
    with pytest.raises(LabappError, match="whole numbers"):
        read_labelled(tmp_path / "more.npz")


def test_a_folder_of_pictures_and_cubes_is_read_as_grey(imager, tmp_path):
    Image.new("RGB", (30, 20), (255, 0, 0)).save(tmp_path / "a.PNG")
    Image.new("L", (9, 40), 51).save(tmp_path / "b.jpg")
    labapp.write_cube(labapp.Cube(np.arange(5.0)[:, None, None] * np.ones((20, 20))), tmp_path / "c.npz")
    scenes = read_pictures(tmp_path).examples
    assert [each.cube.shape for each in scenes] == [(1, 20, 30), (1, 40, 9), (1, 20, 20)]
    assert [each.cube.mean() for each in scenes] == pytest.approx([1 / 3, 0.2, 2], abs=0.01)
    assert labapp.evaluate(imager.folder, tmp_path).scores["psnr_db"] > 20
