"""Sensing operators: linear maps from a cube to what the detector records. Needs torch."""

from calibration.sensing.cassi import Cassi, MaskCubeCassi, TextbookCassi
from calibration.sensing.colour_coded import ColourCoded
from calibration.sensing.defocus import LayeredDefocus
from calibration.sensing.gated import Gated
from calibration.sensing.kernel_cassi import KernelCassi
from calibration.sensing.operator import Operator
from calibration.sensing.single_pixel import Hadamard, SinglePixel
from calibration.sensing.sparse import to_sparse
from calibration.sensing.spectral_blur import SpectralBlur

__all__ = [
    "Cassi",
    "ColourCoded",
    "Gated",
    "Hadamard",
    "KernelCassi",
    "LayeredDefocus",
    "MaskCubeCassi",
    "Operator",
    "SinglePixel",
    "SpectralBlur",
    "TextbookCassi",
    "to_sparse",
]
