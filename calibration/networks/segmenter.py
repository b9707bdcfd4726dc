"""A network that names each pixel's class straight from a camera's frames."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d, interpolate, normalize, pad

from calibration.networks.interface import Decoder, Measured, mixed_precision
from calibration.networks.refiners import ULevel
from calibration.sensing import Operator
from calibration.table import Table

_SURROUND = 8
_DARKEST = 0.02
_BLOCK = 8
_USUAL_POWER, _FAINTEST = 3e-3, 1e-2


class Segmenter(Decoder):
    """It sees each pixel relative to its surroundings, so the light, the exposure and the units do not matter."""

    output = "labels"

    class Settings(Table):
        channels: int = Field(ge=1, le=512)
        classes: int = Field(ge=2, le=1000)
        width: int = Field(default=48, ge=4, le=256, multiple_of=4)
        depth: int = Field(default=3, ge=1, le=8)

    settings: Settings
    waves: Tensor

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings, width = settings, settings.width
        self.register_buffer("waves", _windowed_cosines(), persistent=False)
        self.on_pixels = nn.Conv2d(settings.channels, width, 8, 4, 2)
        self.on_spectra = nn.Conv2d(_BLOCK**2, width, 1)
        self.layers = nn.Sequential(ULevel(width, settings.depth), nn.Conv2d(width, settings.classes, 1))

    def forward(self, measured: Measured) -> Tensor:
        """Scores `(batch, class, row, column)`, whose softmax is the probabilities."""
        rows, columns = measured.values.shape[2:]
        frames = pad(measured.values, (0, -columns % 4, 0, -rows % 4), "replicate")
        grey = frames.mean(1, keepdim=True)
        surround = interpolate(avg_pool2d(grey.abs(), _SURROUND, ceil_mode=True), grey.shape[2:], mode="bilinear")
        level = surround + _DARKEST * grey.abs().mean((2, 3), keepdim=True) + 1e-30
        # Blur multiplies the local power spectrum, so in its logarithm the depth is a plain sum, whatever the contrast.
        responses = conv2d(pad(grey / level, [_BLOCK // 2 - 1] * 4, "replicate"), self.waves, stride=2)
        spectra = (avg_pool2d(responses.square(), 4, 2, 1, count_include_pad=False) / _USUAL_POWER + _FAINTEST).log()
        with mixed_precision(frames.device) as dtype:
            pixels, spectra = (
                each.to(dtype, memory_format=torch.channels_last) for each in (frames / level - 1, spectra)
            )
            scores = self.layers(self.on_pixels(3 * pixels) + self.on_spectra(spectra / 2))
        return interpolate(scores.float().contiguous(), scale_factor=4, mode="bilinear")[..., :rows, :columns]

    def misfit(self, operator: Operator) -> str | None:
        channels, own = operator.measurement_shape[0], self.settings.channels
        return None if channels == own else f"it was built for {own} channels, not {channels}"


def _windowed_cosines() -> Tensor:
    """`(filter, 1, row, column)`, each of unit length and blind to a level picture."""
    places = (torch.arange(_BLOCK) + 0.5) * torch.pi / _BLOCK
    along = torch.cos(torch.arange(_BLOCK)[:, None] * places) * places.sin()
    waves = (along[:, None, :, None] * along[:, None]).reshape(_BLOCK**2, -1)
    return normalize(waves - waves.mean(1, keepdim=True)).view(-1, 1, _BLOCK, _BLOCK)
