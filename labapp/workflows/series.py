"""A timed series of captures, and the notes that go with a run."""

import math
import threading
from pathlib import Path

from labapp.bench import Bench
from labapp.errors import LabappError
from labapp.formats.output import PathLike, written_aside
from labapp.formats.run import Run, read_run
from labapp.formats.tables import read_text
from labapp.progress import OnProgress, reporter
from labapp.workflows.capture import Apertures, capture, in_place_of_its_note

MAX_RUNS = 9999


def capture_series(
    bench: Bench,
    apertures: Apertures,
    output: PathLike,
    *,
    runs: int,
    every_s: float,
    exposure_ms: float | None = None,
    averages: int | None = None,
    seed: int = 0,
    resume: bool = False,
    progress: OnProgress | None = None,
    cancel: threading.Event | None = None,
) -> list[Run]:
    """Capture `runs` runs into the folder `output`, starting one `every_s`, all at the exposure of the first.

    A run that overruns its turn delays the next. In between, the shutter is closed and the DMD parked. `resume` keeps
    the runs that are there, finishes one that was interrupted, and starts the timetable afresh. Where the operator
    has to block the light, every run gets the darks of the first, so that the series goes on with nobody there.
    """
    if not 1 <= runs <= MAX_RUNS or not 0 <= every_s < math.inf:
        raise LabappError(
            f"Cannot take {runs} runs, one every {every_s:g} s. Ask for 1 to {MAX_RUNS}, 0 s or more apart."
        )
    paths = [Path(output) / f"run-{number:04}.h5" for number in range(1, runs + 1)]
    if not resume and any(path.exists() for path in paths):
        raise LabappError(f"{output} already holds a series. Choose another folder, or finish it with resume=True.")
    clock, report, taken = bench.host.clock, reporter("Series", progress, cancel), list[Run]()
    due_s, is_shut_by_hand = clock.now_s(), bench.has("source") and bench.source.is_shut_by_hand
    try:
        for path in paths:
            report(len(taken), runs)
            if not (path.exists() and read_run(path).complete):
                with bench.working(cancel):
                    bench.host.wait(due_s - clock.now_s())
                due_s = max(due_s, clock.now_s() - every_s) + every_s
                if taken and bench.sensor().exposure_range_ms is not None:
                    exposure_ms = taken[0].header.exposure_ms
                is_begun = path.exists()
                capture(
                    bench,
                    apertures,
                    path,
                    exposure_ms=exposure_ms,
                    averages=averages,
                    darks=taken[0] if taken and not is_begun and is_shut_by_hand else None,
                    seed=seed,
                    resume=is_begun,
                    cancel=cancel,
                )
            taken.append(read_run(path))
    except BaseException as error:
        in_place_of_its_note(error, f"{output} keeps {len(taken)} of its {runs} runs. Finish it with resume=True.")
        raise
    report(runs, runs)
    return taken


def note_path(run: PathLike) -> Path:
    """Notes lie beside the run as plain text, so that they can be changed while the measurement cannot."""
    return Path(run).with_name(f"{Path(run).stem}.notes.txt")


def read_note(run: PathLike) -> str:
    return read_text(note_path(run)).strip() if note_path(run).is_file() else ""


def write_note(run: PathLike, text: str) -> None:
    """Replace the notes of a run, or of a series' folder. An empty text removes them."""
    if not text.strip():
        note_path(run).unlink(missing_ok=True)
        return
    with written_aside(note_path(run), overwrite=True) as temporary:
        temporary.write_text(f"{text.strip()}\n", encoding="utf-8")
