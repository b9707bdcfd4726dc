"""The files that the features start from. Each is made once, outside the timing."""

import csv
import shutil
from pathlib import Path

import numpy as np
import tifffile
import tomlkit

import labapp
from benchmarks.speed.features import SEED, SIZES, on
from labapp.bench import template_text
from labapp.formats.frames_folder import COLUMNS, TABLE
from labapp.formats.pictures import write_png

_SUFFIXES = {"bench": ".toml", "calibration": ".h5", "run": ".h5", "cube": ".npz", "apertures": ".npy"}


class Inputs:
    """An attribute is the path of that input, which `_make_<name>` makes if it is not there yet."""

    def __init__(self, folder: Path, size: str) -> None:
        self._folder, self._size, self.size = folder, size, SIZES[size]

    def __getattr__(self, name: str) -> Path:
        if name.startswith("_"):
            raise AttributeError(name)
        path = self._folder / self._size / f"{name}{_SUFFIXES.get(name.rpartition('_')[2], '')}"
        if not path.exists():
            shutil.rmtree(aside := path.with_name(f"making-{name}"), ignore_errors=True)
            aside.mkdir(parents=True)
            getattr(self, f"_make_{name}")(aside / path.name)
            for made in sorted(aside.iterdir(), key=lambda made: made.name == path.name):
                made.replace(path.with_name(made.name))
            aside.rmdir()
        return path

    def _make_bench(self, path):
        document = tomlkit.parse(template_text("sim-cassi", None, SEED, "textured-objects"))
        cells = document["aperture"]["size"] = list(self.size.cells)
        document["simulation"].update(
            camera_shape=list(self.size.camera), dmd_shape=np.maximum(cells, (768, 1024)).tolist()
        )
        path.write_text(tomlkit.dumps(document))

    def _make_calibration(self, path):
        on(self.bench, labapp.calibrate, path)

    def _make_run(self, path):
        on(self.bench, labapp.capture, "random:1", path)

    def _make_apertures(self, path):
        np.save(path, labapp.read_run(self.run).patterns())

    def _make_cube(self, path):
        labapp.reconstruct(self.run, path, calibration=self.calibration)

    def _make_frames(self, path):
        """The calibration's own sweep, as other software would have saved it."""
        sweep = labapp.read_run(self.calibration.with_suffix(".sweep.h5"))
        labapp.plan_frames(self.size.cells, "400:700:10", path)
        closed, rows = np.zeros(self.size.cells, bool), []

        def add(pattern, frame, light, exposure_ms):
            names = f"patterns/{len(rows):02}.png", f"frames/{len(rows):02}.tif"
            write_png(pattern.astype(np.uint8) * np.uint8(255), path / names[0], overwrite=True)
            tifffile.imwrite(path / names[1], frame)
            rows.append([*names, *light, exposure_ms, 1])

        for pattern, index in {entry["pattern"]: index for index, entry in enumerate(sweep.log)}.items():
            entry, part = sweep.log[index], slice(index, index + 1)
            is_white = np.isnan(entry["wavelength_nm"])
            light = ("white", "") if is_white else (entry["wavelength_nm"], entry["bandwidth_nm"])
            add(sweep.patterns(slice(pattern, pattern + 1))[0], sweep.raw_frames(part)[0], light, entry["exposure_ms"])
        for frame, entry in zip(sweep.raw_darks(), sweep.dark_log, strict=True):
            add(closed, frame, ("", ""), entry["exposure_ms"])
        with (path / TABLE).open("w", newline="") as file:
            csv.writer(file).writerows([COLUMNS, *rows])

    @property
    def _of_runs(self):
        """A batch grows by its number of runs."""
        return Inputs(self._folder, "paper") if self._size == "tenfold" else self

    def _make_runs_calibration(self, path):
        shutil.copyfile(self._of_runs.calibration, path)

    def _make_runs(self, path):
        path.mkdir()
        for number in range(self.size.runs):
            shutil.copyfile(self._of_runs.run, path / f"run-{number}.h5")

    def _make_cubes(self, path):
        """The runs are alike, so one cube and its receipt serve them all."""
        (one := path.with_name("one")).mkdir()
        shutil.copyfile(self.runs / "run-0.h5", one / "run-0.h5")
        labapp.reconstruct_folder(one, path, calibration=self.runs_calibration)
        shutil.rmtree(one)
        for made in list(path.iterdir()):
            for number in range(1, self.size.runs):
                made.with_name(made.name.replace("run-0", f"run-{number}")).hardlink_to(made)

    def _make_spc_bench(self, path):
        document = tomlkit.parse(template_text("sim-spc", (self.size.spc_side,) * 2, SEED, "textured-objects"))
        document["aperture"]["cell_mirrors"] = 1  # Or drawing the mirrors would be nearly all of the time.
        document["simulation"]["dmd_shape"] = [self.size.spc_side] * 2
        document["acquisition"]["averages"] = self.size.spc_averages
        path.write_text(tomlkit.dumps(document))

    def _make_spc_calibration(self, path):
        on(self.spc_bench, labapp.calibrate, path)

    def _make_spc_run(self, path):
        on(self.spc_bench, labapp.capture, "hadamard", path)
