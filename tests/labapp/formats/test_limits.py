"""Files whose headers promise gigabytes, read by a process that has a few hundred megabytes."""

import gzip
import io
import json
import struct
import subprocess
import sys
import zipfile
import zlib

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import tifffile
from PIL import Image

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")

CAPPED = """
import json, resource, sys
from pathlib import Path
import imagecodecs, labapp.workflows.info, scipy.sparse
from labapp.formats import envi, matlab, numpy_files, pictures, tiff

used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 200 * 2**20,) * 2)
messages = {}
for path in Path(sys.argv[1]).iterdir():
    try:
        (labapp.read_bench if path.suffix == ".toml" else labapp.read_frames)(path)
    except labapp.LabappError as error:
        messages[path.name] = str(error)
print(json.dumps(messages))
"""
PAST, WITHIN = (100_000, 100_000), (30_000, 30_000)


def npy_header(shape):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<u2", "fortran_order": False, "shape": shape})
    return header.getvalue()


def save_npz(path, shape, zeros=0):
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("x.npy", "w") as file,
    ):
        file.write(npy_header(shape))
        for _ in range(zeros // 10**6):
            file.write(bytes(10**6))


def save_envi(path, shape):
    path.write_text(f"ENVI\nsamples={shape[1]}\nlines={shape[0]}\nbands=1\ndata type=4\ninterleave=bsq\n")
    path.with_suffix(".img").write_bytes(bytes(100))


def save_mat(path, shape):
    scipy.io.savemat(path, {"x": np.zeros((2, 4), np.uint8)})
    content, size_bytes = bytearray(path.read_bytes()), min(shape[0] * shape[1], 2**31)
    struct.pack_into("<I", content, 132, size_bytes + 48)
    struct.pack_into("<2i", content, 160, *shape)
    struct.pack_into("<I", content, 180, size_bytes)
    path.write_bytes(content)


def save_tiff(path, shape):
    tifffile.imwrite(path, np.zeros((2, 2), np.uint8), metadata=None)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for tag, value in zip(("ImageLength", "ImageWidth", "RowsPerStrip"), (*shape, shape[0]), strict=True):
            tiff.pages[0].tags[tag].overwrite(value)


def save_hdf5(path, shape):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", shape, "f4", chunks=(8, 8), compression="gzip")


def save_picture(path, shape):
    Image.new("L", (2, 2)).save(path)
    content = bytearray(path.read_bytes())
    if path.suffix == ".bmp":
        struct.pack_into("<2i", content, 18, *shape)
    else:
        struct.pack_into(">2I", content, 16, *shape)
        struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    path.write_bytes(content)


CLAIMS = {
    ".npy": lambda path, shape: path.write_bytes(npy_header(shape)),
    ".npz": save_npz,
    ".hdr": save_envi,
    ".mat": save_mat,
    ".tif": save_tiff,
    ".gz": lambda path, shape: path.write_bytes(gzip.compress(b"\0\0\x08\x02" + struct.pack(">2I", *shape))),
}


def test_what_a_header_claims_is_never_allocated_unchecked(tmp_path):
    for suffix, save in CLAIMS.items():
        save(tmp_path / f"past{suffix}", PAST)
        save(tmp_path / f"cut{suffix}", WITHIN)
    (tmp_path / "past.mat").rename(tmp_path / "cut.past.mat")  # No whole v5 file can be that large.
    for suffix, save in {".h5": save_hdf5, ".png": save_picture, ".bmp": save_picture}.items():
        save(tmp_path / f"past{suffix}", PAST)
    for suffix in (".png", ".bmp"):
        save_picture(tmp_path / f"cut{suffix}", (10_000, 10_000))
    scipy.io.savemat(tmp_path / "past.sparse.mat", {"H": scipy.sparse.eye_array(PAST[0], format="csc")})
    (tmp_path / "past.lines.csv").write_text("1\n" * 2_000_000)
    for name in ("past.csv", "past.toml"):
        with (tmp_path / name).open("wb") as file:
            file.truncate(2**26 + 1)
    # Whole and within the limit, but far larger unpacked than there is room for.
    save_npz(tmp_path / "bomb.npz", (11_000, 10_000), zeros=220 * 10**6)
    save_hdf5(tmp_path / "bomb.h5", WITHIN)

    child = subprocess.run([sys.executable, "-c", CAPPED, tmp_path], capture_output=True, text=True, check=False)
    assert child.stderr == ""
    messages = json.loads(child.stdout)
    causes = {"past": "past the limit", "cut": "cut short", "bomb": "not enough memory"}
    for path in tmp_path.iterdir():
        assert causes[path.name.split(".")[0]] in messages[path.name], path.name
        assert path.name in messages[path.name]
