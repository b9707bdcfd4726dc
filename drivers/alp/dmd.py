"""The ALP driver."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, JsonValue

from drivers.alp.api import POWER_DIP, Alp, AlpDevice
from drivers.alp.library import load_library
from drivers.dmd import Dmd, Mirrors
from drivers.errors import DeviceLostError, InstrumentError, OpenError, UnsupportedError
from drivers.host import Host

_NO_DMD = 255
_XGA = (768, 1024)
_LONGEST_PICTURE_US = 10_000_000
_UPLOAD_BYTES = 4 * 2**20


def prepare_picture(mirrors: Mirrors, *, packed: bool) -> NDArray[np.uint8]:
    """The bytes that the library reads for one pattern. Of a whole byte it looks at the top bit alone."""
    return np.packbits(mirrors, axis=1) if packed else mirrors * np.uint8(255)


class AlpDmd(Dmd):
    """Binary patterns only, with no dark phase between pictures."""

    class Settings(Dmd.Settings):
        library: Path | None = None
        version: Annotated[Literal["4.1", "4.2", "4.3"], BeforeValidator(str)] | None = None
        serial: int | None = Field(default=None, gt=0, lt=2**31)
        packed_upload: bool | None = None
        hold_picture_us: int = Field(default=500, ge=1, le=100_000)
        sync_polarity: Literal["high", "low"] = "high"
        sync_width_us: int = Field(default=10, ge=1, le=100_000)
        external_trigger_period_ms: float | None = Field(default=None, gt=0)
        external_trigger_edge: Literal["rising", "falling"] = "rising"
        timeout_s: float = Field(default=5.0, gt=0, le=600)

    settings: Settings

    def __init__(
        self,
        settings: Settings | None = None,
        host: Host | None = None,
        *,
        load_library: Callable[[Path | None, str | None], Any] = load_library,
    ) -> None:
        super().__init__(settings, host)
        self._load_library = load_library

    @property
    def identity(self) -> str:
        return f"ViALUX ALP {self._serial}"

    @property
    def shape(self) -> tuple[int, int]:
        return self._shape

    @property
    def sequence_limit(self) -> int:
        return self._free_pictures

    def snapshot(self) -> dict[str, JsonValue]:
        return super().snapshot() | self._read_back

    def _open(self) -> None:
        library = self._load_library(self.settings.library, self.settings.version)
        self._device = AlpDevice(library, self.host, self.settings.timeout_s)
        self._allocated: list[int] = []
        self._loaded: int | None = None
        self._state: Literal["parked", "idle", "holding", "played"] = "parked"
        try:
            self._device.allocate(self.settings.serial or Alp.DEFAULT)
            self._configure()
        except BaseException:
            self._close()
            raise

    def _configure(self) -> None:
        device, settings = self._device, self.settings
        dmd_type = device.ask("DevInquire", Alp.DEV_DMDTYPE)
        if dmd_type == _NO_DMD:
            raise OpenError("The ALP board finds no DMD. Switch it off and check the flex cable.")
        self._serial = device.ask("DevInquire", Alp.DEVICE_NUMBER)
        self._shape = device.ask("DevInquire", Alp.DEV_DISPLAY_HEIGHT), device.ask("DevInquire", Alp.DEV_DISPLAY_WIDTH)
        # ViALUX's header and manuals disagree on the length of a packed row for the larger chips.
        self._is_packed = self._shape == _XGA if settings.packed_upload is None else settings.packed_upload
        is_high, is_rising = settings.sync_polarity == "high", settings.external_trigger_edge == "rising"
        device.do("DevControl", Alp.SYNCH_POLARITY, Alp.LEVEL_HIGH if is_high else Alp.LEVEL_LOW)
        device.do("DevControl", Alp.TRIGGER_EDGE, Alp.EDGE_RISING if is_rising else Alp.EDGE_FALLING)

        # A sequence on the mirrors cannot be written to, so `show` takes turns with two.
        self._holders = [self._allocate(1), self._allocate(1)]
        self._hold_us = max(self._set_picture_time(holder, settings.hold_picture_us) for holder in self._holders)
        self._free_pictures = device.ask("DevInquire", Alp.AVAIL_MEMORY)
        self._read_back: dict[str, JsonValue] = {
            "dmd_type": dmd_type,
            "alp_version": f"{device.ask('DevInquire', Alp.VERSION):#06x}",
            "hold_picture_us": self._hold_us,
        }

    def _close(self) -> None:
        self._device.release(self._allocated)

    def _show(self, mirrors: Mirrors) -> None:
        self._loaded = None
        if self._state != "holding":
            self._become_idle(Alp.MASTER)
        self._state = "idle"
        self._holders.reverse()
        self._put(self._holders[0], 0, prepare_picture(mirrors, packed=self._is_packed)[np.newaxis])
        self._device.do("ProjStartCont", self._holders[0])
        # The new picture takes over when the old one's time is up, and the library does not say when that is.
        self.host.wait(2 * self._hold_us / 1e6)
        self._state = "holding"

    def _load(self, patterns: Iterator[Mirrors], count: int) -> None:
        self._loaded = None
        # A held pattern sends pulses too, so it must stop before a sensor is armed.
        self._become_idle(Alp.MASTER if self.settings.external_trigger_period_ms is None else Alp.SLAVE)
        for earlier in set(self._allocated) - set(self._holders):
            self._device.do("SeqFree", earlier)
            self._allocated.remove(earlier)
        sequence = self._allocate(count)
        pictures = (prepare_picture(mirrors, packed=self._is_packed) for mirrors in patterns)
        per_upload = max(1, _UPLOAD_BYTES * (8 if self._is_packed else 1) // math.prod(self.shape))
        first = 0
        while batch := list(islice(pictures, per_upload)):
            self._put(sequence, first, np.stack(batch))
            first += len(batch)
        self._loaded = sequence

    def _play(self, picture_time_ms: float) -> float:
        if self._loaded is None:
            raise UnsupportedError("The ALP DMD has no sequence to play. Load one first.")
        if not 0 <= picture_time_ms * 1000 <= _LONGEST_PICTURE_US:
            raise UnsupportedError(
                f"The ALP DMD holds a picture of a sequence for up to 10 s, not {picture_time_ms:g} ms. "
                "Expose for less, or read one pattern at a time."
            )
        self._state = "idle"
        self._device.halt()
        picture_us = self._set_picture_time(self._loaded, math.ceil(round(picture_time_ms * 1000, 3)))
        period_ms = self.settings.external_trigger_period_ms
        if period_ms is not None and period_ms * 1000 <= picture_us:
            raise UnsupportedError(
                f"The ALP DMD would miss external triggers that come every {period_ms:g} ms, because each picture "
                f"takes {picture_us / 1000:g} ms. Slow the triggers, or expose for less."
            )
        self._read_back["picture_time_us"] = picture_us
        self._device.do("ProjStart", self._loaded)
        self._state = "played"
        return period_ms or picture_us / 1000

    def _confirm(self) -> None:
        if self._state not in ("holding", "played"):
            raise InstrumentError("The ALP DMD has no pattern on its mirrors. Show or play one before reading.")
        is_floating = self._device.ask("DevInquire", Alp.DEV_DMD_MODE) != Alp.DMD_RESUME
        has_stopped = self._state == "holding" and self._device.ask("ProjInquire", Alp.PROJ_STATE) != Alp.PROJ_ACTIVE
        if is_floating or has_stopped:
            self._state = "parked"
            raise DeviceLostError(f"The ALP DMD {POWER_DIP}")

    def _park(self) -> None:
        self._state, self._loaded = "parked", None
        with self.host.shielded():
            self._device.halt()
            self._device.do("DevControl", Alp.DEV_DMD_MODE, Alp.DMD_POWER_FLOAT)

    def _become_idle(self, pacing: Alp) -> None:
        if self._state in ("holding", "played"):
            self._confirm()  # Waking the mirrors would hide that they had dropped out.
        self._state = "parked"
        self._device.halt()
        self._device.do("DevControl", Alp.DEV_DMD_MODE, Alp.DMD_RESUME)
        self._device.do("ProjControl", Alp.PROJ_MODE, pacing)
        self._state = "idle"

    def _allocate(self, pictures: int) -> int:
        sequence = self._device.ask("SeqAlloc", 1, pictures)
        self._allocated.append(sequence)
        data_format = Alp.DATA_BINARY_TOPDOWN if self._is_packed else Alp.DATA_MSB_ALIGN
        self._device.do("SeqControl", sequence, Alp.DATA_FORMAT, data_format)
        self._device.do("SeqControl", sequence, Alp.BIN_MODE, Alp.BIN_UNINTERRUPTED)
        self._device.do("SeqTiming", sequence, *[Alp.DEFAULT] * 5)  # The mode acts only from the next timing call.
        return sequence

    def _put(self, sequence: int, first: int, pictures: NDArray[np.uint8]) -> None:
        # The library is told no length and reads while it sends. This pointer, unlike an address, owns its array.
        self._device.do("SeqPut", sequence, first, len(pictures), pictures.ctypes)

    def _set_picture_time(self, sequence: int, wanted_us: int) -> int:
        wanted_us = max(wanted_us, self._device.ask("SeqInquire", sequence, Alp.MIN_PICTURE_TIME))
        # A short pulse has both edges at the picture's start, so a sensor may trigger on either.
        width_us = min(self.settings.sync_width_us, wanted_us // 2)
        self._device.do("SeqTiming", sequence, Alp.DEFAULT, wanted_us, 0, width_us, 0)
        return self._device.ask("SeqInquire", sequence, Alp.PICTURE_TIME)
