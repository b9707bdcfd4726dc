"""Files that the window did not make."""

import shlex

import numpy as np
import pytest
import scipy.io
from PIL import Image
from PySide6.QtWidgets import QFileDialog

import labapp
from labapp.cli import main
from labapp.formats.arrays import READ_SUFFIXES


def test_a_choice_within_a_file_is_offered(user, small_bench, tmp_path):
    window = user.start(small_bench("sim-spc", (16, 16)))
    first, second = np.random.default_rng(0).random((2, 16, 16)) < 0.5
    scipy.io.savemat(path := tmp_path / "deux é.mat", {"first": first, "second": second})

    page = user.go("Apertures")
    user.paths += [path] * 3
    user.click(page.add)
    user.wait()
    assert "holds several arrays" in user.message
    user.pick(window.banner.choose, "deux é.mat:second")
    assert (user.message, page.library.currentItem().text()) == ("", "deux é.mat:second")
    assert np.array_equal(page.mirrors.image.image, second)
    assert all(f"*{suffix} " in user.kinds[-1] for suffix in READ_SUFFIXES)

    user.choose(window.simulation.scene, "From a cube file…")
    user.wait(window.banner.choose.isVisible)
    assert not user.session.disturbances

    page = user.go("Inspect")
    user.pick(page.open, "A cube or a run…")
    assert page.list.tree.topLevelItemCount() == 0
    user.pick(window.banner.choose, "deux é.mat:first")
    assert np.array_equal(page.view.cubes[0].data[0], first)


def test_runs_bands_spectra_and_snapshots_from_elsewhere(user, small_bench, tmp_path, monkeypatch):
    bench_file = small_bench("sim-spc", (16, 16))
    with labapp.open_bench(bench_file) as bench:
        run = labapp.capture(bench, "hadamard", tmp_path / "yesterday.h5")
    window = user.start(bench_file)
    page = user.go("Inspect")
    user.paths.append(run.path)
    user.pick(page.open, "A cube or a run…")
    user.press(page.decode)
    user.wait(lambda: page.view.paths[0] == str(tmp_path / "yesterday-auto.npz"))

    (folder := tmp_path / "bands").mkdir()
    for nm in range(400, 701, 100):
        Image.fromarray(np.full((12, 14), nm // 4, np.uint8)).save(folder / f"{nm}nm.png")
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(folder))
    user.pick(page.open, "A folder of bands…")
    assert page.view.cubes[0].data[:, 0, 0] * 255 == pytest.approx([100, 125, 150, 175])

    user.pick(page.load, "Exported spectra…")
    assert "First click" in user.message
    page.view.add_region(2, 3, 5, 5)
    user.pick(page.load, "Exported spectra…")
    form, wavelengths_nm = page.spectra_form, np.arange(380.0, 721)
    assert not form.ok.isEnabled()
    for field, counts in ((form.spectra[0], wavelengths_nm), (form.white, 1020), (form.darks[0], 0)):
        np.savetxt(path := tmp_path / f"{id(field)}.txt", np.c_[wavelengths_nm, 90 + counts + 0 * wavelengths_nm])
        field.field.setText(str(path))
    user.press(form.ok)
    measured, (angle_rad,) = page.view.comparison.regions["2:7,3:8"]
    assert (measured, angle_rad) == (pytest.approx(np.arange(400, 701, 100) / 1020), pytest.approx(0, abs=1e-3))
    assert main([*shlex.split(window.history.calls[-1].command())[1:], "--overwrite"]) == 0

    mask = np.random.default_rng(0).random((24, 24)) < 0.5
    snapshot = sum(np.pad(mask / 2, ((0, 0), (2 * band, 6 - 2 * band))) for band in range(4))
    scipy.io.savemat(tmp_path / "theirs.mat", {"a": snapshot, "b": 2 * snapshot})
    np.save(tmp_path / "mask.npy", mask)
    user.pick(page.open, "Snapshots from other software…")
    page.snapshots_form.frames.field.setText(str(tmp_path / "theirs.mat"))
    page.snapshots_form.masks.field.setText(f'"{tmp_path / "mask.npy"}"')
    user.click(page.snapshots_form.ok)
    user.wait()
    user.pick(window.banner.choose, "theirs.mat:a")
    assert page.view.paths[0] == str(bench_file.parent / "cubes" / "theirs-auto.npz")
    assert page.view.cubes[0].data.mean(axis=(1, 2)) == pytest.approx([0.5] * 4, abs=0.02)


def test_a_recipe_of_ones_own(user, small_bench, tmp_path):
    user.start(small_bench("sim-spc", (16, 16)))
    (recipe := tmp_path / "mine.toml").write_text('base = "spc-digits"\nshots = 5\nsteps = 2\n')
    page = user.go("Apertures")
    page.makers.setCurrentIndex(1)
    (other := tmp_path / "lens.toml").write_text('base = "doe-spectral"\n')
    user.paths += [other, recipe]
    user.choose(page.designer.recipe, "From a file…")
    user.wait()
    assert "for a 'doe' system" in user.message
    user.choose(page.designer.recipe, "From a file…")
    user.wait()
    user.press(page.designer.design)
    assert page.library.currentItem().text() == "mine-001"
    assert user.window.history.calls[-1].function == "design"
    assert "for 5 shots" in page.facts.text()
