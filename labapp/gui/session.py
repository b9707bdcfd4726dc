"""The state of the day, which every page shows, and which is remembered for each bench file."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, QSettings, Signal

from labapp.gui.calls import Call
from labapp.gui.messages import Failure
from labapp.gui.runner import Runner, in_window_words
from labapp.gui.worker import Job, ignore

_RESUMABLE = ("capture", "capture_series", "collect", "design", "finetune")
_MOST_RECENT = 6


@dataclass
class Memory:
    calibration: str | None = None
    library: list[list[Any]] = field(default_factory=list)
    """Apertures, each as its source and seed."""
    apertures: list[Any] | None = None
    decoders: dict[str, bool] = field(default_factory=dict)
    """The trained ones, and whether each is a classifier."""
    decoder: str = "auto"
    last_run: str | None = None
    unfinished: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The arguments of interrupted work, by function."""


class Session(QObject):
    changed = Signal()
    opened = Signal()
    """Another bench file has been chosen, so what the pages show is out of date."""
    stopped = Signal()

    def __init__(self, settings: QSettings) -> None:
        super().__init__()
        self.settings, self.runner = settings, Runner()
        self.bench_file: Path | None = None
        self.bench: Any = None
        """As `backstage.bench.describe` gives it, while it is open."""
        self.calibration: Any = None
        """An `Overview`."""
        self.memory, self.done_steps = Memory(), set[str]()
        self.disturbances: dict[str, Any] = {}
        self._undisturbed: dict[str, Any] = {}
        self.runner.changed.connect(self.changed)
        self.runner.workers["bench"].troubled.connect(self._take_back_disturbance)
        self.runner.workers["bench"].died.connect(lambda: self._set_bench(None))

    @property
    def folder(self) -> Path:
        """Everything is kept beside the bench file."""
        return self.bench_file.parent if self.bench_file else Path.home()

    @property
    def recent(self) -> list[str]:
        return json.loads(str(self.settings.value("recent", "[]")))

    def open(self, path: Path) -> None:
        self.bench_file, self.calibration, self.disturbances, self.done_steps = path.absolute(), None, {}, set()
        stored = json.loads(str(self.settings.value(self._key, "{}")))
        self.memory = Memory(**{each.name: stored[each.name] for each in fields(Memory) if each.name in stored})
        self.reconnect()
        self.opened.emit()

    def reconnect(self) -> None:
        self._set_bench(None)
        self.runner.noticed.emit(None)
        arguments = {"bench_file": str(self.bench_file), "disturbances": self.disturbances}
        self.runner.submit("bench", Job("bench:open_bench", arguments, "Opening the bench", self._connected))

    def call(self, function: str, *, on_bench: bool = False, **arguments: Any) -> Call:
        """Arguments that are None are left to their defaults."""
        given = {name: str(value) if isinstance(value, Path) else value for name, value in arguments.items()}
        given = {name: value for name, value in given.items() if value is not None}
        upset = {name: value for name, value in self.disturbances.items() if name != "unplugged"}
        return Call(function, given, str(self.bench_file), upset) if on_bench else Call(function, given)

    def perform(self, title: str, call: Call, on_done: Callable[[Any], None] = ignore, **listeners: Any) -> Job:
        """Work that can be resumed is noted before it begins, so that a crash does not forget it either."""
        memory, key = self.memory, self._key
        is_again = "resume" in call.arguments or memory.unfinished.get(call.function) == call.arguments

        def ended(is_resumable: bool) -> None:
            if not is_resumable:
                memory.unfinished.pop(call.function, None)
            self._store(key, memory)
            if call.bench_file:
                self.describe()

        def done(result: Any) -> None:
            ended(is_resumable=False)
            on_done(result)

        def failed(failure: Failure) -> None:
            ended(is_again or failure.kind in ("lost", "died") or "with Resume" in in_window_words(failure.text))

        def chosen(source: str) -> None:
            self.perform(title, call.choosing(source), on_done, **listeners)

        if call.function in _RESUMABLE:
            memory.unfinished[call.function] = call.arguments
            self._store(key, memory)
        return self.runner.perform(title, call, on_done=done, on_failure=failed, on_choice=chosen, **listeners)

    def resumption(self, function: str, *, on_bench: bool) -> Call:
        again = {} if function == "collect" else {"resume": True}
        return replace(self.call(function, on_bench=on_bench), arguments=self.memory.unfinished[function] | again)

    def stop(self) -> None:
        self.runner.cancel_all()
        if self.bench is not None:
            self.runner.submit("bench", Job("bench:make_safe", on_done=lambda _: self.stopped.emit()))

    def disturb(self, **changes: Any) -> None:
        """As `labapp.disturb`, at once, also in the middle of a run."""
        before, total = self.disturbances, dict(changes)
        if "shift_cells" in changes:  # Knocks add up.
            pairs = zip(before.get("shift_cells", (0, 0)), changes["shift_cells"], strict=True)
            total["shift_cells"] = tuple(round(one + other, 6) for one, other in pairs)
            total["turn_deg"] = round(before.get("turn_deg", 0) + changes["turn_deg"], 6)
        as_filed = self.bench.simulation | {"unplugged": []}
        self.disturbances = {name: value for name, value in (before | total).items() if value != as_filed.get(name)}
        self._undisturbed = before
        self.runner.workers["bench"].tell("aside", ("bench:disturb", changes))
        self.describe()

    def describe(self) -> None:
        if self.bench is not None:
            self.runner.submit("bench", Job("bench:describe", on_done=self._described))

    def load_calibration(self, path: str) -> None:
        sensor = self.bench.instruments.get(self.bench.sensor)
        of_bench = {"fingerprint": self.bench.fingerprint, "sensor": self.bench.sensor}
        settings = sensor.settings if sensor else {}
        self.runner.look_up("calibration", "files:calibration", self.use, path=path, settings=settings, **of_bench)

    def use(self, calibration: Any) -> None:
        self.calibration, self.memory.calibration = calibration, calibration.path
        self.finish_step("Calibrate")

    def use_decoder(self, path: str, is_classifier: bool) -> None:
        self.memory.decoders[path], self.memory.decoder = is_classifier, path
        self.remember()

    def finish_step(self, name: str) -> None:
        self.done_steps.add(name)
        self.remember()

    def remember(self) -> None:
        self._store(self._key, self.memory)
        self.changed.emit()

    def numbered(self, folder: str, stem: str, suffix: str = "") -> Path:
        """The next name of its kind, such as `runs/leaf-003.h5`."""
        place = self.folder / folder
        names = [each.name for each in place.glob("*") if not each.name.endswith(".notes.txt")]
        numbers = [int(found[1]) for name in names if (found := re.match(rf"{re.escape(stem)}-(\d+)", name, re.I))]
        return place / f"{stem}-{max(numbers, default=0) + 1:03}{suffix}"

    @property
    def _key(self) -> str:
        return f"benches/{hashlib.sha256(str(self.bench_file).encode(errors='replace')).hexdigest()[:16]}"

    def _store(self, key: str, memory: Memory) -> None:
        self.settings.setValue(key, json.dumps(asdict(memory)))

    def _take_back_disturbance(self, failure: Failure) -> None:
        self.runner.report(failure, lambda source: self.disturb(scene=source))
        self.disturbances = self._undisturbed
        self.changed.emit()

    def _described(self, bench: Any) -> None:
        if self.bench is not None:  # Or it is of one that has been closed since.
            self._set_bench(bench)

    def _set_bench(self, bench: Any) -> None:
        self.bench = bench
        self.changed.emit()

    def _connected(self, bench: Any) -> None:
        self.bench, self.calibration, memory = bench, None, self.memory
        recent = list(dict.fromkeys([str(self.bench_file), *self.recent]))[:_MOST_RECENT]
        self.settings.setValue("recent", json.dumps(recent))
        if not memory.library:
            cells = bench.size[0] * bench.size[1]
            is_hadamard = bench.system == "spc" and cells.bit_count() == 1 and cells >= 4
            family, counts = ("hadamard", (cells // 4, cells)) if is_hadamard else ("random", (1, 4))
            memory.library = [[f"{family}:{count}", 0] for count in counts]
            memory.apertures = memory.library[0]
        self.done_steps.discard("Calibrate")
        if memory.calibration and Path(memory.calibration).is_file():
            self.load_calibration(memory.calibration)
        if troubles := [f"The {kind}: {each.trouble}" for kind, each in bench.instruments.items() if each.trouble]:
            self.runner.report(Failure("lost", " ".join(troubles)))
        self.finish_step("Bench")
