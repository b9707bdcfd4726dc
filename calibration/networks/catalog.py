"""The built-in decoders by name. Each takes one argument, an instance of its own `Settings`."""

import inspect
from typing import Any

from torch import nn

from calibration.errors import DataError
from calibration.networks.classifier import Classifier
from calibration.networks.interface import Decoder
from calibration.networks.learned_tv import LearnedTv
from calibration.networks.refiners import Refiner, ResidualNetwork, SpectralTransformer, UNet
from calibration.networks.segmenter import Segmenter
from calibration.networks.unrolled import Unrolled

DECODERS: dict[str, Any] = {
    "unrolled": Unrolled,
    "residual": ResidualNetwork,
    "unet": UNet,
    "transformer": SpectralTransformer,
    "tv": LearnedTv,
    "classifier": Classifier,
    "segmenter": Segmenter,
}
OWN = "own"
"""The kind of a user's module, which no file can build."""


def kind_of(decoder: Decoder) -> str:
    return next((name for name, kind in DECODERS.items() if type(decoder) is kind), OWN)


def as_decoder(module: nn.Module) -> Decoder:
    """Wrap a user's `module`, or raise `DataError` if it is not a torch module that takes one argument."""
    if not isinstance(module, nn.Module):
        raise DataError(
            f"module must be an instance of torch.nn.Module, not {module!r:.60}. Pass the constructed network."
        )
    if inspect.isroutine(module.forward):  # A TorchScript method has no Python signature.
        signature = inspect.signature(module.forward)
        try:
            signature.bind(None)
        except TypeError:
            raise DataError(
                f"{type(module).__name__}.forward takes ({', '.join(signature.parameters)}), but it is called with "
                "one argument. Define forward(cube), which refines a cube (batch, band, row, column), or subclass "
                "calibration.networks.interface.Decoder and define forward(measured), which receives the "
                "measurements and their operator."
            ) from None
    return module if isinstance(module, Decoder) else Refiner(module)
