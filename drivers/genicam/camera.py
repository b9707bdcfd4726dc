"""The GenICam driver."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import get_args

import numpy as np
from pydantic import JsonValue

from drivers.errors import InstrumentError, ReadingLostError, UnsupportedError
from drivers.genicam.features import Features
from drivers.genicam.link import Link, RawFrame
from drivers.genicam.pixels import FORMATS, Counts, decode, looks_byte_swapped, mono16_full_scale
from drivers.genicam.process_link import ProcessLink
from drivers.genicam.settings import GenICamSettings, PixelFormatName
from drivers.genicam.stream import Stream
from drivers.host import Host
from drivers.sensors import Camera
from drivers.vendor_thread import VendorThread

_BLOCK_BYTES = 256 * 2**20
_MOST_BUFFERS = 256
_OPENING_S = 30.0
_TRIAL_FRAMES = 4


class GenICamCamera(Camera):
    """Opening takes a trial frame, because what a camera sends is not always what its nodes say."""

    Settings = GenICamSettings
    settings: GenICamSettings

    def __init__(
        self,
        settings: GenICamSettings | None = None,
        host: Host | None = None,
        *,
        make_link: Callable[[Path | None, str | None], Link] = ProcessLink,
    ) -> None:
        super().__init__(settings, host)
        self._make_link = make_link

    @property
    def identity(self) -> str:
        return self._identity

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self._kept
        return rows.stop - rows.start, columns.stop - columns.start

    @property
    def dtype(self) -> np.dtype[np.uint8 | np.uint16]:
        return FORMATS[self._pixel_format].dtype

    @property
    def full_scale(self) -> float:
        return self.settings.full_scale or min(self._full_scale, self._converter_full_scale)

    @property
    def exposure_ms(self) -> float | None:
        return self._exposure_ms

    @property
    def exposure_range_ms(self) -> tuple[float, float] | None:
        return self._exposure_range_ms

    @property
    def block_limit(self) -> int:
        # Each frame of a block has a buffer to itself, so none is lost while the program is busy.
        fitting = _BLOCK_BYTES // (2 * math.prod(self._frame_shape))
        return 0 if self.settings.trigger_line is None else min(max(fitting, 1), _MOST_BUFFERS)

    @property
    def trigger_period_ms(self) -> float:
        return (self._exposure_ms or 0.0) + self._readout_ms

    def snapshot(self) -> dict[str, JsonValue]:
        nodes: dict[str, JsonValue] = dict(self._features.read_back)
        return super().snapshot() | {
            "pixel_format": self._pixel_format,
            "region": list(self.settings.region or (0, 0, *self.shape)),
            "gain": nodes.get("Gain", nodes.get("GainRaw")),
            "black_level": nodes.get("BlackLevel"),
            "mode": self._stream.mode,
            "nodes": nodes,
        }

    def _open(self) -> None:
        settings = self.settings
        self._link = self._make_link(settings.producer, settings.serial)
        silence = "The GenICam camera has stopped answering. Check its cable and power, then open it again."
        self._thread = VendorThread(self.host, 3 * settings.timeout_s, silence)
        try:
            self._identity = self._thread.call(self._link.open, extra_s=_OPENING_S)
            self._configure()
        except BaseException:
            self._thread.finish(self._link.close)
            self._link.abort()
            raise

    def _configure(self) -> None:
        settings = self.settings
        self._features = features = Features(self._link, self._thread)
        features.make_linear(settings.gain, settings.gamma)
        self._use_format(settings.pixel_format or self._best_format())
        rows, kept_rows = features.set_span("Height", "OffsetY", settings.region and settings.region[0::2])
        columns, kept_columns = features.set_span("Width", "OffsetX", settings.region and settings.region[1::2])
        self._frame_shape, self._kept = (rows, columns), (kept_rows, kept_columns)
        self._stream = Stream(self._link, self._thread, features, settings, self.host, self._identity)
        if settings.trigger_line is not None:
            self._stream.use_trigger_line(settings.trigger_line)  # A wrong name shows now, not in the first block.
            self._stream.use_own_timing()
        self._find_exposure()

        found_ms = self._exposure_ms
        if self._exposure_range_ms:
            self._set_exposure(self._exposure_range_ms[0])
        self._examine(self._trial_frame())
        if self._exposure_range_ms and found_ms:
            self._set_exposure(found_ms)

    def _best_format(self) -> str:
        offered = self._features.choices("PixelFormat")
        for name in get_args(PixelFormatName):
            if name in offered:
                return name
        raise UnsupportedError(
            f"The camera {self._identity} offers {', '.join(offered)}, and this driver reads {', '.join(FORMATS)}. "
            "Use a monochrome camera."
        )

    def _use_format(self, name: str) -> None:
        self._features.set("PixelFormat", name)
        self._pixel_format = name
        self._full_scale = 2 ** FORMATS[name].depth_bits - 1

    def _find_exposure(self) -> None:
        units_ms = {"ExposureTime": 0.001, "ExposureTimeAbs": 0.001}
        if self.settings.exposure_raw_us is not None:  # Its unit differs from model to model.
            units_ms["ExposureTimeRaw"] = self.settings.exposure_raw_us / 1000
        self._exposure_ms: float | None = None
        self._exposure_range_ms: tuple[float, float] | None = None
        name = self._features.first_writable(*units_ms) or next(filter(self._features.get, units_ms), None)
        if name is not None:
            self._exposure_node = name, units_ms[name]
            node = self._features.require(name)
            self._exposure_ms = float(node.value or 0) * units_ms[name]
            if node.is_writable:
                self._exposure_range_ms = node.minimum * units_ms[name], node.maximum * units_ms[name]

    def _trial_frame(self) -> RawFrame:
        for _ in range(_TRIAL_FRAMES - 1):
            with suppress(ReadingLostError):
                return self._grab()
        return self._grab()

    def _examine(self, frame: RawFrame) -> None:
        settings = self.settings
        measured_ms = max(self._stream.latency_s * 1000 - (self._exposure_ms or 0.0), 0.0) * 1.01
        self._readout_ms = measured_ms if settings.readout_ms is None else settings.readout_ms
        sent = frame.pixel_format
        if settings.pixel_format is None and sent in FORMATS and sent != self._pixel_format:
            self._stream.stop()
            self._use_format(sent)
            frame = self._trial_frame()
        counts = decode(frame, self._pixel_format, self._frame_shape, settings.byte_order)
        is_order_assumed = FORMATS[self._pixel_format].stored_bits == 16 and settings.byte_order is None
        if is_order_assumed and looks_byte_swapped(counts):
            assumed, other = ("big", "little") if frame.byte_order == "big" else ("little", "big")
            raise UnsupportedError(
                f"The two bytes of each pixel from the camera {self._identity} seem to be swapped. "
                f'Set byte_order = "{other}" under [camera], or "{assumed}" if they are right as they come.'
            )
        if self._pixel_format == "Mono16":
            bits = self._features.get("SensorBits")
            # Without the sensor's depth, allow for one of as few as 10 bits in the high end.
            self._full_scale = mono16_full_scale(counts, int(bits.value)) if bits and bits.value else 2**16 - 2**6
        self._converter_full_scale = self._read_converter_full_scale()

    def _read_converter_full_scale(self) -> float:
        """Return the highest count that the converter can give in the pixel format, or infinity if no node tells."""
        format_range = 2 ** FORMATS[self._pixel_format].depth_bits
        limits = [math.inf]
        for name in ("AdcBitDepth", "SensorBitDepth"):  # Their values are named like Bit10 and Bpp10.
            if (node := self._features.get(name)) and (bit_count := re.search(r"\d+", str(node.value))):
                limits.append(format_range - max(format_range >> int(bit_count[0]), 1))
        # A value outside the format's upper half is in the converter's counts, not the format's.
        if (node := self._features.get("PixelDynamicRangeMax")) and float(node.value or 0) >= format_range / 2:
            limits.append(float(node.value or 0))
        return min(limits)

    def _close(self) -> None:
        def release() -> None:
            with suppress(InstrumentError):
                self._link.stop()
                if self._features.read_back.get("TriggerMode") == "On":  # Else the maker's viewer would stay blank.
                    self._link.write("TriggerMode", "Off")
            self._link.close()

        self._thread.finish(release)
        self._link.abort()

    def _set_exposure(self, exposure_ms: float) -> float:
        self._require_disarmed()
        name, unit_ms = self._exposure_node
        self._stream.stop()  # Many sensors apply a change made while streaming one frame late.
        self._exposure_ms = float(self._features.set(name, exposure_ms / unit_ms).value or 0) * unit_ms
        return self._exposure_ms

    def _read(self) -> Counts:
        self._require_disarmed()
        return self._decode(self._grab())

    def _arm(self, count: int) -> None:
        try:
            self._stream.use_trigger_line(str(self.settings.trigger_line))
            self._stream.start(count, is_triggered=True)
        except BaseException:
            with suppress(InstrumentError):
                self._disarm()
            raise

    def _read_block(self, count: int, timeout_s: float) -> Counts:
        block = np.empty((count, *self.shape), self.dtype)
        arrived, fault = 0, None
        # A bad frame does not end the wait: the pulses still to come would run into the next block.
        for frame in islice(self._stream.frames(timeout_s), count):
            try:
                if not frame.is_complete:
                    raise self._stream.incomplete()
                block[arrived] = self._decode(frame)
            except ReadingLostError as error:
                fault = error
            arrived += 1
        if fault is not None:
            raise fault
        return block[:arrived]

    def _disarm(self) -> None:
        with self.host.shielded():
            self._stream.use_own_timing()

    def _require_disarmed(self) -> None:
        if self._armed_count:
            raise InstrumentError("The camera is armed. Call read_block() or disarm() first.")

    def _grab(self) -> RawFrame:
        return self._stream.grab((self._exposure_ms or 0.0) / 1000)

    def _decode(self, frame: RawFrame) -> Counts:
        counts = decode(frame, self._pixel_format, self._frame_shape, self.settings.byte_order)
        return np.ascontiguousarray(counts[self._kept])
