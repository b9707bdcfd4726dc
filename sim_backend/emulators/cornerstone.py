"""The Cornerstone 260 and 260B monochromators on their RS-232 port."""

from typing import Literal

from sim_backend.bench import SimulatedBench
from sim_backend.emulators.byte_device import TextDevice
from sim_backend.optics.spectra import RANGE_NM, Light

_STEP_NM = 0.023
_NM_PER_S = 200.0
_FILTER_S = 1.0
_GRATINGS = ("1,1200,VIS", "2,600,NIR")


class CornerstoneEmulator(TextDevice):
    """The 260 answers nothing while it moves. The 260B does, and gives its target as its wavelength meanwhile, which
    is the worst that its manual allows. At "stuck-drive", a move ends half-way with no error.
    """

    kind = "source"
    has_wheel = True
    echoes = True
    is_handshaking = False

    def __init__(self, bench: SimulatedBench, model: Literal["260", "260B"] = "260", bandwidth_nm: float = 5.0) -> None:
        super().__init__(bench, 9600)
        self._model, self._bandwidth_nm = model, bandwidth_nm
        self.wavelength_nm, self.filter, self.grating = 500.0, 1, 1
        self.is_shutter_open = bench.is_shutter_open
        self.shutter_times_s: list[float] = []
        self._arrival_s: float | None = None
        self._has_failed, self._error = False, ""

    def _receive(self, byte: int) -> None:
        if self.echoes:
            self._transmit(bytes([byte]))
        if byte == ord("\n") and self._line.strip().upper() == b"ABORT":
            self._busy_until_s, self._arrival_s = 0.0, None
        super()._receive(byte)

    def _work(self) -> None:
        if self._arrival_s is not None and self._now_s >= self._arrival_s:
            self._arrival_s = None
            is_zero_order = abs(self.wavelength_nm) < 1
            self.bench.set_light(
                Light() if is_zero_order else Light("monochromator", self.wavelength_nm, self._bandwidth_nm)
            )
        super()._work()

    def _execute(self, header: str, argument: str) -> None:
        answer = self._answer(header) if header.endswith("?") else self._obey(header, argument)
        if answer is not None:
            self._reply(f"{answer}\r\n".encode())
        if self.is_handshaking:
            self._transmit(b"00\r\n")

    def _answer(self, query: str) -> str | None:
        match query:
            case "INFO?":
                return f"Cornerstone {self._model},SN0001,V04.40"
            case "WAVE?":
                return f"{self.wavelength_nm:.3f}"
            case "GRAT?":
                return _GRATINGS[self.grating - 1]
            case "SHUTTER?":
                return "O" if self.is_shutter_open else "C"
            case "FILTER?":
                return str(self.filter * self.has_wheel)
            case "STB?":
                has_failed, self._has_failed = self._has_failed, False
                return ("00", "20")[has_failed] if self._model == "260" else ("0", "32")[has_failed]
            case "ERROR?":
                error, self._error = self._error, ""
                return error
        self._fail(1)
        return None

    def _obey(self, command: str, argument: str) -> str | None:
        match command, argument:
            case ("UNITS", "NM") | ("ABORT", "") | ("OUTPORT", "1"):
                pass
            case "HANDSHAKE", "0" | "1":
                self.is_handshaking = argument == "1"
            case "*WAI", "" if self._model == "260B":
                self._busy_until_s = max(self._busy_until_s, self._arrival_s or 0.0)
            case "SHUTTER", "O" | "C":
                self._set_shutter(is_open=argument == "O")
            case "GOWAVE", _:
                self._go(float(argument))
            case "FILTER", _ if self.has_wheel:
                self.filter = self._select(self.filter, int(argument), count=6)
            case "GRAT", _:
                self.grating = self._select(self.grating, int(argument), count=len(_GRATINGS))
            case "FILTER" | "OUTPORT", _:
                self._fail(6)
            case _:
                self._fail(1)
        return None

    def _set_shutter(self, *, is_open: bool) -> None:
        if is_open != self.is_shutter_open:
            self.is_shutter_open = is_open
            self.shutter_times_s.append(self._now_s)
            self.bench.set_shutter(is_open=is_open)

    def _go(self, target_nm: float) -> None:
        if not 0 <= target_nm <= RANGE_NM[1]:
            self._fail(3)
            return
        if self.bench.faults.strikes("stuck-drive"):
            target_nm = (target_nm + self.wavelength_nm) / 2
        self._arrival_s = self._now_s + 0.1 + abs(target_nm - self.wavelength_nm) / _NM_PER_S
        self.wavelength_nm = (round(target_nm / _STEP_NM) - 0.3) * _STEP_NM
        if self._model == "260":
            self._busy_until_s = self._arrival_s

    def _select(self, current: int, wanted: int, count: int) -> int:
        if not 1 <= wanted <= count:
            self._fail(2)
            return current
        if wanted != current:
            self._busy_until_s = self._now_s + _FILTER_S
        elif self._model == "260":
            self._fail(7)
        return wanted

    def _fail(self, code: int) -> None:
        self._has_failed, self._error = True, str(code)
