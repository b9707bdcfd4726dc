"""Taking up an interrupted run, if the bench and the request are still those that it began with."""

from typing import Any

from calibration.patterns import Codes
from labapp.acquisition.meter import Meter
from labapp.acquisition.recorder import Recorder
from labapp.bench import Bench
from labapp.bench.fingerprint import changed_setting
from labapp.errors import LabappError
from labapp.formats.output import PathLike
from labapp.formats.run import read_run
from labapp.formats.run_writer import RunWriter


def resume_run(
    bench: Bench, codes: Codes | None, output: PathLike, asked: dict[str, Any], purpose: str = "capture"
) -> Recorder:
    writer = RunWriter(output)
    try:
        header, afresh = writer.header, "or start a new run under another name"
        if header.purpose != purpose:
            raise LabappError(f"{output} is a {header.purpose}, not a {purpose}, and cannot be resumed as one.")
        header.fingerprint.require_same(
            bench.fingerprint, output, f"Resume on the bench it began on, {afresh}.", ("dmd", header.sensor, "source")
        )
        (run := read_run(output)).verify_checksums()
        if codes is not None and not run.shows(codes):
            raise LabappError(f"{output} was started with other apertures. Leave them out to resume it, {afresh}.")
        started = header.acquisition.model_dump() | {"sensor": header.sensor}
        for name, value in asked.items():
            was = header.exposure_ms if name == "exposure_ms" else started[name]
            if value not in (was, started[name]):
                raise LabappError(f"{output} was started with {name} = {was}, not {value}. Leave it out, {afresh}.")
        meter = Meter(bench.sensor(header.sensor), bench.config.acquisition.retries, header.summed_region)
        meter.full_scale = header.full_scale or meter.full_scale
        _restore_sensor(meter, writer)
        return Recorder(bench, meter, writer)
    except BaseException:
        writer.close()
        raise


def _restore_sensor(meter: Meter, writer: RunWriter) -> None:
    """Frames with another exposure, gain or range would not match the run's darks, or its other frames."""
    sensor, header = meter.sensor, writer.header
    if header.exposure_ms is not None:
        sensor.set_nearest_exposure(header.exposure_ms)
    if change := changed_setting(header.settings[header.sensor], sensor.snapshot()):
        name, was, now = change
        raise LabappError(
            f"{writer.path} was started with the {sensor.kind}'s {name} at {was}, and it is now {now}. "
            "Set it back, or start a new run under another name."
        )
