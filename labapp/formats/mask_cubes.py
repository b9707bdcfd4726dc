"""Our export of an operator as a mask for each shot and band, with where each band lands."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labapp.errors import LabappError
from labapp.formats.arrays import Source, read_array
from labapp.formats.export import save_array
from labapp.formats.output import PathLike, check_suffix
from labapp.formats.stacks import APERTURE_NAMES
from labapp.formats.variables import explained

FORMAT = "labapp-mask-cube"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class MaskCube:
    masks: NDArray[np.floating]
    """`(shot, band, row, column)`."""
    offsets: NDArray[np.intp]
    """`(band, 2)`: the row and column of the frame, from 0, at which each band starts."""
    frame_shape: tuple[int, int]
    wavelengths_nm: NDArray[np.floating]
    simulated: bool


def write_mask_cube(cube: MaskCube, path: PathLike, overwrite: bool = False) -> None:
    check_suffix(path, [".mat", ".npz"], "a mask cube")
    notes = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "simulated": int(cube.simulated),
        "axis_order": "row,column,band,shot",
        "offsets": cube.offsets,
        "frame_shape": np.array(cube.frame_shape),
        "wavelengths_nm": cube.wavelengths_nm,
    }
    save_array(path, "masks", np.ascontiguousarray(cube.masks.transpose(2, 3, 1, 0), np.float32), notes, overwrite)


def read_mask_cube(source: Source) -> MaskCube | None:
    """None if `source` is not this format."""
    stored = read_array(source, APERTURE_NAMES)
    if not stored.is_ours(FORMAT, FORMAT_VERSION):
        return None
    if missing := {"offsets", "frame_shape", "wavelengths_nm"} - stored.beside.keys():
        raise LabappError(f"{stored.origin} has lost its variable {min(missing)}. Export it again.")
    with explained(stored.origin):
        masks = stored.as_saved.reshape(*stored.as_saved.shape[:3], -1).transpose(3, 2, 0, 1)
        rows, columns = stored.load("frame_shape").ravel().astype(int).tolist()
        offsets = stored.load("offsets").astype(np.intp).reshape(masks.shape[1], 2)
        wavelengths_nm = stored.load("wavelengths_nm").reshape(masks.shape[1])
    return MaskCube(
        np.ascontiguousarray(masks, np.float32),
        offsets,
        (rows, columns),
        wavelengths_nm,
        stored.note("simulated") == "1",
    )
