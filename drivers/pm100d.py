"""The Thorlabs PM100D power meter. It has no triggered buffer, so patterns are stepped in software."""

from pydantic import Field, JsonValue

from drivers.errors import OpenError
from drivers.scpi import MARKERS, ScpiDetector
from drivers.visa import Dialect

_SAMPLE_MS = 3.0
_MOST_SAMPLES = 3000


class Pm100d(ScpiDetector):
    unit = "W"
    dialect = Dialect(
        "power meter",
        MARKERS,
        open_advice="Thorlabs' own TLPM driver hides the meter from VISA: switch it to the NI-VISA driver with "
        "Thorlabs' Driver Switcher, or reinstall NI-VISA.",
    )

    class Settings(ScpiDetector.Settings):
        range_w: float = Field(default=1e-3, gt=0, le=1000)
        wavelength_nm: float = Field(default=550.0, ge=150, le=25_000)

    settings: Settings

    @property
    def full_scale(self) -> float:
        return self._range_w

    @property
    def exposure_ms(self) -> float:
        return self._samples * _SAMPLE_MS

    @property
    def exposure_range_ms(self) -> tuple[float, float]:
        return _SAMPLE_MS, _MOST_SAMPLES * _SAMPLE_MS

    def snapshot(self) -> dict[str, JsonValue]:
        return super().snapshot() | {"head": self._head, "wavelength_nm": self._wavelength_nm}

    def _set_up(self) -> None:
        self._head = self._link.ask("SYST:SENS:IDN?", parse=str)
        if self._head.strip('"').lower().startswith("no sensor"):
            raise OpenError(f"The {self._link.name} has no sensor head. Plug one in.")
        self._configure(
            "CONF:POW",
            "SENS:POW:DC:UNIT W",
            f"SENS:CORR:WAV {self.settings.wavelength_nm:g}",
            # A change of range between two patterns would change the gain and take time.
            "SENS:POW:DC:RANG:AUTO 0",
            f"SENS:POW:DC:RANG:UPP {self.settings.range_w:g}",
        )
        # The 15 Hz filter would smear each pattern into the next. A thermal head has none, and may refuse this.
        self._link.send("INP:PDI:FILT:LPAS:STAT 0")
        self._wavelength_nm = self._link.ask("SENS:CORR:WAV?", parse=float)
        self._range_w = self._link.ask("SENS:POW:DC:RANG:UPP?", parse=float)
        self._set_exposure(_SAMPLE_MS)

    def _set_exposure(self, exposure_ms: float) -> float:
        self._configure(f"SENS:AVER:COUN {round(exposure_ms / _SAMPLE_MS)}")
        self._samples = self._link.ask("SENS:AVER:COUN?", parse=int)
        return self.exposure_ms

    def _read(self) -> float:
        self.host.wait(self.settings.delay_ms / 1000)
        return self._without_overload(self._link.ask("READ?", parse=float, takes_s=1.5 * self.exposure_ms / 1000))
