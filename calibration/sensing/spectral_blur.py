"""A camera whose point spread function changes with the wavelength, as behind a diffractive element."""

from functools import cached_property

import torch
from torch import Tensor

from calibration.errors import DataError
from calibration.sensing.operator import Array, Operator, Window, checked_tensor, mix_bands, window_shape
from calibration.sensing.stationary import stationary_whitening
from calibration.sensing.whitening import Whitening, fast_length


class SpectralBlur(Operator):
    """Each band is blurred by its `psfs (shot, band, row, column)`, and read by `responses (channel, band)`.

    The measurement is `(shot * channel, row, column)`. It is larger than the scene, so that it takes all of its light.
    """

    def __init__(self, psfs: Array, responses: Array, size: tuple[int, int]) -> None:
        self.psfs = checked_tensor(psfs, "point spread functions", ("shot", "band", "row", "column"))
        self.responses = checked_tensor(responses, "responses", ("channel", "band"))
        shots, bands, rows, columns = self.psfs.shape
        if self.responses.shape[1] != bands:
            raise DataError(f"Each response needs {bands} values, one for each band, not {self.responses.shape[1]}.")
        self.cube_shape = (bands, *size)
        self.measurement_shape = (shots * len(self.responses), size[0] + rows - 1, size[1] + columns - 1)
        self._lengths = [fast_length(side) for side in self.measurement_shape[1:]]

    def cropped(self, window: Window) -> SpectralBlur:
        return SpectralBlur(self.psfs, self.responses, window_shape(window, self.cube_shape[1:]))

    def in_subspace(self, basis: Tensor) -> SpectralBlur:
        mixes = self.responses.to(self.psfs)[:, :, None] * basis.to(self.psfs)
        folded = torch.einsum("obk,sbrc->sokrc", mixes, self.psfs).flatten(0, 1)
        return SpectralBlur(folded, torch.ones_like(basis[:1]), self.cube_shape[1:])

    def whitening(self, floor: float) -> Whitening:
        """It passes gradients on: a design must know that the decoder will adapt to a change of the blur."""
        transfer = (self._spectra[:, None] * self.responses.to(self.psfs)[..., None, None]).flatten(0, 1)
        return stationary_whitening(torch.einsum("ibrc,jbrc->ijrc", transfer, transfer.conj()), self._lengths, floor)

    @cached_property
    def _spectra(self) -> Tensor:
        return torch.fft.rfft2(self.psfs, self._lengths)

    def _forward(self, cubes: Tensor) -> Tensor:
        light = torch.fft.rfft2(cubes, self._lengths)
        channels = mix_bands(self.responses, light[:, None] * self._spectra.to(light)).flatten(1, 2)
        _, rows, columns = self.measurement_shape
        return torch.fft.irfft2(channels, self._lengths)[..., :rows, :columns]

    def _adjoint(self, measurements: Tensor) -> Tensor:
        channels = torch.fft.rfft2(measurements, self._lengths).unflatten(1, (len(self.psfs), -1))
        bands = mix_bands(self.responses.T, channels)
        _, rows, columns = self.cube_shape
        return torch.fft.irfft2((bands * self._spectra.to(bands).conj()).sum(1), self._lengths)[..., :rows, :columns]
