"""Taking one scene of a collection."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from calibration.colour import true_colour
from calibration.patterns import Codes
from drivers import Prompt
from labapp.acquisition import Meter, auto_expose
from labapp.acquisition.regions import white_counts
from labapp.acquisition.stage import WHITE_TARGET
from labapp.bench import Bench
from labapp.errors import LabappError
from labapp.formats.calibration import Calibration
from labapp.formats.collection import READINGS, REFERENCE, SNAPSHOTS, SceneEntry, scene_folder
from labapp.formats.cubes import Cube, write_cube
from labapp.formats.output import remove_output
from labapp.formats.pictures import write_png
from labapp.formats.readings import Region, RegionReading, write_readings
from labapp.formats.run import Run, read_run
from labapp.progress import OnProgress, reporter
from labapp.workflows.capture import Apertures, capture
from labapp.workflows.collect.references import HadamardReference, MovedError, SlitReference
from labapp.workflows.compare import choose_regions, take_readings
from labapp.workflows.reconstruct import reconstruct

_TRIES = 3
_SLIT_AVERAGES = 4
"""A slit passes a fortieth of the light, and noise limits the reference."""
_PROBED_SLITS = 8
_WITNESS, _SCAN = "witness.h5", "scan.h5"


@dataclass(frozen=True)
class Wanted:
    apertures: Apertures
    codes: Codes
    seed: int
    reference: bool
    readings: int
    regions: Sequence[Region]
    scan_averages: int | None

    @property
    def has_readings(self) -> bool:
        return bool(self.readings or self.regions)


class Collector:
    def __init__(
        self,
        bench: Bench,
        folder: Path,
        wanted: Wanted,
        calibration: Calibration | None,
        progress: OnProgress | None,
        cancel: threading.Event | None,
    ) -> None:
        self._bench, self._folder, self._wanted, self._calibration = bench, folder, wanted, calibration
        self._progress, self._cancel = progress, cancel
        self._method: SlitReference | HadamardReference | None = None
        if calibration is not None and (wanted.reference or wanted.has_readings):
            is_cassi, size = bench.config.system == "cassi", bench.config.aperture.size
            self._method = SlitReference(calibration) if is_cassi else HadamardReference(calibration, size)
        self._white_counts: NDArray[np.floating] | None = None
        self.notes: list[str] = []

    def take_white(self) -> None:
        """Anew at every sitting, since the lamp may have changed."""
        if not isinstance(self._method, SlitReference):
            return
        self._ask(WHITE_TARGET)
        if self._wanted.has_readings:
            with self._bench.working(self._cancel):
                self._white_counts = white_counts(self._bench, [])[0]
        if self._wanted.reference:
            paths = (self._folder / f"white-{number}.h5" for number in count(1))
            run = self._scan(self._method.white_scan, next(path for path in paths if not path.exists()))
            if ghost := self._method.learn_white(run, self._progress, self._cancel):
                self.notes.append(
                    f"The bench has a ghost image of {ghost.share:.1%}. It is taken out of the references."
                )

    def take_scene(self, index: int, label: int | None, place: str) -> SceneEntry:
        folder = scene_folder(self._folder, index)
        resumes = self._can_resume(folder)
        what = "the next scene" if label is None else f"an object with the label {label}"
        what = "back the scene that was interrupted" if resumes else f"down {what}"
        self._ask(Prompt(f"Put {what} ({place}), and keep it still.", "next-scene", index=index, label=label))
        for retakes in range(_TRIES):
            try:
                cube, readings = self._take(folder, resumes and not retakes)
                break
            except MovedError as moved:
                news = (
                    f"Scene {index + 1} moved after its snapshots were begun: its light changed by {moved.change:.1%}"
                )
            if retakes == _TRIES - 1:
                raise LabappError(
                    f"{news}, for the last of {_TRIES} tries. Fix it in place, and keep the room's light out."
                )
            self.notes.append(f"{news}. It was taken again.")
            reporter(f"Scene {index + 1} moved; taking it again", self._progress, self._cancel)(0, 1)
            self._ask(Prompt(f"{news}. Let it come to rest, and it is taken again.", "scene"))
        if cube is not None:
            write_cube(cube, folder / REFERENCE, overwrite=True)
            write_png(true_colour(cube.data, cube.wavelengths_nm), (folder / REFERENCE).with_suffix(".png"), True)
        if readings:
            write_readings(readings, folder / READINGS, overwrite=True)
        return SceneEntry(
            label=label,
            has_reference=cube is not None,
            readings=len(readings),
            retakes=retakes,
            calibration=None if self._calibration is None else str(self._calibration.path),
        )

    def _take(self, folder: Path, resumes: bool) -> tuple[Cube | None, list[RegionReading]]:
        method, wanted, cube = self._method, self._wanted, None
        if not resumes:
            remove_output(folder / _SCAN)  # Or an interruption would leave it beside newer snapshots.
        if method is None:
            self._snapshots(folder)
            return None, []
        witness = read_run(folder / _WITNESS) if resumes else self._witness(folder / _WITNESS)
        run = read_run(folder / SNAPSHOTS) if resumes else self._snapshots(folder)
        if wanted.reference:
            scan = (
                self._capture(None, folder / _SCAN, resume=True) if resumes else self._scan(method.scan, folder / _SCAN)
            )
            cube = method.cube(witness, scan, self._progress, self._cancel)
        if not wanted.has_readings:
            return cube, []
        assert isinstance(method, SlitReference)
        regions = wanted.regions or choose_regions(cube or self._rough_cube(run), wanted.readings)
        readings = take_readings(
            self._bench, regions, white=self._white_counts, progress=self._progress, cancel=self._cancel
        )
        method.require_unchanged(witness, self._witness(folder / "witness-after.h5"))
        return cube, readings

    def _can_resume(self, folder: Path) -> bool:
        """A scan can take long, so one that was begun goes on. The witness tells whether that was right."""
        if not self._wanted.reference or not all((folder / name).exists() for name in (_WITNESS, SNAPSHOTS, _SCAN)):
            return False
        return read_run(folder / SNAPSHOTS).shows(self._wanted.codes)

    def _snapshots(self, folder: Path) -> Run:
        return self._capture(self._wanted.apertures, folder / SNAPSHOTS)

    def _witness(self, path: Path) -> Run:
        assert self._method is not None
        patterns = self._method.witness
        return self._capture(patterns, path, None if isinstance(patterns, Codes) else self._exposure_ms(patterns))

    def _scan(self, patterns: Codes | NDArray[np.bool_], path: Path) -> Run:
        if isinstance(patterns, Codes):
            return self._capture(patterns, path, averages=self._wanted.scan_averages)
        exposure_ms = self._exposure_ms(patterns[1 :: max(1, len(patterns) // _PROBED_SLITS)])
        return self._capture(patterns, path, exposure_ms, self._wanted.scan_averages or _SLIT_AVERAGES)

    def _exposure_ms(self, probes: NDArray[np.bool_]) -> float | None:
        """An exposure in the bench file is meant for snapshots: too long for all cells, and far too short for slits."""
        bench = self._bench
        if bench.camera.exposure_range_ms is None:
            return None
        with bench.working(self._cancel):
            bench.light_scene()
            return auto_expose(bench, Meter.on(bench, bench.config.acquisition), list(probes))

    def _capture(
        self,
        apertures: Apertures | None,
        path: Path,
        exposure_ms: float | None = None,
        averages: int | None = None,
        resume: bool = False,
    ) -> Run:
        """It replaces only the files of a scene that was never finished."""
        return capture(
            self._bench,
            apertures,
            path,
            exposure_ms=exposure_ms,
            averages=averages,
            seed=self._wanted.seed,
            resume=resume,
            overwrite=not resume,
            progress=self._progress,
            cancel=self._cancel,
        )

    def _rough_cube(self, run: Run) -> Cube:
        return reconstruct(run, calibration=self._calibration, progress=self._progress, cancel=self._cancel).cube

    def _ask(self, prompt: Prompt) -> None:
        with self._bench.working(self._cancel):
            self._bench.host.ask(prompt)
