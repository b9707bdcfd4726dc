"""The one world that all twins and emulators of a bench share: its state, and how that changes with time."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from drivers import Clock, Mirrors, Prompt, UnsupportedError
from sim_backend.clock import VirtualClock
from sim_backend.faults import Faults
from sim_backend.optics import Array, Size
from sim_backend.optics.detectors import CameraChip, LineSensor, Photodiode
from sim_backend.optics.mirrors import MirrorArray
from sim_backend.optics.path import LightPath
from sim_backend.optics.spectra import Light
from sim_backend.scenes import SCENES, Scene, made_up, white_target
from sim_backend.settings import SimulationSettings
from sim_backend.truth import Truth


class SimulatedBench:
    """Exposures begin at the moment of the call, or of the trigger pulse that caused it. They never move the clock:
    waiting is the instrument's job. Any thread may call.
    """

    def __init__(
        self,
        settings: SimulationSettings | None = None,
        *,
        system: Literal["cassi", "spc"] = "cassi",
        size: Size = (128, 128),
        cell_mirrors: int = 1,
        offset_mirrors: Size | None = None,
        scene: Scene | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.settings = settings = settings or SimulationSettings()
        self.size = size
        self.clock = clock or (Clock() if settings.real_time else VirtualClock())
        self.faults = Faults(settings.random("faults"))
        self.trigger_inputs: list[Callable[[float], None]] = []
        """Called with the time of each pulse on the DMD's trigger cable."""
        self.line_sensor = LineSensor(settings)
        self.mirrors = MirrorArray(settings, size, cell_mirrors, offset_mirrors)
        self.path = LightPath(settings, size, is_cassi=system == "cassi", line_sensor=self.line_sensor)
        self.truth = Truth(self)
        self.scenes: Sequence[Scene | str | Callable[[], Scene]] = ()
        """A collection's scenes, in its order. Without any they are made up. A function is called when it is due."""

        self.light = Light()
        self.is_shutter_open = True
        self.is_parked = True
        self._lock = threading.RLock()
        self._started_s = self._switched_s = self.clock.now_s()
        self._openness = self._previous_openness = self.mirrors.parked
        self._sequence: Iterator[tuple[float, Mirrors]] = iter(())
        self._next_picture: tuple[float, Mirrors] | None = None
        self._pulse_s: float | None = None
        self._probe_cell = (size[0] // 2, size[1] // 2)
        self._photodiode = Photodiode(settings)
        self._rendered: Array | None = None
        self._is_cassi = system == "cassi"
        self._knocks: list[tuple[Array, float]] = []

        random = settings.random("drift")
        self._lamp_waves = [(random.uniform(0.7, 1.4) * period_s, random.uniform(0, 1)) for period_s in (11, 47, 260)]
        heading = random.uniform(0, 2 * np.pi)
        self._drift_cells_per_s = settings.drift_cells_per_hour / 3600 * np.array([np.sin(heading), np.cos(heading)])
        self._white_target = white_target(size)
        self.put(settings.scene if scene is None else scene)

    def put(self, scene: Scene | str) -> None:
        """Put a scene, or the made-up one of that name, on the stage."""
        if isinstance(scene, str):
            if scene not in SCENES:
                raise UnsupportedError(f"There is no made-up scene {scene!r}. Choose from {', '.join(SCENES)}.")
            scene = SCENES[scene](self.size, self.settings.seed)
        with self._lock:
            self._on_stage = self._subject = scene.resized(self.size)
            self._light_changed()

    def answer(self, prompt: Prompt) -> None:
        """Do what the operator is asked to."""
        with self._lock:
            match prompt.step:
                case "white-target" | "scene":
                    self._on_stage = self._subject if prompt.step == "scene" else self._white_target
                case "next-scene":
                    self.put(self._next_scene(prompt.index, prompt.label))
                case "filter":
                    self._on_stage = (
                        self._subject.filtered(*prompt.transmission) if prompt.transmission else self._subject
                    )
                case "aim-probe":
                    self._probe_cell = prompt.cell or self._probe_cell
                case "line-lamp":
                    self.light = Light("mercury-argon")
                case "select-light" if prompt.wavelength_nm is None:
                    self.light = Light()
                case "select-light":
                    self.light = Light("filter", prompt.wavelength_nm or 0.0, prompt.bandwidth_nm or 1.0)
                case "block-light" | "unblock-light":
                    self.is_shutter_open = prompt.step == "unblock-light"
            self._light_changed()

    def knock(self, shift_cells: tuple[float, float], turn_deg: float = 0.0) -> None:
        """Move the camera: the image shifts along the aperture's rows and columns, and turns about its centre."""
        with self._lock:
            self._knocks.append((np.array(shift_cells), turn_deg))
            self.path.relay.knock(*self._knocks[-1])
            self._light_changed()

    def refocus(self, defocus_cells: float, scene_defocus_cells: float) -> None:
        """Turn the relay's and the objective's focus. The rest of the bench stays as it is."""
        focus = {"defocus_cells": defocus_cells, "scene_defocus_cells": scene_defocus_cells}
        with self._lock:
            self.settings = self.settings.model_copy(update=focus)
            self.path = LightPath(self.settings, self.size, is_cassi=self._is_cassi, line_sensor=self.line_sensor)
            for knock in self._knocks:
                self.path.relay.knock(*knock)
            self._light_changed()

    def set_light_levels(self, *, brightness: float | None = None, room_light: float | None = None) -> None:
        """Change the settings `brightness` and `room_light` from the next exposure on. None keeps a value."""
        levels = {"brightness": brightness, "room_light": room_light}
        with self._lock:
            update = {name: level for name, level in levels.items() if level is not None}
            self.settings = self.settings.model_copy(update=update)

    def set_light(self, light: Light) -> None:
        with self._lock:
            self.catch_up()
            self.light = light
            self._light_changed()

    def set_shutter(self, *, is_open: bool) -> None:
        with self._lock:
            self.catch_up()
            self.is_shutter_open = is_open
            self._light_changed()

    def set_mirrors(self, mirrors: Mirrors | None) -> None:
        """Hold a pattern, or park with None. This ends any sequence."""
        with self._lock:
            self.catch_up()
            self._next_picture = None
            self._switch(mirrors)

    def play(self, patterns: Iterable[Mirrors], picture_time_ms: float) -> None:
        """Show the patterns in turn from now, each with a trigger pulse. The last one stays."""
        with self._lock:
            self.catch_up()
            start_s = self.clock.now_s()
            self._sequence = ((start_s + n * picture_time_ms / 1000, mirrors) for n, mirrors in enumerate(patterns))
            self._next_picture = next(self._sequence, None)

    def catch_up(self) -> None:
        """Work through the pictures of a sequence that have come due. A triggered sensor calls it before it answers."""
        with self._lock:
            while self._pulse_s is None and self._next_picture and self._next_picture[0] <= self.clock.now_s():
                self._pulse_s, mirrors = self._next_picture
                try:
                    self._next_picture = next(self._sequence, None)
                    self._switch(mirrors)
                    if not self.faults.strikes("lost-trigger"):
                        for trigger in list(self.trigger_inputs):
                            trigger(self._now_s())
                finally:
                    self._pulse_s = None

    @cached_property
    def camera_chip(self) -> CameraChip:
        return CameraChip(self.settings, self.camera_shape)

    @property
    def camera_shape(self) -> Size:
        return self.path.relay.lens.camera_shape

    def expose_camera(self, exposure_ms: float) -> NDArray[np.uint16]:
        with self._lock:
            self.catch_up()
            self.faults.begin_exposure()
            if not self.is_shutter_open:
                return self.camera_chip.expose(0.0, exposure_ms)
            openness = self._openness_during(exposure_ms)
            image = self._rendered if openness is self._openness else None
            if image is None:
                rays = self.path.spectra.samples(self.light)
                image = self.path.to_camera(self._on_stage, rays, openness, self._drift_cells())
                self._rendered = image if openness is self._openness else None
            return self.camera_chip.expose(image * self._lamp_level(), exposure_ms)

    def expose_spectrometer(self, exposure_ms: float) -> NDArray[np.uint16]:
        with self._lock:
            self.catch_up()
            self.faults.begin_exposure()
            openness = self._openness_during(exposure_ms)
            photons = self.path.to_spectrometer(self._on_stage, self.light, openness, self._probe_cell)
            photons = photons * self._lamp_level() * self.is_shutter_open
            if room_light := self.settings.room_light:
                white = self.path.to_spectrometer(self._white_target, Light(), np.ones_like(openness), self._probe_cell)
                photons += room_light * white
            return self.line_sensor.expose(photons, exposure_ms)

    def read_photodiode(self, integration_ms: float, delay_ms: float = 0.0) -> float:
        """The mean voltage over a window that opens `delay_ms` from now."""
        with self._lock:
            self.catch_up()
            self.faults.begin_exposure()
            if room_v := self.settings.room_light:
                room_v *= self.path.to_photodiode(self._white_target, Light(), np.ones_like(self._openness))
            start_s = self._now_s() + delay_ms / 1000
            return self._photodiode.integrate(start_s, integration_ms, self._lamp_level(), room_v)

    def _next_scene(self, index: int, label: int | None) -> Scene | str:
        if not self.scenes:
            return made_up(self.size, int(self.settings.random(f"scene {index}").integers(1 << 30)), label)
        if index >= len(self.scenes):
            raise UnsupportedError(
                f"The simulated stage has {len(self.scenes)} scenes, and was asked for number {index + 1}. "
                "Add more to [simulation] scenes, or collect fewer."
            )
        scene = self.scenes[index]
        return scene() if callable(scene) else scene

    def _now_s(self) -> float:
        return self.clock.now_s() if self._pulse_s is None else self._pulse_s

    def _switch(self, mirrors: Mirrors | None) -> None:
        self.is_parked = mirrors is None
        self._previous_openness = self._openness
        self._openness = self.mirrors.parked if mirrors is None else self.mirrors.openness(mirrors)
        self._switched_s = self._now_s()
        self._light_changed(after_s=self.settings.mirror_settling_ms / 1000)

    def _light_changed(self, after_s: float = 0.0) -> None:
        self._rendered = None
        level_v = self.path.to_photodiode(self._on_stage, self.light, self._openness) * self.is_shutter_open
        self._photodiode.illuminate(level_v, self._now_s() + after_s)

    def _openness_during(self, exposure_ms: float) -> Array:
        """An exposure that begins before the mirrors have settled holds some of the pattern before."""
        unsettled_ms = self.settings.mirror_settling_ms - 1000 * (self._now_s() - self._switched_s)
        if unsettled_ms <= 0:
            return self._openness
        return self._openness + min(unsettled_ms / exposure_ms, 1) * (self._previous_openness - self._openness)

    def _lamp_level(self) -> float:
        """`lamp_drift` is the root mean square of the lamp's wander."""
        elapsed_s = self._now_s() - self._started_s
        wander = sum(math.sin(2 * math.pi * (elapsed_s / period_s + phase)) for period_s, phase in self._lamp_waves)
        return self.settings.brightness * (1 + self.settings.lamp_drift * wander / math.sqrt(1.5))

    def _drift_cells(self) -> Array:
        return self._drift_cells_per_s * (self._now_s() - self._started_s)
