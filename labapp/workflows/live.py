"""Results while the bench is still measuring: cube after cube, and a single-pixel picture as it fills in."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np

from calibration.errors import DataError
from calibration.model import Array
from calibration.model.kernels import calibrated_sensing
from calibration.photometry import find_saturated
from drivers import Host
from labapp.acquisition import read
from labapp.bench import Bench
from labapp.errors import LabappError, QualityError
from labapp.formats.calibration import Calibration, read_calibration
from labapp.formats.decoder import read_decoder
from labapp.formats.design_folder import read_shutter
from labapp.formats.output import PathLike
from labapp.formats.run import Run
from labapp.progress import OnProgress, Progress, reporter
from labapp.workflows.capture import Apertures, capture
from labapp.workflows.classify import classify
from labapp.workflows.reconstruct import Reconstruction, reconstruct, solve
from labapp.workflows.reconstruct.calibrated import ProblemBuilder
from labapp.workflows.reconstruct.choice import DECODERS, check_choice, shutter_for
from labapp.workflows.reconstruct.frames import run_frames

_MAX_FAILED_CLASSIFICATIONS = 10
"""In consecutive rounds."""


def reconstruct_live(
    bench: Bench,
    apertures: Apertures,
    show: Callable[[Any], None],
    *,
    calibration: PathLike | Calibration | None = None,
    decoder: PathLike = "auto",
    exposure_ms: float | None = None,
    seed: int = 0,
    results: int | None = None,
    progress: OnProgress | None = None,
    cancel: threading.Event | None = None,
) -> None:
    """Capture and decode over and over, keeping nothing, for `results` rounds or until cancelled.

    `show` gets each `Reconstruction`, or what `classify` returns if the decoder is a classifier. A result that
    fails the quality gate is shown too, with the cause in its `doubt`. A classification that fails is left
    out, and the error is raised once more than ten in a row have failed.
    """
    check_choice(decoder)
    fitted = None if calibration is None else read_calibration(calibration)
    if fitted is not None:
        fitted.require_for_bench(bench)
    elif bench.config.system == "cassi":
        raise LabappError("A CASSI needs a calibration to reconstruct. Calibrate it first.")
    reporter("Getting ready", progress, cancel)(0, 1)
    rounds = count() if results is None else iter(range(results))
    with TemporaryDirectory() as folder:

        def take(exposure_ms: float | None) -> Run:
            path = Path(folder) / "live.h5"
            return capture(bench, apertures, path, exposure_ms=exposure_ms, seed=seed, overwrite=True, cancel=cancel)

        if fitted is not None and bench.config.system == "cassi":
            _follow_cassi(bench, take(exposure_ms), fitted, decoder, rounds, show, cancel)
            return
        trained = None if decoder in DECODERS else read_decoder(decoder)
        failure_count = 0
        for _ in rounds:
            run = take(exposure_ms)
            exposure_ms = run.header.exposure_ms if bench.sensor().exposure_range_ms else None
            if trained is not None and trained.header.kind == "classifier":
                try:
                    classification, failure_count = classify(run, trained, calibration=fitted), 0
                except QualityError:  # Swapping the scene fails a few rounds, which must not end the view.
                    if (failure_count := failure_count + 1) > _MAX_FAILED_CLASSIFICATIONS:
                        raise
                else:
                    show(classification)
            else:
                show(reconstruct(run, calibration=fitted, decoder=trained or decoder, force=True, cancel=cancel))


def _follow_cassi(
    bench: Bench,
    run: Run,
    calibration: Calibration,
    decoder: PathLike,
    rounds: Iterator[int],
    show: Callable[[Reconstruction], None],
    cancel: threading.Event | None,
) -> None:
    """The run lends its darks, exposure and patterns."""
    frames, dark, model = run_frames(run), run.dark(), calibration.cassi
    if frames.filters:
        raise LabappError("Colour-coded apertures need their filters changed, so they cannot be followed live.")
    if shutter := shutter_for(decoder):
        frames = replace(frames, shutter=read_shutter(shutter))
    sensing, chosen = calibrated_sensing(model), decoder if decoder in DECODERS else read_decoder(decoder)
    builder = ProblemBuilder(frames, sensing, find_drift=True)
    resolutions_nm: dict[str, float | None] = {}

    def cube_of(raw: Array, full_scale: float) -> Reconstruction:
        latest = replace(frames, signals=raw - dark, is_saturated=find_saturated(raw, full_scale), averages=1)
        problem = replace(builder.build_problem(latest), bench=calibration.header.fingerprint)
        return solve(problem, chosen, cancel=cancel, known_resolutions_nm=resolutions_nm)

    # The bench is left first, so that stopping never waits for a solve.
    with _Solvers(bench.host, show) as solvers, bench.working(cancel):
        bench.light_scene()
        for index in rounds:
            solvers.wait_for_turn()
            raw = np.empty(frames.signals.shape, np.float32)
            for frame, pattern in zip(raw, frames.patterns, strict=True):
                if not index or len(raw) > 1:
                    bench.show(pattern)
                frame[:] = read(bench.camera, bench.config.acquisition.retries)[0]
            solvers.start(partial(cube_of, raw, bench.camera.full_scale))
        solvers.wait_until(lambda: not solvers.busy)


class _Solvers:
    """Two solves at once, half a solve apart. Most of one runs on a single core, so this nearly doubles the rate."""

    def __init__(self, host: Host, show: Callable[[Reconstruction], None]) -> None:
        import torch

        self._host, self._show = host, show
        self._all_threads, self._set_threads = torch.get_num_threads(), torch.set_num_threads
        self._count = 1 if torch.cuda.is_available() else min(self._all_threads, 2)
        self._pool = ThreadPoolExecutor(self._count, "solving", self._set_threads, (self._all_threads // self._count,))
        self.busy: deque[Future[Reconstruction]] = deque()
        self._started_s = self._gap_s = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._set_threads(self._all_threads)

    def start(self, solving: Callable[[], Reconstruction]) -> None:
        self.busy.append(self._pool.submit(solving))

    def wait_for_turn(self) -> None:
        self.wait_until(lambda: len(self.busy) < self._count and time.monotonic() >= self._started_s + self._gap_s)
        self._started_s = time.monotonic()

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        """Meanwhile the results are shown, in order."""
        while True:
            while self.busy and self.busy[0].done():
                result = self.busy.popleft().result()
                self._gap_s = 0.8 * result.seconds / self._count
                self._show(result)
            self._host.raise_if_cancelled()
            if is_ready():
                return
            time.sleep(0.002)


@contextmanager
def filling_in(run: PathLike, show: Callable[[Reconstruction], None], progress: OnProgress) -> Iterator[OnProgress]:
    """Yield the `progress` for a single-pixel capture into `run`. `show` gets what its readings give so far."""
    # Loading torch would hold the capture up if it came in the middle.
    import_module("calibration.bucket.decoding")
    decoding: list[Future[None]] = []

    def decode() -> None:
        with suppress(LabappError, DataError):  # The first readings may be too few, and the capture speaks for itself.
            show(reconstruct(run, decoder="minimum-norm", force=True))

    def report(step: Progress) -> None:
        progress(step)
        if step.stage == "Capturing" and 0 < step.done < step.total and all(each.done() for each in decoding):
            decoding[:] = [thread.submit(decode)]

    with ThreadPoolExecutor(1, "filling in") as thread:
        yield report
