"""Handing work to the workers, keeping its history, and telling the user how it ended."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

from PySide6.QtCore import QObject, Signal

from labapp.gui.calls import Call
from labapp.gui.messages import Failure, Place
from labapp.gui.worker import Job, Worker, ignore

_WINDOW_WORDS = {
    r"with (--resume|resume=True|'labapp \w+ --resume')": "with Resume",
    r"(?<=cubes\. )Run the same command again to go on": "Reconstruct all goes on with the rest",
    r"Run the same command again to go on": "Go on with Resume",
    r"with --update FILE": "with Follow the drift",
    r"needs? --calibration, which 'labapp calibrate' makes": "cannot do without a calibration. Calibrate first",
    r"which 'labapp check' shows": "which the calibration check shows",
    r"which --decoder tv shows": "which the decoder tv shows",
    r"with --minutes": "minutes",
    r"Give that file to 'labapp calibrate', in place of the bench file,": "Choose that file with Open another…",
    r"'labapp doctor'": "The doctor",
    r"Use --decoder ": "Use the decoder ",
}
"""Workflows name the command line's remedies."""
_FIELDS = r"(?<!\S)--(apertures|bands|dark|mask|step|units|wavelengths|white)\b"
"""Options that are fields of the same name."""
_PLACES: dict[str, Place] = {
    "design": "training",
    "finetune": "training",
    "calibrate": "compute",
    "reconstruct": "compute",
    "reconstruct_folder": "compute",
    "classify": "compute",
}
"""Of what needs no instrument."""
_SLOW_IMPORTS: dict[Place, tuple[str, ...]] = {
    "compute": ("calibration.decoders",),
    "training": ("torch._dynamo", "calibration.design.end_to_end", "labapp.reports.design"),
}


def in_window_words(text: str) -> str:
    for pattern, words in _WINDOW_WORDS.items():
        text = re.sub(pattern, words, text)
    return re.sub(_FIELDS, lambda option: f"“{option[1].capitalize()}”", text)


@dataclass(frozen=True)
class Notice:
    tone: Literal["good", "warning", "bad"]
    text: str
    details: str = ""
    offers_reconnect: bool = False
    choices: Mapping[str, Callable[[], object]] = field(default_factory=dict)


class Runner(QObject):
    changed = Signal()
    """A job has begun, ended, or has a question."""
    advanced = Signal()
    noticed = Signal(object)
    """A `Notice`, or None when the last one is out of date."""
    recorded = Signal(str, object)
    """An action's title and its `Call`."""

    def __init__(self) -> None:
        super().__init__()
        self.workers: dict[Place, Worker] = {place: Worker(place) for place in get_args(Place)}
        self.is_closing = False
        self._lookups: dict[str, Job] = {}
        for worker in self.workers.values():
            worker.changed.connect(self.changed)
            worker.advanced.connect(self.advanced)

    def jobs(self, *places: Place) -> list[Job]:
        return [job for place in places or self.workers for job in self.workers[place].jobs]

    def running(self, *functions: str) -> Job | None:
        return next((job for job in self.jobs() if job.call and job.call.function in functions), None)

    def submit(self, place: Place, job: Job) -> Job:
        """Its failure is reported before its own `on_failure` hears of it."""
        on_failure = job.on_failure

        def failed(failure: Failure) -> None:
            if not (
                failure.kind == "cancelled" and (job.is_live or job.title is None) and "by hand" not in failure.text
            ):
                self.report(failure, job.on_choice)
            on_failure(failure)

        job.on_failure = failed
        if place == "bench" and job.title is not None:
            for other in self.jobs("bench"):
                if other.is_live:
                    self.cancel(other)
        if not self.is_closing:
            self.workers[place].submit(job)
        return job

    def perform(self, title: str, call: Call, **listeners: Any) -> Job:
        """`listeners` are those of a `Job`."""
        place = "bench" if call.bench_file else _PLACES.get(call.function, "files")
        self.noticed.emit(None)
        self.recorded.emit(title, call)
        target = "bench:perform" if call.bench_file else "calls:perform"
        return self.submit(place, Job(target, {"call": call}, title, call=call, **listeners))

    def warm_up(self, place: Place) -> None:
        """Have a worker load its libraries while the user is still choosing."""
        if self.workers[place].process is None:
            self.submit(place, Job("calls:warm_up", {"modules": _SLOW_IMPORTS.get(place, ())}))

    def look_up(
        self,
        key: str,
        target: str,
        on_done: Callable[[Any], None],
        on_choice: Callable[[str], object] | None = None,
        **arguments: Any,
    ) -> None:
        """Read something to show. Only the latest of each `key` counts."""
        self.forget(key)
        self._lookups[key] = self.submit("files", Job(target, arguments, on_done=on_done, on_choice=on_choice))

    def forget(self, key: str) -> None:
        if (job := self._lookups.pop(key, None)) is not None:
            job.on_done = job.on_failure = ignore
            self.cancel(job)

    def cancel(self, job: Job | None) -> None:
        for worker in self.workers.values():
            if job is not None and job in worker.jobs:
                worker.cancel(job)

    def answer(self, job: Job) -> None:
        job.answered()
        self.workers["bench"].tell("answer")
        self.changed.emit()

    def steer(self, job: Job, call: Call) -> None:
        """Give a live job other arguments."""
        job.call = job.arguments["call"] = call
        if self.jobs("bench")[:1] == [job]:
            self.workers["bench"].tell("steer", call.arguments)
        self.recorded.emit(job.title, call)

    def cancel_all(self) -> None:
        """Writing a file takes a moment and leaves the user with what they typed, so it is let through."""
        for job in reversed(self.jobs("bench", "compute", "training")):
            if job.title is not None:
                self.cancel(job)

    def report(self, failure: Failure, on_choice: Callable[[str], object] | None = None) -> None:
        tone: Literal["warning", "bad"] = "warning" if failure.kind == "cancelled" else "bad"
        choices = {Path(each).name: partial(on_choice, each) for each in failure.choices} if on_choice else {}
        text = re.sub(r" Choose [^.]*'.*", "", failure.text) if choices else failure.text  # A button does that.
        self.noticed.emit(Notice(tone, in_window_words(text), failure.details, failure.kind == "lost", choices))

    def say(self, tone: Literal["good", "warning", "bad"], text: str) -> None:
        self.noticed.emit(Notice(tone, in_window_words(text)))

    def close(self, on_unsafe: Callable[[Failure], None]) -> None:
        self.cancel_all()
        if self.workers["bench"].process is not None:
            self.submit("bench", Job("bench:close", title="Leaving the bench safe", on_failure=on_unsafe))
        self.is_closing = True
        for worker in self.workers.values():
            worker.end()

    @property
    def is_closed(self) -> bool:
        return self.is_closing and all(worker.process is None for worker in self.workers.values())
