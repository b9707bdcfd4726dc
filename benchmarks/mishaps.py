"""One `labapp` command in a fork of this process, struck by a fault. It needs the library of `benchmarks.kill`."""

import ctypes
import gc
import io
import itertools
import json
import mmap
import os
import signal
import sys
import traceback
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.kill import arm, in_shim
from labapp.bench import opening
from labapp.cli import console, main
from labapp.cli.progress_display import ProgressDisplay

_DEADLINE_S = 300


@dataclass(frozen=True)
class Mishap:
    """Nothing, by default."""

    at_write: dict | None = None
    """The arguments of `arm`."""
    at_call: tuple[int, int] | None = None
    """How many of Python's calls and returns pass after the bench is built, and the signal that then comes."""
    in_twin: tuple[str, int, int] | None = None
    """A fault of the simulated bench, the opportunities that pass, and how many it then strikes."""
    killed_at_count: int | None = None
    """Of the progress."""


@dataclass
class Ending:
    status: int
    """Negative for a signal."""
    reported: int
    """The count that the progress had reached."""
    message: str = ""
    unsafe: list[str] = field(default_factory=list)
    """The instruments that were left lit or moving."""
    steps: dict[str, int] = field(default_factory=dict)
    """How many writes, calls and opportunities for the twin's faults there were."""


class Command:
    """It starts at once. `stage` is the part of its progress that is counted."""

    def __init__(self, words: list[str], folder: Path, stage: str, mishap: Mishap | None = None) -> None:
        self._stage, self._mishap = stage, mishap or Mishap()
        self._reported, self._result = np.frombuffer(mmap.mmap(-1, 8), np.int64), mmap.mmap(-1, 1 << 16)
        self._simulation, self._calls, self._status = None, itertools.count(), None
        self._process = os.fork()
        if not self._process:
            try:
                os.chdir(folder)
                ctypes.CDLL(None).exit(self._run(words))  # The C libraries' own endings can crash too.
            finally:
                os._exit(70)

    def has_paused(self) -> bool:
        """Wait until it stops by SIGSTOP, or ends."""
        status = os.waitpid(self._process, os.WUNTRACED)[1]
        self._status = None if os.WIFSTOPPED(status) else status
        return self._status is None

    def ending(self) -> Ending:
        while self._status is None:
            os.kill(self._process, signal.SIGCONT)
            self.has_paused()
        result = json.loads(self._result.read().rstrip(b"\0") or "{}")
        return Ending(os.waitstatus_to_exitcode(self._status), int(self._reported[0]), **result)

    def _run(self, words: list[str]) -> int:
        signal.alarm(_DEADLINE_S)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        sys.stdout, sys.stderr = io.StringIO(), io.StringIO()
        build, print_result = opening.build_simulation, console.print_result
        opening.build_simulation = lambda *given, **named: self._watch(build(*given, **named))
        console.print_result = lambda *given, **named: sys.setprofile(None) or print_result(*given, **named)
        ProgressDisplay.__call__ = lambda _, progress: self._note(progress)
        arm(**self._mishap.at_write or {"write": -1})
        try:
            status = main(words)
        except BaseException:
            status = 70
            traceback.print_exc()
        sys.setprofile(None)
        gc.collect()
        steps, unsafe = {"write": in_shim("writes").value, "call": next(self._calls)}, []
        if simulation := self._simulation:
            steps |= simulation.faults.opportunities
            # A lamp that was on before the bench was opened is not labapp's doing.
            is_lit = simulation.is_shutter_open and steps.get("unplug-source", 0) > 1
            unsafe = ["source"] * is_lit + ["dmd"] * (not simulation.is_parked)
        self._result.write(json.dumps({"message": sys.stderr.getvalue(), "unsafe": unsafe, "steps": steps}).encode())
        self._result.seek(0)
        return status

    def _watch(self, simulation):
        self._simulation = simulation
        if self._mishap.in_twin:
            name, after, times = self._mishap.in_twin
            simulation.faults.inject(name, after=after, times=times)
        if self._mishap.at_call:
            sys.setprofile(self._count_call)
        return simulation

    def _count_call(self, _frame, event: str, _argument) -> None:
        """These are the places at which Python looks for signals."""
        due, number = self._mishap.at_call
        if event in ("call", "c_return") and next(self._calls) == due:
            signal.raise_signal(number)

    def _note(self, progress) -> None:
        if progress.stage == self._stage:
            self._reported[0] = progress.done
            if self._mishap.killed_at_count is not None and progress.done >= self._mishap.killed_at_count:
                signal.raise_signal(signal.SIGKILL)
