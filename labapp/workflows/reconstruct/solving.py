"""Handing a CASSI problem to a decoder, and assessing the cube."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from calibration.model import Array
from calibration.model.imager import Motion
from calibration.quality.assessment import Assessment
from labapp.formats.cubes import Cube
from labapp.formats.decoder import TrainedDecoder
from labapp.progress import OnProgress, reporter
from labapp.workflows.reconstruct.choice import DecoderChoice, choose
from labapp.workflows.reconstruct.problem import Problem

if TYPE_CHECKING:
    from torch import Tensor

    from calibration.sensing import Operator


@dataclass(frozen=True)
class Reconstruction:
    cube: Cube
    decoder: str
    seconds: float
    """The solve, without imports, files and the quality gate."""
    residual: float
    """What the cube leaves unexplained of the measurements, relative to them."""
    drift: Motion | None = None
    """The motion that was corrected; None if it was not estimated."""
    picture: Path | None = None
    note: str | None = None
    """Why the decoder is not the one that was asked for."""

    @property
    def assessment(self) -> Assessment:
        """The quality gate's tests, the corrections and the spectral resolution, which are stored with the cube."""
        return self.cube.assessment or Assessment()

    @property
    def doubt(self) -> str | None:
        """Why the cube failed the quality gate. Only a forced or live result can have failed."""
        return self.assessment.failure


def solve(
    problem: Problem,
    decoder: DecoderChoice = "auto",
    smoothing: float = 1.0,
    progress: OnProgress | None = None,
    cancel: threading.Event | None = None,
    *,
    known_resolutions_nm: dict[str, float | None] | None = None,
) -> Reconstruction:
    """Decode `problem`, and return the cube with its assessment, whether or not it passes.

    `known_resolutions_nm` caches the spectral resolution of each decoder, for problems that share one operator.
    """
    report = reporter("Reconstructing", progress, cancel)
    report(0, 1)
    chosen, note = choose(decoder, problem.operator, smoothing)
    result = _decode_and_test(problem, chosen, smoothing, report)
    if result.doubt and decoder == "auto" and chosen != "tv" and not problem.assessment.failure:
        fallback = _decode_and_test(problem, "tv", smoothing, report)
        if not fallback.doubt:
            note = f"Used TV, since the {result.decoder} decoder left a relative residual of {result.residual:.1%}."
        result, chosen = fallback, "tv"
    if result.doubt and chosen == "tv" and smoothing > 1 and not problem.assessment.failure:
        # A larger weight raises the residual by design, and the thresholds hold for the default weight.
        reference = _decode_and_test(problem, "tv", 1.0, report)
        result = replace(result, cube=replace(result.cube, assessment=reference.assessment))
    resolutions_nm = {} if known_resolutions_nm is None else known_resolutions_nm
    if result.decoder not in resolutions_nm:
        resolutions_nm[result.decoder] = _measure_resolution_nm(problem, chosen, smoothing)
    assessment = replace(result.assessment, spectral_resolution_nm=resolutions_nm[result.decoder])
    return replace(result, cube=replace(result.cube, assessment=assessment), note=note)


def _decode_and_test(
    problem: Problem, decoder: str | TrainedDecoder, smoothing: float, report: Callable[[int, int], None]
) -> Reconstruction:
    from calibration.decoders import warm_up
    from calibration.quality.residual import check_residual
    from calibration.quality.shot_levels import check_shot_levels

    operator, values, is_usable = problem.operator, problem.values, problem.is_usable
    warm_up(type(operator))
    started_s = time.perf_counter()
    if not isinstance(decoder, str) and decoder.header.ghost is not None and not problem.is_ghost_removed:
        values = decoder.header.ghost.removed_from(values, is_usable, problem.bench, decoder.path)
    estimate = _decode(replace(problem, values=values), decoder, smoothing, report)
    seconds = time.perf_counter() - started_s

    predicted = operator.forward(estimate).numpy()
    is_network = not isinstance(decoder, str)
    test = check_residual(
        operator, values - predicted, values, is_usable, problem.noise_std, problem.bands_nm, is_network=is_network
    )
    level_tests = [check_shot_levels(operator, estimate.numpy(), values, is_usable)] if len(values) > 1 else []
    assessment = replace(problem.assessment, tests=(*problem.assessment.tests, *level_tests, test))
    data = estimate.numpy()[problem.kept_bands]
    if problem.is_measured is not None and not problem.is_measured.all():
        data[:, ~problem.is_measured] = np.nan
        unlit = f"{np.count_nonzero(~problem.is_measured):,} cells are outside the field stop or the mask, and are NaN."
        assessment = replace(assessment, corrections=(*assessment.corrections, unlit))
    bands_nm = None if problem.bands_nm is None else problem.bands_nm[problem.kept_bands]
    cube = Cube(data, bands_nm, problem.simulated, problem.units, assessment=assessment)
    name = decoder if isinstance(decoder, str) else decoder.name
    return Reconstruction(cube, name, seconds, test.value, problem.drift)


def _decode(
    problem: Problem, decoder: str | TrainedDecoder, smoothing: float, report: Callable[[int, int], None] | None = None
) -> Tensor:
    from calibration.decoders import minimum_norm, tv
    from calibration.networks.decoding import decode

    operator, values, weights = problem.operator, problem.values, problem.is_usable.astype(np.float32)
    if not isinstance(decoder, str):
        return decode(decoder.network, operator, values, weights, problem.bands_nm, closing=not problem.is_calibrated)
    if decoder == "minimum-norm":
        return minimum_norm(operator, values, weights)
    return tv(operator, values, weights, problem.noise_std, problem.bands_nm, report, smoothing=smoothing)


def _measure_resolution_nm(problem: Problem, decoder: str | TrainedDecoder, smoothing: float) -> float | None:
    from calibration.quality.line_probe import measure_spectral_resolution_nm

    if problem.bands_nm is None or len(problem.bands_nm) < 2:
        return None

    def decode(operator: Operator, values: Array, noise_std: Array | None) -> Tensor:
        probe = Problem(operator, values, np.ones(values.shape, bool), noise_std, problem.bands_nm)
        return _decode(probe, decoder, smoothing)

    kept_indices, relative_noise = range(len(problem.bands_nm))[problem.kept_bands], None
    if problem.noise_std is not None:
        noise, signal = (np.linalg.norm(each[problem.is_usable]) for each in (problem.noise_std, problem.values))
        relative_noise = float(noise / signal)
    band_index = kept_indices[len(kept_indices) // 2]
    return measure_spectral_resolution_nm(
        problem.operator, decode, problem.bands_nm, band_index, relative_noise, problem.is_measured
    )
