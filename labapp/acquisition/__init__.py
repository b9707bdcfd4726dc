"""Showing patterns and filing what the sensor read, for any workflow that takes frames."""

from labapp.acquisition.exposure import auto_expose
from labapp.acquisition.meter import Meter, read
from labapp.acquisition.recorder import Recorder, start_run, start_sweep
from labapp.acquisition.stage import white_target

__all__ = ["Meter", "Recorder", "auto_expose", "read", "start_run", "start_sweep", "white_target"]
