"""Getting frames that are known to be fresh, from cameras with and without a trigger."""

from collections.abc import Iterator

from drivers.errors import DeviceLostError, ReadingLostError
from drivers.genicam.features import Features
from drivers.genicam.link import Link, RawFrame
from drivers.genicam.settings import GenICamSettings
from drivers.host import Host
from drivers.vendor_thread import VendorThread

_BUFFERS = 4
_POLL_MS = 20
_GETTING_READY_S = 0.02
_SILENT_READS = 4


class Stream:
    """Whenever a frame could be on its way that nobody asked for, the stream is stopped, which drops it."""

    def __init__(
        self, link: Link, thread: VendorThread, features: Features, settings: GenICamSettings, host: Host, name: str
    ) -> None:
        self._link, self._thread, self._features = link, thread, features
        self._settings, self._host, self._name = settings, host, name
        self._is_ready_for_trigger = False
        self._silent_reads = 0
        self.latency_s = 0.0
        """From the start of the last reading, or from the frame before it, to its arrival."""
        features.switch_triggers_off()
        self.mode = settings.mode or self._best_mode()
        self.use_own_timing()

    def use_own_timing(self) -> None:
        self.stop()
        if self.mode == "single-frame":
            self._features.set("AcquisitionMode", "SingleFrame")
        else:
            self._features.set_if_offered("AcquisitionMode", "Continuous")
        if self.mode == "software-trigger":
            self._features.trigger_from("Software")
            self._features.require("TriggerSoftware")
        else:
            self._features.set_if_offered("TriggerMode", "Off")

    def use_trigger_line(self, line: str) -> None:
        self.stop()
        self._features.set_if_offered("AcquisitionMode", "Continuous")
        self._features.trigger_from(line)
        edge = f"{self._settings.trigger_edge.title()}Edge"
        if self._features.get("TriggerActivation") or edge != "RisingEdge":
            self._features.set("TriggerActivation", edge)

    def start(self, buffers: int = _BUFFERS, *, is_triggered: bool) -> None:
        self._thread.call(self._link.start, max(buffers, _BUFFERS))
        if is_triggered:  # A camera takes no notice of a trigger that comes before it is ready.
            self._host.wait(_GETTING_READY_S)

    def stop(self) -> None:
        self._is_ready_for_trigger = False
        self._thread.call(self._link.stop)

    def grab(self, exposure_s: float) -> RawFrame:
        """One whole frame whose exposure began after this call."""
        is_triggered = self.mode == "software-trigger"
        if not self._is_ready_for_trigger or self._thread.call(self._link.poll, 0):
            self.stop()
            self.start(is_triggered=is_triggered)
        self._is_ready_for_trigger = False
        began_s = self._host.clock.now_s()
        if is_triggered:
            self._thread.call(self._link.execute, "TriggerSoftware")
        # A sensor that never rests may have begun its first frame before the stream started.
        for _ in range(self._settings.discard_frames if self.mode == "free-run" else 0):
            self._next_frame(exposure_s)
            began_s = self._host.clock.now_s()
        frame = self._next_frame(exposure_s)
        self.latency_s = self._host.clock.now_s() - began_s
        if not is_triggered:
            self.stop()
        if not frame.is_complete:
            raise self.incomplete()
        if is_triggered and self.latency_s < 0.9 * exposure_s:
            raise ReadingLostError(
                f"The camera {self._name} sent a frame before its exposure could have ended, so it was an old one. "
                'If this goes on, set mode = "single-frame" under [camera].'
            )
        self._is_ready_for_trigger = is_triggered
        return frame

    def frames(self, timeout_s: float) -> Iterator[RawFrame]:
        """The frames that arrive in time."""
        deadline_s = self._host.clock.now_s() + timeout_s
        while True:
            is_overdue = self._host.clock.now_s() > deadline_s
            if frame := self._thread.call(self._link.poll, 0 if is_overdue else _POLL_MS):
                yield frame
            elif is_overdue:
                return

    def incomplete(self) -> ReadingLostError:
        return ReadingLostError(
            f"The camera {self._name} sent an incomplete frame. Check its cable, and that nothing else shares its port."
        )

    def _next_frame(self, exposure_s: float) -> RawFrame:
        timeout_s = exposure_s + self._settings.timeout_s
        if frame := next(self.frames(timeout_s), None):
            self._silent_reads = 0
            return frame
        self._silent_reads += 1
        self.stop()
        if self._silent_reads >= _SILENT_READS:
            raise DeviceLostError(
                f"The camera {self._name} has stopped sending frames. Check its cable and power, then open it again."
            )
        raise ReadingLostError(
            f"The camera {self._name} sent no frame within {timeout_s:g} s. Check its cable and power."
        )

    def _best_mode(self) -> str:
        features = self._features
        if "Software" in features.choices("TriggerSource") and "On" in features.choices("TriggerMode"):
            features.trigger_from("Software")  # Some cameras hide the command until then; the Stingray has none.
            if features.get("TriggerSoftware"):
                return "software-trigger"
        return "single-frame" if "SingleFrame" in features.choices("AcquisitionMode") else "free-run"
