"""Whitening for frames whose statistics are the same all over, which it does frequency by frequency."""

from collections.abc import Sequence

import torch
from torch import Tensor

from calibration.sensing.whitening import Whitening


def stationary_whitening(power: Tensor, lengths: Sequence[int], floor: float) -> Whitening:
    """`power` is `A A^T` as `(channel, channel, row, column)`, for transforms of these `lengths`."""
    peak = power.detach().diagonal().real.sum(-1).max().clamp_min(1e-30)
    damped = power.permute(2, 3, 0, 1) / peak + floor * torch.eye(len(power), device=power.device)
    gains = (1 / damped if len(power) == 1 else torch.linalg.inv(damped)).permute(2, 3, 0, 1).contiguous()

    def whiten(frames: Tensor) -> Tensor:
        spectra = torch.fft.rfft2(frames, lengths)
        whitened = torch.fft.irfft2((gains.to(spectra) * spectra[:, None]).sum(2), lengths)
        return whitened[..., : frames.shape[-2], : frames.shape[-1]]

    return whiten


def cross_spectra(frames: Tensor, lengths: Sequence[int], reach: Sequence[int]) -> Tensor:
    """An estimate of `power` from frames of noise, whose pixels are alike over less than `reach` rows and columns."""
    spectra = torch.fft.rfft2(frames, lengths)
    likeness = torch.fft.irfft2((spectra[:, :, None] * spectra[:, None].conj()).mean(0), lengths)
    # Bartlett's window smooths the estimate and keeps it positive.
    down, across = (
        (1 - torch.fft.fftfreq(length, 1 / length).abs() / min(most, length // 2)).relu().to(frames)
        for length, most in zip(lengths, reach, strict=True)
    )
    return torch.fft.rfft2(likeness * down[:, None] * across)
