"""Ocean Optics spectrometers: any that seabreeze knows over USB, and the USB2000+ over RS-232."""

from drivers.ocean.over_serial import OceanSerial
from drivers.ocean.over_usb import OceanUsb

__all__ = ["OceanSerial", "OceanUsb"]
