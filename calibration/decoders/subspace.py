"""The few spectra that a decoder builds its cube from."""

import torch
from torch import Tensor

from calibration.errors import DataError
from calibration.sensing.operator import Array, as_tensor
from calibration.sensing.whitening import leading_directions

_RANK_FOR_ONE_SHOT = 8
_DAMPING = 1.15
_COLOUR_SHARE = 0.95
_MEASURED_RANKS = (8, 32)


def smooth_basis(bands: int, shots: int, wavelengths_nm: Array | None) -> Tensor:
    """As many cosines as so many shots can tell apart."""
    return cosine_basis(bands, round(_RANK_FOR_ONE_SHOT * shots**0.42), wavelengths_nm)


def cosine_basis(bands: int, rank: int, wavelengths_nm: Array | None) -> Tensor:
    """Up to `rank` cosines over the spectrum as `(band, rank)`, the first one flat.

    Faster cosines are scaled down as they are in natural spectra, so that all coefficients are about equally large.
    """
    order = torch.arange(min(bands, rank))
    cosines, lengths = torch.linalg.qr(torch.cos(torch.pi * _positions(bands, wavelengths_nm)[:, None] * order))
    sizes = torch.where(order == 0, 1, _COLOUR_SHARE * (1 + order) ** -_DAMPING)
    return (cosines * lengths.diagonal().sign() * sizes).float()


def _positions(bands: int, wavelengths_nm: Array | None) -> Tensor:
    """The centre of each band within the whole range, from 0 to 1."""
    centres = (torch.arange(bands) if wavelengths_nm is None else as_tensor(wavelengths_nm)).cpu().double()
    if centres.shape != (bands,) or not centres.isfinite().all() or len(centres.unique()) < bands:
        raise DataError(f"Give {bands} different wavelengths, one for each band, or none.")
    spacing = (centres.max() - centres.min()) / (bands - 1) if bands > 1 else 1.0
    return ((centres - centres.min()) / spacing + 0.5) / bands


def measured_basis(data: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """For measurements `(batch, shot, band)`: an orthonormal basis of their spectra, and their coefficients in it."""
    spectra, known = data.flatten(0, 1), weight.flatten(0, 1) > 0
    fewest, most = _MEASURED_RANKS
    # Unusable values are filled in from the other shots, by a fit whose rank rises slowly so as not to learn the gaps.
    for rank in [] if known[known.any(1)].all() else [1, 1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 6, 6, 8, 8]:
        basis, _ = leading_directions(spectra.T, min(rank, max(spectra.shape[1] // 3, 1)))
        spectra = spectra.where(known, spectra @ basis @ basis.T)
    basis, strengths = leading_directions(spectra.T, most + fewest)
    above_noise = int((strengths > 1.5 * strengths[-1]).sum())
    basis = basis[:, : min(max(above_noise, fewest), most)]
    return basis, (spectra @ basis).unflatten(0, data.shape[:2])
