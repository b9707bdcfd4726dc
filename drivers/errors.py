"""What can go wrong with an instrument. Every message names the device, the likely cause and the remedy."""


class InstrumentError(Exception):
    """An instrument failed or refused."""

    kind: str | None = None
    """Of the instrument, if it failed while it was open."""


class MissingLibraryError(InstrumentError):
    """The vendor's library or a Python package under the driver is not installed."""


class OpenError(InstrumentError):
    """The device was not found, is in use, or did not start."""


class UnsupportedError(InstrumentError):
    """The device cannot do what was asked."""


class DeviceLostError(InstrumentError):
    """The device was unplugged, or stayed silent past its deadline."""


class ReadingLostError(InstrumentError):
    """A frame was dropped or incomplete, or a trigger was missed. Repeating the reading or block is safe."""


class CancelledError(Exception):
    """The user stopped the work."""
