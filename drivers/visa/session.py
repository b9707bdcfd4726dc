"""Bytes to and from a VISA resource. A serial port is polled; on other buses, reads block on a thread of their own."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from drivers.errors import DeviceLostError, MissingLibraryError, OpenError
from drivers.host import Host
from drivers.receiver import NoReplyError
from drivers.vendor_thread import VendorThread
from drivers.visa.settings import Dialect, VisaSettings

_LOAD_S = 30.0
_GRACE_S = 5.0
"""How long a VISA call may overrun its own timeout before it counts as hung."""
_CLEAR_S = 0.05


class VisaSession:
    is_serial: bool

    def __init__(self, settings: VisaSettings, host: Host, dialect: Dialect) -> None:
        try:
            import pyvisa
        except ImportError as error:
            raise MissingLibraryError(f"The {dialect.name} needs PyVISA. Run: pip install pyvisa") from error
        self._visa, self._settings, self._host, self._dialect = pyvisa, settings, host, dialect
        self.name = f"{dialect.name} at {settings.resource}"
        self._resource: Any = None
        self._is_reading_bus = False
        hang = f"VISA hangs on the {self.name}. Unplug the device and plug it in again."
        self._thread = VendorThread(host, settings.timeout_s + _GRACE_S, hang)
        try:
            self._thread.call(self._connect, extra_s=_LOAD_S)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._thread.finish(self._disconnect)

    def write(self, *commands: str) -> str:
        def write() -> None:
            for line in lines:
                self._resource.write_raw(line.encode("ascii"))

        lines = [command + self._dialect.terminator for command in commands]
        self._call(write)
        return "".join(lines)

    def clear(self, busy_s: float) -> None:
        """Send a device clear, where the bus has one. `busy_s` is how long the device may still work on a query."""
        if not self.is_serial:
            # A read that was cancelled goes on in the library, until its reply comes or its time is up.
            patience_s = busy_s + self._settings.timeout_s + _GRACE_S
            self._host.wait_until(lambda: not self._is_reading_bus, patience_s, str(self.lost("hangs")))
            self._call(self._clear_bus)
        elif self._dialect.serial_clear:
            self._call(lambda: self._resource.write_raw(self._dialect.serial_clear.encode()))
            self._host.wait(_CLEAR_S)

    def fetch(self, left_s: float) -> bytes:
        if self.is_serial:
            try:
                count = self._resource.bytes_in_buffer
            except (OSError, self._visa.Error) as error:
                raise self.lost(f"is gone ({error})") from error
            return self._call(lambda: self._resource.read_bytes(count)) if count else b""
        return self._call(lambda: self._read_bus(left_s), max(left_s, 0))

    def _read_bus(self, left_s: float) -> bytes:
        self._resource.timeout = 1000 * max(left_s, 0.01)
        try:
            self._is_reading_bus = True
            return self._resource.read_bytes(self._bus_chunk, break_on_termchar=True)
        except self._visa.VisaIOError as error:
            if error.error_code == self._visa.constants.StatusCode.error_timeout:
                raise NoReplyError("no reply came in time") from error
            raise
        finally:
            self._is_reading_bus = False
            self._resource.timeout = 1000 * self._settings.timeout_s

    def _clear_bus(self) -> None:
        # PyVISA-py has no device clear on USB. The marker alone then brings the device back in step.
        with suppress(self._visa.VisaIOError):
            self._resource.clear()

    def _call[Result](self, function: Callable[[], Result], takes_s: float = 0.0) -> Result:
        try:
            return self._thread.call(function, extra_s=takes_s)
        except (OSError, ValueError, self._visa.Error) as error:
            raise self.lost(f"is gone ({error})") from error

    def lost(self, symptom: str) -> DeviceLostError:
        port = ", and that baud_rate and parity match its own" if self.is_serial else ""
        return DeviceLostError(
            f"The {self.name} {symptom}. It is probably unplugged or switched off: check its cable and power{port}."
        )

    def _connect(self) -> None:
        settings, dialect, constants = self._settings, self._dialect, self._visa.constants
        try:
            # The manager is shared by the whole process, and closing it would close every other instrument.
            manager = self._visa.ResourceManager(settings.visa_library)
        except (OSError, ValueError, self._visa.Error) as error:
            raise MissingLibraryError(
                f"The {dialect.name} needs a VISA library ({_one_line(error)}). Install NI-VISA or Keysight's IO "
                "Libraries, or run: pip install pyvisa-py pyserial"
            ) from error
        try:
            resource: Any = manager.open_resource(settings.resource)
            self._resource = resource
            resource.timeout = 1000 * settings.timeout_s
            self.is_serial = resource.interface_type == constants.InterfaceType.asrl
            is_gpib = resource.interface_type == constants.InterfaceType.gpib
            self._bus_chunk = 1 if is_gpib and dialect.reads_gpib_bytewise else resource.chunk_size
            if self.is_serial:
                resource.baud_rate = settings.baud_rate
                resource.data_bits = 8 if settings.parity == "none" else 7
                resource.parity = constants.Parity[settings.parity]
                resource.stop_bits = constants.StopBits[dialect.stop_bits]
                resource.flow_control = constants.ControlFlow[dialect.flow_control]
                resource.flush(constants.BufferOperation.discard_read_buffer)
        except Exception as error:  # each backend and bus has exceptions of its own
            backend = f"{type(manager.visalib).__name__} ({manager.visalib.library_path})"
            raise OpenError(
                f"VISA, here {backend}, cannot open the {self.name}: {_one_line(error)}. Check `resource`, the cable, "
                f"your permission to use the port, and that no other program holds it. {dialect.open_advice}".strip()
            ) from error

    def _disconnect(self) -> None:
        if self._resource is not None:
            with suppress(OSError, self._visa.Error):
                self._resource.close()


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split()).rstrip(".")
