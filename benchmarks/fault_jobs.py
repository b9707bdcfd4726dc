"""The commands that `benchmarks.faults` disturbs, and telling from a frame's content what it is a frame of."""

from pathlib import Path

import numpy as np
import tomlkit

import labapp
from benchmarks.misfiling import LEVELS, SIZE, level_patterns, random_order
from labapp.bench import template_text
from labapp.bench.config import merged
from labapp.formats.collection import SNAPSHOTS, is_collection, read_collection, scene_folder
from labapp.formats.run_layout import Role

_STEADY = {"scene": "white", "lamp_drift": 0, "drift_cells_per_hour": 0, "dmd_shape": [128, 128]}


class Job:
    """A capture of patterns of different brightness, in a random order. Its files are in `folder`."""

    stage, frames_a_count = "Capturing", 1

    def __init__(self, template: str, shots: int, size=SIZE, **tables) -> None:
        document = merged(tomlkit.loads(template_text(template, size)).unwrap(), {"simulation": _STEADY})
        self._bench_text = tomlkit.dumps(merged(document, tables))
        random = np.random.default_rng(0)
        self._levels = level_patterns(random)
        self._apertures = self._levels[random_order(shots, random)]

    def prepare(self, folder: Path) -> None:
        self.bench, self.apertures = folder / "bench.toml", folder / "apertures.npy"
        self.bench.write_text(self._bench_text)
        np.save(self.apertures, self._apertures)
        with labapp.open_bench(self.bench) as bench:
            self._known = self._references(bench, folder / "reference.h5")

    def command(self) -> list[str]:
        return ["capture", str(self.bench), "--apertures", str(self.apertures), "-o", "run.h5"]

    def rivals(self) -> list[list[str]]:
        """What a second program might be asked to do meanwhile."""
        return [[*self.command(), option] for option in ("--resume", "--overwrite")]

    def remedy(self, folder: Path) -> list[str] | None:
        """The command that the manual gives for what is in the folder."""
        is_begun = (folder / "run.h5").exists()
        return ["capture", str(self.bench), "-o", "run.h5", "--resume"] if is_begun else self.command()

    def runs(self, folder: Path) -> list[labapp.Run]:
        return [labapp.read_run(path) for path in folder.glob("run.h5")]

    def is_finished(self, folder: Path) -> bool:
        return [self._has_every_aperture(run) for run in self.runs(folder)] == [True]

    def misfiled(self, run: labapp.Run) -> int:
        """Frames that are not three times nearer to a known frame of their own pattern and light than to any other.

        Probe patterns are left out: they pass about equal light, so their frames cannot be told apart.
        """
        if not run.frames_done:
            return 0
        (known, known_labels), (contents, labels) = self._known, self._seen(run)
        distances = np.linalg.norm(contents[:, None] - known, axis=-1)
        is_own = np.array([[label == each for each in known_labels] for label in labels])
        own, other = (np.where(is_kind, distances, np.inf).min(axis=1) for is_kind in (is_own, ~is_own))
        return int(np.count_nonzero(~(3 * own < other) & (run.frame_roles() != Role.PROBE)))

    def _has_every_aperture(self, run: labapp.Run) -> bool:
        shown = run.patterns()[run.log["pattern"][run.frame_roles() == 0]]
        return run.complete and np.array_equal(shown, self._apertures.repeat(run.header.acquisition.averages, axis=0))

    def _references(self, bench: labapp.Bench, path: Path):
        """One capture for each pattern, so that no reference can be a neighbour's frame."""
        patterns = [np.zeros(SIZE, bool), *self._levels]
        exposure_ms = labapp.capture(bench, patterns[-1], path).header.exposure_ms
        contents, labels = [], []
        for pattern in patterns:
            run = labapp.capture(bench, pattern, path, exposure_ms=exposure_ms, averages=4, overwrite=True)
            seen, named = self._seen(run)
            is_code = run.frame_roles() == 0
            contents.append(seen[is_code].mean(axis=0))
            labels.append(named[is_code.argmax()])
        assert len(set(labels)) == LEVELS + 1
        return np.array(contents), labels

    def _seen(self, run: labapp.Run):
        """Each frame's light, and what the run says that it was taken with."""
        light = run.frame_readings().reshape(run.frames_done, -1).mean(axis=1, keepdims=True)
        return light / run.log["exposure_ms"][:, None], [each.tobytes() for each in run.patterns()[run.log["pattern"]]]


class Collecting(Job):
    """A scene's frames count as finished once the scene is; one that was interrupted is taken again."""

    stage, scenes = "Collecting", 3

    @property
    def frames_a_count(self) -> int:
        return len(self._apertures)

    def command(self) -> list[str]:
        return ["collect", str(self.bench), "--apertures", str(self.apertures), "--labels", "1,2,3", "-o", "scenes"]

    def rivals(self) -> list[list[str]]:
        return [self.command()]

    def remedy(self, folder: Path) -> list[str] | None:
        return None if len(self.runs(folder)) == self.scenes else self.command()

    def runs(self, folder: Path) -> list[labapp.Run]:
        scenes = read_collection(folder / "scenes").scenes if is_collection(folder / "scenes") else ()
        return [labapp.read_run(scene_folder(folder / "scenes", index) / SNAPSHOTS) for index in range(len(scenes))]

    def is_finished(self, folder: Path) -> bool:
        return [self._has_every_aperture(run) for run in self.runs(folder)] == [True] * self.scenes


class Calibrating(Job):
    """Its frames are compared, as small pictures, with those of an undisturbed sweep that gave a good calibration."""

    stage = "Taking calibration frames"

    def command(self) -> list[str]:
        return ["calibrate", str(self.bench), "-o", "calibration.h5"]

    def rivals(self) -> list[list[str]]:
        return [self.command()]

    def remedy(self, folder: Path) -> list[str] | None:
        if (folder / "calibration.h5").exists():
            return None
        whole = [str(run.path) for run in self.runs(folder) if run.complete]
        return ["calibrate", whole[0], "-o", "calibration.h5"] if whole else self.command()

    def runs(self, folder: Path) -> list[labapp.Run]:
        return sorted(map(labapp.read_run, folder.glob("*.sweep*.h5")), key=lambda run: run.header.created)

    def is_finished(self, folder: Path) -> bool:
        return labapp.read_calibration(folder / "calibration.h5").fit.held_out_error < 0.03

    def _references(self, bench: labapp.Bench, path: Path):
        return self._seen(labapp.read_run(labapp.calibrate(bench, path).header.source_files[0]))

    def _seen(self, run: labapp.Run):
        frames = run.raw_frames() - np.median(run.raw_darks()[0])
        rows, columns = (side // 2 for side in run.reading_shape)
        binned = frames[:, : 2 * rows, : 2 * columns].reshape(-1, rows, 2, columns, 2).mean(axis=(2, 4))
        shown = zip(run.patterns()[run.log["pattern"]], run.log["wavelength_nm"], strict=True)
        labels = [(pattern.tobytes(), str(wavelength_nm)) for pattern, wavelength_nm in shown]
        return binned.reshape(len(frames), -1) / run.log["exposure_ms"][:, None], labels


JOBS = {
    "CASSI capture": Job("sim-cassi", 8, acquisition={"averages": 2, "darks": 2}, spectrometer=None),
    "SPC capture, in blocks": Job("sim-spc", 64, acquisition={"darks": 2}, detector={"block_limit": 16}),
    "SPC capture of spectra": Job("sim-spc", 16, acquisition={"darks": 2, "sensor": "spectrometer"}),
    "collect": Collecting(
        "sim-cassi", 4, acquisition={"darks": 1}, spectrometer=None, simulation={"scenes": ["white"] * 3}
    ),
    "calibrate": Calibrating("sim-cassi", 1, (24, 24), bands={"wavelengths": "400:700:50"}),
}
