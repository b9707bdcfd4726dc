"""The `Instrument` interface, its five kinds, and one module for each real device."""

from drivers.dmd import Dmd, Mirrors
from drivers.errors import (
    CancelledError,
    DeviceLostError,
    InstrumentError,
    MissingLibraryError,
    OpenError,
    ReadingLostError,
    UnsupportedError,
)
from drivers.host import Clock, Host, Prompt
from drivers.instrument import Instrument
from drivers.sensors import BucketDetector, Camera, Reading, Sensor, Spectrometer
from drivers.source import LightSource, Line

__all__ = [
    "BucketDetector",
    "Camera",
    "CancelledError",
    "Clock",
    "DeviceLostError",
    "Dmd",
    "Host",
    "Instrument",
    "InstrumentError",
    "LightSource",
    "Line",
    "Mirrors",
    "MissingLibraryError",
    "OpenError",
    "Prompt",
    "Reading",
    "ReadingLostError",
    "Sensor",
    "Spectrometer",
    "UnsupportedError",
]
