"""What `labapp doctor` measures through the DMD: light, order of readings, triggers, settling and linearity."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from calibration import photometry
from drivers import BucketDetector, Reading, Sensor, Spectrometer
from labapp.acquisition.checks import Finding
from labapp.acquisition.exposure import auto_expose
from labapp.acquisition.meter import Meter
from labapp.acquisition.sequence import longest_block, play_block
from labapp.bench.bench import Bench, Cells
from labapp.errors import LabappError

SETTLING_TOLERANCE = 0.01
LINEARITY_TOLERANCE = 0.02
MIN_SIGNAL_TO_NOISE = 500
"""The settling tolerance is then 3.5 standard deviations of the difference of two readings."""

_SWITCHING = np.array([1, 0, 1, 1, 0, 0, 1, 0, 0, 0, 1, 1, 1, 0, 1, 0], np.bool_)
"""No delay of one to three readings turns it into itself."""
_DELAYS_MS = (0, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
_HOLD_S = 0.5
_QUEUED_READINGS = 3
_NOISE_READING_COUNT = 24


class OpticalChecks:
    """A sensor that looks at the DMD. `light` comes first: the others compare with its all-on and all-off readings."""

    def __init__(self, bench: Bench, sensor: Sensor) -> None:
        self._bench, self._sensor = bench, sensor
        self._meter = Meter.on(bench, bench.config.acquisition.model_copy(update={"sensor": sensor.kind}))
        self._all_on = np.ones(bench.config.aperture.size, np.bool_)

    def light(self) -> Finding:
        self._bench.light_scene()
        if isinstance(self._sensor, BucketDetector):  # Its exposure check would take a faint signal for a slow one.
            self._require_signal_to_noise()
        exposure_ms = auto_expose(self._bench, self._meter, [self._all_on], self._hold)
        self._off, self._on = self._held(~self._all_on), self._held(self._all_on)
        self._meter.learn_hot_pixels(self._off)
        if self._meter.saturated(self._on[None])[0]:
            raise LabappError("It saturates with every mirror on. Dim the lamp, or shorten the exposure.")
        is_hot = photometry.hot_pixels(self._off, self._meter.full_scale)
        if self._on.ndim and not photometry.level(self._on, self._off, is_hot).has_light:
            raise LabappError("All-on and all-off look the same. Check the lamp, the shutter and the alignment.")
        if self._bench.config.system == "spc" and not isinstance(self._sensor, BucketDetector):
            self._require_signal_to_noise()
        share = float(np.abs(self._on[~is_hot]).max() / self._meter.full_scale)
        when = f" in {exposure_ms:g} ms" if exposure_ms else ""
        detail = f"All-on reaches {share:.0%} of full scale{when}."
        if self._meter.full_scale < self._sensor.full_scale:
            detail += f" The camera clips at {self._meter.full_scale:g} counts, not at {self._sensor.full_scale:g}."
        return Finding(True, detail, {"exposure_ms": exposure_ms, "full_scale": self._meter.full_scale})

    def follows(self) -> Finding:
        readings = [self._shown(self._all_on & is_on) for is_on in _SWITCHING]
        remedy = "The sensor hands over old readings, or settle_ms is far too short."
        return self._judge_switching(readings, 0.25, remedy)

    @property
    def can_trigger(self) -> bool:
        return longest_block(self._bench, self._sensor) > 0

    def triggers(self) -> Finding:
        max_count, period = longest_block(self._bench, self._sensor), len(_SWITCHING)
        # A sensor that buffers early pulses falls further behind with each one, so only a long block shows it.
        repeat_count = max(1, max_count // period) if self._sensor.buffers_triggers else 1
        switching = np.tile(_SWITCHING[:max_count], repeat_count)
        self._hold(~self._all_on)
        self._bench.dmd.load((self._bench.place(self._all_on & is_on) for is_on in switching), len(switching))
        readings, _ = play_block(self._bench, self._meter, len(switching))
        remedy = "Lengthen the sensor's trigger delay, and check the trigger's edge."
        finding = self._judge_switching(list(readings[:period]), 2 * SETTLING_TOLERANCE, remedy)
        if finding.ok and repeat_count > 1:
            remedy = f"They end a block of {len(switching)}, during which the meter falls behind. Raise its rearm_ms."
            return self._judge_switching(list(readings[-period:]), 2 * SETTLING_TOLERANCE, remedy)
        return finding

    def settling(self) -> Finding:
        """Timed from on to off, where the lamp's drift does not matter."""
        settle_ms = self._bench.dmd.settings.settle_ms
        delays_ms, errors = sorted({*_DELAYS_MS, settle_ms}), []
        for delay_ms in delays_ms:
            self._shown(self._all_on)
            self._bench.host.wait(max(0.05, 3 * delay_ms / 1000))
            with self._settling_for(delay_ms):
                errors.append(self._share(self._shown(~self._all_on)))
            if delay_ms > settle_ms and np.abs(errors[-2:]).max() <= SETTLING_TOLERANCE:
                break
        found_ms = photometry.settling_time(delays_ms, errors, SETTLING_TOLERANCE)
        values = {"settling_ms": found_ms, "settle_ms": settle_ms}
        if found_ms is None:
            return Finding(False, "Readings do not come to rest. Check the sensor's bandwidth and noise.", values)
        detail = f"Readings are within {SETTLING_TOLERANCE:.0%} after {found_ms:g} ms, and settle_ms is {settle_ms:g}."
        ok = found_ms <= settle_ms
        return Finding(ok, detail if ok else f"{detail} Set [dmd] settle_ms = {found_ms:g}.", values)

    def linearity(self) -> Finding:
        by_exposure = self._sensor.exposure_range_ms is not None and not isinstance(self._sensor, BucketDetector)
        error = photometry.nonlinearity(*(self._exposure_series() if by_exposure else self._mirror_series()))
        detail = f"Counts are within {error:.1%} of proportional to {'the exposure' if by_exposure else 'the light'}."
        ok = error <= LINEARITY_TOLERANCE
        remedy = "Turn off gamma and automatic gain, or lower the amplifier's gain."
        return Finding(ok, detail if ok else f"{detail} {remedy}", {"nonlinearity": error})

    def _require_signal_to_noise(self) -> None:
        """Noise above the tolerances of the later checks would pass for faults of triggering and settling."""
        on = self._held(self._all_on).astype(np.float64)
        self._hold(~self._all_on)
        off = np.array([self._meter.read()[0] for _ in range(_NOISE_READING_COUNT)], np.float64)
        # Weighted like `share_between`, by a reading that is independent of those whose noise is measured.
        change = (on - self._meter.read()[0]).ravel()
        signal, noise = change @ change, np.std(off.reshape(len(off), -1) @ change, ddof=1)
        if signal < MIN_SIGNAL_TO_NOISE * noise:
            raise LabappError(
                f"The light is too dim: all-on is {signal / noise:.0f} times the noise of a reading, and at least "
                f"{MIN_SIGNAL_TO_NOISE} is required. Check the lamp, the shutter and the alignment, or lengthen the "
                "exposure."
            )

    def _exposure_series(self) -> tuple[list[float], list[float]]:
        sensor = self._sensor
        assert sensor.exposure_range_ms is not None
        shortest_ms, full_ms = sensor.exposure_range_ms[0], sensor.exposure_ms or 0.0
        exposures_ms, signals = [], []
        for share in (0.125, 0.25, 0.5, 0.75, 1.0):
            exposures_ms.append(sensor.set_exposure(max(shortest_ms, share * full_ms)))
            signals.append(self._signal(self._all_on, self._rested(~self._all_on)))
        return exposures_ms, signals

    def _mirror_series(self) -> tuple[NDArray[np.float64], list[float]]:
        """Four interleaved quarters of the aperture: together they must give the sum of what each gives alone."""
        quarter = np.add.outer(*map(np.arange, self._all_on.shape)) % 4
        alone = [self._signal(quarter == index, self._off) for index in range(4)]
        return np.cumsum(alone), [self._signal(quarter <= index, self._off) for index in range(4)]

    def _signal(self, pattern: Cells, off: Reading) -> float:
        counts = np.subtract(self._rested(pattern), off, dtype=np.float64)
        if isinstance(self._sensor, Spectrometer):
            counts = self._sensor.linearise(counts)
        return photometry.share_between(self._off + counts, self._off, self._on)

    def _judge_switching(self, readings: list[Reading], tolerance: float, remedy: str) -> Finding:
        shares = np.array([self._share(reading) for reading in readings])
        expected = _SWITCHING[: len(shares)]
        # Against the mean of this very series, since the lamp has had time to drift since `light`.
        scale = np.clip(shares[expected].mean(), 0.8, 1.2)
        errors = np.abs(shares / scale - expected)
        wrong = int(np.count_nonzero(errors > tolerance))
        values = {"worst_error": float(errors.max())}
        if wrong:
            return Finding(False, f"{wrong} of {len(shares)} readings do not match their pattern. {remedy}", values)
        return Finding(True, f"All {len(shares)} readings match their pattern, to {errors.max():.1%}.", values)

    def _share(self, reading: Reading) -> float:
        return photometry.share_between(reading, self._off, self._on)

    def _shown(self, pattern: Cells) -> Reading:
        self._bench.show(pattern)
        return self._meter.read()[0]

    def _rested(self, pattern: Cells) -> Reading:
        """The second reading, so that a fault of timing is not taken for one of linearity."""
        self._shown(pattern)
        return self._meter.read()[0]

    def _held(self, pattern: Cells) -> Reading:
        self._hold(pattern)
        return self._meter.read()[0]

    def _hold(self, pattern: Cells) -> None:
        """Show it until slow parts and queued readings have caught up, so that they are not taken for lack of light."""
        self._bench.show(pattern)
        self._bench.host.wait(_HOLD_S)
        for _ in range(_QUEUED_READINGS):
            self._meter.read()

    @contextmanager
    def _settling_for(self, delay_ms: float) -> Iterator[None]:
        dmd = self._bench.dmd
        settings, dmd.settings = dmd.settings, dmd.settings.model_copy(update={"settle_ms": delay_ms})
        try:
            yield
        finally:
            dmd.settings = settings
