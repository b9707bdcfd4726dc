"""The morning check of a single-pixel camera."""

import threading

import numpy as np

from calibration.bucket.readings import Trace
from calibration.fitting.spc_check import SpcCheck, check_patterns, create_refit_patterns, judge
from calibration.model.spc import Pace, SpcModel
from drivers import Spectrometer
from labapp.acquisition import Meter, auto_expose, white_target
from labapp.bench import Bench
from labapp.workflows.spc.traces import require_same_region


def check_spc(bench: Bench, model: SpcModel, *, refit: bool = False, cancel: threading.Event | None = None) -> SpcCheck:
    """Say from ten readings of the white target whether `model`, which is of this bench and sensor, still holds.

    With `refit` it takes 72 readings at an exposure that suits today's lamp, and fits the lamp's level and spectrum.
    """
    meter, size = Meter.on(bench, bench.config.acquisition), bench.config.aperture.size
    sensor = meter.sensor
    require_same_region(model, meter.region, "The bench file")
    with white_target(bench, cancel):
        if model.exposure_ms is not None and sensor.exposure_range_ms is not None:
            sensor.set_exposure(model.exposure_ms)
        bench.light_scene()
        if refit and model.exposure_ms is not None:
            auto_expose(bench, meter, [np.ones(size, np.bool_)])
        times_s, taken = [], []
        for pattern in create_refit_patterns(size) if refit else check_patterns(size):
            bench.show(pattern)
            times_s.append(bench.host.clock.now_s())
            taken.append(meter.read()[0])
        exposure_ms = sensor.exposure_ms or 0.0
    raw, count = np.array(taken), len(taken)
    meter.learn_hot_pixels(raw[0])
    readings = meter.stored(raw).reshape(count, -1) - model.offset
    if isinstance(sensor, Spectrometer):
        readings = sensor.linearise(readings)
    is_clipped = np.broadcast_to(meter.saturated(raw)[:, None], readings.shape)
    waits_ms = np.full(count, bench.dmd.settings.settle_ms)
    pace = Pace(np.array(times_s), np.full(count, exposure_ms), waits_ms, np.ones(count, np.bool_))
    return judge(model, Trace(readings, is_clipped, np.arange(count), pace))
