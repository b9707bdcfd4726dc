"""Up to 24 binary patterns as one image in the DLPC900's own format.

USB carries about 64 kB a second, so the image's size decides how long an upload takes. That is why the encoder uses
all three kinds of run, a choice made pixel by pixel, and is compiled.
"""

import struct
from collections.abc import Iterable

import numba
import numpy as np
from numpy.typing import NDArray

from drivers.dmd import Mirrors

_UNCOMPRESSED, _ENHANCED_RLE = 0, 2
_Bytes = NDArray[np.uint8]
_Pixels = NDArray[np.uint32]


def merge_patterns(patterns: Iterable[Mirrors], shape: tuple[int, int]) -> _Bytes:
    """`(byte of the pixel, row, column)`. A pixel's first byte holds patterns 16 to 23, the lowest in bit 0."""
    planes = np.zeros((3, *shape), np.uint8)
    for number, mirrors in enumerate(patterns):
        _set_bit(planes[2 - number // 8].ravel(), mirrors.view(np.uint8).ravel(), np.uint8(1 << number % 8))
    return planes


def encode_image(planes: _Bytes) -> bytes:
    """The header and the pixels: run-length encoded, unless that would make them longer."""
    _, height, width = planes.shape
    room = np.empty(3 * height * width + 6 * width + 8, np.uint8)
    length = _compress(np.ascontiguousarray(planes), room, 3 * height * width)
    if length:
        compression, data = _ENHANCED_RLE, room[:length]
    else:
        compression, data = _UNCOMPRESSED, np.zeros((height, -(-3 * width // 16) * 16), np.uint8)
        for byte, plane in enumerate(planes):
            data[:, byte : 3 * width : 3] = plane
    header = struct.pack("<4sHHI8s4xBBB2xB18x", b"Spld", width, height, data.size, b"\xff" * 8, 1, compression, 1, 1)
    return header + data.data


@numba.njit(cache=True, nogil=True)
def _set_bit(plane: _Bytes, mirrors: _Bytes, bit: np.uint8) -> None:
    for at in range(plane.size):
        plane[at] |= bit * (mirrors[at] != 0)


@numba.njit(cache=True, nogil=True)
def _compress(planes: _Bytes, out: _Bytes, limit: int) -> int:
    """Return the length written, or 0 once it passes `limit`. Runs stay within a row, and no row has an end mark."""
    _, height, width = planes.shape
    row = np.empty(width, np.uint32)
    above = np.full(width, 1 << 24, np.uint32)  # No pixel has this value, so the first row copies nothing.
    end = 0
    for y in range(height):
        for x in range(width):
            row[x] = np.uint32(planes[0, y, x]) << 16 | np.uint32(planes[1, y, x]) << 8 | planes[2, y, x]
        end = _compress_row(row, above, out, end)
        if end + 3 > limit:
            return 0
        row, above = above, row
    out[end], out[end + 1], out[end + 2] = 0, 1, 0
    return end + 3


@numba.njit(inline="always")
def _compress_row(row: _Pixels, above: _Pixels, out: _Bytes, end: int) -> int:
    width, x = row.size, 0
    while x < width:
        copied, repeated, literal = 0, 1, 0
        while x + copied < width and row[x + copied] == above[x + copied]:
            copied += 1
        while x + repeated < width and row[x + repeated] == row[x]:
            repeated += 1
        while x + literal < width and not _starts_run(row, above, x + literal):
            literal += 1

        if literal > 1:  # A literal of one pixel would read as a copy, so a lone pixel is a repeat of one.
            out[end] = 0
            end = _put_count(out, end + 1, literal)
            for at in range(x, x + literal):
                end = _put_pixel(out, end, row[at])
            x += literal
        elif copied >= repeated:
            out[end], out[end + 1] = 0, 1
            end = _put_count(out, end + 2, copied)
            x += copied
        else:
            end = _put_pixel(out, _put_count(out, end, repeated), row[x])
            x += repeated
    return end


@numba.njit(inline="always")
def _starts_run(row: _Pixels, above: _Pixels, x: int) -> bool:
    return x + 1 < row.size and (row[x + 1] == row[x] or (row[x] == above[x] and row[x + 1] == above[x + 1]))


@numba.njit(inline="always")
def _put_count(out: _Bytes, end: int, count: int) -> int:
    if count < 128:
        out[end] = count
        return end + 1
    out[end], out[end + 1] = count & 0x7F | 0x80, count >> 7
    return end + 2


@numba.njit(inline="always")
def _put_pixel(out: _Bytes, end: int, pixel: np.uint32) -> int:
    out[end], out[end + 1], out[end + 2] = pixel >> 16, pixel >> 8 & 0xFF, pixel & 0xFF
    return end + 3
