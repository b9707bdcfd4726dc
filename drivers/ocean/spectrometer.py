"""What an Ocean Optics spectrometer needs on either cable: fresh spectra from a sensor that runs freely."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, JsonValue

from drivers.errors import DeviceLostError, OpenError, ReadingLostError
from drivers.receiver import NoReplyError
from drivers.sensors import Spectrometer

Counts = NDArray[np.float64]

LONGEST_EXPOSURE_MS = 65_000.0
"""seabreeze takes ten times as much, which the device ignores without a word."""
TRIES = 3
_FIRST_EXPOSURE_MS = 10.0
_SATURATION_SHARE = 0.95
_MOST_FADING_SPECTRA = 12
_PIXELS_PER_BIN = 32
_FLICKER_SHARE = 0.03


class OceanSpectrometer(Spectrometer):
    class Settings(Spectrometer.Settings):
        discard: int = Field(default=2, ge=0, le=100)
        fade_tolerance: float = Field(default=0.002, gt=0, le=1)
        first_pixel: int = Field(default=21, ge=0, le=100)
        saturation_counts: float | None = Field(default=None, gt=0)
        wavelength_coefficients: tuple[float, ...] | None = Field(default=None, min_length=2, max_length=6)
        trigger_mode: int = Field(default=0, ge=0, le=255)
        timeout_s: float = Field(default=3.0, gt=0, le=600)

    settings: Settings
    _identity: str
    _running_ms: float
    """The exposure of the spectrum that is under way, which a new exposure does not cut short."""
    _highest_count = 65535.0
    _shortest_ms, _longest_ms = 1.0, LONGEST_EXPOSURE_MS

    @property
    def identity(self) -> str:
        return self._identity

    @property
    def wavelengths_nm(self) -> NDArray[np.float64]:
        return self._wavelengths_nm

    @property
    def nonlinearity(self) -> tuple[float, ...]:
        return self._nonlinearity

    @property
    def full_scale(self) -> float:
        # Real units clip below their nominal maximum.
        return self.settings.saturation_counts or _SATURATION_SHARE * self._highest_count

    @property
    def exposure_ms(self) -> float:
        return self._exposure_ms

    @property
    def exposure_range_ms(self) -> tuple[float, float]:
        return self._shortest_ms, self._longest_ms

    def snapshot(self) -> dict[str, JsonValue]:
        return super().snapshot() | self.settings.model_dump(include={"discard", "first_pixel", "trigger_mode"})

    @property
    @abstractmethod
    def _name(self) -> str: ...

    @abstractmethod
    def _connect(self) -> None:
        """Take the device, and hand what it has stored to `_calibrate`."""

    @abstractmethod
    def _recover(self) -> None:
        """Make sure that no reply to an earlier request can still come, or raise `DeviceLostError`."""

    @abstractmethod
    def _send_exposure(self, exposure_us: int) -> int:
        """Return the exposure as read back. This and `_acquire` raise `NoReplyError`."""

    @abstractmethod
    def _acquire(self) -> Counts: ...

    def _open(self) -> None:
        self._exposure_ms = _FIRST_EXPOSURE_MS
        self._is_in_step = True
        try:
            self._connect()
            self._set_exposure(max(_FIRST_EXPOSURE_MS, self._shortest_ms))
        except BaseException as error:
            self._close()
            if isinstance(error, NoReplyError):
                raise OpenError(f"The {self._name} did not start ({error}). Unplug it and plug it in again.") from error
            if isinstance(error, DeviceLostError | ReadingLostError):
                raise OpenError(str(error)) from error
            raise

    def _calibrate(self, wavelengths_nm: NDArray[np.float64], nonlinearity: Sequence[float]) -> None:
        if coefficients := self.settings.wavelength_coefficients:
            wavelengths_nm = np.polynomial.polynomial.polyval(np.arange(float(len(wavelengths_nm))), coefficients)
        self._wavelengths_nm = wavelengths_nm[self.settings.first_pixel :]
        if not (self._wavelengths_nm[0] > 0 and (np.diff(self._wavelengths_nm) > 0).all()):
            raise OpenError(
                f"The {self._name} has no usable wavelength calibration. Give wavelength_coefficients, constant "
                "first, from its calibration sheet."
            )
        # A unit that was never linearised holds blanks, zeros or a lone constant.
        self._nonlinearity = tuple(nonlinearity) if len(nonlinearity) > 1 and nonlinearity[0] > 0 else (1.0,)

    def _set_exposure(self, exposure_ms: float) -> float:
        def send() -> None:
            self._exposure_ms = self._send_exposure(round(1000 * exposure_ms)) / 1000

        self._persist(send)
        return self._exposure_ms

    def _read(self) -> Counts:
        return self._persist(self._fresh_spectrum)

    def _fresh_spectrum(self) -> Counts:
        """The sensor runs freely, so the first spectra are old. After bright light, the next ones still glow."""
        previous = None
        for number in range(self.settings.discard + _MOST_FADING_SPECTRA):
            spectrum = self._acquire()[self.settings.first_pixel :]
            if number >= self.settings.discard and (previous is None or not self._is_fading(previous, spectrum)):
                return spectrum
            previous = spectrum
        raise ReadingLostError(
            f"The spectra of the {self._name} keep fading. Let the lamp settle, or raise fade_tolerance."
        )

    def _is_fading(self, previous: Counts, spectrum: Counts) -> bool:
        whole_bins = len(spectrum) // _PIXELS_PER_BIN * _PIXELS_PER_BIN
        before, now = (counts[:whole_bins].reshape(-1, _PIXELS_PER_BIN).mean(1) for counts in (previous, spectrum))
        allowed = self.settings.fade_tolerance * self._highest_count + _FLICKER_SHARE * (now - now.min())
        return bool((before - now > allowed).any())

    def _persist[Result](self, exchange: Callable[[], Result]) -> Result:
        """An exchange that fails or is cancelled leaves the device out of step, for the next one to mend."""
        for _ in range(TRIES):
            try:
                if not self._is_in_step:
                    self._recover()
                self._is_in_step = False
                result = exchange()
            except NoReplyError as error:
                failure = error
            else:
                self._is_in_step = True
                return result
        mode = self.settings.trigger_mode
        advice = f"In trigger_mode = {mode} it waits for a pulse: check that one comes." if mode else "Check its cable."
        raise ReadingLostError(f"The {self._name} failed {TRIES} times in a row ({failure}). {advice}") from failure
