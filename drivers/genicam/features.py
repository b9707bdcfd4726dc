"""Setting a camera up for measuring, whichever generation of names its nodes have."""

import math

from drivers.errors import UnsupportedError
from drivers.genicam.link import Feature, Link, Value
from drivers.vendor_thread import VendorThread

# Whatever bends the response, mixes frames or changes by itself.
_SWITCHED_OFF: dict[str, Value] = {
    "ExposureAuto": "Off",
    "GainAuto": "Off",
    "BlackLevelAuto": "Off",
    "LUTEnable": False,
    "GammaEnable": False,
    "SharpeningEnable": False,
    "ShadingCorrectionEnable": False,
    "DefectMaskEnable": False,
    "DefectPixelCorrectionEnable": False,
    "TestImageSelector": "Off",
    "TestPattern": "Off",
}
_RECORDED = ("BlackLevel", "Gamma", "BinningHorizontal", "BinningVertical", "ReverseX", "ReverseY")


class Features:
    """Every write is read back, and `read_back` keeps what the camera answered."""

    def __init__(self, link: Link, thread: VendorThread) -> None:
        self._link = link
        self._thread = thread
        self.read_back: dict[str, Value | None] = {}

    def get(self, name: str) -> Feature | None:
        return self._thread.call(self._link.describe, name)

    def require(self, name: str) -> Feature:
        if (feature := self.get(name)) is None:
            raise UnsupportedError(f"The camera has no {name}. Remove the setting under [camera] that needs it.")
        return feature

    def first_writable(self, *names: str) -> str | None:
        return next((name for name in names if (feature := self.get(name)) and feature.is_writable), None)

    def choices(self, name: str) -> tuple[str, ...]:
        return feature.choices if (feature := self.get(name)) else ()

    def set(self, name: str, value: Value) -> Feature:
        """A number is rounded to the camera's step. Anything else must be taken exactly."""
        feature = self.require(name)
        is_number = type(feature.value) in (int, float)
        if is_number:
            value = _legal_number(name, feature, float(value))
        elif feature.choices and value not in feature.choices:
            raise UnsupportedError(f"The camera has no {name} {value}. It offers {', '.join(feature.choices)}.")
        if feature.value != value and feature.is_writable:
            self._thread.call(self._link.write, name, value)
            feature = self.require(name)
        if feature.value != value and not (is_number and feature.is_writable):
            raise UnsupportedError(
                f"The camera keeps {name} at {feature.value}, and it has to be {value}. "
                "Load its factory settings with its maker's viewer."
            )
        self.read_back[name] = feature.value
        return feature

    def set_if_offered(self, name: str, value: Value) -> None:
        feature = self.get(name)
        if feature and feature.is_writable and (value in feature.choices or type(value) is type(feature.value) is bool):
            self.set(name, value)

    def make_linear(self, gain: float | None, gamma: float | None) -> None:
        for name, off in _SWITCHED_OFF.items():
            if (feature := self.get(name)) and type(feature.value) is type(off):
                self.set(name, off)
        self.set_if_offered("ExposureMode", "Timed")
        self.set_if_offered("AcquisitionFrameRateEnable", False)
        self.set_if_offered("ChunkModeActive", False)
        if self.first_writable("HighSNRImages"):
            self.set("HighSNRImages", self.require("HighSNRImages").minimum)
        # On a FireWire camera a gamma of 1 means "on". Its curve goes through the look-up table, which is off.
        if gamma is not None or (self.first_writable("Gamma") and not self.get("IIDCMode")):
            self.set("Gamma", 1.0 if gamma is None else gamma)
        gain_name = self.first_writable("Gain", "GainRaw")
        if gain is not None:
            self.set(gain_name or "Gain", gain)
        elif gain_name:
            self.set(gain_name, max(self.require(gain_name).minimum, 0))
        self.read_back |= {name: feature.value for name in _RECORDED if (feature := self.get(name))}

    def set_span(self, size_name: str, offset_name: str, span: tuple[int, int] | None) -> tuple[int, slice]:
        """Cover `span`, a first pixel and a length, along one axis. Return the frame's length and the part to keep."""
        has_offset = self.first_writable(offset_name) is not None
        if has_offset:
            self.set(offset_name, self.require(offset_name).minimum)  # An offset lowers the largest size.
        size = self.require(size_name)
        if span is None:
            # A camera without offsets cannot crop, so its size is not a region left over from earlier use.
            span = (0, int(size.maximum if has_offset else size.value or 0))
        first, wanted = span
        if first + wanted > size.maximum:
            raise UnsupportedError(
                f"The region ends at pixel {first + wanted}, but the camera's {size_name} is {size.maximum:g}. "
                "Under [camera], `region` is [first row, first column, rows, columns]."
            )
        offset_step, size_step = int(self.require(offset_name).step or 1) if has_offset else 1, size.step or 1
        offset = first // offset_step * offset_step if has_offset else 0
        while True:
            steps = math.ceil(max(first + wanted - offset - size.minimum, 0) / size_step)
            length = int(min(size.minimum + steps * size_step, size.maximum))
            if offset + length <= size.maximum:
                break
            offset -= offset_step
        self.set(size_name, length)
        if has_offset:
            self.set(offset_name, offset)
        return length, slice(first - offset, first - offset + wanted)

    def switch_triggers_off(self) -> None:
        """Leave selected the trigger that starts one frame."""
        selectors = self.choices("TriggerSelector")
        last = [name for name in ("FrameStart", "ExposureStart") if name in selectors][:1]
        for selector in [*selectors, *last]:
            self.set("TriggerSelector", selector)
            self.set_if_offered("TriggerMode", "Off")
        self.set_if_offered("TriggerMode", "Off")

    def trigger_from(self, source: str) -> None:
        self.set_if_offered("TriggerMode", "Off")  # Some cameras lock the source while the trigger is on.
        self.set("TriggerSource", source)
        self.set("TriggerMode", "On")


def _legal_number(name: str, feature: Feature, number: float) -> int | float:
    slack = 1e-9 * abs(number)  # A limit that went through a change of units comes back a little off.
    if not feature.minimum - slack <= number <= feature.maximum + slack:
        raise UnsupportedError(
            f"The camera cannot set {name} to {number:g}. Choose {feature.minimum:g} to {feature.maximum:g}."
        )
    if feature.step:
        most_steps = (feature.maximum - feature.minimum) // feature.step
        number = feature.minimum + min(round((number - feature.minimum) / feature.step), most_steps) * feature.step
    number = min(max(number, feature.minimum), feature.maximum)
    # The binding takes nothing but a plain int for an integer node, and a plain float for the others.
    return round(number) if isinstance(feature.value, int) else float(number)
