"""Filing readings in a run, each with what was true while it was taken."""

import math
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calibration.patterns import Codes, as_codes
from drivers import Line, Reading, Spectrometer
from labapp.acquisition.filing import Filing
from labapp.acquisition.meter import Meter
from labapp.bench import Bench
from labapp.bench.config import AcquisitionSettings, BandSettings, SensorKind
from labapp.errors import LabappError
from labapp.formats.output import PathLike
from labapp.formats.run import Run
from labapp.formats.run_layout import LOG, NO_PATTERN, Flag, RunHeader
from labapp.formats.run_writer import RunPlan, RunWriter, Series, check_limits, create_run


class Recorder:
    """Takes frames and darks at the sensor's present exposure. Leaving its `with` block ends the run."""

    def __init__(self, bench: Bench, meter: Meter, writer: RunWriter) -> None:
        self.bench = bench
        self.meter = meter
        self.writer = writer
        self._epoch_s = bench.host.clock.now_s() - _seconds_so_far(writer)
        self._exposure_ms = meter.sensor.exposure_ms

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        with self.writer:
            if error is None:
                self.writer.finish()

    def set_exposure(self, exposure_ms: float) -> None:
        """The nearest that the sensor has. Go through here, so that the log need not ask the sensor for every frame."""
        self._exposure_ms = self.meter.sensor.set_nearest_exposure(exposure_ms)

    def take_frame(self, pattern: int, line: Line | None = None) -> Reading:
        """Show a pattern of the run, and file one frame of it. `line` is the light in use; None is the lamp."""
        self.bench.show(self.writer.patterns(slice(pattern, pattern + 1))[0])
        return self._take(self.writer.frames, pattern, line)

    def read_shown(self, pattern: int) -> Filing:
        """Take a frame of the pattern that is on the mirrors. What it returns files that frame, from any thread."""
        return self._read(self.writer.frames, pattern, None)[1]

    def take_darks(self, count: int) -> Reading:
        """One or more, of which it returns the first. It leaves the mirrors off and the shutter closed."""
        self.bench.darken()
        first = self._take(self.writer.darks, NO_PATTERN, None)
        self.meter.learn_hot_pixels(first)
        for _ in range(count - 1):
            self._take(self.writer.darks, NO_PATTERN, None)
        return first

    def copy_darks(self, earlier: Run) -> None:
        """Those of a run with the same sensor and settings. Their times lie before this run's start."""
        log = earlier.dark_log.copy()
        log["time_s"] -= (self.writer.header.created - earlier.header.created).total_seconds()
        self.writer.darks.append(earlier.raw_darks(), log)

    def file_light(self, line: Line | None, counts: NDArray[np.floating]) -> None:
        """What the spectrometer saw of a line, or of the lamp."""
        assert self.writer.lights is not None
        light = (line.wavelength_nm, line.bandwidth_nm) if line else (math.nan, math.nan)
        self.writer.lights.append(counts[None], np.array([(NO_PATTERN, 0, math.nan, math.nan, *light)], LOG))

    def file_block(self, readings: Reading, patterns: ArrayLike, clock_s: NDArray[np.float64], retried: bool) -> None:
        """File readings that the DMD's pulses triggered."""
        flags = Flag.TRIGGERED | Flag.RETRIED * retried
        file = self._filing(self.writer.frames, readings, patterns, clock_s, flags, None)
        file()

    def _take(self, series: Series, pattern: int, line: Line | None) -> Reading:
        reading, file = self._read(series, pattern, line)
        file()
        return reading

    def _read(self, series: Series, pattern: int, line: Line | None) -> tuple[Reading, Filing]:
        started_s = self.bench.host.clock.now_s()
        reading, retried = self.meter.read()
        return reading, self._filing(series, reading[None], pattern, started_s, Flag.RETRIED * retried, line)

    def _filing(
        self,
        series: Series,
        readings: Reading,
        patterns: ArrayLike,
        clock_s: NDArray[np.float64] | float,
        flags: int,
        line: Line | None,
    ) -> Filing:
        if self.bench.has("dmd"):
            self.bench.dmd.confirm()
        log = np.empty(len(readings), LOG)
        log["pattern"] = patterns
        log["flags"] = flags
        log["time_s"] = clock_s - self._epoch_s
        log["exposure_ms"] = self._exposure_ms or math.nan
        log["wavelength_nm"] = line.wavelength_nm if line else math.nan
        log["bandwidth_nm"] = line.bandwidth_nm if line else math.nan

        def file() -> None:
            if series is self.writer.frames:
                log["flags"][self.meter.saturated(readings)] |= Flag.SATURATED.value
            series.append(self.meter.stored(readings), log)

        return file


def check_size(bench: Bench, codes: Codes) -> None:
    (rows, columns), size = codes.size, bench.config.aperture.size
    if codes.size != size:
        remedy = "Transpose them" if codes.size == size[::-1] else "Resize them"
        raise LabappError(
            f"The apertures have {rows}x{columns} cells, and the bench's has {size[0]}x{size[1]}. "
            f"{remedy}, or set [aperture] size = [{rows}, {columns}] in the bench file."
        )


def start_run(
    bench: Bench,
    meter: Meter,
    plan: RunPlan,
    output: PathLike,
    settings: AcquisitionSettings,
    *,
    purpose: str = "capture",
    source_files: Iterable[str] = (),
    filters: tuple[tuple[float, ...], ...] = (),
    bands: BandSettings | None = None,
    overwrite: bool = False,
) -> Recorder:
    """Create the run file, with the instruments' settings as they are now."""
    sensor = meter.sensor
    spectrometer = sensor if isinstance(sensor, Spectrometer) else None
    header = RunHeader(
        purpose=purpose,
        simulated=bench.simulated,
        fingerprint=bench.fingerprint,
        sensor=cast(SensorKind, sensor.kind),
        full_scale=meter.full_scale,
        nonlinearity=spectrometer.nonlinearity if spectrometer else (1.0,),
        summed_region=meter.region,
        dark_method="shutter-closed" if bench.has("source") else "mirrors-off",
        acquisition=settings,
        bands=bands or bench.config.bands,
        exposure_ms=sensor.exposure_ms,
        settings={kind: instrument.snapshot() for kind, instrument in bench.instruments.items()},
        source_files=tuple(source_files),
        filters=filters,
    )
    wavelengths_nm = spectrometer.wavelengths_nm if spectrometer else None
    return Recorder(bench, meter, create_run(output, plan, header, bench.config.text, wavelengths_nm, overwrite))


def start_sweep(
    bench: Bench,
    patterns: NDArray[np.bool_],
    output: PathLike,
    *,
    frames: int,
    darks: int,
    lights: int = 0,
    bands: BandSettings | None = None,
    purpose: str = "sweep",
    overwrite: bool = False,
) -> Recorder:
    """A run whose patterns, light and exposures are decided as it goes.

    It has room for up to `frames` and `darks`, and for the spectra of `lights` if a spectrometer can see them.
    """
    settings = bench.config.acquisition.model_copy(update={"averages": 1})
    meter, codes = Meter.on(bench, settings), as_codes(patterns)
    check_size(bench, codes)
    check_limits(codes, frames)
    plan = RunPlan(codes, np.full(frames, NO_PATTERN, np.int32), darks, meter.stored_shape, meter.stored_dtype)
    if lights and bench.has("spectrometer") and bench.sees_the_dmd(bench.spectrometer):
        plan = replace(plan, lights=lights, light_wavelengths_nm=bench.spectrometer.wavelengths_nm)
    return start_run(bench, meter, plan, output, settings, purpose=purpose, bands=bands, overwrite=overwrite)


def _seconds_so_far(writer: RunWriter) -> float:
    """A resumed run's times go on from its start, so that the break shows. They never go back."""
    if not writer.darks.done and not writer.frames.done:
        return 0.0
    since_s = (datetime.now(UTC) - writer.header.created).total_seconds()
    return max(writer.darks.latest_s(), writer.frames.latest_s(), since_s)
