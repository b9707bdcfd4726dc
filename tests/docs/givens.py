"""The files and variables that the manual's examples take for granted, from small simulated benches.

An example gets a file by naming it. To add one, add a method under `@gives`.
"""

import shutil

import numpy as np
import scipy.io
import tomlkit

import labapp
from labapp.bench import template_text

_MAKERS = {}


def gives(*names):
    def register(make):
        _MAKERS.update(dict.fromkeys(names, make))
        return make

    return register


class Givens:
    """Each file is made once, when it is first asked for."""

    names = _MAKERS.keys()

    def __init__(self, folder, bench_text):
        self.folder, self.bench_text = folder, bench_text
        config = labapp.read_bench(self["bench.toml"])
        self.system, self.size = config.system, config.aperture.size

    def __getitem__(self, name):
        if not (self.folder / name).exists():
            _MAKERS[name](self, self.folder / name)
        return self.folder / name

    def bench(self):
        return labapp.open_bench(self["bench.toml"])

    def _design(self, recipe, path, **changes):
        labapp.design(recipe, path, calibration=self["calibration.h5"], changes={"steps": 2, **changes})

    @gives("bench.toml")
    def _bench_file(self, path):
        path.write_text(self.bench_text, encoding="utf-8")

    @gives("calibration.h5")
    def _calibration(self, path):
        with self.bench() as bench:
            labapp.calibrate(bench, path)

    @gives("design")
    def _design_folder(self, path):
        self._design("cassi" if self.system == "cassi" else "spc-image", path)

    @gives("digits")
    def _classifier(self, path):
        self._design("spc-digits", path, shots=8)

    @gives("codes.npy", "apertures.npy")
    def _apertures(self, path):
        np.save(path, np.random.default_rng(0).random((2, *self.size)) < 0.5)

    @gives("run.h5")
    def _run(self, path):
        with self.bench() as bench:
            labapp.capture(bench, "random:1" if self.system == "cassi" else self["digits"], path)

    @gives("runs", "folder-of-runs")
    def _runs(self, path):
        with self.bench() as bench:
            labapp.capture_series(bench, "random:1" if self.system == "cassi" else "hadamard", path, runs=2, every_s=0)

    @gives("cube.npz", "tv.npz", "tuned.npz")
    def _cube(self, path):
        labapp.reconstruct(self["run.h5"], path, calibration=self["calibration.h5"])

    @gives("scenes")
    def _collection(self, path):
        with self.bench() as bench:
            labapp.collect(bench, "random:1", path, calibration=self["calibration.h5"], scenes=2, scan_averages=1)

    @gives("cubes", "public-cubes", "other-scenes")
    def _public_cubes(self, path):
        path.mkdir()
        for seed in range(2):
            with labapp.simulated_bench(size=(64, 64), seed=seed, scene="textured-objects") as bench:
                bands_nm = bench.config.bands.wavelengths_nm
                cube = labapp.Cube(bench.simulation.truth.reflectance(bands_nm).astype(np.float32), bands_nm)
            labapp.write_cube(cube, path / f"{seed}.npz")

    @gives("decoder.safetensors")
    def _decoder(self, path):
        shutil.copy(self["design"] / "decoder.safetensors", path)

    @gives("figure.readings.json")
    def _readings(self, path):
        with self.bench() as bench:
            labapp.write_readings(labapp.take_readings(bench, ["10,10", "30,40"]), path)

    @gives("mask.mat")
    def _mask(self, path):
        scipy.io.savemat(path, {"mask": np.random.default_rng(0).random((48, 48))})

    @gives("scene5.mat")
    def _snapshot(self, path):
        """Of a grey scene, with 28 bands and a step of 2."""
        mask = labapp.read_mask(self["mask.mat"])
        scipy.io.savemat(path, {"meas": sum(np.pad(mask, ((0, 0), (2 * n, 54 - 2 * n))) for n in range(28)) / 2})

    @gives("white.txt", "dark.txt", "red.txt", "blue.txt")
    def _spectrum(self, path):
        wavelengths_nm = np.arange(350, 800, 0.5)
        rising = (wavelengths_nm - 350) / 450
        share = {"white": 1, "dark": 0, "red": rising, "blue": 1 - rising}[path.stem]
        np.savetxt(path, np.column_stack([wavelengths_nm, 1000 + 30 * wavelengths_nm * share]))

    @gives("labels.txt")
    def _labels(self, path):
        path.write_text("\n".join("01234567"))

    @gives("mnist")
    def _idx_digits(self, path):
        path.mkdir()
        random = np.random.default_rng(0)
        for name, values in {"images": random.integers(256, size=(60, 28, 28)), "labels": np.arange(60) % 10}.items():
            header = np.array([0x800 + values.ndim, *values.shape], ">u4").tobytes()
            (path / f"train-{name}-idx{values.ndim}-ubyte").write_bytes(header + values.astype("u1").tobytes())


def bench_text(template="sim-cassi", size=None, seed=0, scene="colour-chart", simulation=()):
    """The file of the bench that `labapp.simulated_bench` would open."""
    document = tomlkit.parse(template_text(template, size, seed, scene))
    document["simulation"].update(simulation)
    return tomlkit.dumps(document)


def variables(givens, stack):
    """What a block of Python may use without making it, each as a function that does."""
    from drivers import Host
    from drivers.alp import AlpDmd
    from sim_backend.emulators.alp import AlpLibrary

    return {
        "labapp": lambda: labapp,
        "np": lambda: np,
        "input": lambda: lambda text: "",
        "bench": lambda: stack.enter_context(givens.bench()),
        "simulation": lambda: stack.enter_context(givens.bench()).simulation,
        "run": lambda: labapp.read_run(givens["run.h5"]),
        "pattern": lambda: np.load(givens["codes.npy"])[0],
        "apertures": lambda: np.load(givens["codes.npy"]),
        "cube": lambda: np.full((28, *givens.size), 0.5, np.float32),
        "Host": lambda: Host,
        "AlpDmd": lambda: AlpDmd,
        "AlpLibrary": lambda: AlpLibrary,
    }
