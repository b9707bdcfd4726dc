"""Choosing an exposure that no pattern of a set saturates."""

from collections.abc import Callable, Sequence

import numpy as np

from calibration.patterns import Codes
from calibration.photometry import CAMERA_SATURATION_FRACTION, Level, differ, hot_pixels, level
from drivers import BucketDetector, Reading, Sensor
from labapp.acquisition.meter import Meter
from labapp.bench.bench import Bench, Cells
from labapp.errors import LabappError

TARGET_SHARE = 0.75
"""Of the room above the dark. The rest is for noise, warm pixels and a lamp that drifts."""
LONGEST_MS = 5000.0
MAX_PROBES = 32

_TRUSTED_SHARE = 0.03
"""From this share of full scale, a signal is clear enough of the noise to scale the exposure by."""
_STEP = 20.0
_MAX_TRIALS = 10
_OVEREXPOSURE_FACTOR = 2.0
_PLATEAU_EXPOSURE_RATIO = 1.3
_PLATEAU_TOLERANCE = 0.05
"""A peak that changes less than this over `_PLATEAU_EXPOSURE_RATIO` is clipped. A gamma of 0.45 still gives 12 %."""
_DETECTOR_READINGS = 5
_DETECTOR_REST_S = 2.0


def brightest_probes(codes: Codes) -> list[Cells]:
    """A few patterns such that each of the set lies inside one of them, and so cannot be brighter anywhere.

    A probe opens at most twice as many cells as a pattern in it, or sparse slits would be exposed for an all-on frame.
    """
    probes: list[Cells] = []
    densest = 0
    for chunk in codes.chunks():
        for pattern in chunk:
            densest = max(densest, int(np.count_nonzero(pattern)))
            if densest > 0.45 * pattern.size and codes.count * len(codes.weights) > 4:
                return [np.ones(codes.size, np.bool_)]
            if probes and (len(probes) == MAX_PROBES or np.count_nonzero(probes[-1] | pattern) <= 2 * densest):
                probes[-1] = probes[-1] | pattern
            else:
                probes.append(pattern.copy())
    return probes


def auto_expose(
    bench: Bench, meter: Meter, probes: Sequence[Cells], show: Callable[[Cells], None] | None = None
) -> float | None:
    """Set the exposure for the brightest of `probes` in the present light, and return it as read back.

    Where the exposure cannot change the level, it stays as it is. Mirrors off serve as the dark, which spares the
    shutter and its operator. `show` takes the place of `bench.show`. If a camera clips below
    `meter.full_scale`, that is lowered to the measured level.
    """
    sensor, show = meter.sensor, show or bench.show
    if not bench.sees_the_dmd(sensor):
        return sensor.exposure_ms
    if isinstance(sensor, BucketDetector):
        _check_detector(bench, meter, probes, show)
        return sensor.exposure_ms

    def measure() -> Level:
        nonlocal probes
        show(np.zeros_like(probes[0]))
        dark, _ = meter.read()
        is_hot = hot_pixels(dark, meter.full_scale)
        levels = []
        for index, probe in enumerate(probes):
            show(probe)
            levels.append(level(meter.read()[0], dark, is_hot))
            if _is_saturated(sensor, levels[-1], meter.full_scale):
                probes = probes[index:]  # Those before it did not saturate, so none of them is the brightest.
                return levels[-1]
        return max(levels, key=lambda each: each.signal)

    exposure_ms = expose_for(sensor, measure, meter.full_scale)
    if sensor.kind == "camera" and (clipping_level := _measure_clipping_level(sensor, measure, meter.full_scale)):
        meter.full_scale = clipping_level
        return expose_for(sensor, measure, clipping_level)
    return exposure_ms


def _is_saturated(sensor: Sensor, measured: Level, full_scale: float) -> bool:
    return measured.peak >= full_scale * (CAMERA_SATURATION_FRACTION if sensor.kind == "camera" else 1)


def _measure_clipping_level(camera: Sensor, measure: Callable[[], Level], full_scale: float) -> float | None:
    """Overexpose a well-exposed `camera`, and return its peak count if that stops rising below `full_scale`."""
    exposure_ms, exposure_range_ms = camera.exposure_ms, camera.exposure_range_ms
    # At the longest exposure the signal may be so weak that noise would pass for a plateau.
    if not exposure_ms or not exposure_range_ms or exposure_ms >= 0.99 * min(exposure_range_ms[1], LONGEST_MS):
        return None
    long_ms = camera.set_exposure(min(_OVEREXPOSURE_FACTOR * exposure_ms, exposure_range_ms[1]))
    overexposed, is_plateau = measure(), False
    if overexposed.has_light and not _is_saturated(camera, overexposed, full_scale):
        short_ms = camera.set_exposure(max(long_ms / _PLATEAU_EXPOSURE_RATIO, exposure_range_ms[0]))
        peak_change = abs(overexposed.peak - measure().peak)
        # A camera with coarse exposure steps may have rounded both exposures to nearly the same value.
        is_plateau = long_ms > 1.2 * short_ms and peak_change < _PLATEAU_TOLERANCE * overexposed.signal
    camera.set_exposure(exposure_ms)
    return overexposed.peak if is_plateau else None


def expose_for(sensor: Sensor, measure: Callable[[], Level], full_scale: float | None = None) -> float | None:
    """Search for the exposure that brings what `measure` finds to `TARGET_SHARE` of `full_scale`, or the sensor's."""
    full_scale = full_scale or sensor.full_scale
    if sensor.exposure_range_ms is None:
        return sensor.exposure_ms
    shortest_ms, longest_ms = sensor.exposure_range_ms
    longest_ms = max(shortest_ms, min(longest_ms, LONGEST_MS))
    wanted_ms = sensor.exposure_ms or 10.0
    for _ in range(_MAX_TRIALS):
        asked_ms = min(max(wanted_ms, shortest_ms), longest_ms)
        exposure_ms = sensor.set_exposure(asked_ms)
        found = measure()
        if _is_saturated(sensor, found, full_scale):
            if asked_ms <= shortest_ms:
                raise LabappError(
                    f"The {sensor.kind} saturates even at its shortest exposure, {exposure_ms:g} ms. "
                    "Dim the lamp, close the iris, or add a neutral-density filter."
                )
            wanted_ms, longest_ms = exposure_ms / _STEP, max(shortest_ms, TARGET_SHARE * exposure_ms)
        elif found.has_light and (found.signal >= _TRUSTED_SHARE * full_scale or asked_ms >= longest_ms):
            room = full_scale - (found.peak - found.signal)
            wanted_ms = exposure_ms * TARGET_SHARE * room / found.signal
            return sensor.set_exposure(min(max(wanted_ms, shortest_ms), longest_ms))
        elif asked_ms >= longest_ms:
            raise _no_light(f"{sensor.kind}, even in {exposure_ms:g} ms")
        else:
            wanted_ms = exposure_ms * _STEP
    raise LabappError(f"The {sensor.kind}'s level does not follow its exposure. Steady the light, or set the exposure.")


def _check_detector(bench: Bench, meter: Meter, probes: Sequence[Cells], show: Callable[[Cells], None]) -> None:
    def readings(pattern: Cells, rest_s: float = 0.0) -> Reading:
        show(pattern)
        bench.host.wait(rest_s)
        return np.array([meter.read()[0] for _ in range(_DETECTOR_READINGS)])

    dark = readings(np.zeros_like(probes[0]))
    lit = [readings(probe) for probe in probes]
    if any(meter.saturated(each).any() for each in lit):
        raise LabappError(
            f"The detector saturates: it reads its full scale of {meter.sensor.full_scale:g}. "
            "Lower the amplifier's gain, dim the lamp, or choose a wider range."
        )
    if any(differ(each, dark) for each in lit):
        return
    union = np.any(probes, axis=0)
    if not differ(readings(np.zeros_like(union), _DETECTOR_REST_S), readings(union, _DETECTOR_REST_S)):
        raise _no_light("detector")
    raise LabappError(
        "The detector is too slow for this pace: it sees the light only long after a pattern has changed. Widen the "
        "amplifier's bandwidth, or lengthen the exposure or the DMD's settle_ms. 'labapp doctor' measures the settling."
    )


def _no_light(where: str) -> LabappError:
    return LabappError(
        f"No light reaches the {where}. Check the lamp, the shutter, the lens cap and the aperture's place on the DMD."
    )
