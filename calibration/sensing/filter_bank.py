"""The calibrated operator's convolutions for float32 on the CPU, where OpenCV's FFT is twice as fast as torch's."""

import cv2
import numpy as np
from numpy.typing import NDArray

from calibration.sensing.compiled import Floats, compiled

_CHUNK = 4096


class FilterBank:
    """Circular convolution of several planes with `kernels` (term, plane, row, column), summed for each term.

    It reuses its buffers, so it serves one thread at a time. Both sides of `shape` must be even.
    """

    def __init__(self, kernels: Floats, shape: list[int]) -> None:
        terms, planes = kernels.shape[:2]
        self._image = np.empty(shape, np.float32)
        self._terms, self._planes = np.empty((terms, *shape), np.float32), np.empty((planes, *shape), np.float32)
        self._kernels = np.empty((terms, planes, *shape), np.float32)
        for images, spectra in zip(kernels, self._kernels, strict=True):
            self._transform(images, 1.0, spectra)
        self._edges = _edges(self._kernels)

    def spread(self, planes: Floats, transmittance: Floats, field: Floats, frame: Floats) -> None:
        """Add to `frame` the convolved `planes * transmittance`, each term weighted by its map in `field`."""
        self._transform(planes, transmittance, self._planes)
        self._mix(self._planes, self._terms, transposed=False)
        for spectrum, weight in zip(self._terms, field, strict=True):
            self._add_inverse(spectrum, weight, frame)

    def gather(self, frame: Floats, field: Floats, transmittance: Floats, planes: Floats) -> None:
        """Add to `planes` the adjoint of `spread`."""
        self._transform(field, frame, self._terms)
        self._mix(self._terms, self._planes, transposed=True)
        for spectrum, plane in zip(self._planes, planes, strict=True):
            self._add_inverse(spectrum, transmittance, plane)

    def _transform(self, images: Floats, factor: Floats | float, spectra: Floats) -> None:
        _, rows, columns = images.shape
        self._image[rows:] = self._image[:rows, columns:] = 0
        for image, spectrum in zip(images, spectra, strict=True):
            np.multiply(image, factor, out=self._image[:rows, :columns])
            cv2.dft(self._image, spectrum)

    def _add_inverse(self, spectrum: Floats, factor: Floats, total: Floats) -> None:
        cv2.idft(spectrum, self._image, cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE)
        _add_product(self._image, factor, total)

    def _mix(self, given: Floats, mixed: Floats, transposed: bool) -> None:
        # OpenCV packs a real image's spectrum as (real, imaginary) pairs along the rows, but down the first and the
        # last column, and the four corners are real. Each pass puts right what the one before it got wrong.
        _mix_pairs(_flat(self._kernels), _flat(given), _flat(mixed), transposed)
        edges = _edges(mixed)
        _mix_pairs(_flat(self._edges), _flat(_edges(given)), _flat(edges), transposed)
        mixed[..., [0, -1]] = edges.swapaxes(1, 2)
        corners = (..., slice(None, None, mixed.shape[1] - 1), slice(None, None, mixed.shape[2] - 1))
        mixed[corners] = np.einsum(
            "tprc,trc->prc" if transposed else "tprc,prc->trc", self._kernels[corners], given[corners]
        )


def _edges(spectra: Floats) -> Floats:
    return np.ascontiguousarray(spectra[..., [0, -1]].swapaxes(-2, -1))


def _flat(images: Floats) -> Floats:
    return images.reshape(*images.shape[:-2], -1)


@compiled
def _add_product(image: Floats, factor: Floats, total: Floats) -> None:
    for row in range(total.shape[0]):
        for x in range(total.shape[1]):
            total[row, x] += image[row, x] * factor[row, x]


@compiled
def _mix_pairs(kernels: Floats, given: Floats, mixed: Floats, transposed: bool) -> None:
    """Multiply by the complex matrix `kernels` (term, plane, frequency) or its conjugate transpose, from index 1 on."""
    length, sign = kernels.shape[2], np.float32(-1 if transposed else 1)

    def pairs(values: Floats, start: int) -> NDArray[np.complex64]:
        return values[start : min(start + 2 * _CHUNK, length - 1)].view(np.complex64)

    def entry(sink: int, source: int, start: int) -> NDArray[np.complex64]:
        return pairs(kernels[source, sink] if transposed else kernels[sink, source], start)

    def times(kernel: np.complex64, value: np.complex64) -> np.complex64:
        return np.complex64(complex(kernel.real, sign * kernel.imag)) * value

    # Three sources at a time keep three streams from memory going, and memory sets the pace here.
    whole = len(given) // 3 * 3
    for start in range(1, length - 1, 2 * _CHUNK):
        for sink in range(len(mixed)):
            total = pairs(mixed[sink], start)
            total[:] = 0
            for n in range(0, whole, 3):
                a, b, c = entry(sink, n, start), entry(sink, n + 1, start), entry(sink, n + 2, start)
                u, v, w = pairs(given[n], start), pairs(given[n + 1], start), pairs(given[n + 2], start)
                for x in range(len(total)):
                    total[x] += times(a[x], u[x]) + times(b[x], v[x]) + times(c[x], w[x])
            for n in range(whole, len(given)):
                a, u = entry(sink, n, start), pairs(given[n], start)
                for x in range(len(total)):
                    total[x] += times(a[x], u[x])
