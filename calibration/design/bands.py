"""The keys that every spectral system has: its bands, and the filters of a colour-coded aperture."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from calibration.errors import DataError
from calibration.model import Array, Size
from calibration.resampling import interpolation
from calibration.table import Table

_MOST_CUBE_VALUES = 1 << 29
_Nm = Annotated[float, Field(ge=100, le=20_000)]
Curves = list[list[Annotated[float, Field(ge=0, le=1)]]]


class Bands(Table):
    bands: int = Field(default=31, ge=2, le=512)
    range_nm: tuple[_Nm, _Nm] = (400, 700)
    filters: Annotated[int, Field(ge=0, le=32)] | Curves = 0
    """So many overlapping band-pass filters, or each filter's curve over the bands."""

    def wavelengths_for(self, size: Size) -> Array:
        if self.bands * size[0] * size[1] > _MOST_CUBE_VALUES:
            raise DataError(f"A cube would be past the limit of {_MOST_CUBE_VALUES:,} values. Lower size or bands.")
        return np.linspace(*self.range_nm, self.bands)

    def filter_curves(self, bands: int) -> Tensor | None:
        """`(filter, band)`."""
        if not self.filters:
            return None
        if isinstance(self.filters, int):
            return torch.tensor(
                interpolation(np.linspace(0, self.filters - 1, bands), np.arange(self.filters)).T
            ).float()
        return band_curves(self.filters, bands, "filters")


def band_curves(curves: Curves, bands: int, key: str) -> Tensor:
    if any(len(curve) != bands for curve in curves):
        raise DataError(f"[system] Each of the {key} curves needs {bands} values, one for each band.")
    return torch.tensor(curves)
