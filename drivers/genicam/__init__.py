"""Any monochrome GenICam camera, through its maker's GenTL producer and harvesters."""

from drivers.genicam.camera import GenICamCamera

__all__ = ["GenICamCamera"]
