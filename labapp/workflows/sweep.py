"""A CASSI's sweep as a run file, which holds all that the fit needs."""

import threading
from functools import cache
from itertools import pairwise

import numpy as np

from calibration.fitting.lines import measured_line
from calibration.fitting.sweep import Exposure, Light, Line, Step, choose_lines, plan_sweep
from labapp.acquisition import start_sweep, white_target
from labapp.acquisition.resuming import resume_run
from labapp.acquisition.sweep import MOST_TRIES, SweepHistory, take_sweep
from labapp.bench import Bench
from labapp.bench.config import BandSettings
from labapp.errors import LabappError
from labapp.formats.output import PathLike
from labapp.formats.run import Run, read_run
from labapp.progress import OnProgress, reporter

MAX_PIXELS = 1 << 26
"""The fit holds the whole sweep in memory."""


def require_camera_sees_dmd(bench: Bench) -> None:
    for kind in ("dmd", "source"):
        bench.instrument(kind)
    if not bench.sees_the_dmd(bench.camera):
        raise LabappError("No light passes between a simulated and a real instrument. Make DMD and camera both real.")


def record_sweep(
    bench: Bench,
    path: PathLike,
    bands: BandSettings | None = None,
    overwrite: bool = False,
    progress: OnProgress | None = None,
    cancel: threading.Event | None = None,
) -> None:
    bands = bands or bench.config.bands
    steps = _plan_steps(bench, bands)
    patterns = np.array([step.pattern for step in steps])
    lights = 1 + sum(first.light != second.light for first, second in pairwise(steps))
    frames = len(steps) + MOST_TRIES * lights
    with (
        white_target(bench, cancel),
        start_sweep(
            bench, patterns, path, frames=frames, darks=2, lights=lights, bands=bands, overwrite=overwrite
        ) as recorder,
    ):
        take_sweep(recorder, steps, reporter("Taking calibration frames", progress, cancel))


def resume_sweep(
    bench: Bench, path: PathLike, progress: OnProgress | None = None, cancel: threading.Event | None = None
) -> None:
    """Take the frames that the interrupted sweep at `path` lacks, on the bench that it began on."""
    earlier = read_run(path)
    steps = _plan_steps(bench, earlier.header.bands)
    is_same_plan = np.array_equal(earlier.patterns(), [step.pattern for step in steps])
    planned_nm = np.array([step.light if isinstance(step.light, float) else np.nan for step in steps])
    if not is_same_plan or not np.allclose(
        planned_nm[earlier.log["pattern"]], earlier.log["wavelength_nm"], atol=1, equal_nan=True
    ):
        raise LabappError(f"{path} was started with another aperture or other wavelengths. Leave out --resume.")
    history = SweepHistory.from_run(earlier)
    with white_target(bench, cancel), resume_run(bench, None, path, {}, purpose="sweep") as recorder:
        take_sweep(recorder, steps, reporter("Taking calibration frames", progress, cancel), history)


def _plan_steps(bench: Bench, bands: BandSettings) -> list[Step]:
    if bench.sensor_kind != "camera":
        raise LabappError(f"A CASSI is calibrated with its camera, not the {bench.sensor_kind}. Leave out the sensor.")
    require_camera_sees_dmd(bench)
    _require_fittable(bench.camera.shape)
    fixed = bench.source.fixed_lines
    offered_nm = None if fixed is None else [line.wavelength_nm for line in fixed]
    lines_nm = choose_lines(np.sort(bands.wavelengths_nm), offered_nm, is_measured=bench.has("spectrometer"))
    return plan_sweep(bench.config.aperture.size, lines_nm, is_tunable=fixed is None)


def sweep_exposures(run: Run) -> list[Exposure]:
    """The last frame of each pattern, since any before it were trials of the exposure, and the darks."""
    _require_fittable(run.reading_shape)
    patterns, lights = run.patterns(), run.lights()

    @cache
    def light(wavelength_nm: float, bandwidth_nm: float) -> Light:
        dial = Line(wavelength_nm, bandwidth_nm)
        if lights is None:
            return dial
        channels_nm, log, counts = lights
        is_line, is_lamp = log["wavelength_nm"] == wavelength_nm, np.isnan(log["wavelength_nm"])
        if not (is_line.any() and is_lamp.any()):
            return dial
        return measured_line(dial, channels_nm, counts[is_line.argmax()], counts[is_lamp.argmax()])

    def exposure_ms(entry: np.void) -> float:
        return float(np.nan_to_num(entry["exposure_ms"], nan=1.0))

    exposures = []
    for pattern, frame in {int(pattern): frame for frame, pattern in enumerate(run.log["pattern"])}.items():
        entry = run.log[frame]
        line = float(entry["wavelength_nm"]), float(entry["bandwidth_nm"])
        seen = run.raw_frames(slice(frame, frame + 1))[0]
        exposures.append(
            Exposure("white" if np.isnan(line[0]) else light(*line), patterns[pattern], seen, exposure_ms(entry))
        )
    closed, darks = np.zeros_like(patterns[0]), zip(run.raw_darks(), run.dark_log, strict=True)
    return exposures + [Exposure("dark", closed, dark, exposure_ms(entry)) for dark, entry in darks]


def _require_fittable(shape: tuple[int, ...]) -> None:
    if np.prod(shape) > MAX_PIXELS:
        raise LabappError(
            f"Frames of {shape[0]}x{shape[1]} pixels are past a calibration's limit of {MAX_PIXELS:,}. "
            "Set the camera's region to the part that sees the aperture."
        )
