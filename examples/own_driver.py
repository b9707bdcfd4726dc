"""A lab's own bucket detector: a board on a serial port that answers "READ 17" with "17 0.532", in volts."""

import re

import serial

from drivers import BucketDetector, DeviceLostError, OpenError


class BoardPhotodiode(BucketDetector):
    class Settings(BucketDetector.Settings):
        port: str

    full_scale = 10.0
    _number = 0

    @property
    def identity(self) -> str:
        return f"photodiode board on {self.settings.port}"

    def _open(self) -> None:
        try:
            self._port = serial.Serial(self.settings.port, 115200, timeout=0, write_timeout=1)
        except OSError as error:
            raise OpenError(f"Cannot open the {self.identity}: {error}. Check `port`.") from error
        try:
            self._read()
        except BaseException:
            self._close()
            raise

    def _close(self) -> None:
        self._port.close()

    def _read(self) -> float:
        self._number += 1  # The reply repeats it, so a late one cannot answer the next request.
        received, lost = bytearray(), f"The {self.identity} does not answer. Check its cable."

        def reply() -> re.Match[bytes] | None:
            received.extend(self._port.read(4096))
            return re.search(rb"(?m)^%d (.+)\n" % self._number, received)

        try:
            self._port.write(b"READ %d\n" % self._number)
            self.host.wait_until(reply, timeout_s=1.0, failure=lost)  # The user can cancel this wait.
            return float(reply()[1])
        except OSError as error:
            raise DeviceLostError(lost) from error
