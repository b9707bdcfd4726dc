"""The calibrated CASSI operator: a small kernel for each band, varying over the field."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from calibration.errors import DataError
from calibration.field import FIELD_TERMS, field_terms
from calibration.sensing.cassi import Cassi
from calibration.sensing.compiled import can_compile, linear, plain
from calibration.sensing.filter_bank import FilterBank
from calibration.sensing.operator import Array, Window, as_tensor, checked_tensor
from calibration.sensing.whitening import Whitening, fast_length, frame_whitening

# A bench of 482x512 cells has 220 MB of kernel spectra for 31 bands. Decoders work on far fewer, folded kernels.
_KEPT_SPECTRA_BYTES = 160 * 2**20


class KernelCassi(Cassi):
    """`y(p) = sum_m phi_m(p) sum_l (kernels[m, l] * z_l)(p - offsets[l])`, with phi from `field_terms`.

    `z_l` is band `l` times the cells' transmittance, `leak + (gain - leak) * aperture`; `gain` and `leak` are numbers
    or `(row, column)` maps. `kernels` is `(term, band, row, column)`, for the first 1 to 6 terms. Cell `(r, c)` of band
    `l` adds `kernels[m, l, i, j]` at `(r + offsets[l, 0] + i, c + offsets[l, 1] + j)` of the frame.
    """

    def __init__(
        self,
        apertures: Array,
        kernels: Array,
        offsets: ArrayLike,
        frame_shape: tuple[int, int] | None = None,
        gain: Array | float = 1.0,
        leak: Array | float = 0.0,
    ) -> None:
        self.apertures = checked_tensor(apertures, "apertures", ("shot", "row", "column"))
        self.kernels = checked_tensor(kernels, "kernels", ("term", "band", "row", "column"))
        shots, rows, columns = self.apertures.shape
        terms, bands, kernel_rows, kernel_columns = self.kernels.shape
        if terms > FIELD_TERMS:
            raise DataError(f"Kernels have up to {FIELD_TERMS} field terms on their first axis, not {terms}.")
        self.gain, self.leak = _cell_map(gain, "gain", (rows, columns)), _cell_map(leak, "leak", (rows, columns))
        self._lay_out(shots, (bands, rows, columns), offsets, frame_shape, (kernel_rows, kernel_columns))
        self._fft_shape = [fast_length(length) for length in self.frame_shape]
        self._kept_spectra: dict[tuple[torch.device, torch.dtype], list[Tensor]] = {}

    @cached_property
    def field(self) -> Tensor:
        terms = field_terms(*np.indices(self.frame_shape, sparse=True), self.frame_shape)
        return as_tensor(np.moveaxis(terms[..., : len(self.kernels)], -1, 0)).to(self.kernels)

    def cropped(self, window: Window) -> KernelCassi:
        """With the kernels of the window's middle throughout."""
        middle = [np.mean(range(side)[part]) for side, part in zip(self.cube_shape[1:], window, strict=True)]
        rows, columns = (self.offsets + np.subtract(self.kernels.shape[2:], 1) / 2 + middle).T
        terms = as_tensor(field_terms(rows, columns, self.frame_shape)[:, : len(self.kernels)]).to(self.kernels)
        kernels = torch.einsum("bt,tbrc->brc", terms, self.kernels)[None]
        return KernelCassi(
            self.apertures[:, *window], kernels, self.offsets, None, self.gain[window], self.leak[window]
        )

    def transmittance(self) -> Tensor:
        """The share of light that each cell passes, `(shot, row, column)`."""
        leak = self.leak.to(self.apertures)
        return torch.addcmul(leak, self.gain.to(self.apertures) - leak, self.apertures)

    def in_subspace(self, basis: Tensor) -> KernelCassi:
        # All bands share the transmittance, so their kernels add up to one long kernel for each basis spectrum.
        offsets = np.zeros((basis.shape[1], 2))
        return _Folded(self.apertures, self._fold(self.kernels, basis), offsets, self.frame_shape, self.gain, self.leak)

    def whitening(self, floor: float) -> Whitening:
        footprints = self._fold(self.kernels[0], torch.eye(self.cube_shape[0]))
        return frame_whitening(self.transmittance(), footprints, self.frame_shape, floor)

    def _forward(self, cubes: Tensor) -> Tensor:
        transmittance = self.transmittance().to(cubes)
        parts = (
            (kernels, torch.fft.rfft2(band * transmittance, self._fft_shape)[:, :, None])
            for band, kernels in zip(cubes.split(1, 1), self._spectra(cubes), strict=True)
        )
        total = torch.mul(*next(parts))
        for kernels, light in parts:
            total.addcmul_(kernels, light)
        rows, columns = self.frame_shape
        return (torch.fft.irfft2(total, self._fft_shape)[..., :rows, :columns] * self.field.to(cubes)).sum(2)

    def _adjoint(self, measurements: Tensor) -> Tensor:
        transmittance = self.transmittance().to(measurements)
        _, rows, columns = self.cube_shape
        terms = torch.fft.rfft2(measurements[:, :, None] * self.field.to(measurements), self._fft_shape)
        bands = []
        for kernels in self._spectra(measurements):
            light = torch.fft.irfft2((kernels.conj() * terms).sum(2), self._fft_shape)
            bands.append((light[..., :rows, :columns] * transmittance).sum(1))
        return torch.stack(bands, 1)

    def _spectra(self, like: Tensor) -> Iterable[Tensor]:
        """For each band, the Fourier transforms `(term, row, column)` of its kernels at their place in the frame."""
        key = (like.device, like.dtype)
        if key in self._kept_spectra:
            return self._kept_spectra[key]
        spectra = (
            torch.fft.rfft2(torch.nn.functional.pad(kernels.to(like), (left, 0, top, 0)), self._fft_shape)
            for kernels, (top, left) in zip(self.kernels.unbind(1), self.offsets.tolist(), strict=True)
        )
        size = self.field.numel() * self.cube_shape[0] * like.element_size()
        if size > _KEPT_SPECTRA_BYTES or self.kernels.requires_grad:
            return spectra
        return self._kept_spectra.setdefault(key, list(spectra))


class _Folded(KernelCassi):
    """A `KernelCassi` in a subspace: few, long kernels with no offsets, applied many times over."""

    @cached_property
    def _bank(self) -> FilterBank:
        return FilterBank(plain(self.kernels), self._fft_shape)

    def _forward(self, cubes: Tensor) -> Tensor:
        if not can_compile(cubes.detach(), self.transmittance(), self.kernels):
            return super()._forward(cubes)
        return linear(self._compiled_forward, self._compiled_adjoint, cubes)

    def _adjoint(self, measurements: Tensor) -> Tensor:
        if not can_compile(measurements.detach(), self.transmittance(), self.kernels):
            return super()._adjoint(measurements)
        return linear(self._compiled_adjoint, self._compiled_forward, measurements)

    def _compiled_forward(self, cubes: Tensor) -> Tensor:
        transmittance = self.transmittance()
        frames = cubes.new_zeros(len(cubes), *self.measurement_shape)
        for cube, shots in zip(plain(cubes), plain(frames), strict=True):
            for cells, frame in zip(plain(transmittance), shots, strict=True):
                self._bank.spread(cube, cells, plain(self.field), frame)
        return frames

    def _compiled_adjoint(self, measurements: Tensor) -> Tensor:
        transmittance = self.transmittance()
        cubes = measurements.new_zeros(len(measurements), *self.cube_shape)
        for cube, shots in zip(plain(cubes), plain(measurements), strict=True):
            for cells, frame in zip(plain(transmittance), shots, strict=True):
                self._bank.gather(frame, plain(self.field), cells, cube)
        return cubes


def _cell_map(values: Array | float, name: str, shape: tuple[int, int]) -> Tensor:
    tensor = as_tensor(values)
    if tensor.shape not in ((), shape):
        raise DataError(f"The {name} map has the shape {tuple(tensor.shape)}, but the apertures have {shape} cells.")
    return checked_tensor(tensor.expand(shape), f"{name} map", ("row", "column"))
