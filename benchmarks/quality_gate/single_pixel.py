"""Faulty and healthy runs of a single-pixel camera, on benches, scenes and apertures that the seed draws."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter, shift

import labapp
from benchmarks.quality_gate.outcome import Case, Outcome
from calibration.errors import DataError
from calibration.metrics import psnr_db
from calibration.model import Array
from calibration.patterns import hadamard_patterns
from drivers import InstrumentError
from labapp.formats.calibration import Calibration
from sim_backend import SimulatedBench
from sim_backend.scenes import SCENES, Scene

SIZE = (16, 16)
_CELL_COUNT = SIZE[0] * SIZE[1]
_APERTURE_KINDS = ("hadamard", "random", "partial-hadamard", "plain-hadamard", "grey", "smooth")
_PRODUCT_ERRORS = (labapp.LabappError, DataError, InstrumentError)


@dataclass(frozen=True)
class Setup:
    seed: int
    sensor: str
    scene: Scene
    aperture_kind: str
    is_calibrated: bool
    simulation: dict[str, Any]
    """Settings that the calibration did not see."""


type Injection = Callable[[SimulatedBench, int], None]
"""Takes the twin just before the first frame, and the number of frames in the run."""


def draw_setup(seed: int) -> Setup:
    rng = np.random.default_rng([seed, 0])
    scene = SCENES[rng.choice(["colour-chart", "resolution-target", "textured-objects", "digit"])](SIZE, seed)
    sensor = "spectrometer" if seed // 4 % 4 == 3 else "detector"
    return Setup(seed, sensor, scene, str(rng.choice(_APERTURE_KINDS)), bool(rng.random() < 0.6), {})


def create_apertures(setup: Setup) -> Any:
    rng = np.random.default_rng([setup.seed, 1])
    match setup.aperture_kind:
        case "hadamard":
            return "hadamard"
        case "partial-hadamard":
            return f"hadamard:{_CELL_COUNT // 2}"
        case "plain-hadamard":
            return hadamard_patterns(rng.permutation(_CELL_COUNT), SIZE)
        case "random":
            return f"random:{3 * _CELL_COUNT // 4}"
        case "few":
            return f"random:{rng.integers(8, 40)}"
        case "grey":
            return rng.integers(4, size=(_CELL_COUNT // 2, *SIZE)) / 3
        case _:  # Blobs, like learned apertures.
            return gaussian_filter(rng.normal(size=(3 * _CELL_COUNT // 4, *SIZE)), (0, 1, 1)) > 0


def open_bench(bench_seed: int, sensor: str, scene: Scene | None = None, **simulation: Any) -> labapp.Bench:
    tables = {"acquisition": {"sensor": sensor}, "aperture": {"cell_mirrors": 2}}
    simulation = {"dmd_shape": (48, 64)} | simulation
    return labapp.simulated_bench("sim-spc", SIZE, bench_seed, scene, simulation=simulation, **tables)


@cache
def calibrate_bench(bench_seed: int, sensor: str) -> Calibration:
    with open_bench(bench_seed, sensor) as bench, tempfile.TemporaryDirectory() as directory:
        return labapp.calibrate(bench, Path(directory) / "calibration.h5")


def reconstruct_run(setup: Setup, directory: Path, inject: Injection | None = None) -> tuple[Array, Array]:
    """Return the cube and its ground truth."""
    calibration = calibrate_bench(setup.seed // 4, setup.sensor) if setup.is_calibrated else None
    with open_bench(setup.seed // 4, setup.sensor, setup.scene, **setup.simulation) as bench:
        twin, pending = bench.simulation, [inject] if inject else []

        def report_progress(progress: labapp.Progress) -> None:
            if progress.stage == "Capturing" and pending:
                pending.pop()(twin, progress.total)

        apertures, path = create_apertures(setup), directory / "run.h5"
        run = labapp.capture(bench, apertures, path, seed=setup.seed, overwrite=True, progress=report_progress)
        cube = labapp.reconstruct(run, calibration=calibration).cube
        twin.put(setup.scene)
        wavelengths_nm = cube.wavelengths_nm
        truth = twin.truth.bucket_picture()[None] if wavelengths_nm is None else twin.truth.reflectance(wavelengths_nm)
    return cube.data, truth


def score_cube(cube: Array, truth: Array, is_calibrated: bool) -> float:
    """An uncalibrated cube has no scale, so each of its bands gets the one that fits best."""
    if not is_calibrated:
        cube = cube * (cube * truth).sum(axis=(1, 2), keepdims=True) / (cube**2).sum(axis=(1, 2), keepdims=True)
    return psnr_db(cube / truth.max(), truth / truth.max())


def compare_runs(setup: Setup, directory: Path, inject: Injection | None = None, **simulation: Any) -> Outcome:
    """Run `setup` with a fault that is injected or lies in the `simulation` settings, then without it."""
    try:
        faulty = reconstruct_run(replace(setup, simulation=simulation), directory, inject)
    except _PRODUCT_ERRORS as error:
        return Outcome(str(error))
    healthy = reconstruct_run(setup, directory)
    return Outcome(loss_db=score_cube(*healthy, setup.is_calibrated) - score_cube(*faulty, setup.is_calibrated))


def run_spurious_trigger(seed: int, directory: Path) -> Outcome:
    rng = np.random.default_rng([seed, 2])

    def inject(twin: SimulatedBench, frame_count: int) -> None:
        twin.faults.inject("spurious-trigger", after=int(rng.integers(frame_count)), times=int(rng.integers(1, 3)))

    return compare_runs(replace(draw_setup(seed), sensor="detector"), directory, inject)


def run_light_change(
    seed: int,
    directory: Path,
    *,
    name: str,
    levels: tuple[float, float],
    start: tuple[float, float] = (0.2, 0.8),
    duration: tuple[int, int] | None = None,
) -> Outcome:
    """Set the twin's light level `name` at a fraction `start` of the run, for `duration` readings or for good."""
    rng = np.random.default_rng([seed, 2])

    def inject(twin: SimulatedBench, frame_count: int) -> None:
        after, original = int(rng.uniform(*start) * frame_count), getattr(twin.settings, name)
        twin.faults.schedule_action(partial(twin.set_light_levels, **{name: rng.uniform(*levels)}), after=after)
        if duration is not None:
            restore = partial(twin.set_light_levels, **{name: original})
            twin.faults.schedule_action(restore, after=after + int(rng.integers(*duration)))

    return compare_runs(draw_setup(seed), directory, inject)


def run_slow_amplifier(seed: int, directory: Path) -> Outcome:
    time_constant_ms = 0.15 * 40 ** np.random.default_rng([seed, 2]).random()
    setup = replace(draw_setup(seed), sensor="detector")
    return compare_runs(setup, directory, detector_time_constant_ms=time_constant_ms)


def run_scene_motion(seed: int, directory: Path) -> Outcome:
    rng, setup = np.random.default_rng([seed, 2]), draw_setup(seed)
    distance_cells, angle = 0.2 * 20 ** rng.random(), rng.uniform(0, 2 * np.pi)
    offset = (0, distance_cells * np.sin(angle), distance_cells * np.cos(angle))
    moved = Scene(shift(setup.scene.reflectance, offset, order=1, mode="nearest"), setup.scene.wavelengths_nm)

    def inject(twin: SimulatedBench, frame_count: int) -> None:
        twin.faults.schedule_action(partial(twin.put, moved), after=int(rng.uniform(0.1, 0.9) * frame_count))

    return compare_runs(setup, directory, inject)


def run_check(seed: int, directory: Path, *, draw_change: Callable[[np.random.Generator], dict[str, Any]]) -> Outcome:
    """Check the calibration on a changed bench; if it passes, capture and reconstruct there."""
    setup, change = replace(draw_setup(seed), is_calibrated=True), draw_change(np.random.default_rng([seed, 2]))
    with open_bench(seed // 4, setup.sensor, **change) as bench:
        check = labapp.check(bench, calibrate_bench(seed // 4, setup.sensor))
    if not check.ok:
        return Outcome(check.verdict)
    return compare_runs(setup, directory, **change) if change else Outcome()


def run_healthy(seed: int, directory: Path, *, condition: str) -> Outcome:
    rng, setup = np.random.default_rng([seed, 2]), draw_setup(seed)
    reflectance, wavelengths_nm = setup.scene.reflectance, setup.scene.wavelengths_nm
    match condition:
        case "dark":
            setup = replace(setup, scene=Scene(reflectance * rng.uniform(0.02, 0.1), wavelengths_nm))
        case "noisy":
            setup = replace(setup, simulation={"brightness": 0.005 * 10 ** rng.random()})
        case "textured":
            texture = rng.random(SIZE) < rng.uniform(0.05, 0.5)
            setup = replace(setup, scene=Scene((0.02 + 0.9 * texture) * np.ones_like(reflectance), wavelengths_nm))
        case "drifting":
            setup = replace(setup, simulation={"lamp_drift": rng.uniform(0.01, 0.03)})
        case "short":
            setup = replace(setup, aperture_kind="few")
        case "ambient":
            setup = replace(setup, simulation={"room_light": rng.uniform(0.02, 0.2)})
    try:
        reconstruct_run(setup, directory)
    except _PRODUCT_ERRORS as error:
        return Outcome(str(error))
    return Outcome()


FAULTY_CASES: dict[str, Case] = {
    "spc_spurious_trigger": run_spurious_trigger,
    "spc_lamp_step": partial(run_light_change, name="brightness", levels=(0.5, 0.97)),
    "spc_lamp_off": partial(run_light_change, name="brightness", levels=(0, 0), start=(0, 0)),
    "spc_lamp_failure": partial(run_light_change, name="brightness", levels=(0, 0.1), start=(0.05, 0.9)),
    "spc_room_light": partial(run_light_change, name="room_light", levels=(0.005, 0.2)),
    "spc_flash": partial(run_light_change, name="brightness", levels=(1.3, 3), duration=(3, 12)),
    "spc_room_light_flash": partial(run_light_change, name="room_light", levels=(0.05, 0.4), duration=(3, 12)),
    "spc_slow_amplifier": run_slow_amplifier,
    "spc_scene_motion": run_scene_motion,
    "spc_check_lamp_level": partial(run_check, draw_change=lambda rng: {"brightness": rng.uniform(0.4, 0.95)}),
    "spc_check_lamp_temperature": partial(
        run_check, draw_change=lambda rng: {"lamp_temperature_offset_k": -rng.uniform(200, 600)}
    ),
    "spc_check_led": partial(run_check, draw_change=lambda _: {"lamp": "led"}),
    "spc_check_filter_removed": partial(run_check, draw_change=lambda _: {"band_pass_filter": False}),
}
HEALTHY_CASES: dict[str, Case] = {
    f"spc_{condition}": partial(run_healthy, condition=condition)
    for condition in ("nominal", "dark", "noisy", "textured", "drifting", "ambient", "short")
} | {"spc_check": partial(run_check, draw_change=lambda _: {})}
