"""The DLPC900's image format, read as the controller does. It shares nothing with the driver's encoder."""

import numpy as np
from numpy.typing import NDArray

HEADER_BYTES = 48


def decode_image(image: bytes) -> NDArray[np.uint8]:
    """`(group of eight patterns, row, column)`, the lowest pattern in bit 0. Raises `ValueError` on a bad image."""
    width, height, size = (int.from_bytes(image[at:end], "little") for at, end in ((4, 6), (6, 8), (8, 12)))
    data = image[HEADER_BYTES:]
    if image[:4] != b"Spld" or size != len(data) or image[25] not in (0, 2):
        raise ValueError("bad header")
    try:
        pixels = np.frombuffer(_expand(data, 3 * width) if image[25] else data, np.uint8)
    except IndexError as error:
        raise ValueError("no end of image") from error
    stride = 3 * width if image[25] else (3 * width + 15) // 16 * 16
    rows = pixels.reshape(height, stride)
    return np.stack([rows[:, byte : 3 * width : 3] for byte in (2, 1, 0)])


def pattern_of(groups: NDArray[np.uint8], position: int) -> NDArray[np.bool_]:
    return groups[position // 8] & (1 << position % 8) != 0


def _expand(data: bytes, row_bytes: int) -> bytearray:
    pixels, at = bytearray(), 0
    while True:
        is_repeat = data[at] != 0
        is_copy = not is_repeat and data[at + 1] == 1
        at += 0 if is_repeat else 2 if is_copy else 1
        count = data[at] if data[at] < 128 else data[at] - 128 + 128 * data[at + 1]
        at += 1 if data[at] < 128 else 2
        filled = len(pixels)
        if filled % row_bytes + 3 * count > row_bytes:
            raise ValueError("a run passes the end of its row")
        if is_repeat:
            pixels += data[at : at + 3] * count
            at += 3
        elif not is_copy:
            pixels += data[at : at + 3 * count]
            at += 3 * count
        elif count == 0:
            return pixels
        elif filled < row_bytes:
            raise ValueError("the first row has none above it")
        else:
            pixels += pixels[filled - row_bytes : filled - row_bytes + 3 * count]
