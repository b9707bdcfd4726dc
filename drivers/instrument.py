"""The life cycle that every instrument shares."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import wraps
from typing import ClassVar, Concatenate, Self

from pydantic import BaseModel, ConfigDict, JsonValue

from drivers.errors import InstrumentError
from drivers.host import Host

_ADDRESS_KEYS = ("resource", "serial", "port", "board")


class Instrument(ABC):
    """A device on the bench, real or simulated.

    Public methods check their arguments and the device's state; a driver fills in the hooks that start with an
    underscore. Making an instrument touches no hardware and imports no vendor package: `open` does both.
    One thread at a time may use it.
    """

    kind: ClassVar[str]
    """The name of its table in a bench file."""
    simulated: ClassVar[bool] = False

    class Settings(BaseModel):
        """The keys that the instrument's table in a bench file may hold, beside `driver`."""

        model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, settings: Settings | None = None, host: Host | None = None) -> None:
        self.settings = self.Settings() if settings is None else settings
        self.host = Host() if host is None else host
        self.is_open = False

    def open(self) -> None:
        """Connect. Harmless on an open instrument."""
        if not self.is_open:
            self._open()
            self.is_open = True

    def close(self) -> None:
        """Leave the device safe and release it. Harmless on a closed instrument."""
        if self.is_open:
            try:
                self.make_safe()
            finally:
                self.is_open = False
                self._close()

    def __enter__(self) -> Self:
        self.open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    @abstractmethod
    def identity(self) -> str:
        """Model and serial number, the same every time that this unit is opened."""

    @property
    def address(self) -> str | None:
        """Which device the settings mean, known before it is opened. None where no other program could disturb it."""
        settings = self.settings.model_dump(mode="json")
        named = next((settings[key] for key in _ADDRESS_KEYS if key in settings), settings)
        return None if self.simulated else f"{type(self).__name__} {named or ''}".casefold()

    def snapshot(self) -> dict[str, JsonValue]:
        """The settings in force, as read back from the device. They are stored with every run."""
        return {"identity": self.identity, "simulated": self.simulated}

    def make_safe(self) -> None:  # noqa: B027
        """Stop what is running, and park or shut. It asks nobody, and works after a cancellation too."""

    @abstractmethod
    def _open(self) -> None:
        """Connect and configure. If it fails, it releases whatever it had taken."""

    @abstractmethod
    def _close(self) -> None: ...


def command[Device: Instrument, **Arguments, Result](
    method: Callable[Concatenate[Device, Arguments], Result],
) -> Callable[Concatenate[Device, Arguments], Result]:
    """A method that needs the instrument open. Its errors say which kind of instrument they came from."""

    @wraps(method)
    def guarded(self: Device, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        try:
            if not self.is_open:
                raise InstrumentError(f"The {self.kind} is closed. Open it first, or use it inside a `with` block.")
            return method(self, *arguments, **options)
        except InstrumentError as error:
            error.kind = error.kind or self.kind
            raise

    return guarded
