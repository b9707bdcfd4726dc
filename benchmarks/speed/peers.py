"""Our decoders and our peers' on the same scene, as arrays in memory, each in the layout that it prefers."""

import os
import time
from functools import partial

import numpy as np
import torch

from benchmarks.scenes import random_apertures, with_noise
from benchmarks.speed.features import SEED, SIZES
from benchmarks.speed.usage import peak_gb
from calibration.decoders import hadamard_inverse, tv
from calibration.metrics import psnr_db
from calibration.patterns import hadamard_codes, recognise_hadamard
from calibration.sensing import Hadamard, TextbookCassi
from sim_backend.scenes import textured_objects

_SNR_DB = 40
_BANDS = 31
_REPEATED_BELOW_S = 1.5
_DEEPINV_WEIGHT = 0.01
"""The best of 0.0003, 0.001, 0.003, 0.01 and 0.03 at 128x128, on the scene of seed 0."""

# The CPU build of torch lacks two operators that torchvision, which both peers import, expects to find.
_missing = torch.library.Library("torchvision", "FRAGMENT")
for _name in ("nms", "qnms"):
    _missing.define(f"{_name}(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")


def measure(name, who, size):
    """The best of three where that is quick. The score shows that both did the same work."""
    solve, truth = {"hadamard": spectral_inverse, "spc-tv": single_pixel_tv, "cassi-tv": cassi_tv}[name](
        who, SIZES[size]
    )
    with open("/proc/self/clear_refs", "w") as peak:  # noqa: PTH123
        peak.write("5")
    times = []
    while len(times) < 3 and (not times or times[0][0] < _REPEATED_BELOW_S):
        estimate, started = None, np.array([time.perf_counter(), time.process_time()])
        estimate = solve()
        times.append(tuple(np.array([time.perf_counter(), time.process_time()]) - started))
    cell = dict(zip(("seconds", "cpu_s"), min(times), strict=True)) | {"peak_gb": peak_gb([os.getpid()])}
    estimate = np.asarray(estimate).reshape(truth.shape)
    if name != "hadamard":
        return cell | {"psnr_db": psnr_db(estimate, truth)}
    np.testing.assert_allclose(estimate[::97], truth[::97], atol=1e-4)
    return cell


def scene(shape, bands, seed=SEED):
    cube = textured_objects(shape, seed).reflectance
    cube = cube[np.linspace(len(cube) // 2 if bands == 1 else 0, len(cube) - 1, bands).astype(int)]
    cube /= cube.max()
    return cube


def deepinv_camera(patterns, shape):
    from deepinv.physics import SinglePixelCamera

    return SinglePixelCamera(patterns, shape, ordering="cake_cutting")


def spectral_inverse(who, size):
    """From every Hadamard pattern, in an order that is not the transform's own."""
    side = size.spc_side
    truth = scene((side, side), size.channels)
    cube, order = torch.from_numpy(truth), np.random.default_rng(SEED).permutation(side * side)
    if who == "ours":
        operator = Hadamard((side, side), order, size.channels)
        return partial(hadamard_inverse, operator, operator(cube).contiguous()), truth
    if who == "spyrit":
        from spyrit.core.meas import HadamSplit2d

        camera = HadamSplit2d(side, order=torch.from_numpy(order).float().reshape(side, side))
        return partial(camera.fast_pinv, camera.measure_H(cube)), truth
    camera = deepinv_camera(side * side, (1, side, side))  # It keeps its readings in the transform's order.
    return partial(camera.A_adjoint, torch.cat([camera.A(part[:, None]) for part in cube.split(64)])), truth


def single_pixel_tv(who, size, seed=SEED, weight=_DEEPINV_WEIGHT):
    """Grey pictures from a quarter of the Hadamard patterns: the same ones, with the same noise."""
    shape = (size.spc_side, size.spc_side)
    truth = np.stack([scene(shape, 1, seed + number) for number in range(size.pictures)])
    rows = recognise_hadamard(hadamard_codes(shape, truth[0].size // 4).apertures() > 0)[0]
    operator = Hadamard(shape, rows)
    readings = with_noise(operator(truth).numpy(), _SNR_DB)
    if who == "ours":
        return partial(tv, operator, readings, device="cpu"), truth[:, 0]

    from deepinv.optim import L2, TVPrior, optim_builder

    camera = deepinv_camera(len(rows), truth.shape[1:])
    # Its readings lie on the picture's grid, under a mask. Ours get there through the picture that they stand for.
    one = hadamard_inverse(operator, np.ones(operator.measurement_shape, np.float32))
    camera.mask = (camera.V_adjoint(one[None]).abs() > 0.5 / shape[0]).float()
    measured = camera.A(hadamard_inverse(operator, readings))
    parameters = {"stepsize": 1.0, "lambda": weight, "a": 3}
    solver = optim_builder(
        "FISTA", max_iter=100, params_algo=parameters, data_fidelity=L2(), prior=TVPrior(n_it_max=20)
    )
    return partial(solver, measured, camera), truth[:, 0]


def cassi_tv(who, size):
    """One snapshot through the textbook operator."""
    truth, apertures = scene(size.cells, _BANDS), random_apertures(1, *size.cells, SEED)
    operator = TextbookCassi(apertures, _BANDS)
    snapshot = with_noise(operator(truth).numpy(), _SNR_DB)
    if who == "ours":
        return partial(tv, operator, snapshot, device="cpu"), truth

    from benchmarks.baselines import gap_tv

    return partial(gap_tv, snapshot[0], apertures[0], _BANDS, 1), truth
