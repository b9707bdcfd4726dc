"""Watching the sensors live behind a test pattern, with the numbers that focusing needs."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any, Literal, cast

import numpy as np

from calibration import alignment
from calibration.model import Array
from calibration.photometry import Level, peak_without_hot_pixels
from drivers import Prompt, Reading, Sensor
from labapp.acquisition import Meter, auto_expose, read
from labapp.acquisition.exposure import TARGET_SHARE, expose_for
from labapp.acquisition.filing import one_behind
from labapp.acquisition.stage import SCENE, WHITE_TARGET
from labapp.bench import Bench
from labapp.errors import LabappError
from labapp.workflows.apertures import chosen_pattern
from labapp.workflows.sights import NUMBERS_PERIOD_S, Gauge, Sight

_SHORTEST_PERIOD_S = 1 / 45
_LONGEST_SPECTRUM_MS = 50.0
_TEXTURED_SCENE = Prompt("Put a scene with fine detail in place, such as a printed page.", "scene")


@dataclass(frozen=True)
class View:
    pattern: str = "all-on"
    """A test pattern's name, or apertures as `capture` takes them, with their `seed` and the `index` of one pattern."""
    seed: int = 0
    index: int = 0
    focus: Literal["dmd", "scene"] | None = None
    """A focusing step, which brings its own pattern and asks for its target."""
    wavelength_nm: float | None = None
    """None is the scene's lamp. A source with fixed lines gives the nearest."""
    exposure_ms: float | None = None
    """None chooses it from trial frames."""


def watch(
    bench: Bench,
    show: Callable[[Sight], None],
    *,
    readings: int | None = None,
    steering: Callable[[], Mapping[str, Any] | None] = lambda: None,
    cancel: threading.Event | None = None,
    **view: Any,
) -> None:
    """Hand `show` a `Sight` for each of `readings`, or until cancelled. `view` holds the fields of a `View`.

    `steering` is asked before each reading, and may answer with new such fields. `show` is called on another thread.
    """
    viewer = _Viewer(bench)
    with bench.working(cancel), one_behind() as start:
        viewer.set(View(**view))
        for _ in count() if readings is None else range(readings):
            due_s = time.monotonic() + _SHORTEST_PERIOD_S
            if (changed := steering()) is not None:
                viewer.set(View(**changed))
            start(partial(lambda study: show(study()), viewer.look()))
            time.sleep(max(due_s - time.monotonic(), 0))  # A twin never waits, and would take a whole core.


class _Viewer:
    def __init__(self, bench: Bench) -> None:
        kinds = [kind for kind in ("camera", bench.sensor_kind, "detector", "spectrometer") if bench.has(kind)]
        self._bench, self._size = bench, bench.config.aperture.size
        self._sensor = cast(Sensor, bench.instrument(kinds[0] if kinds else bench.sensor_kind))
        self._meter = Meter(self._sensor, bench.config.acquisition.retries)
        self._view: View | None = None
        self._spectrum: tuple[Array, Reading] | None = None
        self._gauge = Gauge(self._size)

    def set(self, view: View) -> None:
        bench, before, is_camera = self._bench, self._view, self._sensor.kind == "camera"
        if view.focus == "dmd" and not is_camera:
            raise LabappError("Focusing the DMD on the camera needs a camera. Go on to focusing the scene.")
        was = before and before.focus
        if view.focus != was and (view.focus or was == "dmd"):
            bench.host.ask({None: SCENE, "dmd": WHITE_TARGET, "scene": _TEXTURED_SCENE}[view.focus])
        name = {None: view.pattern, "dmd": "checkerboard", "scene": "all-on"}[view.focus]
        pattern = chosen_pattern(bench, name, view.seed, view.index)
        self._light(view.wavelength_nm)
        trouble = self._expose(view.exposure_ms, pattern)
        placement, self._gauge = self._gauge.placement, Gauge(self._size)
        if view.focus and is_camera:
            dark = self._read_behind(alignment.named_pattern("all-off", self._size))
            if view.focus == "scene" and placement is None:
                squares = self._read_behind(alignment.named_pattern("checkerboard", self._size))
                placement = alignment.find_placement(np.subtract(squares, dark, dtype=np.float32), self._size)
            self._gauge = Gauge(self._size, view.focus, dark, placement)
        if bench.has("dmd"):
            bench.show(pattern)
        if bench.has("spectrometer") and self._sensor is not bench.spectrometer:
            self._expose_spectrometer()
        self._view, self._spectrum_due_s = view, 0.0
        sensor, unit = self._sensor, getattr(self._sensor, "unit", "counts")
        self._blank = Sight(sensor.kind, sensor.full_scale, sensor.exposure_ms, unit, view.focus, trouble=trouble)

    def look(self) -> Callable[[], Sight]:
        """Use the instruments. What it returns does the arithmetic, on any thread."""
        bench, sight = self._bench, replace(self._blank, reading=self._meter.read()[0])
        if self._sensor.kind == "spectrometer":
            self._spectrum = bench.spectrometer.wavelengths_nm, sight.reading
        elif bench.has("spectrometer") and (started_s := time.monotonic()) >= self._spectrum_due_s:
            self._spectrum = bench.spectrometer.wavelengths_nm, read(bench.spectrometer, self._meter.retries)[0]
            # It may take a tenth of the camera's time.
            self._spectrum_due_s = started_s + max(NUMBERS_PERIOD_S, 10 * (time.monotonic() - started_s))
        if self._view and self._view.focus and self._sensor.kind != "camera":
            sight = replace(sight, sharpness=self._probe_detail())
        return partial(self._gauge.measure, replace(sight, spectrum=self._spectrum))

    def _probe_detail(self) -> Array:
        """A fast bench averages as many rounds as fit between two updates of the numbers."""
        patterns, due_s = alignment.detail_patterns(self._size), time.monotonic() + NUMBERS_PERIOD_S
        rounds: list[list[float]] = []
        while not rounds or time.monotonic() < due_s:
            rounds.append([self._read_behind(each).sum(dtype=float) for each in patterns])
        self._bench.show_uniform(on=True)
        return alignment.detail_from_readings(np.mean(rounds, axis=0))

    def _read_behind(self, pattern: np.ndarray) -> Reading:
        self._bench.show(pattern)
        return self._meter.read()[0]

    def _light(self, wavelength_nm: float | None) -> None:
        bench = self._bench
        if wavelength_nm is None or not bench.has("source"):
            bench.light_scene()
            return
        offered_nm = [line.wavelength_nm for line in bench.source.fixed_lines or ()]
        bench.source.tune(min(offered_nm, key=lambda nm: abs(nm - wavelength_nm), default=wavelength_nm))
        bench.open_shutter()

    def _expose(self, exposure_ms: float | None, pattern: np.ndarray) -> str | None:
        """A dark or glaring bench is what aligning mends, so it is told and does not end the view."""
        sensor, before_ms, trouble = self._sensor, self._sensor.exposure_ms, None
        if exposure_ms is None:
            try:
                if sensor.kind == "camera" and not self._bench.sees_the_dmd(sensor):
                    expose_for(sensor, self._level_with_no_dark)
                elif pattern.any():
                    auto_expose(self._bench, self._meter, [pattern])
                return None
            except LabappError as error:
                exposure_ms, trouble = before_ms, str(error)
        if exposure_ms is not None:
            sensor.set_nearest_exposure(exposure_ms)
        return trouble

    def _level_with_no_dark(self) -> Level:
        frame = self._meter.read()[0]
        peak, floor = peak_without_hot_pixels(frame), float(np.quantile(frame, 0.02))
        return Level(peak, peak - floor, floor - float(frame.min()))

    def _expose_spectrometer(self) -> None:
        """By a few steps and never for long, since the camera waits for each of its readings."""
        spectrometer = self._bench.spectrometer
        if (range_ms := spectrometer.exposure_range_ms) is None:
            return
        longest_ms = max(range_ms[0], min(range_ms[1], _LONGEST_SPECTRUM_MS))
        exposure_ms = spectrometer.set_exposure(longest_ms)
        while exposure_ms > 1.1 * range_ms[0]:
            counts = read(spectrometer, self._meter.retries)[0]
            if np.quantile(counts, 0.995) < TARGET_SHARE * spectrometer.full_scale:
                return
            exposure_ms, longer_ms = spectrometer.set_exposure(max(exposure_ms / 2, range_ms[0])), exposure_ms
            if exposure_ms >= longer_ms:
                return
