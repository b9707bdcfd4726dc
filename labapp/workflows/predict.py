"""What a calibrated bench would record."""

import numpy as np
from numpy.typing import NDArray

from labapp.errors import LabappError
from labapp.formats.arrays import Source
from labapp.formats.calibration import Calibration, read_calibration
from labapp.formats.export import FRAME_SUFFIXES, write_frames
from labapp.formats.output import PathLike, check_output, check_suffix
from labapp.formats.run import as_run
from labapp.formats.stacks import read_apertures


def predict(
    calibration: PathLike | Calibration,
    apertures: Source,
    wavelength_nm: float,
    output: PathLike | None = None,
    *,
    overwrite: bool = False,
) -> NDArray[np.floating]:
    """The camera's frames `(shot, row, column)` of a white target, less the dark and with stray light.

    They are in counts, for 1 nm of the scene's lamp at the calibration's exposure, so all wavelengths share one scale.
    """
    if output is not None:
        check_suffix(check_output(output, overwrite), FRAME_SUFFIXES, "frames")
    fitted = read_calibration(calibration)
    frames = fitted.cassi.predict(shown_apertures(apertures, fitted.cassi.size), wavelength_nm)
    if output is not None:
        write_frames(frames, output, overwrite, {"simulated": int(fitted.header.simulated)})
    return frames


def shown_apertures(apertures: Source, size: tuple[int, int]) -> NDArray[np.float32]:
    """Apertures that each stand for one frame, as transmittances. A run gives the patterns that it showed."""
    run = as_run(apertures)
    values = read_apertures(apertures if run is None else run.patterns(), size).astype(np.float32)
    if values.min() < 0:
        raise LabappError("One frame cannot show a code of -1. Give each frame's own pattern of 0 and 1.")
    return values
