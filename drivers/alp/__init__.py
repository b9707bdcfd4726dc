"""ViALUX DMDs with the ALP-4.1, 4.2 or 4.3 high-speed library, such as the DLi4130."""

from drivers.alp.dmd import AlpDmd

__all__ = ["AlpDmd"]
