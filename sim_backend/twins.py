"""A simulated instrument of each kind. They hold no physics: each passes its commands to the shared bench."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, JsonValue

from drivers import (
    BucketDetector,
    Camera,
    Dmd,
    Host,
    Instrument,
    LightSource,
    Line,
    Mirrors,
    Reading,
    ReadingLostError,
    Sensor,
    Spectrometer,
    UnsupportedError,
)
from sim_backend.bench import SimulatedBench
from sim_backend.optics.detectors import Photodiode
from sim_backend.optics.spectra import RANGE_NM, Light


class Twin(Instrument):
    simulated = True

    def __init__(self, settings: Instrument.Settings | None, host: Host | None, bench: SimulatedBench) -> None:
        super().__init__(settings, host or Host(bench.clock, bench.answer))
        self.bench = bench

    @property
    def identity(self) -> str:
        return f"simulated {self.kind} {self.bench.settings.seed}"

    def _open(self) -> None:
        self._require_plugged()

    def _close(self) -> None:
        pass

    def _require_plugged(self) -> None:
        self.bench.faults.require_plugged(self.kind)


class DmdTwin(Twin, Dmd):
    _LEAST_PICTURE_TIME_MS = 0.044

    class Settings(Dmd.Settings):
        sequence_limit: int = Field(default=1024, ge=0, le=50_000)

    settings: Settings
    _packed: tuple[NDArray[np.uint8], ...] = ()

    @property
    def shape(self) -> tuple[int, int]:
        return self.bench.settings.dmd_shape

    @property
    def sequence_limit(self) -> int:
        return self.settings.sequence_limit

    def _show(self, mirrors: Mirrors) -> None:
        self._require_plugged()
        self._packed = ()
        self.bench.set_mirrors(mirrors)

    def _load(self, patterns: Iterator[Mirrors], count: int) -> None:
        self._require_plugged()
        self._packed = ()  # A load that is cancelled must not leave the sequence before it.
        self._packed = tuple(np.packbits(mirrors, axis=1) for mirrors in patterns)

    def _play(self, picture_time_ms: float) -> float:
        self._require_plugged()
        if not self._packed:
            raise UnsupportedError("The DMD has no sequence to play. Load one first.")
        picture_time_ms = max(picture_time_ms, self._LEAST_PICTURE_TIME_MS)
        patterns = (np.unpackbits(packed, axis=1, count=self.shape[1]).view(bool) for packed in self._packed)
        self.bench.play(patterns, picture_time_ms)
        return picture_time_ms

    def _confirm(self) -> None:
        self._require_plugged()

    def _park(self) -> None:
        self._require_plugged()
        self._packed = ()
        self.bench.set_mirrors(None)


class SourceTwin(Twin, LightSource):
    """A monochromator, or with `filters_nm` a wheel of band-pass filters."""

    _MOVE_S = 0.5

    class Settings(LightSource.Settings):
        bandwidth_nm: float = Field(default=5.0, ge=0.5, le=50)
        filters_nm: tuple[float, ...] | None = Field(default=None, min_length=1)

    settings: Settings

    @property
    def range_nm(self) -> tuple[float, float]:
        filters_nm = self.settings.filters_nm
        return RANGE_NM if filters_nm is None else (min(filters_nm), max(filters_nm))

    @property
    def fixed_lines(self) -> tuple[Line, ...] | None:
        filters_nm = self.settings.filters_nm
        return None if filters_nm is None else tuple(Line(nm, self.settings.bandwidth_nm) for nm in filters_nm)

    def _open(self) -> None:
        self._set_shutter(is_open=False)

    def _tune(self, wavelength_nm: float) -> Line:
        bandwidth_nm = self.settings.bandwidth_nm
        self._move_to(Light("filter" if self.settings.filters_nm else "monochromator", wavelength_nm, bandwidth_nm))
        return Line(wavelength_nm, bandwidth_nm)

    def _use_lamp(self) -> None:
        self._move_to(Light())

    def _set_shutter(self, *, is_open: bool) -> None:
        self._require_plugged()
        self.bench.set_shutter(is_open=is_open)
        self.host.clock.sleep(0.02)

    def _move_to(self, light: Light) -> None:
        self._require_plugged()
        if light != self.bench.light:
            self.bench.set_light(light)
            self.host.wait(self._MOVE_S)


class SensorTwin(Twin, Sensor):
    """Exposure, timing, triggers and faults, which are alike for the three sensors."""

    _READOUT_MS: float
    _EXPOSURE_RANGE_MS: tuple[float, float]
    _exposure_ms = 10.0
    _last_reading: Reading | float | None = None

    class Settings(Sensor.Settings):
        block_limit: int = Field(default=0, ge=0, le=50_000)

    settings: Settings

    @property
    def exposure_ms(self) -> float:
        return self._exposure_ms

    @property
    def exposure_range_ms(self) -> tuple[float, float]:
        return self._EXPOSURE_RANGE_MS

    @property
    def block_limit(self) -> int:
        return self.settings.block_limit

    @property
    def trigger_period_ms(self) -> float:
        return self._exposure_ms + self._READOUT_MS

    @abstractmethod
    def _expose(self) -> Reading | float: ...

    def _set_exposure(self, exposure_ms: float) -> float:
        self._require_plugged()
        self._exposure_ms = round(exposure_ms, 3)
        return self._exposure_ms

    def _read(self) -> Reading | float:
        self._require_plugged()
        done_s = self.host.clock.now_s() + self.trigger_period_ms / 1000
        previous, self._last_reading = self._last_reading, self._expose()
        self.host.wait(done_s - self.host.clock.now_s())
        if self.bench.faults.strikes("lost-reading"):
            raise ReadingLostError(f"The simulated {self.kind} lost a reading.")
        is_stale = previous is not None and self.bench.faults.strikes("stale-reading")
        return self._handed_over(np.array(previous if is_stale else self._last_reading))

    def _handed_over(self, readings: Reading) -> Reading:
        if readings.size and self.bench.faults.strikes("nan-reading"):
            readings = readings.astype(np.float64)
            readings.flat[readings.size // 2] = np.nan
        return readings[..., None] if self.bench.faults.strikes("misshapen-reading") else readings

    def _arm(self, count: int) -> None:
        self._require_plugged()
        self.bench.catch_up()
        self._block: list[Reading | float] = []
        self._ready_s = -np.inf
        if self._on_trigger not in self.bench.trigger_inputs:
            self.bench.trigger_inputs.append(self._on_trigger)

    def _on_trigger(self, at_s: float) -> None:
        # Like real sensors, it takes no notice of a pulse that comes while it is busy.
        if at_s >= self._ready_s - 1e-7 and len(self._block) < self._armed_count:
            self._ready_s = at_s + self.trigger_period_ms / 1000
            if not self.bench.faults.strikes("lost-reading"):
                self._block.append(self._expose())
            if self.bench.faults.strikes("spurious-trigger") and len(self._block) < self._armed_count:
                self._block.append(self._expose())

    def _read_block(self, count: int, timeout_s: float) -> Reading:
        deadline_s = self.host.clock.now_s() + timeout_s
        self.bench.catch_up()
        while len(self._block) < count and self.host.clock.now_s() < deadline_s:
            self.host.wait(self.trigger_period_ms / 1000)
            self.bench.catch_up()
        self.host.wait(self._ready_s - self.host.clock.now_s())
        self._require_plugged()
        return self._handed_over(np.array(self._block))

    def _disarm(self) -> None:
        self.bench.trigger_inputs.remove(self._on_trigger)


class CameraTwin(SensorTwin, Camera):
    _READOUT_MS = 20.0
    _EXPOSURE_RANGE_MS = (0.033, 67_000.0)

    class Settings(SensorTwin.Settings):
        """What a camera's firmware does to the digitised frame."""

        gain_db: float = Field(default=0.0, ge=-12, le=24)
        black_level: float = Field(default=0.0, ge=0, le=4096)
        gamma: float = Field(default=1.0, gt=0, le=4)
        reverse_x: bool = False

    settings: Settings

    def snapshot(self) -> dict[str, JsonValue]:
        return super().snapshot() | self.settings.model_dump(include={"gain_db", "black_level", "gamma", "reverse_x"})

    @property
    def shape(self) -> tuple[int, int]:
        return self.bench.camera_shape

    @property
    def full_scale(self) -> float:
        return self.bench.camera_chip.full_scale

    def _expose(self) -> Reading:
        frame, settings = self.bench.expose_camera(self._exposure_ms), self.settings
        if (settings.gain_db, settings.black_level, settings.gamma) != (0, 0, 1):
            level = np.minimum((frame * 10 ** (settings.gain_db / 20) + settings.black_level) / self.full_scale, 1)
            frame = np.rint(level**settings.gamma * self.full_scale).astype(frame.dtype)
        return frame[:, ::-1].copy() if settings.reverse_x else frame


class SpectrometerTwin(SensorTwin, Spectrometer):
    """It runs freely, so the first spectrum that it hands over is an old one. `discard = 0` lets that through."""

    _READOUT_MS = 1.0
    _EXPOSURE_RANGE_MS = (1.0, 65_000.0)
    _buffered: Reading | None = None

    class Settings(SensorTwin.Settings):
        discard: int = Field(default=1, ge=0, le=10)

    settings: Settings

    @property
    def wavelengths_nm(self) -> NDArray[np.float64]:
        return self.bench.line_sensor.wavelengths_nm

    @property
    def full_scale(self) -> float:
        return self.bench.line_sensor.full_scale

    @property
    def nonlinearity(self) -> tuple[float, ...]:
        return self.bench.line_sensor.nonlinearity

    def _read(self) -> Reading:
        self.host.wait(self.settings.discard * self.trigger_period_ms / 1000)
        stale, self._buffered = self._buffered, np.asarray(super()._read())
        return self._buffered if self.settings.discard or stale is None else stale

    def _expose(self) -> NDArray[Any]:
        return self.bench.expose_spectrometer(self._exposure_ms)


class PhotodiodeTwin(SensorTwin, BucketDetector):
    _EXPOSURE_RANGE_MS = (0.02, 2000.0)
    _READOUT_MS = 0.5
    _exposure_ms = 2.0

    class Settings(SensorTwin.Settings):
        block_limit: int = Field(default=512, ge=0, le=50_000)

    @property
    def full_scale(self) -> float:
        return Photodiode.full_scale_v

    def _expose(self) -> float:
        # The meter waits for the amplifier before it integrates; that wait is most of its time between readings.
        return self.bench.read_photodiode(self._exposure_ms, delay_ms=0.8 * self._READOUT_MS)
