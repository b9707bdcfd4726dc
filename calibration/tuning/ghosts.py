"""Finding a ghost in ordinary snapshots. A network sees too little of the frame at once to learn one away."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter

from calibration.model import Array, Mask
from calibration.networks.interface import Decoder
from calibration.sensing import KernelCassi
from calibration.truth.ghost import Ghost, filled, fit_ghost, neutral_ghost
from calibration.tuning.captures import Capture
from calibration.tuning.scores import is_better, mean_scores

_MOST_POINTS = 400_000
_LEAST_EXPLAINED = 0.1
_LEAST_EXPLAINED_BLIND = 0.004
_SCENE_CELLS = 3.0
_CALM_SHARE = 0.6


def find_ghost_in(
    captures: Sequence[Capture], decoder: Decoder, known: Ghost | None = None, check: Callable[[], None] = lambda: None
) -> Ghost | None:
    """None unless taking it out helps the decoder. One that is `known` from before competes with those found now.

    `check` is called often, and may raise to stop the search.
    """
    with_truth = [each for each in captures if each.reference is not None]
    few = (with_truth or captures)[: max(1, _MOST_POINTS // captures[0].values.size)]
    frames = np.concatenate([filled(each.values, each.is_usable) for each in few])
    # References are not always the better guide: a strong ghost leaves its mark on them too.
    beside = _beside_references(few, frames, check) if with_truth else None
    if not (found := list(filter(None, [known, beside, _by_its_grain(few, frames, decoder, check)]))):
        return None
    judges = [each if with_truth else replace(each, readings=()) for each in few[:4]]
    best, best_scores = None, None
    for ghost in (None, *found):
        check()
        scores = mean_scores([each.scored(decoder, ghost)[0] for each in judges])
        if best_scores is None or is_better(scores, best_scores):
            best, best_scores = ghost, scores
    return best


def _beside_references(captures: Sequence[Capture], frames: Array, check: Callable[[], None]) -> Ghost | None:
    direct = np.concatenate([each.operator(each.reference).numpy() for each in captures])  # type: ignore[arg-type]
    return fit_ghost(direct, direct, frames - direct, _used(captures), _LEAST_EXPLAINED, check)


def _by_its_grain(
    captures: Sequence[Capture], frames: Array, decoder: Decoder, check: Callable[[], None]
) -> Ghost | None:
    """A decoder takes a ghost for part of the scene. But a ghost repeats the aperture's grain, as no scene does."""
    smooth, grains = [], []
    for each in captures:
        if not isinstance(each.operator, KernelCassi):
            return None
        check()
        cube, grey = gaussian_filter(each.decoded(decoder), _SCENE_CELLS, axes=(1, 2)), copy.copy(each.operator)
        grey.apertures = grey.apertures.mean((1, 2), keepdim=True).expand_as(grey.apertures)
        smooth.append(each.operator(cube).numpy())
        grains.append(smooth[-1] - grey(cube).numpy())
    direct = np.concatenate(smooth)
    grain, extra = _fine(np.concatenate(grains)), _fine(frames - direct)
    # The scene's own edges and texture drown it out, so only the calmer places are asked.
    unrest = _local(extra**2) / (_local(grain**2) + 0.1 * np.mean(grain**2) + 1e-30)
    is_used = _used(captures) & (unrest < np.quantile(unrest, _CALM_SHARE))
    found = fit_ghost(grain, direct, extra, is_used, _LEAST_EXPLAINED_BLIND, check)
    return found and neutral_ghost(found, frames)


def _used(captures: Sequence[Capture]) -> Mask:
    masks = [np.zeros_like(each.is_usable) for each in captures]
    for mask, each in zip(masks, captures, strict=True):
        mask[:, each.rows] = each.is_usable[:, each.rows]
    return np.concatenate(masks)


def _fine(frames: Array) -> Array:
    return frames - _local(frames)


def _local(frames: Array) -> Array:
    return gaussian_filter(frames, 4.0, axes=(1, 2))
