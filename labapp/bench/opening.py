"""Making a bench's instruments from its file, and opening them."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from drivers import Host, Instrument, InstrumentError, MissingLibraryError, OpenError, Prompt, Sensor
from labapp.bench.bench import Bench
from labapp.bench.config import BenchConfig, read_bench
from labapp.bench.lookup import load_driver
from labapp.bench.validation import suggestion
from labapp.errors import LabappError
from labapp.formats.locks import claim
from labapp.formats.output import PathLike

if TYPE_CHECKING:
    from sim_backend import Scene, SimulatedBench

Ask = Callable[[Prompt], None]

MAX_SIMULATED_CELLS = 1 << 22
"""A little more than the mirrors of the largest DMD, 1600 x 2560."""


def open_bench(
    bench_file: PathLike | BenchConfig,
    ask: Ask | None = None,
    *,
    partly: bool = False,
    instruments: Iterable[Instrument] = (),
    host: Host | None = None,
    simulation: SimulatedBench | None = None,
) -> Bench:
    """Open every instrument that the file names, or none; `partly` does without those in `Bench.failures`.

    `ask` tells the operator about a step that needs a person, and returns when it is done. The other arguments serve
    test rigs: `instruments` take the place of the file's of their kind, `host` is used as it is, and `simulation` is
    one that every instrument looks into, real drivers through their emulators.
    """
    config = bench_file if isinstance(bench_file, BenchConfig) else read_bench(bench_file)
    made = {instrument.kind: instrument for instrument in instruments}
    drivers: dict[str, tuple[Any, Instrument.Settings]] = {}
    failures: dict[str, InstrumentError] = {}
    for kind, table in config.instruments.items():
        try:
            if kind not in made:
                drivers[kind] = load_driver(kind, table, config.folder)
        except MissingLibraryError as error:
            failures[kind] = error

    classes: list[Any] = [*map(type, made.values()), *(driver for driver, _ in drivers.values())]
    emulated = simulation is not None
    real = [] if emulated else [driver for driver in classes if not driver.simulated]
    if simulation is None and any(driver.simulated for driver, _ in drivers.values()):
        simulation = build_simulation(config, real_time=bool(real))
    if host is None:
        host = _host(ask, simulation, has_real_sensor=any(issubclass(driver, Sensor) for driver in real))
    for instrument in made.values():
        instrument.host = host
    for kind, (driver, settings) in drivers.items():
        made[kind] = driver(settings, host, simulation) if driver.simulated else driver(settings, host)

    bench = Bench(config, host, made, simulation, emulated)
    bench.failures |= failures
    _open_each(bench, [] if emulated else drivers)
    if bench.failures and not partly:
        with bench:
            raise OpenError(" ".join(f"The {kind} did not open: {error}" for kind, error in bench.failures.items()))
    return bench


def build_simulation(config: BenchConfig, scene: Scene | None = None, real_time: bool = False) -> SimulatedBench:
    """The optical bench that a file's twins look into. `scene` takes the place of the file's."""
    from sim_backend import SCENES, SimulatedBench

    settings, aperture = config.simulation_settings(), config.aperture
    if math.prod(aperture.size) > MAX_SIMULATED_CELLS:
        raise LabappError(
            f"[aperture] size = {list(aperture.size)} is past the simulation's limit of {MAX_SIMULATED_CELLS:,} cells. "
            "Choose a smaller one."
        )
    if real_time:
        settings = settings.model_copy(update={"real_time": True})
    if scene is None and settings.scene not in SCENES:
        scene = read_scene(config, settings.scene)
    simulation = SimulatedBench(
        settings,
        system=config.system,
        size=aperture.size,
        cell_mirrors=aperture.cell_mirrors,
        offset_mirrors=aperture.offset_on(settings.dmd_shape),
        scene=scene,
    )
    names = _scene_names(config, settings.scenes)
    simulation.scenes = [name if name in SCENES else partial(read_scene, config, name) for name in names]
    return simulation


def _scene_names(config: BenchConfig, scenes: str | tuple[str, ...]) -> list[str]:
    """A folder stands for the cube files in it, in the order of their names."""
    if not isinstance(scenes, str):
        return list(scenes)
    from labapp.formats.arrays import CUBE_SUFFIXES, files_in

    folder = config.folder / scenes
    names = [str(file) for file in files_in(folder, CUBE_SUFFIXES)] if folder.is_dir() else []
    if not names:
        raise LabappError(f"[simulation] scenes = '{scenes}' is no folder of cube files. Give one, or a [list].")
    return names


def read_scene(config: BenchConfig, name: str) -> Scene:
    """A cube that names no wavelengths takes the bench's bands, and one in counts is scaled to a peak of 1."""
    from labapp.formats.arrays import split_source
    from labapp.formats.cubes import read_cube
    from sim_backend import SCENES, Scene

    path = config.folder / name
    try:
        split_source(path)
    except LabappError:
        raise LabappError(
            f"[simulation] scene = '{name}' is neither a cube file nor a built-in scene. {suggestion(name, SCENES)}"
        ) from None
    cube = read_cube(path)
    wavelengths_nm = config.bands.wavelengths_nm if cube.wavelengths_nm is None else cube.wavelengths_nm
    if len(wavelengths_nm) != len(cube.data):
        raise LabappError(
            f"The scene {path} has {len(cube.data)} bands and names no wavelengths, and [bands] gives "
            f"{len(wavelengths_nm)}. Set [bands] wavelengths to the cube's."
        )
    rising = np.argsort(wavelengths_nm)
    reflectance = np.nan_to_num(cube.data[rising], posinf=0).clip(min=0)
    return Scene(reflectance / max(1.0, reflectance.max()), wavelengths_nm[rising])


def _host(ask: Ask | None, simulation: SimulatedBench | None, has_real_sensor: bool) -> Host:
    host = Host() if ask is None else Host(ask=ask)
    if simulation is None:
        return host

    def ask_stage_and_operator(prompt: Prompt) -> None:
        simulation.answer(prompt)
        if has_real_sensor:
            host.ask(prompt)

    return Host(clock=simulation.clock, ask=ask_stage_and_operator)


def _open_each(bench: Bench, to_claim: Iterable[str]) -> None:
    try:
        # All are claimed before any is opened, since opening one parks its mirrors or closes its shutter.
        for kind in to_claim:
            if (address := bench.instruments[kind].address) is not None:
                refusal = (
                    f"The {kind} is in use by another labapp: a window, a command or a script. Close that, or wait. "
                    f"If this is a second {kind}, name it in the [{kind}] table, as by its serial."
                )
                bench.claims.enter_context(claim(address, refusal))
        for kind, instrument in list(bench.instruments.items()):
            try:
                instrument.open()
            except InstrumentError as error:
                bench.failures[kind] = error
                del bench.instruments[kind]
        if bench.has("dmd"):
            bench.config.aperture.offset_on(bench.dmd.shape)
    except BaseException:
        with bench:
            raise
