"""The 34401A and 34465A multimeters and the PM100D power meter, all reading the bench's photodiode."""

import math
from collections import deque
from typing import ClassVar, Literal

import numpy as np

from sim_backend.bench import SimulatedBench
from sim_backend.emulators.byte_device import TextDevice

_OVERLOAD = 9.9e37
_ERRORS = {
    0: "No error",
    -113: "Undefined header",
    -213: "Init ignored",
    -222: "Data out of range",
    -230: "Data stale",
    531: "Insufficient memory",
    550: "Command not allowed in local",
}


class ScpiDevice(TextDevice):
    """`state` holds each setting under its short header, as the text that was sent."""

    kind = "detector"
    identity: str
    terminator = b"\n"

    def __init__(self, bench: SimulatedBench, baud_rate: int, bits_per_byte: int = 10) -> None:
        super().__init__(bench, baud_rate, bits_per_byte)
        self.state = self._defaults()
        self.errors: deque[int] = deque(maxlen=20)

    def _defaults(self) -> dict[str, str]:
        raise NotImplementedError

    def _execute(self, header: str, argument: str) -> None:
        match header:
            case "*IDN?":
                self._say(self.identity)
            case "SYST:VERS?":
                self._say("1999.0")
            case "*RST":
                self.state = self._defaults()
            case "*CLS":
                self.errors.clear()
            case "SYST:ERR?":
                code = self.errors.popleft() if self.errors else 0
                self._say(f'{code:+d},"{_ERRORS[code]}"')
            case _ if header in self.state:
                self.state[header] = argument
            case _ if header.removesuffix("?") in self.state:
                self._say(self.state[header[:-1]])
            case _:
                self.errors.append(-113)

    def _say(self, text: str, after_s: float = 0.0) -> None:
        self._busy_until_s = self._now_s + after_s
        self._reply(text.encode() + self.terminator, after_s)

    def _set_range(self, header: str, wanted: str, ranges: tuple[float, ...]) -> None:
        if fitting := [limit for limit in ranges if limit >= float(wanted)]:
            self.state[header] = f"{fitting[0]:+.8E}"
        else:
            self.errors.append(-222)


class MultimeterEmulator(ScpiDevice):
    """It buffers one pulse that comes during a reading and serves it afterwards (34401A User's Guide, page 74).

    It drops further pulses, and one at "lost-reading". `rearm_ms` is a dead time after each reading, of which the
    manuals say nothing; `external_rearm_ms` is added to it for external triggers only.
    """

    rearm_ms = 0.0
    external_rearm_ms = 0.0
    _SET_UP_S = 0.02
    _LINE_CYCLES: ClassVar = {"34401A": (0.02, 0.2, 1, 10, 100), "34465A": (0.02, 0.06, 0.2, 1, 10, 100)}
    _LONGEST_FETCH = 10_000
    """The fault "long-fetch" keeps a longer one unanswered, as users report."""

    def __init__(
        self, bench: SimulatedBench, model: Literal["34401A", "34465A"] = "34401A", baud_rate: int = 9600
    ) -> None:
        self._is_old = model == "34401A"
        super().__init__(bench, baud_rate, bits_per_byte=11)
        self._line_cycles = self._LINE_CYCLES[model]
        self.identity = "HEWLETT-PACKARD,34401A,0,11-5-2" if self._is_old else "Keysight Technologies,34465A,MY1,A.03"
        self.terminator = b"\r\n" if self._is_old else b"\n"
        self.readings: deque[float] = deque(maxlen=512 if self._is_old else 50_000)
        self._is_remote = not self._is_old
        self._triggers_due = 0
        self._ready_s = 0.0
        self._start_times_s: deque[float] = deque(maxlen=2)
        """Of the last two triggered readings, which may still be in progress or buffered."""
        bench.trigger_inputs.append(self._on_trigger)

    @property
    def is_armed(self) -> bool:
        return self._triggers_due > 0

    @property
    def reading_ms(self) -> float:
        """From a pulse until it can take the next."""
        integrations_ms = self._aperture_ms * (2 if self.state["ZERO:AUTO"] == "ON" else 1)
        return self._delay_ms + max(integrations_ms, 1.0 if self._is_old else 0.02) + self.rearm_ms

    def _defaults(self) -> dict[str, str]:
        truevolt = {} if self._is_old else {"TRIG:SLOP": "NEG", "FORM:DATA": "ASC", "FORM:BORD": "NORM"}
        return truevolt | {"VOLT:DC:RANG": "10"} | self._measurement_defaults()

    @staticmethod
    def _measurement_defaults() -> dict[str, str]:
        trigger = {"TRIG:SOUR": "IMM", "TRIG:DEL": "0.0015", "TRIG:COUN": "1", "SAMP:COUN": "1"}
        return trigger | {"VOLT:DC:NPLC": "10", "ZERO:AUTO": "ON"}

    def _receive(self, byte: int) -> None:
        if byte == 0x03:
            self._triggers_due = 0 if self._is_old else self._triggers_due
            self._line.clear()
            self._waiting.clear()
            self._drop_output()
        else:
            super()._receive(byte)

    def _work(self) -> None:
        self.bench.catch_up()
        super()._work()

    def _is_busy(self) -> bool:
        return super()._is_busy() or (self._is_old and (self.is_armed or self._now_s < self._ready_s))

    def _execute(self, header: str, argument: str) -> None:
        match header:
            case "SYST:REM":
                self._is_remote = True
            case _ if not self._is_remote:
                self.errors.append(550)
            case "CONF:VOLT:DC":
                self.state |= self._measurement_defaults()
                self._set_range("VOLT:DC:RANG", argument, (0.1, 1, 10, 100, 1000))
            case "VOLT:DC:NPLC" if float(argument) not in self._line_cycles:
                self.errors.append(-222)
            case "INIT" | "READ?" if self.is_armed:
                self.errors.append(-213)
            case "INIT" if self._is_old and int(self.state["TRIG:COUN"]) > 512:
                self.errors.append(531)
            case "INIT" | "READ?":
                self._initiate(is_read=header == "READ?")
            case "ABOR" | "*RST" if not self._is_old and self.is_armed:
                self._triggers_due = 0
                self._execute(header, argument)
            case "ABOR" if not self._is_old:
                pass
            case "DATA:POIN?":
                unfinished_count = sum(self._now_s < start_s + self._triggered_s for start_s in self._start_times_s)
                self._say(f"{max(len(self.readings) - unfinished_count, 0):+d}")
            case "*OPC?":
                self._say("1", max(self._ready_s - self._now_s, 0))
            case "FETC?" if self.readings:
                self._hand_over(list(self.readings))
            case "DATA:REM?" if not self._is_old and int(argument) <= len(self.readings):
                self._hand_over([self.readings.popleft() for _ in range(int(argument))])
            case "FETC?" | "DATA:REM?":
                self.errors.append(-230)
            case _:
                super()._execute(header, argument)

    def _initiate(self, *, is_read: bool) -> None:
        self.readings.clear()
        self._start_times_s.clear()
        if self.state["TRIG:SOUR"] == "EXT":
            self._triggers_due = int(self.state["TRIG:COUN"])
            self._ready_s = self._now_s + self._SET_UP_S
        elif is_read:
            self._hand_over([self._measure() for _ in range(int(self.state["TRIG:COUN"]))], self.reading_ms / 1000)
        else:
            count = int(self.state["TRIG:COUN"])
            self.readings.extend([self._measure()] * count)
            self._ready_s = self._now_s + self._SET_UP_S + count * self.reading_ms / 1000

    def _on_trigger(self, at_s: float) -> None:
        self._integrate_new_pattern(at_s)
        buffer_free_s = self._start_times_s[-1] if self._start_times_s else self._ready_s
        if self.is_armed and at_s >= buffer_free_s - 1e-9 and not self.bench.faults.strikes("lost-reading"):
            start_s = max(at_s, self._ready_s)
            self._start_times_s.append(start_s)
            self._ready_s = start_s + self._triggered_s
            self._triggers_due -= 1
            self.readings.append(self._measure(1000 * (start_s - at_s)))

    def _integrate_new_pattern(self, at_s: float) -> None:
        """Give the pattern that starts at `at_s` its share of each reading whose integration has not ended."""
        for age, start_s in zip(range(1, len(self.readings) + 1), reversed(self._start_times_s), strict=False):
            opens_ms = 1000 * (start_s - at_s) + self._delay_ms
            if (overlap_ms := min(opens_ms + self._aperture_ms, self._aperture_ms)) > 1e-6:
                volts = self.bench.read_photodiode(overlap_ms, max(opens_ms, 0))
                self.readings[-age] += overlap_ms / self._aperture_ms * (volts - self.readings[-age])

    def _measure(self, lag_ms: float = 0.0) -> float:
        return self.bench.read_photodiode(self._aperture_ms, lag_ms + self._delay_ms)

    def _hand_over(self, volts: list[float], after_s: float = 0.0) -> None:
        limit_v = 1.2 * float(self.state["VOLT:DC:RANG"])
        volts = [value if abs(value) <= limit_v else math.copysign(_OVERLOAD, value) for value in volts]
        if len(volts) > self._LONGEST_FETCH and self.bench.faults.strikes("long-fetch"):
            return
        if self.state.get("FORM:DATA", "ASC") == "ASC":
            self._say(",".join(f"{value:+.8E}" for value in volts), after_s)
        else:
            block = np.array(volts, "<f8" if self.state["FORM:BORD"] == "SWAP" else ">f8").tobytes()
            self._reply(b"#%d%d%b\n" % (len(str(len(block))), len(block), block), after_s)

    @property
    def _triggered_s(self) -> float:
        return (self.reading_ms + self.external_rearm_ms) / 1000

    @property
    def _aperture_ms(self) -> float:
        return 20 * float(self.state["VOLT:DC:NPLC"])

    @property
    def _delay_ms(self) -> float:
        return 1000 * float(self.state["TRIG:DEL"])


class Pm100dEmulator(ScpiDevice):
    """Its 15 Hz filter, on at power-up, lets part of each reading into the next."""

    identity = "Thorlabs,PM100D,P0000001,2.8.1"
    head = "S120C,11000001,01-Jan-2020,1,18,289"
    watts_per_volt = 1e-4
    _last_w = 0.0

    def __init__(self, bench: SimulatedBench, baud_rate: int = 9600) -> None:
        super().__init__(bench, baud_rate)

    def _defaults(self) -> dict[str, str]:
        power = {"SENS:POW:DC:UNIT": "DBM", "SENS:POW:DC:RANG:AUTO": "1", "SENS:POW:DC:RANG:UPP": "1E-2"}
        return power | {"CONF:POW": "", "SENS:CORR:WAV": "633", "SENS:AVER:COUN": "1", "INP:PDI:FILT:LPAS:STAT": "1"}

    def _execute(self, header: str, argument: str) -> None:
        match header:
            case "SYST:SENS:IDN?":
                self._say(self.head)
            case "SENS:POW:DC:RANG:UPP":
                self._set_range(header, argument, (1e-6, 1e-5, 1e-4, 1e-3, 1e-2))
            case "SENS:CORR:WAV" if not 400 <= float(argument) <= 1100:
                self.errors.append(-222)
            case "READ?":
                self._read_power(3.0 * int(self.state["SENS:AVER:COUN"]))
            case _:
                super()._execute(header, argument)

    def _read_power(self, integration_ms: float) -> None:
        watts = self.watts_per_volt * self.bench.read_photodiode(integration_ms)
        if self.state["INP:PDI:FILT:LPAS:STAT"] == "1":
            watts += (self._last_w - watts) * math.exp(-2 * math.pi * 15 * integration_ms / 1000)
        self._last_w = watts
        if watts > float(self.state["SENS:POW:DC:RANG:UPP"]):
            watts = _OVERLOAD
        value = watts if self.state["SENS:POW:DC:UNIT"] == "W" else 10 * math.log10(1000 * watts)
        self._say(f"{value:.8E}", integration_ms / 1000)
