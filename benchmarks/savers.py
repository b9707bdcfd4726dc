"""The ways in which other programs save arrays and tables. Nothing here calls labapp."""

import re

import cv2
import h5py
import hdf5storage
import numpy as np
import scipy.io
import scipy.sparse
import tifffile
from PIL import Image
from spectral.io import envi


def _hdf5(path, values):
    with h5py.File(path, "w") as file:
        file.create_dataset("scan/values", data=values, compression="gzip")


def save_pages(path, pages, **options):
    first, *rest = map(Image.fromarray, pages)
    first.save(path, save_all=True, append_images=rest, **options)


def save_appended(path, pages):
    for page in pages:
        tifffile.imwrite(path, page, append=True)


def _grey_tiff(**options):
    return lambda path, values: tifffile.imwrite(path, values, photometric="minisblack", **options)


def _with_thumbnail(path, picture):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(picture, metadata=None)
        tiff.write(np.zeros((5, 7, 3), np.uint8), subfiletype=1, metadata=None)


def _opencv(path, picture):
    path.write_bytes(cv2.imencode(path.suffix, picture)[1].tobytes())


def _envi(interleave, byte_order):
    def save(path, pages):
        envi.save_image(str(path), np.moveaxis(pages, 0, 2), interleave=interleave, byteorder=byte_order)

    return save


def _folder(suffix, save):
    def save_all(path, pages):
        path.mkdir()
        (path / "Thumbs.db").write_bytes(b"\xd0\xcf")
        for number, page in enumerate(pages, 1):
            save(path / f"Shot {number}{suffix}", page)

    return save_all


def _pillow(mode=None, **options):
    return lambda path, picture: Image.fromarray(picture).convert(mode).save(path, **options)


def _inverted_palette(path, picture):
    image = Image.fromarray(255 - picture)
    image.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
    image.save(path)


def _csv(path, picture):
    np.savetxt(path, picture, fmt="%.9g", delimiter=",")


ANY_TYPE, WHOLE, BYTES = "bool uint8 uint16 int8 int64 float32 float64", "uint8 uint16", "uint8"
CAMERA = f"{WHOLE} float32"

# Each is a file's name, the types that it holds, and its writer.
BARE = [
    ("numpy.npy", ANY_TYPE, np.save),
    ("fortran.npy", CAMERA, lambda path, a: np.save(path, np.asfortranarray(a, a.dtype.newbyteorder(">")))),
    ("packed.npz", ANY_TYPE, lambda path, a: np.savez_compressed(path, a, gain=2.0, title="x")),
    ("v5.mat", ANY_TYPE, lambda path, a: scipy.io.savemat(path, {"A": a, "n": 3, "title": "x"})),
    ("v7.mat", ANY_TYPE, lambda path, a: scipy.io.savemat(path, {"A": a}, do_compression=True)),
    ("v73.mat", ANY_TYPE, lambda path, a: hdf5storage.savemat(str(path), {"A": a}, store_python_metadata=False)),
    ("other.h5", ANY_TYPE, _hdf5),
    ("tifffile.tif", ANY_TYPE, _grey_tiff()),
]
"""Formats that do not say which axis is which."""
PAGES = [
    ("imagej.tif", CAMERA, lambda path, a: tifffile.imwrite(path, a, imagej=True)),
    ("ome.tif", CAMERA, _grey_tiff(ome=True)),
    ("appended.tiff", CAMERA, save_appended),
    ("pages.tif", CAMERA, save_pages),
    ("lzw.tif", CAMERA, lambda path, a: save_pages(path, a, compression="tiff_lzw")),
    ("planes.tif", f"{CAMERA} float64", _grey_tiff(planarconfig="separate", compression="lzw", metadata=None)),
    ("big-endian.tif", CAMERA, _grey_tiff(bigtiff=True, byteorder=">", compression="zlib", predictor=True)),
    *((f"{way}{order}.hdr", "float32 float64", _envi(way, order)) for way in ("bsq", "bil", "bip") for order in (0, 1)),
    ("png folder", WHOLE, _folder(".png", _opencv)),
    ("bmp folder", BYTES, _folder(".bmp", _opencv)),
    ("tiff folder", CAMERA, _folder(".TIF", _opencv)),
    ("npy folder", ANY_TYPE, _folder(".npy", np.save)),
    ("csv folder", "float64", _folder(".csv", _csv)),
]
"""They take `(page, row, column)`."""
PICTURES = [
    *((f"opencv{suffix}", types, _opencv) for suffix, types in [(".png", WHOLE), (".bmp", BYTES), (".tif", CAMERA)]),
    *(
        (f"{channels} channels{suffix}", types, lambda path, a, n=channels: _opencv(path, _as_colour(a, n)))
        for suffix, types in [(".png", WHOLE), (".bmp", BYTES), (".tif", WHOLE)]
        for channels in (3, 4)
    ),
    *((f"1 bit{suffix}", "bool", _pillow()) for suffix in (".png", ".bmp", ".tif")),
    *((f"{codec}.tif", "bool", _pillow(compression=codec)) for codec in ("group3", "group4", "tiff_ccitt", "packbits")),
    *((f"palette{suffix}", BYTES, _inverted_palette) for suffix in (".png", ".bmp", ".tif")),
    *((f"grey and alpha{suffix}", BYTES, _pillow("LA")) for suffix in (".png", ".tif")),
    ("rgb planes.tif", WHOLE, lambda path, a: tifffile.imwrite(path, np.array([a] * 3), **_RGB_PLANES)),
    ("zero is white.tif", WHOLE, lambda path, a: tifffile.imwrite(path, ~a, photometric="miniswhite", metadata=None)),
    ("thumbnail.tif", CAMERA, _with_thumbnail),
    ("v4.mat", "float64", lambda path, a: scipy.io.savemat(path, {"A": a}, format="4")),
    ("sparse.mat", "float64 bool", lambda path, a: scipy.io.savemat(path, {"A": scipy.sparse.csc_array(a)})),
    ("sparse.npz", "float64", lambda path, a: scipy.sparse.save_npz(path, scipy.sparse.csr_array(a))),
    ("numbers.csv", "float64 int64", _csv),
    ("numbers.dat", "float64", np.savetxt),
]
"""They take `(row, column)`."""
_RGB_PLANES = {"photometric": "rgb", "planarconfig": "separate", "metadata": None}


def _as_colour(picture, channels):
    return np.dstack([picture] * 3 + [np.full_like(picture, np.iinfo(picture.dtype).max)] * (channels - 3))


def _decimal_commas(rows):
    return [[re.sub(r"^(-?\d+)\.(\d+)$", r"\1,\2", cell) for cell in row] for row in rows]


def _joined(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def _numbered(rows):
    """As pandas saves a frame: rows are numbered, and so are columns that have no names."""
    has_header = not re.match(r"[-\d]", rows[0][0])
    header, body = (rows[0], rows[1:]) if has_header else (map(str, range(len(rows[0]))), rows)
    return _joined([["", *header], *([str(number), *row] for number, row in enumerate(body))])


TABLES = {
    "plain": _joined,
    "tabs": lambda rows: _joined(rows, "\t"),
    "bars": lambda rows: _joined(rows, "|"),
    "blanks after commas": lambda rows: _joined(rows, ", "),
    "semicolons": lambda rows: _joined(rows, ";"),
    "semicolons, decimal commas": lambda rows: _joined(_decimal_commas(rows), ";", "\r\n"),
    "tabs, decimal commas": lambda rows: _joined(_decimal_commas(rows), "\t"),
    "quoted decimal commas": lambda rows: _joined([[f'"{cell}"' for cell in row] for row in _decimal_commas(rows)]),
    "title": lambda rows: "Bench 2, Monday\n\n" + _joined(rows),
    "comment": lambda rows: "# 2 runs, 20.5 C\n" + _joined(rows),
    "empty rows": lambda rows: _joined(rows, ";", "\n\n") + ";;\n;;\n",
    "empty columns": lambda rows: _joined(rows, ",", ",,\n"),
    "sep line": lambda rows: "sep=;\n" + _joined(rows, ";"),
    "numbered rows": _numbered,
    "capitals": lambda rows: _joined([[cell.upper() for cell in rows[0]], *rows[1:]]),
}
"""From rows of cells to text."""
TEXTS = {
    "BOM": lambda text: ("\ufeff" + text).encode(),
    "CR LF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "no last line end": lambda text: text.rstrip("\n").encode(),
    "blanks at line ends": lambda text: text.replace("\n", "  \n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "Windows-1252": lambda text: text.encode("cp1252"),
}
"""From text to bytes, as editors save it."""
