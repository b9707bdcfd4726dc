"""Instruments behind VISA: serial ports, GPIB and USB."""

from drivers.visa.link import VisaLink
from drivers.visa.settings import Dialect, Marker, VisaSettings

__all__ = ["Dialect", "Marker", "VisaLink", "VisaSettings"]
