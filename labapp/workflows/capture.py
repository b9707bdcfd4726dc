"""Capturing a set of apertures into a run file."""

import os
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calibration.patterns import Codes, as_codes, blue_noise_codes, hadamard_codes, random_codes
from drivers import DeviceLostError
from labapp.acquisition import Meter, Recorder, auto_expose, start_run
from labapp.acquisition.exposure import brightest_probes
from labapp.acquisition.recorder import check_size
from labapp.acquisition.resuming import resume_run
from labapp.acquisition.sequence import SPARSEST_REFERENCES, plan_run, reference_spacing, take_scheduled
from labapp.acquisition.stage import NO_FILTER, filter_prompt
from labapp.bench import Bench
from labapp.bench.config import AcquisitionSettings, SensorKind
from labapp.bench.fingerprint import changed_setting
from labapp.bench.validation import validated
from labapp.errors import LabappError
from labapp.formats.design_folder import Filters, design_filters
from labapp.formats.hdf5 import HDF5_SUFFIXES
from labapp.formats.output import PathLike, check_suffix
from labapp.formats.run import Run, read_run
from labapp.formats.run_layout import RunHeader
from labapp.formats.run_writer import RunWriter, check_room
from labapp.formats.stacks import read_apertures
from labapp.formats.variables import convert_to_array
from labapp.progress import OnProgress, reporter

Apertures = PathLike | ArrayLike | Codes


def capture(
    bench: Bench,
    apertures: Apertures | None,
    output: PathLike,
    *,
    exposure_ms: float | None = None,
    averages: int | None = None,
    darks: int | Run | None = None,
    sensor: SensorKind | None = None,
    seed: int = 0,
    resume: bool = False,
    overwrite: bool = False,
    progress: OnProgress | None = None,
    cancel: threading.Event | None = None,
) -> Run:
    """Show each aperture under the scene's lamp, and store what the sensor reads.

    `apertures` is an array `(shot, row, column)` of values from -1 to 1, a file or folder of them, a design's folder,
    or "hadamard", "hadamard:N", "random:N" or "blue-noise:N" (drawn from `seed`). Settings left at None come from the
    bench file; an exposure that is set nowhere is chosen from trial frames. `darks` is their number, or an earlier run
    whose darks are copied if the sensor's settings are the same. `resume` finishes the run at `output` as it was
    started, and needs no apertures. However it ends, finished frames are kept, the shutter is closed and the DMD is
    parked.
    """
    if resume and overwrite:
        raise LabappError("A run cannot be both resumed and overwritten. Choose --resume or --overwrite.")
    check_suffix(output, HDF5_SUFFIXES, "a run")
    if "source" in bench.failures:  # On a bench that opened in part, it must not pass for a lamp that is always on.
        raise bench.failures["source"]
    bench.instrument("dmd")
    earlier = darks if isinstance(darks, Run) else None
    given = {"exposure_ms": exposure_ms, "averages": averages, "sensor": sensor}
    given["darks"] = len(darks.dark_log) if isinstance(darks, Run) else darks
    asked = {name: value for name, value in given.items() if value is not None}
    codes, source_files = (None, []) if apertures is None else chosen_codes(apertures, bench, seed)
    recorder = None
    try:
        with bench.working(cancel):
            if resume and Path(output).exists():
                recorder = resume_run(bench, codes, output, asked)
            elif codes is None:
                missing = f"There is no run {output} to resume" if resume else "A new run needs apertures"
                raise LabappError(f"{missing}. Give --apertures: a file, hadamard, hadamard:N or random:N.")
            else:
                reporter("Setting the exposure", progress, cancel)(0, 1)
                recorder = _start(bench, codes, output, asked, source_files, design_filters(apertures), overwrite)
            with recorder:
                _finish(recorder, earlier, progress, cancel)
    except BaseException as error:
        if recorder is not None:
            error.add_note(_what_is_kept(recorder.writer, error))
        raise
    return read_run(output)


def chosen_codes(apertures: Apertures, bench: Bench, seed: int) -> tuple[Codes, list[str]]:
    """The codes, and the files that they came from."""
    if isinstance(apertures, Codes):
        return apertures, []
    if not isinstance(apertures, str | os.PathLike):
        return as_codes(read_apertures(convert_to_array(apertures))), []
    named = re.fullmatch(r"\s*(hadamard|random|blue-noise)\s*(?::\s*(.*?))?\s*", os.fspath(apertures), re.IGNORECASE)
    size = bench.config.aperture.size
    if named is None and re.fullmatch(r"[A-Za-z-]+(:\d+)?", os.fspath(apertures)) and not Path(apertures).exists():
        raise LabappError(
            f"'{apertures}' is no file or folder. Give one, or hadamard, hadamard:N, random:N or blue-noise:N."
        )
    if named is None or Path(apertures).exists():
        return as_codes(read_apertures(apertures, size)), [str(Path(apertures).absolute())]
    family, count = named[1].lower(), named[2]
    if family == "hadamard" and count is None:
        return hadamard_codes(size), []
    if not re.fullmatch(r"[1-9]\d{0,11}", count or ""):
        raise LabappError(f"'{apertures}' needs a number of apertures, as in {family}:256.")
    if seed < 0:
        raise LabappError(f"The seed cannot be {seed}. Choose 0 or more.")
    if family == "blue-noise":
        return blue_noise_codes(size, int(count), seed), []
    return hadamard_codes(size, int(count)) if family == "hadamard" else random_codes(size, int(count), seed), []


def _start(
    bench: Bench,
    codes: Codes,
    output: PathLike,
    asked: dict[str, Any],
    source_files: list[str],
    filters: Filters,
    overwrite: bool,
) -> Recorder:
    defaults = bench.config.acquisition.model_dump()
    if asked.get("sensor", bench.sensor_kind) != bench.sensor_kind:
        defaults["exposure_ms"] = None  # The file's is meant for the file's sensor.
    settings = validated(AcquisitionSettings, defaults | asked)
    check_size(bench, codes)
    meter = Meter.on(bench, settings)
    if bench.config.system == "cassi" and meter.sensor.kind == "detector":
        raise LabappError('A CASSI bench does not capture with a bucket detector. Set system = "spc" for that.')
    spacing = settings.reference_every if bench.config.system == "spc" else 0
    plan = plan_run(codes, meter, settings, SPARSEST_REFERENCES if spacing is None else spacing)
    if Path(output).is_file() and not overwrite:
        raise LabappError(
            f"{output} already exists. Choose another name, finish it with --resume, or replace it with --overwrite."
        )
    check_room(output, plan, overwrite)
    if filters and (bench.config.system != "cassi" or codes.count % (len(filters) - 1)):
        raise LabappError("A colour-coded design needs a CASSI, and as many apertures for each filter. Check both.")
    if settings.exposure_ms is None:
        bench.light_scene()
        auto_expose(bench, meter, [np.ones(codes.size, np.bool_)] if plan.helpers else brightest_probes(codes))
    else:
        meter.sensor.set_exposure(settings.exposure_ms)
    if spacing is None:
        plan = plan_run(codes, meter, settings, reference_spacing(bench, meter, codes, settings.averages))
    return start_run(
        bench, meter, plan, output, settings, source_files=source_files, filters=filters, overwrite=overwrite
    )


def _take_frames(recorder: Recorder, report: Callable[[int, int], None]) -> None:
    frames, filters, bench = recorder.writer.frames, recorder.writer.header.filters, recorder.bench
    if not filters:
        bench.light_scene()
        take_scheduled(recorder, report)
        return
    frames_each = frames.total // (len(filters) - 1)
    while frames.done < frames.total:
        bench.host.ask(filter_prompt(filters, frames.done // frames_each))
        bench.light_scene()
        take_scheduled(recorder, report, frames_each - frames.done % frames_each)
    bench.host.ask(NO_FILTER)


def _finish(
    recorder: Recorder, earlier: Run | None, progress: OnProgress | None, cancel: threading.Event | None
) -> None:
    frames, darks = recorder.writer.frames, recorder.writer.darks
    if earlier is not None and not darks.done and _has_same_darks(earlier.header, recorder.writer.header):
        recorder.copy_darks(earlier)
    if darks.done < darks.total:
        reporter("Taking darks", progress, cancel)(darks.done, darks.total)
        recorder.take_darks(darks.total - darks.done)
    else:
        recorder.bench.show_uniform(on=False)
        recorder.meter.learn_hot_pixels(recorder.meter.read()[0])
    if frames.done < frames.total:
        _take_frames(recorder, reporter("Capturing", progress, cancel))


def _has_same_darks(first: RunHeader, second: RunHeader) -> bool:
    ways = [(each.purpose, each.sensor, each.summed_region, each.dark_method) for each in (first, second)]
    return ways[0] == ways[1] and not changed_setting(first.settings[first.sensor], second.settings[second.sensor])


def _what_is_kept(writer: RunWriter, error: BaseException) -> str:
    frames, when = writer.frames, "Once it is back, finish" if isinstance(error, DeviceLostError) else "Finish"
    if frames.done == frames.total:
        return f"{writer.path} is whole, with all of its {frames.total} frames."
    return f"{writer.path} keeps {frames.done} of its {frames.total} frames. {when} it with --resume."


def in_place_of_its_note(error: BaseException, note: str) -> None:
    """For work that is made of captures, and is not finished by resuming one of them."""
    others = (each for each in getattr(error, "__notes__", []) if not re.search(r" of its \d+ frames\.", each))
    error.__notes__ = [*others, note]
