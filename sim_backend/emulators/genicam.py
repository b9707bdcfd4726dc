"""A stand-in for a GenICam camera and the software below the driver, for what the real test producers lack.

Its faults are "unplug-camera", "lost-reading" (a dropped frame), "incomplete-frame", "stale-frame" (after a frame, a
trigger that nobody sent leaves another in the queue), "late-frame" (it comes `LATE_S` late) and "camera-hang" (a poll
blocks until `unblocked` is set).
"""

import math
import threading
from collections import deque
from dataclasses import replace

import numpy as np

from drivers import DeviceLostError, OpenError
from drivers.genicam.link import Feature, RawFrame, Value
from sim_backend.bench import SimulatedBench
from sim_backend.emulators.genicam_models import Model, depth_of, nodes_of, to_bytes

LATE_S = 4.0
_START_S = 0.005
_LOCKED_WHILE_STREAMING = ("Width", "Height", "OffsetX", "OffsetY", "PixelFormat", "AcquisitionMode", "TriggerMode")
_OPPOSITES = {"Width": "OffsetX", "OffsetX": "Width", "Height": "OffsetY", "OffsetY": "Height"}


class StandInCamera:
    """A `drivers.genicam.link.Link`. Change `nodes` and the other public attributes before it is opened."""

    def __init__(self, bench: SimulatedBench, model: Model = "modern") -> None:
        self.bench = bench
        self.nodes = nodes_of(model, bench.camera_shape)
        self.readout_s = 0.0623 if model == "stingray" else 0.02
        self.line_padding = 0
        self.is_big_endian = False
        self.fills_high_bits = True
        """Where the sensor's 14 bits sit in Mono16."""
        self.is_open = self.is_streaming = False
        self.is_hanging, self.unblocked = threading.Event(), threading.Event()
        self._model = model
        self._armed_triggers: set[Value | None] = set()
        self._on_the_way: deque[tuple[float, RawFrame]] = deque()
        self._buffers = 0
        self._ready_s = -math.inf
        self._earlier_frame: RawFrame | None = None

    def open(self) -> str:
        if self.bench.faults.is_unplugged("camera"):
            raise OpenError("The stand-in producer finds no camera. Plug it back in.")
        self.is_open = True
        self.bench.trigger_inputs.append(self._on_pulse)
        return f"Stand-in {self._model} {self.bench.settings.seed}"

    def close(self) -> None:
        if self.is_open:
            self.bench.trigger_inputs.remove(self._on_pulse)
        self.is_open = self.is_streaming = False

    def abort(self) -> None:
        if self.is_hanging.is_set():
            self.unblocked.set()

    def describe(self, name: str) -> Feature | None:
        self._require_plugged()
        feature = self.nodes.get(name)
        if feature is None:
            return None
        if name == "TriggerMode":
            feature = replace(feature, value="On" if self._value("TriggerSelector") in self._armed_triggers else "Off")
        if name == "TriggerSource" and self._value("TriggerSelector") in self._armed_triggers:
            feature = replace(feature, is_writable=False)
        if name in _OPPOSITES:
            feature = replace(feature, maximum=feature.maximum - self._number(_OPPOSITES[name]))
        return replace(feature, is_writable=False) if self.is_streaming and name in _LOCKED_WHILE_STREAMING else feature

    def write(self, name: str, value: Value) -> None:
        feature = self.describe(name)
        if feature is None or not feature.is_writable or not _accepts(feature, value):
            raise ValueError(f"GenApi would refuse {name} = {value!r}")
        if name == "TriggerMode":
            (self._armed_triggers.add if value == "On" else self._armed_triggers.discard)(
                self._value("TriggerSelector")
            )
        elif not (name.startswith("ExposureTime") and self._value("ExposureAuto") == "Continuous"):
            self.nodes[name] = replace(self.nodes[name], value=value)

    def execute(self, name: str) -> None:
        if name != "TriggerSoftware" or self.describe(name) is None:
            raise ValueError(f"GenApi would not find {name}")
        if self._trigger_source() == "Software":
            self._expose(self.bench.clock.now_s())

    def start(self, buffers: int) -> None:
        self._require_plugged()
        self.bench.clock.sleep(_START_S)
        self.bench.catch_up()
        self.is_streaming, self._buffers, self._ready_s = True, buffers, -math.inf
        now_s = self.bench.clock.now_s()
        if self._runs_freely() and self._earlier_frame:  # Its sensor never rests, so this one began before the start.
            self._ready_s = now_s + self.readout_s
            self._on_the_way.append((self._ready_s, self._earlier_frame))
        elif not self._armed_triggers:
            self._expose(now_s)

    def stop(self) -> None:
        self._require_plugged()
        self.is_streaming = False
        self._on_the_way.clear()

    def poll(self, wait_ms: int) -> RawFrame | None:
        if self.bench.faults.strikes("camera-hang"):
            self.is_hanging.set()
            self.unblocked.wait()
        self._require_plugged()
        self.bench.catch_up()
        clock = self.bench.clock
        if self._runs_freely():
            self._expose(clock.now_s())
        due_s = self._on_the_way[0][0] if self._on_the_way else math.inf
        clock.sleep(min(max(due_s - clock.now_s(), 0), wait_ms / 1000))
        now_s = clock.now_s()
        if due_s > now_s + 1e-9:
            return None
        _, frame = self._on_the_way.popleft()
        if self._trigger_source() == "Software" and self.bench.faults.strikes("stale-frame"):
            self._on_the_way.append((now_s, self._take_frame()))
        return frame

    def _on_pulse(self, at_s: float) -> None:
        if self._trigger_source() not in (None, "Software"):
            self._expose(at_s)

    def _expose(self, at_s: float) -> None:
        if not self.is_streaming or at_s < self._ready_s - 1e-7:
            return
        faults = self.bench.faults
        self._ready_s = at_s + self._exposure_ms() / 1000 + self.readout_s
        frame = self._earlier_frame = self._take_frame()
        if faults.strikes("incomplete-frame"):
            frame = RawFrame(is_complete=False)
        if not faults.strikes("lost-reading") and len(self._on_the_way) < self._buffers:
            self._on_the_way.append((self._ready_s + LATE_S * faults.strikes("late-frame"), frame))

    def _take_frame(self) -> RawFrame:
        top, left, rows, columns = (int(self._number(name)) for name in ("OffsetY", "OffsetX", "Height", "Width"))
        counts = self.bench.expose_camera(self._exposure_ms())[top : top + rows, left : left + columns]
        gain_db = self._number("Gain") + max(self._number("GainRaw") - 192, 0) * 0.0359
        if gain_db or self._gamma() != 1:
            level = np.minimum(counts / 16_383 * 10 ** (gain_db / 20), 1) ** self._gamma()
            counts = np.rint(level * 16_383).astype(np.uint16)
        if converter := self._value("AdcBitDepth"):  # Its bits fill the top of the pixel format.
            unused_bits = 14 - depth_of(str(converter))
            counts = (counts >> unused_bits << unused_bits).astype(np.uint16)
        pixel_format = str(self._value("PixelFormat"))
        depth = depth_of(pixel_format)
        samples = counts >> 14 - depth if depth <= 14 else counts << 2 * self.fills_high_bits
        data = to_bytes(samples.astype(np.uint16), pixel_format, self.line_padding, is_big_endian=self.is_big_endian)
        return RawFrame(data, True, pixel_format, rows, columns, self.line_padding)

    def _gamma(self) -> float:
        is_firewire_gamma_on = "IIDCMode" in self.nodes and self._value("Gamma") == 1
        if is_firewire_gamma_on or self._value("LUTEnable") or self._value("GammaEnable"):
            return 0.45
        return self._number("Gamma") or 1

    def _exposure_ms(self) -> float:
        exposure_us = (
            self._number("ExposureTime") + self._number("ExposureTimeAbs") + 20 * self._number("ExposureTimeRaw")
        )
        return (exposure_us or 10_000) / 1000

    def _trigger_source(self) -> Value | None:
        starts_frames = self._armed_triggers in ({"FrameStart"}, {"ExposureStart"})
        return self._value("TriggerSource") if starts_frames else None

    def _runs_freely(self) -> bool:
        return not self._armed_triggers and self._value("AcquisitionMode") == "Continuous"

    def _value(self, name: str) -> Value | None:
        return self.nodes[name].value if name in self.nodes else None

    def _number(self, name: str) -> float:
        return float(self._value(name) or 0)

    def _require_plugged(self) -> None:
        if self.bench.faults.is_unplugged("camera"):
            raise DeviceLostError("The stand-in camera does not answer: it is unplugged. Plug it back in.")


def _accepts(feature: Feature, value: Value) -> bool:
    if type(value) is not type(feature.value):
        return False
    if isinstance(value, str | bool):
        return isinstance(value, bool) or value in feature.choices
    is_on_step = not feature.step or (value - feature.minimum) % feature.step == 0
    return feature.minimum <= value <= feature.maximum and is_on_step
