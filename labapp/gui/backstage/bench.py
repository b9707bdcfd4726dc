"""The jobs of the one worker that owns the instruments."""

from contextlib import suppress
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import labapp
from drivers import DeviceLostError, InstrumentError, Prompt, Sensor
from labapp.acquisition.stage import SCENE
from labapp.bench import Bench
from labapp.errors import LabappError
from labapp.gui.backstage import calls
from labapp.gui.backstage.serving import Task, at_exit
from labapp.gui.calls import Call
from labapp.workflows.live import filling_in

_OF_THE_SCENE = ("capture", "capture_series", "reconstruct_live", "compare")


@dataclass
class _Table:
    """The open bench, and what the operator is known to have done to it."""

    bench: Bench | None = None
    on_stage: str = "scene"
    simulated_scene: str | None = None
    lost: dict[str, str] = field(default_factory=dict)

    @property
    def opened(self) -> Bench:
        if self.bench is None:
            raise LabappError("No bench is open. Open one in the Bench step.")
        return self.bench

    def ask(self, task: Task, prompt: Prompt) -> None:
        """A simulated bench prompts too, since it is there to be learned on."""
        task.ask(prompt.text)
        if self.bench is not None and self.bench.simulation is not None:
            self.bench.simulation.answer(prompt)
        if prompt.step in ("white-target", "scene", "next-scene"):
            self.on_stage = prompt.step


_table = _Table()


def open_bench(task: Task, bench_file: str, disturbances: dict[str, Any]) -> Any:
    with suppress(InstrumentError):  # What was unplugged cannot be parked, and is the reason for opening anew.
        close(task)
    _table.bench = labapp.open_bench(bench_file, lambda prompt: _table.ask(task, prompt), partly=True)
    _table.simulated_scene, _table.lost = None, {}
    if _table.bench.simulation is not None:
        disturb(task, **disturbances)
    return describe(task)


@at_exit.callback
def close(task: Task | None = None) -> None:
    bench, _table.bench = _table.bench, None
    if bench is not None:
        bench.close()


def make_safe(task: Task) -> None:
    with _table.opened.working():
        pass


def disturb(task: Task, **changes: Any) -> None:
    """It is called beside a running job, so it touches no instrument."""
    labapp.disturb(_table.opened, **changes)
    _table.simulated_scene = changes.get("scene", _table.simulated_scene)


def perform(task: Task, call: Call) -> Any:
    bench = _table.opened
    bench.host.ask = lambda prompt: _table.ask(task, prompt)
    try:
        if call.function in _OF_THE_SCENE and _table.on_stage == "white-target":
            bench.host.ask(SCENE)
        if call.function != "capture" or bench.config.system != "spc":
            return calls.perform(task, call, bench=bench)
        with filling_in(call.arguments["output"], lambda seen: task.stream(calls.plain(seen)), task.progress) as report:
            return calls.perform(task, call, bench=bench, progress=report)
    except DeviceLostError as error:
        if error.kind is not None:
            _table.lost[error.kind] = str(error)
        raise
    finally:
        if bench.simulation is not None and _table.on_stage == "next-scene":
            labapp.disturb(bench, scene=_table.simulated_scene or bench.simulation.settings.scene)
            _table.on_stage = "scene"


def describe(task: Task) -> Any:
    bench = _table.opened
    config, has_dmd = bench.config, bench.has("dmd")
    viewed = next((bench.instruments[kind] for kind in ("camera", bench.sensor_kind) if bench.has(kind)), None)
    return SimpleNamespace(
        system=config.system,
        size=config.aperture.size,
        cell_mirrors=config.aperture.cell_mirrors,
        offset_mirrors=bench.offset_mirrors if has_dmd else (0, 0),
        dmd_shape=bench.dmd.shape if has_dmd else None,
        middle_nm=float(config.bands.wavelengths_nm.mean()),
        sensor=bench.sensor_kind,
        can_expose=isinstance(viewed, Sensor) and viewed.exposure_range_ms is not None,
        fingerprint=bench.fingerprint.model_dump_json(),
        simulation=bench.simulation and config.simulation_settings().model_dump(),
        instruments={kind: _instrument(bench, kind) for kind in config.instruments},
    )


def _instrument(bench: Bench, kind: str) -> Any:
    trouble, settings = _table.lost.get(kind), {}
    is_simulated = bench.has(kind) and bench.instruments[kind].simulated
    try:
        settings = {} if trouble else bench.instrument(kind).snapshot()
        if is_simulated and bench.simulation is not None:
            bench.simulation.faults.require_plugged(kind)
    except InstrumentError as error:
        trouble = str(error)
    driver = bench.config.instruments[kind]["driver"]
    return SimpleNamespace(driver=driver, simulated=is_simulated, trouble=trouble, settings=settings)
