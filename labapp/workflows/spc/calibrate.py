"""Recording the sweep of a single-pixel camera, and fitting it."""

import threading
from contextlib import suppress

import numpy as np

from calibration.fitting.spc import SensorFacts, SpcFit, fit_spc
from calibration.fitting.spc_sweep import SpcSweep
from drivers import BucketDetector, InstrumentError
from labapp.acquisition import Meter, Recorder, auto_expose, start_run, white_target
from labapp.acquisition.resuming import resume_run
from labapp.acquisition.sequence import Report, longest_block, take_scheduled
from labapp.bench import Bench
from labapp.formats.output import PathLike
from labapp.formats.run import Run, read_run
from labapp.formats.run_layout import Role, check_loadable
from labapp.formats.run_writer import RunPlan, check_limits, check_room
from labapp.progress import OnProgress, reporter
from labapp.workflows.spc.traces import read_trace

_EXPOSURE_SHARES = (1 / 16, 1 / 4, 1.0)
"""Carry-over that hides in the usual exposure shows in a short one, and how it grows gives the time constant."""
_LEAST_DARKS = 16


def calibrate_spc(
    bench: Bench,
    sweep_path: PathLike,
    *,
    overwrite: bool = False,
    progress: OnProgress | None = None,
    cancel: threading.Event | None = None,
) -> SpcFit:
    """Record a sweep of the white target as a run at `sweep_path`, and fit the bench's model."""
    record_spc_sweep(bench, sweep_path, overwrite=overwrite, progress=progress, cancel=cancel)
    reporter("Fitting", progress, cancel)(0, 1)
    return fit_spc_sweep(read_run(sweep_path))


def record_spc_sweep(
    bench: Bench,
    sweep_path: PathLike,
    *,
    overwrite: bool = False,
    progress: OnProgress | None = None,
    cancel: threading.Event | None = None,
) -> None:
    """Record a sweep of the white target as a run at `sweep_path`."""
    bench.instrument("dmd")
    settings = bench.config.acquisition
    meter, sweep = Meter.on(bench, settings), SpcSweep(bench.config.aperture.size)
    ladders = [(share, False) for share in (*_EXPOSURE_SHARES, 1.0)]
    if longest_block(bench, meter.sensor):
        ladders = [(_EXPOSURE_SHARES[0], False), (1.0, False), *((share, True) for share, _ in ladders)]
    frames = len(ladders) * len(sweep.ladder()) + len(sweep.field_schedule(1)) * settings.averages
    check_limits(sweep.codes(), frames)
    check_loadable((frames, *meter.stored_shape), "This sweep")
    schedule = np.concatenate([np.tile(sweep.ladder(), len(ladders)), sweep.field_schedule(settings.averages)])
    steps, darks = len(sweep.ladder()), max(settings.darks, _LEAST_DARKS)
    helpers = (Role.ALL_ON, Role.ALL_OFF)
    plan = RunPlan(
        sweep.codes(), schedule, darks * len(_EXPOSURE_SHARES), meter.stored_shape, meter.stored_dtype, helpers
    )
    check_room(sweep_path, plan, overwrite)

    with white_target(bench, cancel):
        reporter("Setting the exposure", progress, cancel)(0, 1)
        if isinstance(meter.sensor, BucketDetector) and settings.exposure_ms is not None:
            meter.sensor.set_exposure(settings.exposure_ms)
        bench.light_scene()
        auto_expose(bench, meter, [sweep.pattern(sweep.all_on)])
        with start_run(bench, meter, plan, sweep_path, settings, purpose="sweep", overwrite=overwrite) as recorder:
            report = reporter("Reading the white target", progress, cancel)
            _take_ladders(recorder, ladders, steps, darks, report)
            take_scheduled(recorder, report)


def resume_spc_sweep(
    bench: Bench, sweep_path: PathLike, *, progress: OnProgress | None = None, cancel: threading.Event | None = None
) -> None:
    """Finish the sweep at `sweep_path`. Its short first part measures settling, so a break there restarts it."""
    run = read_run(sweep_path)
    field_frame_count = len(SpcSweep(run.fingerprint.size).field_schedule(run.header.acquisition.averages))
    if run.frames_done < run.frames_total - field_frame_count:
        record_spc_sweep(bench, sweep_path, overwrite=True, progress=progress, cancel=cancel)
        return
    with white_target(bench, cancel), resume_run(bench, None, sweep_path, {}, purpose="sweep") as recorder:
        bench.light_scene()
        take_scheduled(recorder, reporter("Reading the white target", progress, cancel))


def fit_spc_sweep(run: Run) -> SpcFit:
    """Everything that the fit needs is in the sweep's file."""
    sweep = SpcSweep(run.fingerprint.size)
    ladder_frames = run.frames_done - len(sweep.field_schedule(run.header.acquisition.averages))
    return fit_spc(sweep, read_trace(run), ladder_frames, len(run.dark_log), _sensor_facts(run))


def _take_ladders(
    recorder: Recorder, ladders: list[tuple[float, bool]], steps: int, darks: int, report: Report
) -> None:
    """The darks, then a ladder for each share of the exposure, triggered or not."""
    sensor = recorder.meter.sensor
    usual_ms = sensor.exposure_ms

    def expose(share: float) -> None:
        if usual_ms is not None and sensor.exposure_range_ms is not None:
            recorder.set_exposure(share * usual_ms)

    try:
        for share in _EXPOSURE_SHARES:
            expose(share)
            recorder.take_darks(darks)
        recorder.bench.light_scene()
        for share, is_triggered in ladders:
            expose(share)
            take_scheduled(recorder, report, steps, stepped=not is_triggered)
    except BaseException:
        # A detector keeps its exposure for the next capture. If it is the one that failed, that error says more.
        with suppress(InstrumentError), recorder.bench.host.shielded():
            expose(1.0)
        raise


def _sensor_facts(run: Run) -> SensorFacts:
    header = run.header
    return SensorFacts(
        offset=np.atleast_1d(run.dark()).astype(np.float64),
        exposure_ms=None if header.sensor == "detector" else header.exposure_ms,
        wavelengths_nm=run.wavelengths_nm,
        summed_region=None if header.summed_region is None else np.array(header.summed_region),
    )
