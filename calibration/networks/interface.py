"""What a learned decoder is given, and what all of them share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, nn

from calibration.sensing.operator import Array, Operator
from calibration.table import Table


@dataclass(frozen=True)
class Measured:
    """A batch of measurements, with the operator that is believed to have made them."""

    operator: Operator
    values: Tensor
    """`(batch, *operator.measurement_shape)`, finite."""
    weights: Tensor | None = None
    """Like `values`, from 0 for a pixel to leave out to 1."""
    wavelengths_nm: Array | None = None


class Decoder(nn.Module):
    """From measurements to cubes `(batch, band, row, column)` in the scene's units, or to another `output`.

    Gradients pass through the operator to the apertures, which is how these are learned.
    """

    output = "cubes"
    settings: Table = Table()
    """All that is needed to build the decoder again."""

    def forward(self, measured: Measured) -> Tensor:
        raise NotImplementedError

    def keep_shots(self, is_kept: Tensor) -> None:
        """From now on only these of the first shots are measured. A decoder that asks the operator need not care."""

    def keep_code(self, code: Tensor) -> None:
        """The element is final. A decoder that works with no other remembers it."""

    def as_saved(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """The weights in the precision that its file keeps."""
        return weights

    def misfit(self, operator: Operator) -> str | None:
        """Why it cannot decode what this operator measures, if that is so."""
        return None


@contextmanager
def mixed_precision(device: torch.device) -> Iterator[torch.dtype]:
    """Run layers in bfloat16 where the hardware has it. Elsewhere it is emulated, and slower than float32."""
    with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device.type)):
        yield torch.bfloat16 if has_bfloat16(device.type) else torch.float32


@cache
def has_bfloat16(device_type: str) -> bool:
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device_type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
