"""A workflow's progress on standard error: a bar on a terminal, and a few plain lines in a log."""

import math
import time

import typer
from rich import progress as bars
from rich.console import Console

from labapp.progress import Progress

_LOG_INTERVAL_S = 10.0


class ProgressDisplay:
    """Call it with each `Progress`. It shows one stage at a time."""

    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._bar: bars.Progress | None = None
        self._stage: str | None = None
        self._logged_s = -math.inf

    def __call__(self, progress: Progress) -> None:
        if progress.stage != self._stage:
            self.pause()
            self._stage, self._logged_s = progress.stage, -math.inf
        if self._console.is_interactive:
            self._draw(progress)
        elif progress.done == progress.total or time.monotonic() - self._logged_s > _LOG_INTERVAL_S:
            self._logged_s = time.monotonic()
            typer.echo(f"{progress.stage}: {progress.done}/{progress.total}", err=True)

    def pause(self) -> None:
        """Clear the bar until the next call."""
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    def _draw(self, progress: Progress) -> None:
        if self._bar is None:
            self._bar = bars.Progress(
                bars.TextColumn("{task.description}", markup=False),
                bars.BarColumn(),
                bars.MofNCompleteColumn(),
                bars.TimeRemainingColumn(),
                console=self._console,
                transient=True,
                redirect_stdout=False,
            )
            self._bar.add_task(progress.stage, total=progress.total, completed=progress.done)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=progress.done, total=progress.total)
