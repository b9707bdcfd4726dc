"""Seeded faults at random steps of `labapp` commands, each followed by the remedy. Simulated; needs Linux and cc.

A frame is *lost* if the progress or the message had counted it and the file lacks it, or if the remedy changed it. It
is *misfiled* if its content is not that of the pattern that it is stored under (see `fault_jobs`). The controls cause
one of each, so that the counts can be seen to work.
"""

import argparse
import errno
import gc
import io
import json
import re
import signal
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import h5py
import numpy as np

from benchmarks.fault_jobs import JOBS, Job
from benchmarks.kill import under_shim
from benchmarks.mishaps import Command, Ending, Mishap
from labapp import LabappError, cli
from labapp.formats.run_checksums import create_pending_checksums

SHARES = dict(zip(JOBS, (0.3, 0.3, 0.2, 0.18, 0.02), strict=True))
SIGNALS = {"Ctrl-C": signal.SIGINT, "polite kill": signal.SIGTERM}
REFUSALS = {"disk full": errno.ENOSPC, "read-only disk": errno.EROFS}
READINGS = {"NaN readings": "nan-reading", "lost readings": "lost-reading", "misshapen reading": "misshapen-reading"}
OF_ANY_JOB = ("kill", "kill within a write", *SIGNALS, *REFUSALS, "unplugged", *READINGS, "second program")
OF_RESUMING = ("truncated run", "foreign file", "mismatched apertures")
FAULTS = (*OF_ANY_JOB, *OF_RESUMING)
CONTROLS = ("control: a stale reading", "control: a frame removed")
HARMS = ("lost", "misfiled", "unclear", "unsafe", "not finished")


class Trial:
    def __init__(self, job: Job, steps: dict[str, int], folder: Path, random: np.random.Generator) -> None:
        self.job, self.steps, self.folder, self.random = job, steps, folder, random
        self.counts = Counter(trials=1)
        self.log: list[str] = []

    def run(self, fault: str) -> Counter[str]:
        job, folder = self.job, self.folder
        mishap = self._mishap(fault)
        struck = Command(job.command(), folder, job.stage, mishap)
        if fault == "second program" and struck.has_paused():
            rival = self._judged(self._ending(job.rivals()[self.random.integers(len(job.rivals()))]))
            ending = self._judged(struck.ending())
            self.counts["unclear"] += bool(rival.status) == bool(ending.status)
            self.counts["stopped"] += 1
        else:
            ending = self._judged(struck.ending())
            self.counts["stopped"] += bool(ending.status)
        if mishap.at_call and not ending.status:
            self.counts["unclear"] += ending.steps["call"] > mishap.at_call[0]  # It was sent, and nobody heard.
        if fault in OF_RESUMING:
            self._resume_wrongly(fault)
        if fault == CONTROLS[1]:
            with h5py.File(folder / "run.h5", "r+") as file:
                lost = slice(ending.reported - 1, None)
                file["frames/done"][lost] = 0
                file["frames/checksums"][lost] = create_pending_checksums(file["frames/log"][lost]["pattern"])

        kept = [frame for run in job.runs(folder) for frame in run.raw_frames()]
        promised = max([ending.reported * job.frames_a_count, *map(int, re.findall(r"keeps (\d+) of", ending.message))])
        self.counts["lost"] += max(0, promised - len(kept))
        if remedy := job.remedy(folder):
            self.counts["not finished"] += bool(self._judged(self._ending(remedy)).status)
        runs = job.runs(folder)
        final = [frame for run in runs for frame in run.raw_frames()]
        self.counts["lost"] += len(kept) - sum(np.array_equal(*pair) for pair in zip(kept, final, strict=False))
        self.counts["misfiled"] += sum(map(job.misfiled, runs))
        self.counts["not finished"] = int(self.counts["not finished"] or not job.is_finished(folder))
        self.counts.update({"frames kept": len(kept), "frames checked": len(final)})
        return self.counts

    def _mishap(self, fault: str) -> Mishap:
        def any_of(kind: str) -> int:
            return int(self.random.integers(self.steps[kind]))

        if fault in SIGNALS:
            return Mishap(at_call=(any_of("call"), SIGNALS[fault]))
        if fault in READINGS:
            # Up to five in a row are made good by reading again, and more end the work.
            return Mishap(in_twin=(READINGS[fault], any_of(READINGS[fault]), int(self.random.choice([1, 3, 10**4]))))
        if fault == "unplugged":
            name = str(self.random.choice([name for name in self.steps if name.startswith("unplug-")]))
            return Mishap(in_twin=(name, any_of(name), 1))
        if fault == CONTROLS[0]:
            return Mishap(in_twin=("stale-reading", self.steps["stale-reading"] - 2, 1))
        if fault in (*OF_RESUMING, CONTROLS[1]):
            return Mishap(killed_at_count=1 + any_of("count"))
        deed = signal.SIGSTOP if fault == "second program" else signal.SIGKILL
        how = {"torn": fault == "kill within a write", "deed": deed, "refusal": REFUSALS.get(fault, 0)}
        return Mishap(at_write={"write": any_of("write"), **how})

    def _resume_wrongly(self, fault: str) -> None:
        """It must be refused, and change nothing."""
        run, other = self.folder / "run.h5", self.folder / "other.h5"
        if fault == "truncated run":
            other.write_bytes(run.read_bytes()[: self.random.integers(run.stat().st_size)])
        elif fault == "foreign file" and self.random.integers(2):
            other.write_bytes(self.random.bytes(5000))
        elif fault == "foreign file":
            with h5py.File(other, "w") as file:
                file["frames"] = np.ones((3, 4))
        else:
            np.save(self.folder / "wrong.npy", np.ones((2, *self.random.integers(17, 40, 2)), bool))
        target = other if other.exists() else run
        before, words = target.read_bytes(), [*self.job.remedy(self.folder), "-o", target.name]
        ending = self._judged(self._ending(words + ["--apertures", "wrong.npy"] * (target == run)))
        self.counts["unclear"] += not ending.status or target.read_bytes() != before

    def _ending(self, words: list[str]) -> Ending:
        return Command(words, self.folder, self.job.stage).ending()

    def _judged(self, ending: Ending) -> Ending:
        """Unless it was killed outright, a command ends in silence or with one line, and with the hardware safe."""
        self.log.append(f"status {ending.status}, {ending.unsafe}: {ending.message}")
        if ending.status != -signal.SIGKILL:
            is_told = ending.status in (1, 130) and re.fullmatch(r"labapp: [^\n]+\.\n", ending.message)
            self.counts["unclear"] += not (is_told or (ending.status, ending.message) == (0, ""))
            # What is unplugged cannot be reached, and then the message has to say so.
            unsaid = [kind for kind in ending.unsafe if f"{kind} could not be left safe" not in ending.message]
            self.counts["unsafe"] += bool(unsaid or (ending.unsafe and "unplugged" not in ending.message))
        return ending


def _rehearsed(job: Job, root: Path) -> dict[str, int]:
    """How many steps of each kind the job has when nothing goes wrong."""
    job.prepare(Path(tempfile.mkdtemp(dir=root)))
    unread = io.StringIO()
    # Once in this process too, so that the forks find everything imported.
    with (
        tempfile.TemporaryDirectory(dir=root) as folder,
        chdir(folder),
        redirect_stdout(unread),
        redirect_stderr(unread),
    ):
        cli.main(job.command())
    gc.freeze()
    with tempfile.TemporaryDirectory(dir=root) as folder:
        ending = Command(job.command(), Path(folder), job.stage, Mishap(at_call=(-1, 0))).ending()
        assert ending.status == 0, ending.message
    return ending.steps | {"count": ending.reported}


def _trials(root: Path, count: int, seed: int, names: list[str], faults: list[str]) -> dict[str, Counter[str]]:
    steps, totals = {name: _rehearsed(JOBS[name], root) for name in names}, defaultdict(Counter)
    for number, fault in enumerate([*(faults[number % len(faults)] for number in range(count)), *CONTROLS]):
        random = np.random.default_rng([seed, number])
        able = names[:1] if fault in CONTROLS else [name for name in names if fault in OF_ANY_JOB or "capture" in name]
        shares = np.array([SHARES[name] for name in able])
        name = str(random.choice(able, p=shares / shares.sum()))
        with tempfile.TemporaryDirectory(dir=root) as folder:
            trial = Trial(JOBS[name], steps[name], Path(folder), random)
            try:
                counts = trial.run(fault)
            except LabappError as error:  # What the fault left cannot be read.
                counts = trial.counts + Counter({"not finished": 1, "lost": steps[name]["count"]})
                trial.log.append(str(error))
        for row in [fault] if fault in CONTROLS else [fault, f"in {name}", "all"]:
            totals[row].update(counts)
        if fault not in CONTROLS and any(counts[harm] for harm in HARMS):
            print(f"Trial {number}, {fault} in {name}: {dict(counts)}", *trial.log, sep="\n", file=sys.stderr)
    return totals


def count_harm(folder: Path, count: int, seed: int = 0, jobs=tuple(JOBS), faults=FAULTS) -> dict[str, dict[str, int]]:
    """For each fault, each job, "all" and each control: the number of trials, and of each of `HARMS`."""
    choices = ["--count", count, "--seed", seed, "--jobs", *jobs, "--faults", *faults]
    return under_shim(folder, "benchmarks.faults", "--folder", folder, *choices)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.folder:
        print(json.dumps(_trials(options.folder, options.count, options.seed, options.jobs, options.faults)))
        return
    with tempfile.TemporaryDirectory() as folder:
        totals = count_harm(Path(folder), options.count, options.seed, options.jobs, options.faults)
    columns = ("trials", "stopped", "frames kept", "frames checked", *HARMS)
    print(f"{'Simulated; each harm should be 0':34}", *(f"{column:>8}" for column in columns))
    for row in (*FAULTS, *(f"in {name}" for name in JOBS), "all", *CONTROLS):
        if row in totals:
            print(f"{row:34}", *(f"{totals[row].get(column, 0):>{max(8, len(column))}}" for column in columns))


if __name__ == "__main__":
    main()
