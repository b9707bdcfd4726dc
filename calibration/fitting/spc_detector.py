"""A bucket sensor's linearity and settling, from ladders that were taken at several exposures and paces."""

import itertools

import numpy as np
from scipy.optimize import least_squares

from calibration.bucket.readings import Trace
from calibration.fitting.spc_sweep import GROUPS, SpcSweep
from calibration.model import Array
from calibration.model.spc import Linearity, Settling

# The parameters: two of linearity, the logarithm of the time constant in ms, delay, latency, leakage, and the groups'
# light. Where the readings cannot tell, the prior prefers a sensor that is linear and quick.
_PRIOR = np.array([0, 0, np.log(0.01), 0, 0, 0, *np.ones(GROUPS)])
_PRIOR_WIDTH = np.array([0.1, 0.05, 3, 3, 3, 0.2, *np.full(GROUPS, 0.5)])
_SETTLING = slice(2, 5)
_LAMP_DEGREE = 3


def fit_detector(ladders: Trace, sweep: SpcSweep, scale: float) -> tuple[Linearity, Settling]:
    """`ladders` holds whole ones, and `scale` is the unit of the linearity's polynomial."""
    count = len(ladders.patterns) // len(sweep.ladder())
    is_open = sweep.open_groups(ladders.patterns)
    group_shares = np.bincount(sweep.groups.ravel(), minlength=GROUPS) / sweep.groups.size
    readings = ladders.readings.astype(np.float64)
    # Each channel bends by its own level, so the sum of their light is linear in these three sums.
    moments = np.stack([(readings * (readings / scale) ** power).sum(axis=1) for power in range(3)], axis=1)
    moments = moments.reshape(count, -1, 3)
    is_kept = ~ladders.is_clipped.any(axis=1).reshape(count, -1)
    times_s = ladders.pace.times_s.reshape(count, -1)
    elapsed = (times_s - times_s[:, :1]) / (times_s[:, -1:] - times_s[:, :1])
    lamp_terms = np.polynomial.legendre.legvander(2 * elapsed - 1, _LAMP_DEGREE)

    def misses(parameters: Array) -> Array:
        """`(ladder, frame)`, once each ladder has the slowly changing lamp that suits it best."""
        light = parameters[5] + is_open @ (group_shares * parameters[6:])
        settled = _settling(parameters).apply(light[:, None], ladders.pace).reshape(count, -1)
        terms = lamp_terms * (settled * is_kept)[..., None]
        linear = moments @ np.append(1, parameters[:2]) * is_kept
        return linear - (terms @ (np.linalg.pinv(terms) @ linear[..., None]))[..., 0]

    def scatter(parameters: Array) -> Array:
        return np.maximum(misses(parameters).std(axis=1, keepdims=True), 1e-7 * np.abs(moments[..., 0]).max())

    def residuals(parameters: Array, noise: Array) -> Array:
        return np.append(misses(parameters) / noise, (parameters - _PRIOR) / _PRIOR_WIDTH)

    lowest, highest = np.full(len(_PRIOR), -np.inf), np.full(len(_PRIOR), np.inf)
    lowest[_SETTLING], highest[2] = (np.log(1e-4), -np.inf, 0), np.log(1e5)
    parameters = min(_starts(float(ladders.pace.exposures_ms.max())), key=lambda start: np.log(scatter(start)).sum())
    for _ in range(3):
        parameters = least_squares(
            residuals,
            parameters,
            bounds=(lowest, highest),
            x_scale="jac",
            ftol=1e-4,
            max_nfev=30,
            args=(scatter(parameters),),
        ).x
    return Linearity(scale, parameters[:2]), _settling(parameters)


def _settling(parameters: Array) -> Settling:
    log_time_constant, delay_ms, latency_ms = parameters[_SETTLING].tolist()
    return Settling(float(np.exp(log_time_constant)), delay_ms, latency_ms)


def _starts(exposure_ms: float) -> list[Array]:
    starts = []
    for time_constant_ms, delay in itertools.product(np.geomspace(0.01, 10 * max(exposure_ms, 1), 12), (-1, 0, 1, 3)):
        start = _PRIOR.copy()
        start[_SETTLING] = np.log(min(time_constant_ms, 1e4)), delay * time_constant_ms, 0.01
        starts.append(start)
    return starts
