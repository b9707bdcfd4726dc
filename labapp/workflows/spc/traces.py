"""What the single-pixel workflows share: a run as the mathematics wants it, and whether a model belongs to it."""

from typing import cast

import numpy as np

from calibration.bucket.readings import Trace
from calibration.model import Mask
from calibration.model.spc import Pace, SpcModel
from calibration.patterns import chunked
from calibration.photometry import hot_pixels
from labapp.acquisition.meter import Region
from labapp.errors import LabappError
from labapp.formats.run import Run
from labapp.formats.run_layout import Flag


def read_trace(run: Run) -> Trace:
    """The finished frames."""
    readings = run.frame_readings().reshape(run.frames_done, -1)
    is_clipped = np.zeros(readings.shape, np.bool_)
    is_flagged = run.has(Flag.SATURATED)
    if not run.reading_shape:
        is_clipped[:, 0] = is_flagged
        # A meter reports an overload as NaN or as a huge number, and the next reading still has to settle from it.
        readings[is_flagged] = readings[~is_flagged].max(initial=0)
    else:
        for part in chunked(*readings.shape):
            if is_flagged[part].any():
                is_clipped[part] = run.raw_frames(part) >= run.header.full_scale
        is_hot = hot_channels(run)
        readings[:, is_hot], is_clipped[:, is_hot] = 0, False
    patterns = run.log["pattern"]
    is_new = np.diff(patterns, prepend=-1) != 0
    is_stepped, settle_ms = ~run.has(Flag.TRIGGERED), cast(float, run.header.settings["dmd"]["settle_ms"])
    pace = Pace(run.log["time_s"], np.nan_to_num(run.log["exposure_ms"]), settle_ms * (is_stepped & is_new), is_stepped)
    return Trace(readings, is_clipped, patterns, pace)


def hot_channels(run: Run) -> Mask:
    return hot_pixels(run.dark(), run.header.full_scale or np.inf)


def require_same_region(model: SpcModel, region: Region | None, name: object) -> None:
    """Which of a camera's pixels are summed is the one thing that `Calibration.require_for` does not know."""
    if region is not None and model.summed_region is not None and list(region) != model.summed_region.tolist():
        raise LabappError(
            f"{name} has camera_region = {list(region)}, and the calibration is for {model.summed_region.tolist()}. "
            "Set it back, or calibrate again."
        )
