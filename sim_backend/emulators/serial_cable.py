"""A pseudo-terminal between an emulated device and a real serial library. Plugging one in needs POSIX."""

import os
import select
import threading
from contextlib import suppress
from typing import Self

from sim_backend.clock import VirtualClock
from sim_backend.emulators.byte_device import ByteDevice

_REAL_TIME_POLL_S = 0.001


class SerialCable:
    """On the virtual clock the device works whenever somebody waits, on that thread. So what a driver sees by a
    deadline is the same however loaded the computer is. In real time a thread serves it.
    """

    def __init__(self, device: ByteDevice) -> None:
        self.device = device
        self._lock = threading.Lock()
        self._unplugged = threading.Event()
        self._unsent = b""

    def __enter__(self) -> Self:
        import tty

        self._device_end, self._computer_end = os.openpty()
        tty.setraw(self._computer_end)
        os.set_blocking(self._device_end, False)
        self.port = os.ttyname(self._computer_end)
        self.resource = f"ASRL{self.port}::INSTR"
        if isinstance(clock := self.device.bench.clock, VirtualClock):
            clock.watchers.append(self._serve)
        else:
            threading.Thread(target=self._serve_in_real_time, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.unplug()

    def unplug(self) -> None:
        """Take the port away, as when a USB adapter is pulled out."""
        with self._lock:
            if not self._unplugged.is_set():
                self._unplugged.set()
                os.close(self._device_end)
                os.close(self._computer_end)

    def _serve_in_real_time(self) -> None:
        while not self._unplugged.wait(_REAL_TIME_POLL_S):
            self._serve()

    def _serve(self) -> None:
        with self._lock:
            if self._unplugged.is_set():
                return
            with suppress(BlockingIOError):
                data = os.read(self._device_end, 65536)
                if self._rates_agree():
                    self.device.write(data)
            if (data := self.device.read()) and self._rates_agree():
                self._unsent += data
            if self._unsent:
                with suppress(BlockingIOError):
                    self._unsent = self._unsent[os.write(self._device_end, self._unsent) :]
                # Linux hands the bytes over in the background, unless somebody polls the other end.
                select.select([self._computer_end], [], [], 0)

    def _rates_agree(self) -> bool:
        import termios

        return termios.tcgetattr(self._computer_end)[5] == getattr(termios, f"B{self.device.baud_rate}")
