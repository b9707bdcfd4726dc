"""What we compare against: GAP-TV, and shift-and-sum as one would write it in torch."""

import numpy as np
import torch
from skimage.restoration import denoise_tv_chambolle


def gap_tv(frame, mask, bands, step, *, usable=None, weight=0.3, iterations=100):
    """Accelerated generalized alternating projection with TV on each band (Yuan, ICIP 2016), in float64.

    The default weight is tuned for cubes with a peak of 1. Pixels where `usable` is false are ignored.
    """
    frame, mask = np.asarray(frame, dtype=np.float64), np.ascontiguousarray(mask, dtype=np.float64)
    windows = [np.s_[:, band * step : band * step + mask.shape[1]] for band in range(bands)]

    def measure(cube):
        total = np.zeros_like(frame)
        for window, band in zip(windows, cube, strict=True):
            total[window] += mask * band
        return total

    def spread(values):
        return np.stack([mask * values[window] for window in windows])

    coverage = measure([np.ones_like(mask)] * bands)
    coverage[coverage == 0] = 1
    share = (1 if usable is None else usable) / coverage
    cube = spread(frame if usable is None else frame * usable)
    target = np.zeros_like(frame)
    for _ in range(iterations):
        predicted = measure(cube)
        target += frame - predicted
        cube += spread((target - predicted) * share)
        cube = denoise_tv_chambolle(cube, weight, max_num_iter=5, channel_axis=0)
    return cube


def plain_shift_and_sum(cube, aperture, step):
    """Code the cube, pad each band to its place and add, leaving the gradients to autograd."""
    last = len(cube) - 1
    coded = (cube * aperture).unbind()
    return sum(torch.nn.functional.pad(band, (n * step, (last - n) * step)) for n, band in enumerate(coded))
