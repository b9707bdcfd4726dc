"""What it costs to turn patterns into what each DMD is sent, beside `numpy.packbits` of the same patterns."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from drivers import Mirrors
from drivers.alp.dmd import prepare_picture
from drivers.dlpc900.image import encode_image, merge_patterns
from sim_backend.emulators.dlpc900_image import decode_image, pattern_of

FULL_HD = (1080, 1920)
USB_BYTES_PER_S = 63_000


def time_ratio(work: Callable[[], object], packing: Callable[[], object], rounds: int) -> tuple[float, float]:
    """The median CPU time of `work` in ms, and its ratio to that of `packing`. They take turns."""
    work()
    times_s = np.empty((rounds, 2))
    for index, column in np.ndindex(times_s.shape):
        began_s = time.process_time()
        (work, packing)[column]()
        times_s[index, column] = time.process_time() - began_s
    work_s, packing_s = np.median(times_s, axis=0)
    return 1000 * work_s, work_s / packing_s


def centred(cells: Mirrors, cell_mirrors: int) -> list[Mirrors]:
    lit = cells.repeat(cell_mirrors, 1).repeat(cell_mirrors, 2)
    spare = [(side - used) // 2 for side, used in zip(FULL_HD, lit.shape[1:], strict=True)]
    return list(np.pad(lit, [(0, 0), *[(each, each) for each in spare]]))


def kinds() -> Iterator[tuple[str, list[Mirrors]]]:
    random = np.random.default_rng(0)
    yield "random, 4x4 superpixels", centred(random.integers(2, size=(24, 270, 480), dtype=bool), 4)
    yield "random, 2x2 superpixels", centred(random.integers(2, size=(24, 540, 960), dtype=bool), 2)
    yield "random, single mirrors", centred(random.integers(2, size=(24, *FULL_HD), dtype=bool), 1)
    yield "random, 482x512 mirrors", centred(random.integers(2, size=(24, 482, 512), dtype=bool), 1)
    yield "sparse (1 %), single mirrors", centred(random.integers(100, size=(24, *FULL_HD), dtype=np.uint8) == 0, 1)
    rows = np.bitwise_count(random.integers(4096, size=(24, 1)) & np.arange(4096)) % 2 == 0
    yield "Hadamard 64x64, 16x16 superpixels", centred(rows.reshape(24, 64, 64), 16)
    yield "slits", centred(np.tile(np.arange(1920) % 40 == np.arange(24)[:, None, None], (1, 1080, 1)), 1)


def measure_dlpc900(name: str, patterns: list[Mirrors]) -> None:
    def encode() -> bytes:
        return encode_image(merge_patterns(patterns, FULL_HD))

    ms, ratio = time_ratio(encode, lambda: [np.packbits(each, axis=1) for each in patterns], 15)
    image = encode()
    decoded = decode_image(image)
    assert all(np.array_equal(pattern_of(decoded, index), each) for index, each in enumerate(patterns))
    size = f"{len(image):,} bytes, about {len(image) / USB_BYTES_PER_S:.1f} s of USB"
    print(f"DLPC900, 24 patterns, {name}: {ms:.1f} ms, {ratio:.1f}x packbits (target: 25x); {size}")


def main() -> None:
    xga = list(np.random.default_rng(0).integers(2, size=(100, 768, 1024), dtype=bool))

    def prepare() -> None:
        for mirrors in xga:  # The stacking is the copy that `load` makes on top of what `show` does.
            np.stack([prepare_picture(mirrors, packed=True)])

    def pack() -> None:
        for mirrors in xga:
            np.packbits(mirrors, axis=1)

    ms, ratio = time_ratio(prepare, pack, 15)
    print(f"ALP, one XGA pattern: {ms / len(xga):.3f} ms, {ratio:.2f}x packbits (target: 3x)")
    for name, patterns in kinds():
        measure_dlpc900(name, patterns)


if __name__ == "__main__":
    main()
