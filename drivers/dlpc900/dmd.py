"""The DLPC900 driver."""

import logging
import math
import struct
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, Literal

import numpy as np
from pydantic import Field, JsonValue

from drivers.dlpc900.link import Command, Link, import_hid
from drivers.dmd import Dmd, Mirrors
from drivers.errors import DeviceLostError, InstrumentError, OpenError, UnsupportedError
from drivers.host import Host

_log = logging.getLogger(__name__)

# By type code: the name, the mirrors, and how many controllers share the columns.
_CHIPS = {1: ("DLP6500", (1080, 1920), 1), 2: ("DLP9000", (1600, 2560), 2), 5: ("DLP5500", (768, 1024), 1)}
_IMAGE_COMMANDS = [
    (Command.BEGIN_PRIMARY_IMAGE, Command.PRIMARY_IMAGE_DATA),
    (Command.BEGIN_SECONDARY_IMAGE, Command.SECONDARY_IMAGE_DATA),
]
_PATTERNS_PER_IMAGE = 24
_PIECE_BYTES = 504
_PIECE_S = 0.008
_LONGEST_EXPOSURE_US = 2**24 - 1
_ON_THE_FLY = b"\x03"
_STOP, _START = b"\x00", b"\x02"
_OFF, _ON = b"\x00", b"\x01"
_ENDLESS = 0
_PARKED, _RUNNING = 0b01, 0b10
_STARTED_WELL, _HARDWARE_FAULTS = 0b0000_0001, 0b1100_1110


def lut_entry(index: int, exposure_us: int, dark_us: int = 0, *, clear: bool = False, leds: int = 0b111) -> bytes:
    """A one-bit pattern that waits for no trigger. `leds` has red in bit 0, then green and blue."""
    image, bit = divmod(index, _PATTERNS_PER_IMAGE)
    exposure, dark = exposure_us.to_bytes(3, "little"), dark_us.to_bytes(3, "little")
    return struct.pack("<H3sB3sxH", index, exposure, leds << 4 | clear, dark, bit << 11 | image)


class Dlpc900(Dmd):
    """Binary patterns only. Trigger out 1 marks each pattern of a sequence."""

    class Settings(Dmd.Settings):
        board: int | None = Field(default=None, ge=0)
        hold_exposure_ms: float = Field(default=1000.0, ge=1, le=16_000)
        dark_us: int = Field(default=0, ge=0, le=1_000_000)
        sync_polarity: Literal["high", "low"] | None = None
        standby_on_close: bool = True
        timeout_s: float = Field(default=5.0, gt=0, le=600)

    settings: Settings

    def __init__(
        self, settings: Settings | None = None, host: Host | None = None, *, import_hid: Callable[[], Any] = import_hid
    ) -> None:
        super().__init__(settings, host)
        self._import_hid = import_hid

    @property
    def identity(self) -> str:
        return f"TI DLPC900 with {self._chip} {self._serial}".strip()

    @property
    def shape(self) -> tuple[int, int]:
        return self._shape

    @property
    def sequence_limit(self) -> int:
        return 400

    def snapshot(self) -> dict[str, JsonValue]:
        return super().snapshot() | self.settings.model_dump(include={"hold_exposure_ms", "dark_us", "sync_polarity"})

    def _open(self) -> None:
        self._link = Link(self._import_hid(), self.host, self.settings.timeout_s)
        self._state: Literal["parked", "idle", "holding", "played"] = "parked"
        self._loaded_count = 0
        self._exposure_us = 0
        try:
            self._serial = self._link.open(self.settings.board)
            self._configure()
        except BaseException:
            self._link.close()
            raise

    def _configure(self) -> None:
        link = self._link
        link.write(Command.POWER_MODE, _OFF)
        self._wait_until(lambda: bool(link.read(Command.HARDWARE_STATUS)[0] & _STARTED_WELL), "leave standby")
        if faults := link.read(Command.HARDWARE_STATUS)[0] & _HARDWARE_FAULTS:
            raise OpenError(
                f"The DLPC900 reports a hardware fault ({faults:#04x}). Switch it off, check the flex cable, "
                "and check that its firmware is the one for this DMD."
            )
        dmd_type = link.read(Command.DMD_TYPE)[0]
        if dmd_type not in _CHIPS:
            known = ", ".join(name for name, _, _ in _CHIPS.values())
            raise UnsupportedError(f"The DLPC900 has a DMD of type {dmd_type}. This driver knows the {known}.")
        self._chip, self._shape, self._controllers = _CHIPS[dmd_type]
        link.write(Command.IDLE_MODE, _OFF)
        if link.read(Command.DISPLAY_MODE) != b"\x00":  # Video mode has no sequence to stop.
            link.write(Command.RUN_CONTROL, _STOP)
        link.write(Command.DISPLAY_MODE, _ON_THE_FLY)
        link.write(Command.RUN_CONTROL, _STOP)
        self._least_exposure_us = int.from_bytes(link.read(Command.LEAST_EXPOSURES)[:2], "little")
        # The pulse ends 20 µs early, so that patterns with no dark time between them still have an edge each.
        link.write(Command.TRIGGER_OUT_1, struct.pack("<?hh", self.settings.sync_polarity == "low", 0, -20))

    def _close(self) -> None:
        try:
            if self.settings.standby_on_close and self._state == "parked":
                with self.host.shielded():
                    self._link.write(Command.POWER_MODE, _ON)
        finally:
            self._link.close()

    def _show(self, mirrors: Mirrors) -> None:
        self._become_idle()
        # One exposure is too short for a long reading, so it repeats, with no clearing and no dark time between.
        self._define(1, round(self.settings.hold_exposure_ms * 1000), endless=True)
        self._upload(iter([mirrors]))
        self._link.write(Command.RUN_CONTROL, _START)
        self._wait_until(lambda: self._status() == _RUNNING, "start its pattern")
        self._state = "holding"

    def _load(self, patterns: Iterator[Mirrors], count: int) -> None:
        if self.settings.sync_polarity is None:
            # The pulse spans the exposure, so a sensor on the wrong edge would read each next pattern, unnoticed.
            raise UnsupportedError(
                'To trigger a sensor, the DLPC900 must know its edge. Under [dmd], set sync_polarity = "high" for a '
                'sensor that starts on a rising edge, or "low" for one that starts on a falling edge, like the 34401A.'
            )
        self._become_idle()
        # The table has to precede the images. The last exposure is a good guess, and `play` can correct it.
        self._define(count, self._exposure_us or self._least_exposure_us)
        self._upload(patterns)
        self._loaded_count = count

    def _play(self, picture_time_ms: float) -> float:
        if not self._loaded_count:
            raise UnsupportedError("The DLPC900 has no sequence to play. Load one first.")
        if not 0 <= picture_time_ms * 1000 <= _LONGEST_EXPOSURE_US:
            raise UnsupportedError(
                f"The DLPC900 holds a pattern of a sequence for up to 16.7 s, not {picture_time_ms:g} ms. "
                "Expose for less, or read one pattern at a time."
            )
        exposure_us = max(math.ceil(round(picture_time_ms * 1000, 3)), self._least_exposure_us)
        self._stop()
        if exposure_us != self._exposure_us:
            self._define(self._loaded_count, exposure_us)
        if self._status() & _PARKED:
            raise self._dropped_pattern()
        self._link.write(Command.RUN_CONTROL, _START)
        self._state = "played"
        return (exposure_us + self.settings.dark_us) / 1000

    def _confirm(self) -> None:
        if self._state not in ("holding", "played"):
            raise InstrumentError("The DLPC900 has no pattern on its mirrors. Show or play one before reading.")
        status = self._status()
        if status & _PARKED or (self._state == "holding" and not status & _RUNNING):
            raise self._dropped_pattern()

    def _park(self) -> None:
        self._loaded_count = 0
        with self.host.shielded():
            self._stop()
            self._link.write(Command.PARK, _ON)
        self._state = "parked"

    def _become_idle(self) -> None:
        if self._state in ("holding", "played"):
            self._confirm()  # Waking the mirrors would hide that they had dropped out.
        self._loaded_count = 0
        if self._stop() & _PARKED:
            self._link.write(Command.PARK, _OFF)

    def _stop(self) -> int:
        """Return the status. The guide does not say whether a stop lets the running exposure finish."""
        self._state = "idle"
        self._link.write(Command.RUN_CONTROL, _STOP)
        longest_s = max(self.settings.hold_exposure_ms / 1000, self._exposure_us / 1e6)
        self._wait_until(lambda: not self._status() & _RUNNING, "stop", extra_s=longest_s)
        return self._status()

    def _define(self, count: int, exposure_us: int, *, endless: bool = False) -> None:
        dark_us = 0 if endless else self.settings.dark_us
        self._exposure_us = 0
        for index in range(count):
            self._link.write(Command.LUT_ENTRY, lut_entry(index, exposure_us, dark_us, clear=dark_us > 0))
        self._link.write(Command.LUT_CONFIGURATION, struct.pack("<HI", count, _ENDLESS if endless else count))
        if not endless:
            self._exposure_us = exposure_us

    def _upload(self, patterns: Iterator[Mirrors]) -> None:
        from drivers.dlpc900.image import encode_image, merge_patterns

        images = []
        for first in patterns:
            planes = merge_patterns([first, *islice(patterns, _PATTERNS_PER_IMAGE - 1)], self.shape)
            images.append([encode_image(part) for part in np.split(planes, self._controllers, axis=2)])
        left_bytes = sum(len(part) for parts in images for part in parts)
        for index in reversed(range(len(images))):  # The controller wants the highest index first.
            _log.info(
                "Sending %d kB to the DLPC900: about %.1f s", left_bytes / 1000, left_bytes / _PIECE_BYTES * _PIECE_S
            )
            for part, (begin, data) in zip(images[index], _IMAGE_COMMANDS, strict=False):
                self._link.write(begin, struct.pack("<HI", index, len(part)))
                for start in range(0, len(part), _PIECE_BYTES):
                    piece = part[start : start + _PIECE_BYTES]
                    self._link.write_unanswered(data, struct.pack("<H", len(piece)) + piece)
                self._link.check(data)
                left_bytes -= len(part)

    def _status(self) -> int:
        return self._link.read(Command.MAIN_STATUS)[0] & (_PARKED | _RUNNING)

    def _wait_until(self, ready: Callable[[], bool], step: str, extra_s: float = 0.0) -> None:
        failure = f"The DLPC900 did not {step} in time. Switch it off and on, then open it again."
        self.host.wait_until(ready, self.settings.timeout_s + extra_s, failure)

    def _dropped_pattern(self) -> DeviceLostError:
        self._state, self._loaded_count = "idle", 0
        return DeviceLostError(
            "The DLPC900 parked or stopped by itself, most likely after a dip in its supply. Check its power."
        )
