"""Finding out what works on a bench, and what does not and why."""

import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, cast

from drivers import InstrumentError, Sensor
from labapp.acquisition.checks import Finding, check_lamp_lines, exercise_dmd, exercise_sensor, exercise_source
from labapp.acquisition.optical_checks import OpticalChecks
from labapp.bench import Bench, BenchConfig, open_bench
from labapp.bench.opening import Ask
from labapp.errors import LabappError
from labapp.formats.output import PathLike
from labapp.progress import OnProgress, reporter


@dataclass
class Diagnosis:
    simulated: bool = False
    checks: dict[str, Finding] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return not self.failed

    @property
    def failed(self) -> list[str]:
        return [name for name, finding in self.checks.items() if not finding.ok]

    def describe(self) -> dict[str, Any]:
        return {"ok": self.ok} | asdict(self)


def doctor(
    bench: Bench | BenchConfig | PathLike,
    *,
    lamp: bool = False,
    ask: Ask | None = None,
    progress: OnProgress | None = None,
    cancel: threading.Event | None = None,
) -> Diagnosis:
    """Exercise each instrument, then measure how the sensor follows the DMD. A failure is a finding, not an error.

    Given a file, it opens what it can, with `ask`, and closes it again. `lamp` checks the spectrometer's wavelengths
    against a mercury-argon lamp.
    """
    diagnosis = Diagnosis()

    def run(name: str, check: Callable[[], Finding]) -> bool:
        reporter(f"Checking {name}", progress, cancel)(0, 1)
        try:
            diagnosis.checks[name] = check()
        except (InstrumentError, LabappError) as error:
            diagnosis.checks[name] = Finding(False, str(error))
        return diagnosis.checks[name].ok

    def examine(opened: Bench) -> None:
        diagnosis.simulated = opened.simulated
        with opened.working(cancel):
            _examine(opened, lamp, run)

    try:
        if isinstance(bench, Bench):
            examine(bench)
        else:
            with open_bench(bench, ask, partly=True) as opened:
                examine(opened)
    except (InstrumentError, LabappError) as error:
        diagnosis.checks["bench"] = Finding(False, " ".join([str(error), *getattr(error, "__notes__", [])]))
    return diagnosis


def _examine(bench: Bench, lamp: bool, run: Callable[[str, Callable[[], Finding]], bool]) -> None:
    kinds = list(dict.fromkeys([*bench.config.instruments, *bench.instruments]))
    if not kinds:
        raise LabappError("The bench file names no instrument. Add a table such as [camera], with a driver.")
    broken = {kind for kind in kinds if not run(kind, partial(_exercise, bench, kind))}
    sensor = _sensor_behind_the_dmd(bench)
    if sensor is not None and not broken & {"dmd", "source", sensor.kind}:
        optical = OpticalChecks(bench, sensor)
        if run("light", optical.light):
            run("follows", optical.follows)
            if optical.can_trigger:
                run("triggers", optical.triggers)
            if run("settling", optical.settling):  # Readings that lag would pass for non-linear ones.
                run("linearity", optical.linearity)
    if lamp:
        run("wavelengths", partial(check_lamp_lines, bench))


def _exercise(bench: Bench, kind: str) -> Finding:
    instrument = bench.instrument(kind)
    if isinstance(instrument, Sensor):
        return exercise_sensor(bench, instrument)
    return exercise_dmd(bench) if kind == "dmd" else exercise_source(bench)


def _sensor_behind_the_dmd(bench: Bench) -> Sensor | None:
    """The one that the bench captures with. A CASSI's spectrometer looks at the scene, so it never stands in."""
    for kind in (bench.sensor_kind, "camera", "detector"):
        if bench.has(kind):
            sensor = cast(Sensor, bench.instrument(kind))
            return sensor if bench.sees_the_dmd(sensor) else None
    return None
