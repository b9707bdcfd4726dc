"""Spectral cubes, and their files."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from calibration.quality.assessment import Assessment
from labapp.errors import LabappError
from labapp.formats.arrays import TORCH_SUFFIXES, Source, Stored, read_array
from labapp.formats.export import save_array
from labapp.formats.output import PathLike, check_output, check_suffix, damaged
from labapp.formats.stacks import guess_axis, stated_axis, three_axes
from labapp.formats.variables import spoken_shape
from labapp.formats.wavelengths import WAVELENGTH_NAMES, are_nanometres

FORMAT = "labapp-cube"
VERSION = 1

_ENVI_SUFFIXES = (".hdr", ".img", ".raw")
_TIFF_SUFFIXES = (".tif", ".tiff")


@dataclass(frozen=True, eq=False)
class Cube:
    data: NDArray[np.float32]
    """`(band, row, column)`."""
    wavelengths_nm: NDArray[np.floating] | None = None
    simulated: bool = False
    units: str = ""
    sources: tuple[str, ...] = ()
    """The files that it was made from."""
    assessment: Assessment | None = None
    """What the quality gate found; None for a cube from other software or from a release without the gate."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "data", np.ascontiguousarray(self.data, np.float32))
        if self.data.ndim != 3:
            raise LabappError(f"A cube has the axes (band, row, column), but this is {spoken_shape(self.data.shape)}.")
        if self.wavelengths_nm is not None:
            wavelengths_nm = np.asarray(self.wavelengths_nm, np.float64).ravel()
            if len(wavelengths_nm) != len(self.data):
                raise LabappError(
                    f"The cube has {len(self.data)} bands but {len(wavelengths_nm)} wavelengths. "
                    "Give its axes as (band, row, column), and one wavelength for each band."
                )
            object.__setattr__(self, "wavelengths_nm", wavelengths_nm)

    @property
    def doubt(self) -> str | None:
        """Why the cube failed the quality gate; None if it passed or was not assessed."""
        return self.assessment.failure if self.assessment else None


def read_cube(source: Source) -> Cube:
    """Read a cube from a file, or from a folder of bands. An array is taken as `(band, row, column)`."""
    return as_cube(read_array(source, ["cube"], axes=3))


def as_cube(stored: Stored, wavelengths_nm: NDArray[np.float64] | None = None) -> Cube:
    """`wavelengths_nm` take the place of the file's own."""
    ours = stored.is_ours(FORMAT, VERSION)
    values = three_axes(stored, "bands")
    wavelengths_nm = stored_wavelengths(stored) if wavelengths_nm is None else wavelengths_nm
    bands = np.moveaxis(values, _band_axis(stored, values.shape, wavelengths_nm), 0)
    if wavelengths_nm is not None and len(wavelengths_nm) != len(bands):
        raise LabappError(
            f"{stored.origin} has {len(bands)} bands but {len(wavelengths_nm)} wavelengths. Give one for each band."
        )
    if wavelengths_nm is not None and stored.path is not None and stored.path.is_dir():
        rising = np.argsort(wavelengths_nm)  # Names such as blue_450nm and amber_590nm do not sort so.
        bands, wavelengths_nm = bands[rising], wavelengths_nm[rising]
    data = np.divide(bands, stored.full_scale, dtype=np.float32, order="C")
    if not ours:
        return Cube(data, wavelengths_nm, units="" if stored.full_scale == 1 else f"fraction of {stored.full_scale:g}")
    simulated = stored.note("simulated") == "1"
    sources = tuple(stored.note("sources").splitlines())
    return Cube(data, wavelengths_nm, simulated, stored.note("units"), sources, _read_assessment(stored))


def _read_assessment(stored: Stored) -> Assessment | None:
    if not (text := stored.note("assessment")):
        return None
    try:
        return TypeAdapter(Assessment).validate_json(text)
    except ValidationError as error:
        raise damaged(stored.origin, "its quality assessment cannot be read") from error


def stored_wavelengths(stored: Stored) -> NDArray[np.float64] | None:
    lists = {name: each for name, each in stored.beside.items() if each.numeric and each.long_axes < 2}
    names = {name.lower(): name for name, each in lists.items() if each.shape != stored.as_saved.shape}
    for usual_name in WAVELENGTH_NAMES:
        if usual_name in names:
            values = stored.load(names[usual_name]).astype(np.float64).ravel()
            # Under the vaguer names, one number is something else: a count of bands, or a solver's weight.
            if values.size > ("wavelength" not in usual_name) and are_nanometres(values).all():
                return values
    return None


def check_cube_output(path: PathLike, overwrite: bool = False) -> None:
    """Refuse, before long work starts, whatever `write_cube` would refuse."""
    if check_suffix(path, [".npz", ".mat", *_TIFF_SUFFIXES, *_ENVI_SUFFIXES], "a cube") in _ENVI_SUFFIXES:
        from labapp.formats.envi import envi_pair

        for half in envi_pair(Path(path)):
            check_output(half, overwrite)
    check_output(path, overwrite)


def write_cube(cube: Cube, path: PathLike, overwrite: bool = False) -> None:
    """Write `.npz`, `.mat`, TIFF or ENVI (`.hdr`), as the suffix says. Unknown wavelengths are stored as NaN."""
    check_cube_output(path, overwrite)
    suffix = Path(path).suffix.lower()
    notes: dict[str, Any] = {
        "format": FORMAT,
        "format_version": VERSION,
        "simulated": int(cube.simulated),
        "units": cube.units,
        "sources": "\n".join(map(str, cube.sources)),
    }
    if cube.assessment is not None:
        notes |= {"doubtful": int(bool(cube.assessment.failure)), "assessment": json.dumps(asdict(cube.assessment))}
    if suffix in _ENVI_SUFFIXES:
        from labapp.formats.envi import save_envi

        save_envi(Path(path), cube.data, cube.wavelengths_nm, notes, overwrite)
    elif suffix in _TIFF_SUFFIXES:
        if cube.wavelengths_nm is not None:
            notes["wavelengths_nm"] = cube.wavelengths_nm
        save_array(path, "cube", cube.data, notes | {"axis_order": "band,row,column"}, overwrite)
    else:
        notes["wavelengths_nm"] = (
            np.full(len(cube.data), np.nan) if cube.wavelengths_nm is None else cube.wavelengths_nm
        )
        values = np.ascontiguousarray(np.moveaxis(cube.data, 0, 2))
        save_array(path, "cube", values, notes | {"axis_order": "row,column,band"}, overwrite)


def _band_axis(stored: Stored, shape: tuple[int, ...], wavelengths_nm: NDArray[np.float64] | None) -> int:
    if stored.as_saved.ndim == 2 or stored.path is None:
        return 0
    if (stated := stated_axis(stored)) is not None:
        return stated
    usual_axis = 0 if stored.path.suffix.lower() in (*_TIFF_SUFFIXES, *TORCH_SUFFIXES) else 2
    if wavelengths_nm is None:
        return guess_axis(stored, shape, usual_axis, "bands")
    other_axis = 2 - usual_axis
    return other_axis if shape[other_axis] == len(wavelengths_nm) != shape[usual_axis] else usual_axis
