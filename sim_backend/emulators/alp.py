"""A stand-in for ViALUX's ALP library, reached through real ctypes calls.

It shares no signature, constant or decoding with the driver, so that one mistake cannot hide in both. Its faults are
"unplug-dmd", "alp-usb-error" (cured by reconnecting), "alp-supply-dip" (the mirrors float) and "alp-hang" (an upload
blocks until the device is halted).
"""

import ctypes
import itertools
import math
import threading
from collections.abc import Callable
from ctypes import c_int32, c_uint32, c_void_p
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drivers import Mirrors
from sim_backend.bench import SimulatedBench

_NOT_ONLINE, _NOT_IDLE, _NOT_AVAILABLE, _NOT_READY, _PARM_INVALID, _ADDR_INVALID = range(1001, 1007)
_MEMORY_FULL, _SEQ_IN_USE, _HALTED, _ERROR_COMM, _DEVICE_REMOVED, _POWER_DOWN = 1007, 1008, 1009, 1011, 1012, 1018
_SYNCH_POLARITY, _TRIGGER_EDGE, _USB_CONNECTION, _DMD_MODE = 2004, 2005, 2016, 2064
_BIN_MODE, _UNINTERRUPTED, _DATA_FORMAT, _BINARY_TOPDOWN = 2104, 2106, 2110, 2
_PROJ_MODE, _MASTER, _SLAVE = 2300, 2301, 2302
_DEVICE_ID = 0x8000_0001
_DARK_PHASE_US = 44
_CALL_S = 125e-6
_USB_BYTES_PER_S = 30e6
_OUT = ctypes.POINTER(c_int32)


class _RefusalError(Exception):
    """Carries the code that the function returns."""


@dataclass(eq=False)
class Sequence:
    packed: list[NDArray[np.uint8] | None]
    controls: dict[int, int] = field(default_factory=lambda: {_DATA_FORMAT: 0, _BIN_MODE: 2105})
    picture_us: int = 33_334
    synch_width_us: int = 0
    has_dark_phase: bool = True


@dataclass(frozen=True)
class _Projection:
    sequence: Sequence
    start_s: float
    period_s: float
    end_s: float


class AlpLibrary:
    """Its attributes `AlpDevAlloc`, `AlpSeqPut` and so on are C function pointers, as on a `ctypes.CDLL`."""

    def __init__(self, bench: SimulatedBench) -> None:
        self.bench = bench
        self.shape = bench.settings.dmd_shape
        self.serial = 4130
        self.dmd_type = 4 if self.shape == (768, 1024) else 3
        self.memory_pictures = 43_690
        self.external_period_ms: float | None = None
        """Of the pulses on the trigger input, the first of which comes as a sequence starts."""
        self.controls = {_SYNCH_POLARITY: 2006, _TRIGGER_EDGE: 2008, _DMD_MODE: 0, _PROJ_MODE: _MASTER}
        self.sequences: dict[int, Sequence] = {}
        self.is_allocated = False
        self.refusals: list[tuple[str, int]] = []
        self.is_hanging = threading.Event()
        self._halted = threading.Event()
        self._is_connected = True
        self._ids = itertools.count(1)
        self._projections: list[_Projection] = []

        self._callbacks: list[Any] = []
        self._export("AlpDevAlloc", self._dev_alloc, c_int32, c_int32, ctypes.POINTER(c_uint32))
        self._export("AlpDevControl", self._dev_control, c_uint32, c_int32, c_int32)
        self._export("AlpDevInquire", self._dev_inquire, c_uint32, c_int32, _OUT)
        self._export("AlpDevHalt", self._dev_halt, c_uint32)
        self._export("AlpDevFree", self._dev_free, c_uint32)
        self._export("AlpSeqAlloc", self._seq_alloc, c_uint32, c_int32, c_int32, _OUT)
        self._export("AlpSeqControl", self._seq_control, c_uint32, c_uint32, c_int32, c_int32)
        self._export("AlpSeqInquire", self._seq_inquire, c_uint32, c_uint32, c_int32, _OUT)
        self._export("AlpSeqTiming", self._seq_timing, c_uint32, c_uint32, c_int32, c_int32, c_int32, c_int32, c_int32)
        self._export("AlpSeqPut", self._seq_put, c_uint32, c_uint32, c_int32, c_int32, c_void_p)
        self._export("AlpSeqFree", self._seq_free, c_uint32, c_uint32)
        self._export("AlpProjControl", self._proj_control, c_uint32, c_int32, c_int32)
        self._export("AlpProjInquire", self._proj_inquire, c_uint32, c_int32, _OUT)
        self._export("AlpProjStart", lambda sequence: self._start(sequence, is_endless=False), c_uint32, c_uint32)
        self._export("AlpProjStartCont", lambda sequence: self._start(sequence, is_endless=True), c_uint32, c_uint32)

    @property
    def mirrors(self) -> Mirrors | None:
        """The picture at this moment; None in a dark phase, and when nothing is projected."""
        now_s = self.bench.clock.now_s()
        for projection in self._running()[:1]:
            sequence = projection.sequence
            number, within_s = divmod(now_s - projection.start_s, projection.period_s)
            if not (sequence.has_dark_phase and within_s > (sequence.picture_us - _DARK_PHASE_US) / 1e6):
                return self._unpack(sequence.packed[int(number) % len(sequence.packed)])
        return None

    def dip_supply(self) -> None:
        self._dev_control(_DMD_MODE, 1)

    def _export(self, name: str, function: Callable[..., None], *types: Any) -> None:
        def entry(*arguments: Any) -> int:
            try:
                self._enter(name, arguments)
                function(*arguments[name != "AlpDevAlloc" :])
            except _RefusalError as refusal:
                self.refusals.append((name, refusal.args[0]))
                return refusal.args[0]
            return 0

        self._callbacks.append(ctypes.CFUNCTYPE(c_int32, *types)(entry))
        # Like a loaded library, it tells the caller nothing about the arguments.
        setattr(self, name, ctypes.cast(self._callbacks[-1], ctypes.CFUNCTYPE(c_int32)))

    def _enter(self, name: str, arguments: tuple[Any, ...]) -> None:
        faults = self.bench.faults
        self.bench.clock.sleep(_CALL_S)
        if faults.is_unplugged("dmd"):
            self.is_allocated, self.sequences, self._projections = False, {}, []
            raise _RefusalError(_NOT_ONLINE if name == "AlpDevAlloc" else _DEVICE_REMOVED)
        if name == "AlpDevAlloc":
            return
        _require(self.is_allocated and arguments[0] == _DEVICE_ID, _NOT_AVAILABLE)
        is_reconnecting = name == "AlpDevControl" and arguments[1] == _USB_CONNECTION
        self._is_connected = is_reconnecting or (self._is_connected and not faults.strikes("alp-usb-error"))
        _require(self._is_connected, _ERROR_COMM)
        if faults.strikes("alp-supply-dip"):
            self.dip_supply()

    def _dev_alloc(self, serial: int, flags: int, device: Any) -> None:
        _require(serial in (0, self.serial), _NOT_ONLINE)
        _require(not self.is_allocated, _NOT_READY)
        _require(flags == 0, _PARM_INVALID)
        self.is_allocated, self._is_connected, device[0] = True, True, _DEVICE_ID

    def _dev_control(self, control: int, value: int) -> None:
        legal = {_SYNCH_POLARITY: (2006, 2007), _TRIGGER_EDGE: (2008, 2009), _USB_CONNECTION: (0,), _DMD_MODE: (0, 1)}
        _require(value in legal.get(control, ()), _PARM_INVALID)
        self.controls[control] = value
        if (control, value) == (_DMD_MODE, 1):
            self._end_projection(None)

    def _dev_inquire(self, inquiry: int, out: Any) -> None:
        device = {2000: self.serial, 2001: 0x0401, 2003: self._free_pictures(), 2021: self.dmd_type}
        _answer(device | {2057: self.shape[0], 2058: self.shape[1]} | self.controls, inquiry, out)

    def _dev_halt(self) -> None:
        self._halted.set()
        if self._projections:
            self._end_projection(np.zeros(self.shape, bool))

    def _dev_free(self) -> None:
        _require(not self._running(), _NOT_IDLE)
        self.is_allocated, self.sequences = False, {}

    def _seq_alloc(self, bit_planes: int, pictures: int, out: Any) -> None:
        _require(bit_planes == 1 and pictures > 0, _PARM_INVALID)
        _require(pictures <= self._free_pictures(), _MEMORY_FULL)
        out[0] = sequence_id = next(self._ids)
        self.sequences[sequence_id] = Sequence([None] * pictures)

    def _seq_control(self, sequence_id: int, control: int, value: int) -> None:
        legal = {_DATA_FORMAT: (0, _BINARY_TOPDOWN), _BIN_MODE: (2105, _UNINTERRUPTED)}
        _require(value in legal.get(control, ()), _PARM_INVALID)
        self._sequence(sequence_id).controls[control] = value

    def _seq_inquire(self, sequence_id: int, inquiry: int, out: Any) -> None:
        sequence = self._sequence(sequence_id)
        _answer({2203: sequence.picture_us, 2206: sequence.synch_width_us, 2211: _DARK_PHASE_US}, inquiry, out)

    def _seq_timing(
        self, sequence_id: int, _illuminate: int, picture: int, delay: int, width: int, trigger: int
    ) -> None:
        sequence = self._sequence(sequence_id)
        picture = picture or 33_334
        _require(_DARK_PHASE_US <= picture <= 10_000_000 and width < picture - trigger, _PARM_INVALID)
        _require(0 <= delay <= 130_000 and 0 <= trigger <= 130_000, _PARM_INVALID)
        sequence.picture_us, sequence.synch_width_us = picture, width or picture // 2
        sequence.has_dark_phase = sequence.controls[_BIN_MODE] != _UNINTERRUPTED

    def _seq_put(self, sequence_id: int, first: int, count: int, address: int | None) -> None:
        sequence = self._unused_sequence(sequence_id)
        count = count or len(sequence.packed)
        _require(first >= 0 and first + count <= len(sequence.packed), _PARM_INVALID)
        _require(address is not None, _ADDR_INVALID)
        self._halted.clear()
        if is_hung := self.bench.faults.strikes("alp-hang"):
            self.is_hanging.set()
            self._halted.wait()
        rows, columns = self.shape
        is_packed = sequence.controls[_DATA_FORMAT] == _BINARY_TOPDOWN
        row_bytes = math.ceil(columns / 8) if is_packed else columns
        data = np.frombuffer(ctypes.string_at(address or 0, count * rows * row_bytes), np.uint8)
        pictures = data.reshape(count, rows, row_bytes)
        sequence.packed[first : first + count] = list(pictures if is_packed else np.packbits(pictures >> 7, axis=2))
        self.bench.clock.sleep(count * rows * columns / 8 / _USB_BYTES_PER_S)
        _require(not is_hung, _HALTED)

    def _seq_free(self, sequence_id: int) -> None:
        self._unused_sequence(sequence_id)
        _require(not self._running(), _NOT_IDLE)
        del self.sequences[sequence_id]

    def _proj_control(self, control: int, value: int) -> None:
        _require(control == _PROJ_MODE and value in (_MASTER, _SLAVE), _PARM_INVALID)
        _require(not self._running(), _NOT_IDLE)
        self.controls[control] = value

    def _proj_inquire(self, inquiry: int, out: Any) -> None:
        _answer({2400: 1200 if self._running() else 1201, _PROJ_MODE: self.controls[_PROJ_MODE]}, inquiry, out)

    def _start(self, sequence_id: int, *, is_endless: bool) -> None:
        sequence = self._sequence(sequence_id)
        _require(self.controls[_DMD_MODE] == 0, _POWER_DOWN)
        start_s, period_s = self.bench.clock.now_s(), sequence.picture_us / 1e6
        if self.controls[_PROJ_MODE] == _SLAVE:
            if self.external_period_ms is None:
                return
            edges_s = self.external_period_ms / 1000
            period_s = (period_s // edges_s + 1) * edges_s  # An edge that comes within a picture is lost.
        self._projections = self._running()[-1:]
        for old in self._projections[:]:  # It finishes its pass first.
            pass_s = old.period_s * len(old.sequence.packed)
            start_s = old.start_s + pass_s * ((start_s - old.start_s) // pass_s + 1)
            self._projections = [_Projection(old.sequence, old.start_s, old.period_s, start_s)]
        end_s = math.inf if is_endless else start_s + period_s * len(sequence.packed)
        self._projections.append(_Projection(sequence, start_s, period_s, end_s))
        if is_endless:
            self.bench.set_mirrors(self._unpack(sequence.packed[0]))
        else:
            self.bench.play(map(self._unpack, list(sequence.packed)), period_s * 1000)

    def _end_projection(self, mirrors: Mirrors | None) -> None:
        if any(projection.end_s == math.inf for projection in self._projections):
            for trigger in list(self.bench.trigger_inputs):  # One pulse stands for all that the held picture sent.
                trigger(self.bench.clock.now_s())
        self._projections = []
        self.bench.set_mirrors(mirrors)

    def _running(self) -> list[_Projection]:
        return [projection for projection in self._projections if projection.end_s > self.bench.clock.now_s()]

    def _sequence(self, sequence_id: int) -> Sequence:
        _require(sequence_id in self.sequences, _PARM_INVALID)
        return self.sequences[sequence_id]

    def _unused_sequence(self, sequence_id: int) -> Sequence:
        sequence = self._sequence(sequence_id)
        _require(all(projection.sequence is not sequence for projection in self._running()), _SEQ_IN_USE)
        return sequence

    def _free_pictures(self) -> int:
        return self.memory_pictures - sum(len(sequence.packed) for sequence in self.sequences.values())

    def _unpack(self, packed: NDArray[np.uint8] | None) -> Mirrors:
        if packed is None:
            return np.zeros(self.shape, bool)
        return np.unpackbits(packed, axis=1, count=self.shape[1], bitorder="big").view(bool)


def _require(condition: bool, code: int) -> None:
    if not condition:
        raise _RefusalError(code)


def _answer(answers: dict[int, int], inquiry: int, out: Any) -> None:
    _require(inquiry in answers, _PARM_INVALID)
    out[0] = answers[inquiry]
