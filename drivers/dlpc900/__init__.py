"""Texas Instruments' DLPC900 controller (LightCrafter 6500 and 9000), in pattern-on-the-fly mode over USB."""

from drivers.dlpc900.dmd import Dlpc900

__all__ = ["Dlpc900"]
