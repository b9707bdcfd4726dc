"""From a buffer's bytes to counts. harvesters' own decoding keeps line padding and ignores the byte order."""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drivers.errors import ReadingLostError, UnsupportedError
from drivers.genicam.link import RawFrame

Counts = NDArray[np.uint8 | np.uint16]


class PixelFormat(NamedTuple):
    depth_bits: int
    stored_bits: int

    @property
    def dtype(self) -> np.dtype[np.uint8 | np.uint16]:
        return np.dtype(np.uint8 if self.depth_bits == 8 else np.uint16)


FORMATS = {
    "Mono8": PixelFormat(8, 8),
    "Mono10": PixelFormat(10, 16),
    "Mono10p": PixelFormat(10, 10),
    "Mono12": PixelFormat(12, 16),
    "Mono12p": PixelFormat(12, 12),
    "Mono12Packed": PixelFormat(12, 12),
    "Mono14": PixelFormat(14, 16),
    "Mono16": PixelFormat(16, 16),
}


def decode(
    frame: RawFrame, pixel_format: str, shape: tuple[int, int], byte_order: Literal["little", "big"] | None = None
) -> Counts:
    """Refuse a frame that is not of the format and shape that the camera was set to."""
    rows, columns = shape
    delivered = (frame.pixel_format or pixel_format, frame.rows or rows, frame.columns or columns)
    if delivered != (pixel_format, rows, columns):
        raise UnsupportedError(
            "The camera sends {} frames of {}x{} pixels".format(*delivered)
            + f", although it is set to {pixel_format} and {rows}x{columns}. "
            "Choose another `pixel_format` or `region` under [camera]."
        )
    # Without padding, packed pixels run on from one line into the next, even within a byte.
    lines, pixels = (rows, columns) if frame.line_padding else (1, rows * columns)
    stored_bits = FORMATS[pixel_format].stored_bits
    line_bytes = math.ceil(pixels * stored_bits / 8)
    stride = line_bytes + frame.line_padding
    if len(frame.data) < (lines - 1) * stride + line_bytes:
        raise ReadingLostError(
            f"The camera sent {len(frame.data)} bytes, too few for {rows}x{columns} pixels of {pixel_format}. "
            "Check its cable, and that nothing else shares its port."
        )
    if stored_bits in (8, 16):
        is_big = (byte_order or frame.byte_order) == "big"
        stored = np.dtype(f"{'>' if is_big else '<'}u{stored_bits // 8}")
        counts: Counts = np.ndarray((lines, pixels), stored, frame.data, strides=(stride, stored.itemsize))
        counts = counts.astype(FORMATS[pixel_format].dtype)
    else:
        packed: NDArray[np.uint8] = np.ndarray((lines, line_bytes), np.uint8, frame.data, strides=(stride, 1))
        counts = _unpack(packed, pixel_format)[:, :pixels]
    return counts.reshape(shape)


def looks_byte_swapped(counts: Counts) -> bool:
    """Swapped bytes move the noise into the high byte, which makes neighbouring pixels differ far more."""

    def roughness(image: Counts) -> float:
        return float(np.abs(np.diff(image.astype(np.float32).ravel())).mean())

    return roughness(counts) > 8 * roughness(counts.byteswap())


def mono16_full_scale(counts: Counts, sensor_bits: int) -> int:
    """Where the sensor's bits sit shows in a frame: if they are the high ones, the low ones are always zero."""
    spare = 2 ** (16 - sensor_bits)
    is_high = counts.any() and not (counts % spare).any()
    return 2**16 - spare if is_high else 2**sensor_bits - 1


def _unpack(packed: NDArray[np.uint8], pixel_format: str) -> Counts:
    bits = FORMATS[pixel_format].stored_bits
    group_bytes, group_pixels = math.lcm(bits, 8) // 8, math.lcm(bits, 8) // bits
    whole_groups = np.pad(packed, ((0, 0), (0, -packed.shape[1] % group_bytes)))
    byte = whole_groups.reshape(-1, group_bytes).T.astype(np.uint16, order="C")
    if pixel_format == "Mono12Packed":
        pixels = [byte[0] << 4 | byte[1] & 0xF, byte[2] << 4 | byte[1] >> 4]
    else:
        starts = (divmod(pixel * bits, 8) for pixel in range(group_pixels))
        pixels = [(byte[at] | byte[at + 1] << 8) >> shift & 2**bits - 1 for at, shift in starts]
    return np.stack(pixels, axis=1).reshape(len(packed), -1)
