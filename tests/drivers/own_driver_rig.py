"""The board that examples/own_driver.py drives."""

from contextlib import contextmanager

import pytest

from sim_backend.emulators.byte_device import TextDevice
from tests.drivers.rigs import serial_cable


class Board(TextDevice):
    kind = "detector"
    delay_s = 0.002

    def __init__(self, bench):
        super().__init__(bench, 115200)

    def _execute(self, header, argument):
        self._transmit(f"{argument} {self.bench.read_photodiode(2.0):.5f}\n".encode(), self.delay_s)


@contextmanager
def board_photodiode(bench, host):
    pytest.importorskip("serial")
    from examples.own_driver import BoardPhotodiode

    with serial_cable(Board(bench)) as cable:
        yield BoardPhotodiode(BoardPhotodiode.Settings(port=cable.port), host)
