"""The light that falls on the scene."""

from abc import abstractmethod
from dataclasses import dataclass

from drivers.errors import UnsupportedError
from drivers.instrument import Instrument, command


@dataclass(frozen=True)
class Line:
    """Narrow-band light, as its source reports it. `bandwidth_nm` is the full width at half maximum."""

    wavelength_nm: float
    bandwidth_nm: float


class LightSource(Instrument):
    """Gives the scene's broadband lamp or one narrow line, behind a shutter. Every call returns once it holds."""

    kind = "source"

    @property
    @abstractmethod
    def range_nm(self) -> tuple[float, float]:
        """The shortest and longest wavelength that `tune` takes."""

    @property
    def fixed_lines(self) -> tuple[Line, ...] | None:
        """The only lines of a set of filters, LEDs or lasers; None for a source that tunes freely."""
        return None

    @property
    def is_shut_by_hand(self) -> bool:
        """Whether blocking the scene's lamp takes the operator."""
        return False

    @command
    def tune(self, wavelength_nm: float) -> Line:
        """Switch to a narrow line, and return it as read back. The shutter ends as it was."""
        offered_nm = [line.wavelength_nm for line in self.fixed_lines or ()]
        if offered_nm and wavelength_nm not in offered_nm:
            choices = ", ".join(f"{nm:g}" for nm in offered_nm)
            raise UnsupportedError(f"The source has no line at {wavelength_nm:g} nm. Choose from {choices} nm.")
        shortest, longest = self.range_nm
        if not shortest <= wavelength_nm <= longest:
            raise UnsupportedError(
                f"The source cannot give {wavelength_nm:g} nm. Choose {shortest:g} to {longest:g} nm."
            )
        return self._tune(float(wavelength_nm))

    @command
    def use_lamp(self) -> None:
        """Switch to the broadband lamp under which scenes are captured. The shutter ends as it was."""
        self._use_lamp()

    @command
    def open_shutter(self) -> None:
        self._set_shutter(is_open=True)

    @command
    def close_shutter(self) -> None:
        self._set_shutter(is_open=False)

    def make_safe(self) -> None:
        self.close_shutter()

    @abstractmethod
    def _tune(self, wavelength_nm: float) -> Line: ...

    @abstractmethod
    def _use_lamp(self) -> None: ...

    @abstractmethod
    def _set_shutter(self, *, is_open: bool) -> None: ...
