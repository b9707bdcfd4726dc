"""Cheap approximations to the inverse of `A A^T`, which let a solver correct all parts of a residual equally fast."""

from collections.abc import Callable

import torch
from scipy.fft import next_fast_len
from torch import Tensor

Whitening = Callable[[Tensor], Tensor]


def fast_length(length: int) -> int:
    """The next multiple of 16 that transforms quickly."""
    return 16 * next_fast_len(-(-length // 16), real=True)


def frame_whitening(codes: Tensor, footprints: Tensor, frame_shape: tuple[int, int], floor: float) -> Whitening:
    """For frames that are sums of coded planes, each convolved with its footprint `(plane, row, column)`.

    On average `A A^T` is then the footprints' power spectrum times the Gram matrix of the `codes` (shot, ...).
    """
    codes = codes.detach().flatten(1)
    gram = codes @ codes.T
    strengths, mixes = torch.linalg.eigh(gram / gram.diagonal().mean().clamp_min(1e-30))
    axes = [axis for axis in (-2, -1) if footprints.shape[axis] > 1] or [-1]
    lengths = [fast_length(frame_shape[axis]) for axis in axes]
    power = torch.fft.rfftn(footprints.detach(), lengths, axes).abs().square().sum(0).to(codes)
    gains = 1 / (strengths.clamp_min(0)[:, None, None] * power / power.max().clamp_min(1e-30) + floor)

    def mix_shots(matrix: Tensor, frames: Tensor) -> Tensor:
        return frames if len(matrix) == 1 else (matrix @ frames.flatten(2)).view(frames.shape)

    def whiten(frames: Tensor) -> Tensor:
        spectrum = torch.fft.rfftn(mix_shots(mixes.T, frames), lengths, axes) * gains
        return mix_shots(mixes, torch.fft.irfftn(spectrum, lengths, axes)[..., : frame_shape[0], : frame_shape[1]])

    return whiten


def shot_whitening(codes: Tensor, floor: float) -> Whitening:
    """For measurements `(shot, band)`: turn down the few strongest combinations of shots, such as their mean."""
    directions, strengths = leading_directions(codes.detach().flatten(1), 16)
    power = (strengths / strengths[0].clamp_min(1e-30)).square()
    level = power[-1] + floor * power[min(1, len(power) - 1)]
    excess = 1 - (level / power.clamp_min(1e-30)).clamp_max(1)
    return lambda measurements: measurements - directions @ (excess[:, None] * (directions.T @ measurements))


def leading_directions(matrix: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Up to `count` left singular vectors and values, strongest first, by subspace iteration from a fixed start."""
    start = torch.randn(matrix.shape[1], min(count, *matrix.shape), generator=torch.Generator().manual_seed(0))
    span = torch.linalg.qr(matrix @ start.to(matrix)).Q
    for _ in range(2):
        span = torch.linalg.qr(matrix @ torch.linalg.qr(matrix.T @ span).Q).Q
    turn, strengths, _ = torch.linalg.svd(span.T @ matrix, full_matrices=False)
    return span @ turn, strengths
