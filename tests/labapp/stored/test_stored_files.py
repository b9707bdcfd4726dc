"""Files written in each format version. They are never written again: later versions must open them as they are."""

import gzip
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

import labapp
from labapp.formats.design_folder import Dimensions
from labapp.formats.frames_folder import read_bands, read_exposures
from labapp.formats.json_files import read_json
from labapp.formats.mask_cubes import read_mask_cube
from labapp.formats.pictures import write_png
from labapp.workflows.sweep import sweep_exposures

V1, V2 = Path(__file__).parent / "v1", Path(__file__).parent / "v2"


@pytest.mark.parametrize(
    ("system", "frames", "total", "reflectance"), [("cassi", 2, 5059314.0, 0.1864), ("spc", 35, 1.2917946, 0.1929)]
)
def test_bench_run_and_calibration(system, frames, total, reflectance):
    run, calibration = labapp.read_run(V1 / f"{system}-run.h5"), V1 / f"{system}-calibration.h5"
    assert run.fingerprint.size == labapp.read_bench(V1 / f"{system}.toml").aperture.size
    assert (run.frames_done, run.aperture_readings().sum(dtype=float)) == pytest.approx((frames, total))
    assert labapp.reconstruct(run, calibration=calibration).cube.data.mean() == pytest.approx(reflectance, rel=0.03)


@pytest.mark.parametrize(("system", "frame_count", "total"), [("cassi", 2, 4849729.0), ("spc", 35, 1.2883943)])
def test_a_run_and_a_calibration_with_checksums(system, frame_count, total):
    run = labapp.read_run(V2 / f"{system}-run.h5")
    run.verify_checksums()
    assert (run.frames_done, run.aperture_readings().sum(dtype=float)) == pytest.approx((frame_count, total))
    cube = labapp.reconstruct(run, calibration=V2 / f"{system}-calibration.h5").cube
    assert cube.data.mean() == pytest.approx(0.189, rel=0.05)


def test_an_unfinished_run_with_checksums_is_finished(tmp_path):
    with labapp.open_bench(V1 / "cassi.toml") as bench:
        run = labapp.capture(bench, None, shutil.copy(V2 / "cassi-unfinished.h5", tmp_path), resume=True)
    run.verify_checksums()
    assert (run.frames_done, run.raw_frames(slice(2)).sum(dtype=float)) == (4, 6227303)


def test_a_calibrations_numbers_keep_their_meaning():
    frame = labapp.predict(V1 / "cassi-calibration.h5", np.eye(24), 550)[0]
    assert (frame.sum(), frame[29, 38]) == pytest.approx((5307.33, 78.172), rel=1e-3)


def test_design_with_its_decoder_and_recipe():
    assert labapp.read_apertures(V1 / "design").shape == (1, 24, 24)
    assert labapp.evaluate(V1 / "design").scores["psnr_db"] == pytest.approx(15.83, abs=0.1)


def test_collection_and_readings():
    (example,) = labapp.read_examples(V1 / "collection")
    assert (example.label, example.run.aperture_count, example.reference.data.shape) == (None, 2, (1, 4, 4))
    assert example.reference.data.mean() == pytest.approx(0.2329, rel=1e-3)
    (reading,) = labapp.read_readings(V1 / "readings.json")
    assert (reading.rows, reading.columns) == (slice(2, 7), slice(10, 15))
    np.testing.assert_array_equal(reading.reflectance, [np.nan, 0.25, 0.5])


def test_cube_mask_cube_and_plan():
    cube, masks = labapp.read_cube(V1 / "cube.npz"), read_mask_cube(V1 / "masks.npz")
    assert (cube.data.mean(), cube.units, cube.simulated) == (pytest.approx(0.1863959), "reflectance", True)
    assert masks.masks.shape == (2, 7, 24, 24)
    for wavelengths_nm in (cube.wavelengths_nm, masks.wavelengths_nm, read_bands(V1)):
        np.testing.assert_array_equal(wavelengths_nm, np.arange(400, 701, 50))


@pytest.mark.parametrize("suffix", ["mat", "tif", "hdr"])
def test_a_cube_in_each_container(suffix):
    cube = labapp.read_cube(V1 / f"cube.{suffix}")
    np.testing.assert_array_equal(cube.data, np.arange(24).reshape(2, 3, 4) / 32)
    assert (cube.wavelengths_nm.tolist(), cube.units, cube.simulated) == ([450, 612.5], "reflectance", True)
    assert cube.sources == ("run.h5",)


def test_a_mask_cube_for_matlab():
    masks = read_mask_cube(V1 / "masks.mat")
    np.testing.assert_array_equal(masks.masks, np.arange(24).reshape(1, 2, 3, 4) / 32)
    assert (masks.offsets.tolist(), masks.frame_shape) == ([[0, 0], [0, 2]], (3, 6))


def test_a_plans_table(tmp_path):
    shutil.copy(V1 / "frames.csv", tmp_path)
    (tmp_path / "frames").mkdir()
    for number in range(1, 38):
        write_png(np.eye(4, dtype=np.uint8) * 255, tmp_path / f"patterns/{number:02}.png")
        tifffile.imwrite(tmp_path / f"frames/{number:02}.tif", np.full((5, 6), number, np.uint16))
    exposures = read_exposures(tmp_path)
    assert [each.frame[0, 0] for each in exposures] == list(range(1, 38))
    assert (exposures[0].line.wavelength_nm, exposures[4].light, exposures[-1].light) == (577, "white", "dark")


def test_sweeps(tmp_path):
    fit = labapp.calibrate(V1 / "spc-calibration.sweep.h5", tmp_path / "spc.h5").fit
    np.testing.assert_allclose(
        fit.model.field, labapp.read_calibration(V1 / "spc-calibration.h5").fit.model.field, 0.01
    )
    (tmp_path / "sweep.h5").write_bytes(gzip.decompress((V1 / "cassi-calibration.sweep.h5.gz").read_bytes()))
    *lit, _, dark = sweep_exposures(labapp.read_run(tmp_path / "sweep.h5"))
    assert (len(lit), lit[4].light, dark.light, dark.frame.shape) == (34, "white", "dark", (72, 80))
    wavelengths_nm, shape = lit[0].line.spectrum
    assert np.average(wavelengths_nm, weights=shape) == pytest.approx(lit[0].line.wavelength_nm, abs=1)


def test_unfinished_work_is_finished(tmp_path):
    path = shutil.copy(V1 / "spc-unfinished.h5", tmp_path)
    with labapp.open_bench(V1 / "spc.toml") as bench:
        run = labapp.capture(bench, "hadamard:4", path, resume=True)
    assert (run.frames_done, run.raw_frames(slice(4)).sum(dtype=float)) == (11, 50976113)
    folder, steps = shutil.copytree(V1 / "unfinished-design", tmp_path / "design"), []
    labapp.design(V1 / "design/recipe.toml", folder, resume=True, progress=lambda p: p.curves and steps.append(p.done))
    assert steps == [38, 39, 40]


def test_a_tuned_decoder_with_its_ghost():
    header = labapp.read_decoder(V1 / "tuned.safetensors").header
    assert (header.origin.made_by, header.ghost.shape[:2], header.ghost.shares[0]) == ("finetune", (9, -6), 0.1)


def test_an_elements_dimensions():
    assert read_json(V1 / "dimensions.json", Dimensions).model_extra["pitch_um"] == 13.68


def test_every_format_has_a_stored_file():
    source = "".join(path.read_text(encoding="utf-8") for path in Path(labapp.__file__).parent.rglob("*.py"))
    stored = b"".join(path.read_bytes() for path in V1.parent.glob("v*/**/*") if path.is_file())
    names = set(re.findall(r'"(labapp-[a-z-]+)"', source)) - {"labapp-bench"}  # A bench file need not name its format.
    assert len(names) >= 10
    assert [name for name in names if name.encode() not in stored] == []
