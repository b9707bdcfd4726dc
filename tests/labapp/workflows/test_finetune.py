import shutil
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter, shift

import labapp
from calibration.metrics import psnr_db, relative_residual
from calibration.model.kernels import calibrated_sensing
from calibration.networks.closing import foretold
from calibration.sensing import KernelCassi, TextbookCassi
from calibration.training.made_up import made_up_cube
from calibration.tuning.blur import Blurred, find_blur
from calibration.tuning.captures import Capture, Reading, keep_aside
from calibration.tuning.ghosts import find_ghost_in
from drivers.errors import CancelledError
from labapp import LabappError
from labapp.formats.decoder import StoredGhost, write_decoder
from labapp.recipes import recipe_text
from labapp.workflows.finetune.cassi import StepSizePlan
from labapp.workflows.finetune.plan import Plan
from labapp.workflows.reconstruct.choice import choose
from tests.conftest import CASSI


@pytest.fixture(scope="module")
def collection(calibration, tmp_path_factory):
    with labapp.simulated_bench(**CASSI) as bench:
        folder = tmp_path_factory.mktemp("collected")
        return labapp.collect(
            bench, "random:1", folder / "scenes", calibration=calibration, scenes=3, readings=2
        ).folder


@pytest.fixture(scope="module")
def untrained(calibration, tmp_path_factory):
    """A small decoder with much to learn."""
    changes = {"steps": 1, "decoder.start": "fresh", "decoder.stages": 2, "decoder.widths": [8, 8]}
    return labapp.design("cassi", tmp_path_factory.mktemp("design"), calibration=calibration, changes=changes).folder


@pytest.mark.parametrize(
    ("method", "measure"), [("calibration", "psnr_db"), ("self-supervised", "hidden_error"), ("references", "psnr_db")]
)
def test_the_inputs_choose_the_method_and_each_one_helps(
    method, measure, calibration, collection, untrained, tmp_path, monkeypatch
):
    monkeypatch.setattr(Plan, "learning_rate", 0.01)
    every_run = [each.run for each in labapp.read_examples(collection)]
    runs = {"calibration": [], "self-supervised": every_run, "references": collection}[method]
    result = labapp.finetune(runs, tmp_path / "tuned.safetensors", calibration=calibration, decoder=untrained, steps=25)
    assert (result.method, next(iter(result.after)), result.is_better) == (method, measure, True)
    assert (result.after[measure] > result.before[measure]) == (measure == "psnr_db")
    origin = labapp.read_decoder(result.decoder).header.origin
    assert (origin.calibration, len(origin.runs)) == (str(calibration.path), 3 * bool(runs))
    assert result.report.read_text(encoding="utf-8").count("data:image/png") == len(result.pictures) + 1
    if method == "references":
        kept = labapp.read_examples(collection)[-1]
        cube = labapp.reconstruct(kept.run, calibration=calibration, decoder=result.decoder, force=True).cube
        assert psnr_db(cube.data, kept.reference.data) == pytest.approx(result.after["psnr_db"], abs=0.01)


def test_readings_alone_are_sparse_truth(calibration, cassi_bench, untrained, tmp_path, monkeypatch):
    monkeypatch.setattr(Plan, "learning_rate", 0.004)
    labapp.collect(
        cassi_bench, "random:1", tmp_path / "a", calibration=calibration, scenes=3, readings=5, reference=False
    )
    result = labapp.finetune(
        tmp_path / "a", tmp_path / "a.safetensors", calibration=calibration, decoder=untrained, steps=100
    )
    assert result.method == "readings"
    assert result.after["sam_rad"] < result.before["sam_rad"]


def test_a_tuning_that_does_harm_hands_back_the_decoder_that_it_got(calibration, collection, tmp_path, monkeypatch):
    monkeypatch.setattr(Plan, "learning_rate", 0.2)
    result = labapp.finetune(collection, tmp_path / "tuned.safetensors", calibration=calibration, steps=2)
    assert (result.is_better, result.after) == (False, result.before)
    first, last = (labapp.read_decoder(each).network.state_dict() for each in ("learned", result.decoder))
    assert all(torch.equal(first[name], last[name]) for name in first)


def test_it_resumes_and_overwrites_nothing(calibration, untrained, tmp_path):
    options, cancel = {"calibration": calibration, "decoder": untrained, "steps": 6}, threading.Event()
    whole, path = labapp.finetune([], tmp_path / "whole.safetensors", **options), tmp_path / "cut.safetensors"
    with pytest.raises(CancelledError):
        labapp.finetune([], path, cancel=cancel, progress=lambda p: p.curves and cancel.set(), **options)
    with pytest.raises(LabappError, match="unfinished"):
        labapp.finetune([], path, **options)
    assert labapp.finetune([], path, resume=True, **options).curves == whole.curves
    with pytest.raises(LabappError, match="already exists"):
        labapp.finetune([], path, **options)
    with pytest.raises(LabappError, match="no time to train"):
        labapp.finetune([], tmp_path / "brief.safetensors", calibration=calibration, decoder=untrained, minutes=0.001)
    assert sorted(each.stem for each in tmp_path.iterdir()) == ["cut", "cut", "whole", "whole"]


@pytest.mark.parametrize("stopped_by", ["cancel", "clock"])
def test_preparing_stops_at_the_next_scene(stopped_by, calibration, collection, untrained, tmp_path, monkeypatch):
    cancel, decoded, decode, now = threading.Event(), [], Capture.decoded, time.monotonic

    def slow_decode(*arguments, **options):
        decoded.append(stopped_by == "cancel" and cancel.set())
        return decode(*arguments, **options)

    monkeypatch.setattr(Capture, "decoded", slow_decode)
    monkeypatch.setattr(time, "monotonic", lambda: now() + 600 * len(decoded) * (stopped_by == "clock"))
    with pytest.raises((CancelledError, LabappError), match="Cancelled" if stopped_by == "cancel" else "fewer scenes"):
        labapp.finetune(
            collection, tmp_path / "a.safetensors", calibration=calibration, decoder=untrained, cancel=cancel
        )
    assert (len(decoded), list(tmp_path.iterdir())) == (1, [])


def test_made_up_scenes_alone_change_the_shipped_decoder_only_for_a_clear_gain(calibration, tmp_path, monkeypatch):
    shipped = labapp.read_decoder("learned").network.state_dict()

    def tuned(name):
        result = labapp.finetune([], tmp_path / f"{name}.safetensors", calibration=calibration, steps=2)
        weights = labapp.read_decoder(result.decoder).network.state_dict()
        return result, {name for name in shipped if not torch.equal(shipped[name], weights[name])}

    result, changed = tuned("slight")
    assert (result.is_better, changed) == (False, set())
    assert "--data" in result.notes[0]
    monkeypatch.setattr(StepSizePlan, "_LEAST_GAIN_DB", -1)
    assert {"lengths", "momenta"} <= tuned("clear")[1] <= {name for name in shipped if "priors" not in name}


def test_a_starting_decoder_keeps_its_ghost_only_on_its_own_bench(calibration, untrained, tmp_path):
    start, shape = labapp.read_decoder(untrained), calibrated_sensing(calibration.cassi).grid.shape
    bench = calibration.header.fingerprint
    ghost = StoredGhost(frame_shape=shape, shape=(9, -6, 0, 0, 0, 0, 0), shares=(0.1, 0, 0, 0, 0, 0), bench=bench)
    write_decoder(start.network, start.header.origin, tmp_path / "haunted.safetensors", ghost=ghost)
    elsewhere = bench.model_copy(update={"offset_mirrors": (0, 0)})
    other = replace(calibration, header=calibration.header.model_copy(update={"fingerprint": elsewhere}))
    for fitted, kept in [(calibration, ghost), (other, None)]:
        options = {"calibration": fitted, "decoder": tmp_path / "haunted.safetensors", "overwrite": True}
        result = labapp.finetune([], tmp_path / "tuned.safetensors", steps=1, **options)
        assert labapp.read_decoder(result.decoder).header.ghost == kept
        assert any("another bench" in note for note in result.notes) == (kept is None)


def test_a_tmca_is_tuned_through_its_shutter(calibration, cassi_bench, tmp_path):
    changes = {"steps": 1, "slots": 2, "decoder.start": "fresh", "decoder.stages": 2, "decoder.widths": [8, 8]}
    design = labapp.design("tmca", tmp_path / "tmca", calibration=calibration, changes=changes)
    folder, options = design.folder, {"calibration": calibration, "steps": 2}
    alone = labapp.finetune([], tmp_path / "alone.safetensors", decoder=folder, **options)
    assert alone.before["psnr_db"] == pytest.approx(design.scores["psnr_db"], abs=0.1)
    run = labapp.capture(cassi_bench, folder, tmp_path / "run.h5")
    assert (
        str(folder) in labapp.reconstruct(run, calibration=calibration, decoder=alone.decoder, force=True).cube.sources
    )
    folder = folder.rename(tmp_path / "moved")
    with pytest.raises(LabappError, match="--shutter"):
        labapp.finetune(run, tmp_path / "a.safetensors", decoder=alone.decoder, **options)
    tuned = labapp.finetune(run, tmp_path / "a.safetensors", decoder=alone.decoder, shutter=folder, **options)
    assert tuned.method == "self-supervised"


@pytest.mark.parametrize("recipe", ["doe-spectral", "depth-segmentation"])
def test_decoders_of_other_cameras_are_refused(recipe, calibration, untrained, tmp_path):
    start, path = labapp.read_decoder(untrained), tmp_path / "other.safetensors"
    origin = start.header.origin.model_copy(update={"recipe": recipe_text(labapp.read_recipe(recipe))})
    write_decoder(start.network, origin, path)
    with pytest.raises(LabappError, match="only a CASSI's or a single-pixel"):
        labapp.finetune([], tmp_path / "a.safetensors", calibration=calibration, decoder=path)


def test_an_overexposed_run_among_others_is_named(calibration, cassi_bench, untrained, tmp_path):
    for name, exposure_ms in [("good", None), ("glaring", 5000)]:
        labapp.capture(cassi_bench, "random:1", tmp_path / f"{name}.h5", exposure_ms=exposure_ms)
    with pytest.raises(LabappError, match=r"(?s)saturated.*glaring\.h5"):
        labapp.finetune(tmp_path, tmp_path / "a.safetensors", calibration=calibration, decoder=untrained)


def test_spoilt_truth_is_named_before_any_training(calibration, collection, untrained, tmp_path):
    scenes = shutil.copytree(collection, tmp_path / "scenes")
    first, options = labapp.read_examples(scenes)[0], {"calibration": calibration, "decoder": untrained}
    for data, message in [(first.reference.data * np.nan, "holds NaN"), (first.reference.data[:, 1:], "another size")]:
        labapp.write_cube(replace(first.reference, data=data), first.run.path.with_name("reference.npz"), True)
        with pytest.raises(LabappError, match=f"scene-001.*{message}"):
            labapp.finetune(scenes, tmp_path / "a.safetensors", **options)
    outside = replace(first.readings[0], rows=slice(60, 65))
    labapp.write_readings([outside], first.run.path.with_name("readings.json"), overwrite=True)
    with pytest.raises(LabappError, match=r"scene-001.*do not fit"):
        labapp.finetune(scenes, tmp_path / "a.safetensors", **options)
    with pytest.raises(LabappError, match="does not exist"):
        labapp.finetune(tmp_path / "mistyped.h5", tmp_path / "a.safetensors", **options)


@pytest.fixture(scope="module")
def mask():
    return gaussian_filter((np.random.default_rng(0).random((72, 72)) < 0.5).astype(np.float32), 0.6)


def test_plain_snapshots_with_an_inexact_mask(mask, tmp_path):
    actual = TextbookCassi(shift(gaussian_filter(mask, 0.7), (0.4, 0.5), order=1)[None], 16, 2)
    frames = [actual(made_up_cube(np.random.default_rng(n), mask.shape, 16))[0].numpy() for n in range(2)]
    optics = {"mask": mask, "step": 2, "bands": 16}
    frames[1][5, 40:43] = np.nan, np.inf, -np.inf
    result = labapp.finetune(frames, tmp_path / "tuned.safetensors", steps=3, **optics)
    assert (result.method, result.kept_aside, result.simulated) == ("self-supervised", "1 of 2 scenes", False)
    cube = labapp.reconstruct(frames[0], decoder=result.decoder, find_drift=False, **optics).cube.data
    assert relative_residual(TextbookCassi(mask[None], 16, 2)(cube)[0], frames[0]) < 0.035


def test_the_shift_of_the_snapshots_against_the_mask_is_found(mask):
    operator, kernel = TextbookCassi(mask[None], 16, 2), np.array([[0, 0.6, 0], [0, 0.4, 0], [0, 0, 0]])
    actual, cube = Blurred(operator, kernel), made_up_cube(np.random.default_rng(0), mask.shape, 16)
    frame = actual(cube).numpy()
    assert np.sum(frame**2) == pytest.approx(np.sum(actual.adjoint(frame).numpy() * cube), rel=1e-4)
    found = find_blur([Capture(operator, frame, np.isfinite(frame), None)], labapp.read_decoder("learned").network)
    assert found.sum() == pytest.approx(1)
    assert found.sum(axis=1)[5] > found.sum(axis=1)[7] + 0.3


def test_only_the_part_of_a_residual_that_is_no_noise_is_foretold():
    noise = torch.randn(1, 60, 70, generator=torch.Generator().manual_seed(0))
    smooth, is_seen = torch.tensor(gaussian_filter(noise, (0, 1.5, 1.5))), noise.abs() % 0.02 > 0.001
    assert foretold(noise, is_seen).std() < 0.2  # Fitting 80 weights to 3,000 pixels gives 0.16 by chance.
    assert (foretold(smooth, is_seen) - smooth)[~is_seen].std() < 0.35 * smooth.std()


@pytest.mark.parametrize("has_references", [True, False])
def test_a_ghost_is_found_where_there_is_one(has_references):
    random, network = np.random.default_rng(0), labapp.read_decoder("learned").network
    codes = (random.random((2, 80, 80)) < 0.5).astype(np.float32)
    operator = KernelCassi(codes, np.ones((1, 24, 1, 1), np.float32), [[0, n] for n in range(24)])
    clean, haunted = [], []
    for _ in range(3):
        cube = made_up_cube(random, (80, 80), 24)
        frame = operator(cube).numpy()
        clean.append(Capture(operator, frame, np.isfinite(frame), None, reference=cube if has_references else None))
        ghost = gaussian_filter(shift(frame, (0, 9, -6), order=0), (0, 1, 1))
        haunted.append(replace(clean[-1], values=0.85 * frame + 0.15 * ghost))
    assert find_ghost_in(clean, network) is None
    found = find_ghost_in(haunted, network)
    assert (found.shape[0], 10 * found.share) == pytest.approx((9, 1.5), abs=0.5)
    assert found.shape[1] == pytest.approx(-6, abs=2.5)  # Along the dispersion a frame has little grain.


def test_what_is_kept_aside_is_never_trained_on(mask):
    operator = TextbookCassi(mask[None], 4)
    plain = [Capture(operator, np.ones((1, 72, 75)), np.ones((1, 72, 75), bool), None) for _ in range(9)]
    trained, kept = keep_aside(plain)
    assert (len(trained), len(kept), set(trained) & set(kept)) == (6, 3, set())
    (trained,), (kept,) = keep_aside(plain[:1])
    assert (trained.rows, kept.rows) == (slice(50), slice(50, None))
    readings = tuple(Reading((slice(n, n + 1),) * 2, np.ones(4)) for n in range(3))
    (_, trained), (kept,) = keep_aside([plain[0], replace(plain[1], readings=readings)])
    assert [len(trained.readings), len(kept.readings)] == [1, 2]


@pytest.mark.parametrize(("shot_count", "expected"), [(1, "learned"), (2, "learned"), (3, "tv")])
def test_auto_selects_the_decoder_by_shot_count(shot_count, expected):
    decoder, _ = choose("auto", TextbookCassi(np.ones((shot_count, 16, 16)), 24), smoothing=1)
    assert getattr(decoder, "name", decoder) == expected


def test_the_learned_decoder_steps_aside_for_what_it_does_not_know(mask):
    frame = TextbookCassi(mask[None], 4)(np.ones((4, 72, 72), np.float32))[0].numpy()
    result = labapp.reconstruct(frame, mask=mask, step=1, bands=4, decoder="learned")
    assert result.decoder == "tv"
    assert "bands, not 4" in result.note
    with pytest.raises(LabappError, match="Did you mean 'learned'"):
        labapp.reconstruct(frame, mask=mask, step=1, bands=4, decoder="learnt")


def test_what_cannot_be_tuned_is_refused_and_leaves_nothing(mask, calibration, untrained, tmp_path):
    frame, path = (
        TextbookCassi(mask[None], 16)(np.ones((16, 72, 72), np.float32))[0].numpy(),
        tmp_path / "a.safetensors",
    )
    for frames, options, message in [
        ([frame[:8, :23]], {"mask": mask[:8, :8], "step": 1}, "at least 16 cells"),
        ([frame], {"mask": 0 * mask, "step": 1}, "passes no light"),
        ([frame], {"mask": mask, "step": 1, "minutes": 0.001}, "no time to train"),
        ([], {"calibration": calibration, "wavelengths": "450:650:10"}, "--wavelengths does not go with"),
    ]:
        with pytest.raises(LabappError, match=message):
            labapp.finetune(frames, path, decoder=untrained, steps=2, **options)
    assert not list(tmp_path.iterdir())


def test_tuning_does_not_resume_with_the_bands_reversed(mask, untrained, tmp_path):
    frame, path = (
        TextbookCassi(mask[None], 16)(np.ones((16, 72, 72), np.float32))[0].numpy(),
        tmp_path / "a.safetensors",
    )
    options, cancel = {"mask": mask, "decoder": untrained, "steps": 3}, threading.Event()
    with pytest.raises(CancelledError):
        labapp.finetune([frame], path, step=1, cancel=cancel, progress=lambda p: p.curves and cancel.set(), **options)
    with pytest.raises(LabappError, match=r"other settings \(bands\)"):
        labapp.finetune([frame], path, step=-1, resume=True, **options)


def test_a_single_pixel_camera_s_decoder_is_refused_for_a_cassi(mask, tmp_path):
    grey = labapp.design("spc-image", tmp_path / "grey", changes={"size": 8, "shots": 8, "steps": 1}).folder
    frame = TextbookCassi(mask[None], 16)(np.ones((16, 72, 72), np.float32))[0].numpy()
    with pytest.raises(LabappError, match="single-pixel camera"):
        labapp.reconstruct(frame, mask=mask, step=1, decoder=grey)
    with pytest.raises(LabappError, match="single-pixel camera"):
        labapp.finetune([frame], tmp_path / "a.safetensors", mask=mask, step=1, decoder=grey, steps=1)
