"""The TV solver as a decoder to train through: it learns its weight, and passes gradients on to the apertures."""

import torch
from pydantic import Field
from torch import Tensor, nn

from calibration.decoders import tv
from calibration.networks.interface import Decoder, Measured
from calibration.table import Table


class LearnedTv(Decoder):
    class Settings(Table):
        iterations: int = Field(default=30, ge=1, le=1000)

    settings: Settings

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.log_smoothing = nn.Parameter(torch.zeros(()))

    def forward(self, measured: Measured) -> Tensor:
        return tv(
            measured.operator,
            measured.values,
            measured.weights,
            wavelengths_nm=measured.wavelengths_nm,
            iterations=self.settings.iterations,
            smoothing=self.log_smoothing.exp(),
            device=measured.values.device,
        )
