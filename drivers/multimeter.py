"""An amplified photodiode, read by an HP/Agilent 34401A or a Keysight Truevolt multimeter."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field, JsonValue

from drivers.errors import DeviceLostError, OpenError, ReadingLostError
from drivers.receiver import NoReplyError
from drivers.scpi import MARKERS, ScpiDetector
from drivers.sensors import Reading
from drivers.visa import Dialect

_FETCH_READINGS = 4096
"""Users see a Truevolt time out on one long fetch, and work in batches."""
_ASCII_READING_BYTES = 16
_TIMING_MARGIN = 1.1
_TIMING_DURATION_MS = 1000.0
_MAX_SLOWDOWN = 3.0
"""The limit on lengthening the period, as a multiple of the reading time, since a faulty cable also loses pulses."""
_POLL_S = 0.02


@dataclass(frozen=True)
class _Model:
    memory: int
    line_cycles: tuple[float, ...]
    fastest_ms: float
    is_truevolt: bool


_MODELS = {
    "34401A": _Model(512, (0.02, 0.2, 1, 10, 100), 1.0, is_truevolt=False),
    "34461A": _Model(10_000, (0.02, 0.2, 1, 10, 100), 1.0, is_truevolt=True),
    "34465A": _Model(50_000, (0.02, 0.06, 0.2, 1, 10, 100), 0.02, is_truevolt=True),
}


class ScpiMultimeter(ScpiDetector):
    """Its exposure is the integration time, a number of cycles of the mains.

    The meter buffers a pulse that comes during a reading. With too short a period it therefore returns the right
    number of readings, each later than the one before, so the driver measures the reading time before the first block.
    """

    buffers_triggers = True
    dialect = Dialect(
        "multimeter",
        MARKERS,
        stop_bits="two",
        flow_control="dtr_dsr",
        serial_clear="\x03",
        serial_greeting=("SYST:REM",),
    )

    class Settings(ScpiDetector.Settings):
        range_v: float = Field(default=10.0, gt=0, le=1000)
        saturation_v: float | None = Field(default=None, gt=0)
        mains_hz: Literal[50, 60] = 50
        triggered: bool = False
        trigger_edge: Literal["rising", "falling"] = "rising"
        rearm_ms: float = Field(default=0.0, ge=0, le=10_000)
        arm_ms: float = Field(default=50.0, ge=0, le=10_000)

    settings: Settings

    @property
    def full_scale(self) -> float:
        return min(self._range_v, self.settings.saturation_v or math.inf)

    @property
    def exposure_ms(self) -> float:
        return self._line_cycles * self._cycle_ms

    @property
    def exposure_range_ms(self) -> tuple[float, float]:
        return self._meter.line_cycles[0] * self._cycle_ms, self._meter.line_cycles[-1] * self._cycle_ms

    @property
    def block_limit(self) -> int:
        return self._meter.memory if self.settings.triggered else 0

    @property
    def trigger_period_ms(self) -> float:
        return _TIMING_MARGIN * self._reading_ms + self._rearm_ms

    def snapshot(self) -> dict[str, JsonValue]:
        return super().snapshot() | {"range_v": self._range_v, "line_cycles": self._line_cycles}

    @property
    def _cycle_ms(self) -> float:
        return 1000 / self.settings.mains_hz

    @property
    def _reading_ms(self) -> float:
        nominal_ms = self.settings.delay_ms + max(self.exposure_ms, self._meter.fastest_ms)
        return max(nominal_ms, self._measured_reading_ms.get(self._line_cycles, 0.0))

    def _set_up(self) -> None:
        if self._model not in _MODELS:
            raise OpenError(f"The {self._link.name} is a {self._model}. This driver knows the {', '.join(_MODELS)}.")
        self._meter = _MODELS[self._model]
        self._rearm_ms = self.settings.rearm_ms
        self._measured_reading_ms: dict[float, float] = {}
        self._link.send("*RST")
        edge = "POS" if self.settings.trigger_edge == "rising" else "NEG"
        self._configure(
            f"CONF:VOLT:DC {self.settings.range_v:g}",  # first, since it resets the trigger settings
            f"TRIG:DEL {self.settings.delay_ms / 1000:g}",
            "SAMP:COUN 1",
            *[f"TRIG:SLOP {edge}", "FORM:BORD SWAP"] * self._meter.is_truevolt,
        )
        self._range_v = self._link.ask("VOLT:DC:RANG?", parse=float)
        self._set_exposure(self._cycle_ms)

    def _set_exposure(self, exposure_ms: float) -> float:
        cycles = min(self._meter.line_cycles, key=lambda cycles: abs(math.log(cycles * self._cycle_ms / exposure_ms)))
        self._prepare(f"VOLT:DC:NPLC {cycles:g}")
        # Zeroing beside every reading would halve the rate. The single zero takes one integration.
        takes_s = cycles * self._cycle_ms / 1000
        self._line_cycles = self._link.ask("ZERO:AUTO ONCE", "VOLT:DC:NPLC?", parse=float, takes_s=takes_s)
        return self.exposure_ms

    def _prepare(self, *commands: str) -> None:
        self.disarm()
        self._is_on_demand = False
        self._configure(*commands)

    def _set_trigger(self, source: str, count: int, data_format: str) -> None:
        # The integration time goes along, in case a change of it was cancelled half-way.
        self._prepare(
            f"VOLT:DC:NPLC {self._line_cycles:g}",
            f"TRIG:SOUR {source}",
            f"TRIG:COUN {count}",
            *[f"FORM:DATA {data_format}"] * self._meter.is_truevolt,
        )

    def _read(self) -> float:
        if not self._is_on_demand:
            self._set_trigger("IMM", 1, "ASC")
            self._is_on_demand = True
        return self._without_overload(self._link.ask("READ?", parse=float, takes_s=self.trigger_period_ms / 1000))

    def _measure_reading_ms(self) -> float:
        """Time a burst of internally triggered readings. The link's latency is included, so this is an upper bound."""
        count = min(math.ceil(_TIMING_DURATION_MS / self._reading_ms), self._meter.memory)
        self._set_trigger("IMM", count, "ASC")
        timeout_s = _MAX_SLOWDOWN * count * self.trigger_period_ms / 1000
        started_s = self.host.clock.now_s()
        try:
            self._link.ask_once("INIT", "*OPC?", parse=int, takes_s=timeout_s)
        except NoReplyError as error:
            self._link.get_in_step()
            raise ReadingLostError(
                f"The {self._link.name} did not finish {count} readings in {timeout_s:.2g} s. Check its cable, or "
                "raise rearm_ms."
            ) from error
        return 1000 * (self.host.clock.now_s() - started_s) / count

    def _arm(self, count: int) -> None:
        if self._line_cycles not in self._measured_reading_ms:
            self._measured_reading_ms[self._line_cycles] = self._measure_reading_ms()
        self._set_trigger("EXT", count, "REAL,64")
        self._is_waiting = True
        try:
            self._link.send("INIT")
            # An armed 34401A answers nothing, so nobody can ask it whether it is ready for the first pulse.
            self.host.wait(self.settings.arm_ms / 1000)
        except BaseException:
            self._disarm()
            raise
        self._earliest_end_s = self.host.clock.now_s() + (count - 1) * self.trigger_period_ms / 1000

    def _read_block(self, count: int, timeout_s: float) -> Reading:
        deadline_s = self.host.clock.now_s() + timeout_s
        self.host.wait(min(self._earliest_end_s, deadline_s) - self.host.clock.now_s())
        try:
            volts = (self._drain if self._meter.is_truevolt else self._fetch)(count, deadline_s)
        except NoReplyError as error:
            self._link.get_in_step()
            taken = count if self._meter.is_truevolt else self._readings_taken()
            raise self._block_lost(taken, count) from error
        self._is_waiting = False
        return np.array([self._without_overload(value) for value in volts])

    def _fetch(self, count: int, deadline_s: float) -> list[float]:
        def parse(reply: str) -> list[float]:
            if len(values := reply.split(",")) != count:
                raise ValueError(reply)
            return [float(value) for value in values]

        # The 34401A holds this query back until its last trigger, and for ever if one was missed.
        takes_s = max(deadline_s - self.host.clock.now_s(), 0) + self._link.transfer_s(count * _ASCII_READING_BYTES)
        return self._link.ask_once("FETC?", parse=parse, takes_s=takes_s)

    def _drain(self, count: int, deadline_s: float) -> list[float]:
        while (taken := self._readings_taken()) < count:
            if self.host.clock.now_s() > deadline_s:
                raise self._block_lost(taken, count)
            self.host.wait(_POLL_S)
        volts: list[float] = []
        while batch := min(count - len(volts), _FETCH_READINGS):
            block = self._link.ask_block(f"DATA:REM? {batch}", 8 * batch, takes_s=batch / 1000)
            volts += np.frombuffer(block, "<f8").tolist()
        return volts

    def _readings_taken(self) -> int:
        return self._link.ask("DATA:POIN?", parse=int)

    def _block_lost(self, taken: int, count: int) -> ReadingLostError:
        if taken == count:
            return ReadingLostError(f"The readings of the {self._link.name} came late or garbled. Check its cable.")
        advice = "Check the trigger cable from the DMD, and the pulse's level."
        if taken > 2:
            # If it was too slow, it was never idle: all readings but the last two ended while the pulses lasted.
            max_reading_ms = self.trigger_period_ms * (count - 1) / (taken - 2)
            period_ms = min(1.02 * max_reading_ms, _MAX_SLOWDOWN * self._reading_ms + self.settings.rearm_ms)
            self._rearm_ms += max(period_ms - self.trigger_period_ms, 0)
            advice += f" If they are correct, set rearm_ms = {self._rearm_ms:.3g}, which the next block uses."
        return ReadingLostError(f"The {self._link.name} saw {taken} of {count} trigger pulses. {advice}")

    def _disarm(self) -> None:
        if self._is_waiting:
            self._is_waiting = False
            # An armed meter harms nothing, and this must not hide the error that ended the block.
            with self.host.shielded(), suppress(DeviceLostError):
                self._link.abort(*["ABOR"] * self._meter.is_truevolt)
