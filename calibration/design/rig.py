"""Optics with their code in place, ready to measure a batch of scenes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from calibration.decoders.data_term import per_item
from calibration.model import Array, Size
from calibration.networks.interface import Measured
from calibration.sensing.operator import Operator


@dataclass(frozen=True)
class Noise:
    """Gaussian noise, from three sources whose variances add."""

    snr_db: float | None = None
    """Each measurement's root mean square over the noise's, so that a darker aperture has less noise."""
    read_variance: float = 0.0
    variance_per_unit: float = 0.0
    """Shot noise: the variance for each unit of the signal."""

    def added_to(self, clean: Tensor) -> Tensor:
        variance = self.read_variance + self.variance_per_unit * clean.abs()
        if self.snr_db is not None:
            variance = variance + per_item(clean.square().flatten(1).mean(1), clean) * 10 ** (-self.snr_db / 10)
        return clean + (variance + 1e-30).sqrt() * torch.randn_like(clean)


@dataclass(frozen=True)
class Rig:
    operator: Operator
    """What the decoder is told."""
    wavelengths_nm: Array | None = None
    noise: Noise = Noise()
    actual: Operator | None = None
    """What really happens, where that differs."""
    lost_share: float = 0.0
    """Of the pixels, which the decoder must do without."""
    scene_size: Size | None = None
    """Of a whole scene, of which the operator may take a patch."""

    def measure(self, scenes: Tensor) -> Measured:
        values = self._readings(scenes)
        weights = (torch.rand_like(values) >= self.lost_share).to(values) if self.lost_share else None
        return Measured(self.operator.to(scenes.device), values, weights, self.wavelengths_nm)

    def _readings(self, scenes: Tensor) -> Tensor:
        optics, light = (self.actual or self.operator).to(scenes.device).facing(scenes)
        return self.noise.added_to(optics(light))
