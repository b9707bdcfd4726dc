"""A classifier that reads a single-pixel camera's measurements, with no picture in between."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import batch_norm, normalize

from calibration.design.recipe import Sides
from calibration.networks.interface import Decoder, Measured, mixed_precision
from calibration.sensing import Operator, SinglePixel
from calibration.table import Table

_CODE_TOLERANCE = 1e-4


class Classifier(Decoder):
    """It sees only the readings' proportions, so the lamp's brightness, the exposure and the units do not matter."""

    output = "classes"

    class Settings(Table):
        shots: int = Field(ge=2, le=16384)
        size: Sides
        classes: int = Field(ge=2, le=1000)
        width: int = Field(256, ge=4, le=2048)
        depth: int = Field(3, ge=1, le=8)

    settings: Settings
    codes: Tensor
    is_kept: Tensor
    means: Tensor
    variances: Tensor

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings, shots, width = settings, settings.shots, settings.width
        self.register_buffer("codes", torch.zeros(shots, *settings.size))
        self.register_buffer("is_kept", torch.ones(shots, dtype=torch.bool))
        self.register_buffer("means", torch.zeros(shots))
        self.register_buffer("variances", torch.ones(shots))
        hidden = (layer for _ in range(settings.depth - 1) for layer in (nn.Linear(width, width), nn.SiLU()))
        self.head = nn.Linear(shots, width)
        self.layers = nn.Sequential(nn.SiLU(), *hidden, nn.Linear(width, settings.classes))

    def forward(self, measured: Measured) -> Tensor:
        """Scores `(batch, class)`, whose softmax is the probabilities."""
        shares = proportions(measured.values)
        every = shares.new_zeros(len(shares), len(self.is_kept)).masked_scatter(self.is_kept, shares)
        # The readings differ by a few percent only, which the layers would take long to find.
        is_learning = self.training and len(every) > 1
        features = self.head(
            batch_norm(every, self.means, self.variances, training=is_learning, eps=1e-8) * self.is_kept
        )
        if not self.training:
            return self.layers(features)
        with mixed_precision(features.device):
            return self.layers(features).float()

    def keep_shots(self, is_kept: Tensor) -> None:
        self.is_kept.copy_(is_kept)

    def keep_code(self, code: Tensor) -> None:
        self.codes[self.is_kept] = code

    def misfit(self, operator: Operator) -> str | None:
        own = self.codes[self.is_kept]
        if not isinstance(operator, SinglePixel) or operator.cube_shape[0] != 1:
            return "it reads a single-pixel camera"
        if operator.codes.shape != own.shape:
            wanted, found = ("{} apertures of {}x{} cells".format(*each.shape) for each in (own, operator.codes))
            return f"it reads {wanted}, not {found}"
        if (operator.codes.to(own) - own).abs().max() > _CODE_TOLERANCE:
            return "it was trained with other apertures"
        return None


def proportions(values: Tensor) -> Tensor:
    """From readings `(batch, shot, 1)` at any scale to `(batch, shot)` of unit length."""
    readings = values.flatten(1)
    return normalize(readings / readings.detach().abs().amax(1, keepdim=True).clamp_min(1e-30))
