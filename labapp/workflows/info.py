"""Describe any file that labapp reads."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labapp.errors import LabappError
from labapp.formats import arrays, cubes, frames_folder, hdf5, spectra, stacks
from labapp.formats.contents import kind_of
from labapp.formats.decoder import read_decoder_header
from labapp.formats.design_folder import as_design
from labapp.formats.labels import LABEL_NAMES, read_labels
from labapp.formats.output import PathLike
from labapp.formats.tables import find_column
from labapp.formats.variables import UNNAMED, Variables, candidates, spoken_shape
from labapp.formats.weights import SUFFIX

Description = dict[str, Any]


def info(source: PathLike) -> Description:
    """Say what a file or folder holds. The key `kind` tells which other keys there are."""
    path, choice, _ = arrays.split_source(source)
    suffix = path.suffix.lower()
    if suffix == SUFFIX or as_design(path):
        description = _describe_trained(path)
    elif choice is None and (table := frames_folder.find_table(path)):
        description = frames_folder.describe(table)
    elif path.is_dir() or suffix == ".json":
        description = _describe_collected(path) or _describe_folder(source, path)
    elif suffix == ".toml":
        description = _describe_bench(path)
    elif arrays.holds_text(path) and not hdf5.is_hdf5(path):
        description = _describe_text(source, path)
    else:
        description = _describe_ours(path) or _describe_variables(source, arrays.list_variables(path), choice)
    return {"file": str(source)} | description


def _describe_trained(path: Path) -> Description:
    header = read_decoder_header(path).model_dump(mode="json", exclude={"origin": {"recipe"}}, exclude_none=True)
    header["origin"]["data"] = list(header["origin"]["data"])
    kind = "design" if path.is_dir() else "decoder"
    return {"kind": kind, "network": header.pop("kind")} | header


def _describe_collected(path: Path) -> Description | None:
    from labapp.formats import collection, readings, receipt
    from labapp.formats.json_files import read_json

    folder = path.parent if path.name == collection.INDEX else path
    if collection.is_collection(folder):
        return collection.read_collection(folder).describe()
    if path.is_dir():
        return None
    with suppress(LabappError):  # Then the reader of readings says what is wrong with it.
        return {"kind": "receipt"} | read_json(path, receipt.Receipt).model_dump(mode="json")
    found = readings.read_readings(path)
    return {
        "kind": "readings",
        "simulated": any(each.simulated for each in found),
        "regions": [readings.spoken_region(each.rows, each.columns) for each in found],
    }


def _describe_folder(source: PathLike, folder: Path) -> Description:
    try:
        return _describe_array(arrays.read_array(source))
    except LabappError as error:
        counts = Counter(path.suffix.lower() or path.name for path in arrays.files_in(folder))
        return {"kind": "folder", "files": dict(counts), "as_a_stack": str(error)}


def _describe_bench(path: Path) -> Description:
    from labapp.bench.config import read_bench
    from labapp.recipes import is_recipe, read_recipe

    if is_recipe(path):
        return {"kind": "recipe"} | read_recipe(path).model_dump(mode="json", exclude_none=True)
    return {"kind": "bench"} | read_bench(path).model_dump(mode="json", exclude_none=True)


def _describe_ours(path: Path) -> Description | None:
    name = hdf5.format_of(path)
    if name == hdf5.RUN:
        from labapp.formats.run import read_run

        (run := read_run(path)).verify_checksums()
        return run.describe()
    if name == hdf5.CALIBRATION:
        from labapp.formats.calibration import read_calibration

        return {"kind": "calibration"} | read_calibration(path).describe()
    return None


def _describe_text(source: PathLike, path: Path) -> Description:
    if arrays.format_suffix(path) is not None and find_column(path, LABEL_NAMES):
        labels = read_labels(source)
        return {"kind": "labels", "count": len(labels), "classes": sorted(set(labels))}
    if not spectra.is_spectrum(path):
        return _describe_array(arrays.read_array(source))
    spectrum = spectra.read_spectrum(source)
    points = np.column_stack([spectrum.wavelengths_nm, spectrum.values])
    return {
        "kind": "spectrum",
        "points": len(points),
        "first": points[0].tolist(),
        "last": points[-1].tolist(),
        "peak": points[np.nan_to_num(spectrum.values, nan=-np.inf).argmax()].tolist(),
        "exposure_ms": spectrum.exposure_ms,
    }


def _describe_variables(source: PathLike, variables: Variables, choice: str | None) -> Description:
    found = [choice] if choice else ["cube"] if "cube" in variables else candidates(variables, axes=3)
    numeric = {name: variables[name] for name in candidates(variables, axes=0)}
    listed = {"variables": {name: f"{spoken_shape(v.shape)} {v.dtype.name}" for name, v in numeric.items()}}
    if len(found) > 1:
        return {"kind": "several arrays"} | listed | {"choose_as": f"{source}:{found[0]}"}
    if arrays.is_sparse(source):
        matrix = arrays.read_matrix(source)
        return {"kind": "sparse matrix", "shape": list(matrix.shape), "entries": int(matrix.nnz)} | listed
    description = _describe_array(arrays.read_array(source, ["cube"], axes=3))
    return description if "format_version" in variables or UNNAMED in numeric else description | listed


def _describe_array(stored: arrays.Stored) -> Description:
    values = stored.as_saved
    as_stored = {"shape": list(values.shape), "dtype": values.dtype.name} | _describe_values(values)
    kind = kind_of(stored)
    if kind == "apertures" and (code := stacks.binary_code(values)) is not None:
        as_stored["open_fraction"] = float(np.mean(code > 0))
    if kind != "cube" and (kind or values.ndim != 3):
        axes = stored.note("axis_order").split(",")
        if axes[0] and stored.stack_axis == 2:
            as_stored["shape"] = list(np.moveaxis(values, 2, 0).shape)
        return {"kind": kind or "array"} | ({"axes": axes} if axes[0] else {}) | as_stored
    try:
        cube = cubes.as_cube(stored)
    except LabappError as error:
        if stored.note("format") == cubes.FORMAT:
            raise
        return {"kind": "array"} | as_stored | {"as_a_cube": str(error)}
    bands, rows, columns = cube.data.shape
    # Nothing in a bare stack of pages tells bands from shots.
    is_cube = kind == "cube" or stacks.stated_axis(stored) != 0
    return (
        {"kind": "cube" if is_cube else "cube or frames", "axes": ["row", "column", "band"]}
        | as_stored
        | {"shape": [rows, columns, bands]}
        | _describe_values(cube.data)
        | {
            "units": cube.units or None,
            "wavelengths_nm": None if cube.wavelengths_nm is None else cube.wavelengths_nm.tolist(),
            "simulated": cube.simulated,
            "sources": list(cube.sources),
        }
        | (cube.assessment.describe() if cube.assessment else {})
    )


def _describe_values(values: NDArray[Any]) -> Description:
    finite = np.isfinite(values)
    kept = values if finite.all() else values[finite]
    extremes = [kept.min().item(), kept.max().item()] if kept.size else None
    return {"range": extremes, "not_finite": values.size - kept.size}
