"""Taking the frames that check a CASSI's calibration."""

import threading
from dataclasses import dataclass, replace

import numpy as np

from calibration.fitting.cassi import CassiFit
from calibration.fitting.motion import Probe
from calibration.fitting.sweep import DOT_FRACTION, Exposure
from calibration.model import Mask
from drivers import Reading
from labapp.acquisition.meter import read
from labapp.acquisition.stage import white_target
from labapp.acquisition.sweep import assess_exposure
from labapp.bench import Bench

_MAX_EXPOSURE_TRIALS = 3
_MAX_EXPOSURE_FACTOR = 10
"""Of the calibration's exposure. It bounds the time that a check with the lamp off takes."""
_MIN_DOT_COUNT = 6


@dataclass(frozen=True)
class CheckFrames:
    probes: list[Probe]
    """Two of the sweep's lines, far apart, so that a rotated prism shows."""
    dots: list[Exposure]
    closed: Exposure
    """Like `dots`, it is under the lamp."""


def take_check_frames(bench: Bench, fit: CassiFit, dot_frame_count: int, cancel: threading.Event | None) -> CheckFrames:
    """Take two narrow-band frames, `dot_frame_count` dotted frames and a closed one under the lamp, and a dark."""
    model, rng = fit.model, np.random.default_rng(1)
    camera, retries = bench.camera, bench.config.acquisition.retries
    # Frames from other software that never clipped leave the calibration's full scale too high.
    sensor = replace(model.sensor, full_scale=min(model.sensor.full_scale, camera.full_scale))
    bias = float(np.median(sensor.bias_counts))

    def take_frame(pattern: Mask) -> Reading:
        bench.show(pattern)
        return read(camera, retries)[0]

    def take_exposed_frame(pattern: Mask, calibrated_ms: float) -> tuple[Reading, float]:
        """The source may have become brighter or dimmer, so the calibration's exposure is only the first trial."""
        if not camera.exposure_range_ms:
            return take_frame(pattern), calibrated_ms
        next_ms = calibrated_ms
        for _ in range(_MAX_EXPOSURE_TRIALS):
            exposure_ms = camera.set_nearest_exposure(next_ms) or next_ms
            frame = take_frame(pattern)
            is_usable, factor = assess_exposure(frame, bias, sensor.full_scale)
            next_ms = min(exposure_ms * factor, _MAX_EXPOSURE_FACTOR * calibrated_ms)
            if is_usable or np.isclose(next_ms, exposure_ms, rtol=0.02):
                break
        return frame, exposure_ms

    settings = [fit.settings[-2], fit.settings[len(fit.settings) // 3]]
    patterns = rng.random((len(settings), *model.size)) < 0.5
    dot_patterns = [_draw_dots(model.is_illuminated, rng) for _ in range(dot_frame_count)]
    all_off = np.zeros(model.size, np.bool_)
    with white_target(bench, cancel):
        line_frames = []
        for setting, pattern in zip(settings, patterns, strict=True):
            bench.source.tune(setting.dial_nm)
            bench.open_shutter()
            line_frames.append(take_exposed_frame(pattern, setting.exposure_ms))
        bench.light_scene()
        first_frame, lamp_ms = take_exposed_frame(dot_patterns[0], model.exposure_ms)
        dot_frames = [first_frame, *map(take_frame, dot_patterns[1:])]
        closed = Exposure("white", all_off, take_frame(all_off), lamp_ms)
        bench.darken()
        dark = read(camera, retries)[0]
    # A sensor's black level drifts with its temperature, while its pattern stays.
    black_level_drift = np.median(dark - sensor.dark(lamp_ms))
    probes = [
        Probe(pattern, setting.rays, frame - sensor.dark(exposure_ms) - black_level_drift, sensor.is_usable(frame))
        for setting, pattern, (frame, exposure_ms) in zip(settings, patterns, line_frames, strict=True)
    ]
    dots = [Exposure("white", pattern, frame, lamp_ms) for pattern, frame in zip(dot_patterns, dot_frames, strict=True)]
    return CheckFrames(probes, dots, closed)


def _draw_dots(is_illuminated: Mask, rng: np.random.Generator) -> Mask:
    cells, pattern = np.flatnonzero(is_illuminated), np.zeros_like(is_illuminated)
    pattern.flat[rng.choice(cells, max(round(DOT_FRACTION * len(cells)), _MIN_DOT_COUNT))] = True
    return pattern
