"""Writing arrays for other programs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labapp.errors import LabappError
from labapp.formats.output import PathLike, check_output, check_suffix, written_aside

ARRAY_SUFFIXES = (".npy", ".npz", ".mat", ".tif", ".tiff")
FRAME_SUFFIXES = (*ARRAY_SUFFIXES, ".hdr")
MATRIX_SUFFIXES = (".mat", ".npz")
_PICTURE_SUFFIXES = (".png", ".bmp")


def write_frames(
    frames: NDArray[Any], path: PathLike, overwrite: bool = False, notes: Mapping[str, Any] | None = None
) -> None:
    """Write `(shot, row, column)`, a spectrometer's `(shot, channel)` or a detector's `(shot,)`, in that order."""
    check_suffix(path, FRAME_SUFFIXES if frames.ndim == 3 else ARRAY_SUFFIXES, "frames")
    axis_order = ("shot", "shot,channel", "shot,row,column")[frames.ndim - 1]
    save_array(path, "frames", frames, {"axis_order": axis_order, **(notes or {})}, overwrite)


def write_apertures(
    apertures: NDArray[Any], path: PathLike, overwrite: bool = False, extras: Mapping[str, NDArray[Any]] | None = None
) -> list[Path]:
    """Write `(shot, row, column)` and return the files. Pictures are black and white, and numbered if several.

    `extras`, such as filters, are further variables of a `.mat` or `.npz` file, and otherwise `<stem>-<name>.npy`.
    """
    suffix, path = check_suffix(path, [*FRAME_SUFFIXES, *_PICTURE_SUFFIXES], "apertures"), Path(path)
    notes, extras = {"axis_order": "shot,row,column"}, extras or {}
    if suffix in MATRIX_SUFFIXES:
        save_array(path, "apertures", apertures, {**notes, **extras}, overwrite)
        return [path]
    extra_paths = {name: check_output(path.with_name(f"{path.stem}-{name}.npy"), overwrite) for name in extras}
    if apertures.dtype == np.bool_ and suffix in (*_PICTURE_SUFFIXES, ".tif", ".tiff"):
        apertures = apertures * np.uint8(255)
    if suffix in _PICTURE_SUFFIXES:
        paths = _write_aperture_images(apertures, path, overwrite)
    else:
        save_array(path, "apertures", apertures, notes, overwrite)
        paths = [path]
    for name, extra_path in extra_paths.items():
        save_array(extra_path, name, extras[name], {}, overwrite)
    return [*paths, *extra_paths.values()]


def _write_aperture_images(apertures: NDArray[Any], path: Path, overwrite: bool) -> list[Path]:
    if apertures.dtype != np.uint8:
        raise LabappError(f"{path} cannot hold grey or negative apertures exactly. Write .mat, .npy or .tif.")
    from PIL import Image

    digits = len(str(len(apertures)))
    numbered = [path.with_stem(f"{path.stem}-{shot + 1:0{digits}}") for shot in range(len(apertures))]
    paths = [check_output(each, overwrite) for each in (numbered if len(numbered) > 1 else [path])]
    for aperture, each in zip(apertures, paths, strict=True):
        with written_aside(each, overwrite) as temporary:
            Image.fromarray(aperture).save(temporary)
    return paths


def write_matrix(matrix: Any, path: PathLike, overwrite: bool = False, notes: Mapping[str, Any] | None = None) -> None:
    """Write a SciPy sparse matrix as the variable `H` of a `.mat` file with `notes`, or for `scipy.sparse.load_npz`."""
    import scipy.sparse

    from labapp.formats.matlab import V5_LIMIT_BYTES, save_mat

    suffix = check_suffix(path, MATRIX_SUFFIXES, "a sparse matrix")
    if suffix == ".mat" and 12 * matrix.nnz + 4 * matrix.shape[1] > V5_LIMIT_BYTES:
        raise LabappError(f"A matrix of {matrix.nnz:,} entries is too large for {path}. Write it as .npz.")
    with written_aside(path, overwrite) as temporary:
        if suffix == ".mat":
            # MATLAB's sparse matrices are double.
            save_mat(temporary, {"H": matrix.astype(np.float64), **(notes or {})})
        else:
            scipy.sparse.save_npz(temporary, matrix.tocsr())


def save_array(path: PathLike, name: str, values: NDArray[Any], notes: Mapping[str, Any], overwrite: bool) -> None:
    """Write one array in the format that the suffix names, with `notes` where that has room for them."""
    if Path(path).suffix.lower() == ".hdr":
        from labapp.formats.envi import save_envi

        save_envi(Path(path), values, None, notes, overwrite)
        return
    with written_aside(path, overwrite) as temporary:
        if temporary.suffix == ".npy":
            np.save(temporary, values)
        elif temporary.suffix == ".npz":
            np.savez(temporary, **{name: values, **notes})
        elif temporary.suffix == ".mat":
            from labapp.formats.matlab import save_mat

            save_mat(temporary, {name: values, **notes})
        else:
            import tifffile

            described = {key: np.asarray(note).tolist() for key, note in notes.items()}
            pages = values[:, np.newaxis] if values.ndim == 1 else values
            tifffile.imwrite(temporary, pages, photometric="minisblack", metadata=described)
