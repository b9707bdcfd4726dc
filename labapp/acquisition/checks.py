"""What `labapp doctor` tries on each instrument alone."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from calibration import photometry
from drivers import Prompt, Sensor
from labapp.acquisition.exposure import expose_for
from labapp.acquisition.meter import Meter, read
from labapp.bench.bench import Bench

WAVELENGTH_TOLERANCE_NM = 0.5

_LEAST_LINES = 3


@dataclass(frozen=True)
class Finding:
    ok: bool
    detail: str
    values: dict[str, Any] = field(default_factory=dict)


def exercise_dmd(bench: Bench) -> Finding:
    dmd = bench.dmd
    bench.show_uniform(on=True)
    bench.show_uniform(on=False)
    dmd.park()
    sequences = f"sequences of up to {dmd.sequence_limit} patterns" if dmd.sequence_limit else "no sequences"
    return Finding(True, f"{dmd.identity}: {dmd.shape[0]}x{dmd.shape[1]} mirrors, {sequences}.", dmd.snapshot())


def exercise_source(bench: Bench) -> Finding:
    source = bench.source
    shortest_nm, longest_nm = source.range_nm
    # Fixed lines may be changed by hand, and the operator should not be sent to the filter box for a test.
    if source.fixed_lines is None:
        asked_nm = min(max(550.0, shortest_nm), longest_nm)
        line = source.tune(asked_nm)
        if abs(line.wavelength_nm - asked_nm) > max(1.0, line.bandwidth_nm):
            return Finding(False, f"Sent to {asked_nm:g} nm, it reports {line.wavelength_nm:g} nm. Check its units.")
    bench.light_scene()
    return Finding(True, f"{source.identity}: {shortest_nm:g} to {longest_nm:g} nm.", source.snapshot())


def exercise_sensor(bench: Bench, sensor: Sensor) -> Finding:
    if sensor.exposure_range_ms is None:
        exposure = "no exposure control"
    else:
        shortest_ms, longest_ms = sensor.exposure_range_ms
        sensor.set_nearest_exposure(sensor.exposure_ms or shortest_ms)
        exposure = f"exposures of {shortest_ms:g} to {longest_ms:g} ms"
    readings = [read(sensor, bench.config.acquisition.retries) for _ in range(3)]
    shape = f"{'x'.join(map(str, sensor.shape))} pixels" if sensor.shape else "one value"
    retried = sum(retried for _, retried in readings)
    repeats = f"; {retried} of 3 readings had to be repeated" if retried else ""
    return Finding(True, f"{sensor.identity}: {shape}, {exposure}{repeats}.", sensor.snapshot())


def check_lamp_lines(bench: Bench) -> Finding:
    spectrometer = bench.spectrometer
    meter = Meter(spectrometer, bench.config.acquisition.retries)
    if bench.has("dmd"):
        bench.show_uniform(on=True)
    bench.open_shutter()
    bench.host.ask(Prompt("Put the mercury-argon lamp at the spectrometer's input and switch it on.", "line-lamp"))
    expose_for(spectrometer, lambda: photometry.level_without_dark(meter.read()[0]))
    counts = np.mean([meter.read()[0] for _ in range(4)], axis=0)
    bench.host.ask(Prompt("Switch the mercury-argon lamp off, and put the spectrometer's input back.", "select-light"))
    errors_nm = photometry.line_errors_nm(spectrometer.wavelengths_nm, counts - np.quantile(counts, 0.05))
    values = {"errors_nm": errors_nm}
    if len(errors_nm) < _LEAST_LINES:
        detail = f"Only {len(errors_nm)} of the lamp's lines are near their places. Check the lamp, or recalibrate."
        return Finding(False, detail, values)
    line_nm, error_nm = max(errors_nm.items(), key=lambda item: abs(item[1]))
    ok = abs(error_nm) <= WAVELENGTH_TOLERANCE_NM
    detail = f"Of {len(errors_nm)} lines, the worst is {error_nm:+.2f} nm off, at {line_nm:g} nm."
    return Finding(ok, detail if ok else f"{detail} Recalibrate the spectrometer's wavelengths.", values)
