"""What is timed, and at which sizes. It imports nothing heavy."""

from collections.abc import Callable
from dataclasses import dataclass
from string import Formatter

import labapp

SEED = 1001
"""Nothing was tuned on this bench, nor on the scene that it draws."""
STEPS = 6


@dataclass(frozen=True)
class Size:
    cells: tuple[int, int]
    camera: tuple[int, int]
    spc_side: int
    spc_averages: int
    channels: int
    """Of the spectral Hadamard inverse."""
    pictures: int
    """That single-pixel TV solves at once."""
    runs: int


SIZES = {
    "small": Size((64, 64), (260, 260), 32, 1, 256, 1, 3),
    "paper": Size((482, 512), (1038, 1388), 128, 1, 2048, 1, 3),
    "tenfold": Size((1524, 1620), (3282, 4390), 128, 10, 20_480, 10, 30),
}


@dataclass(frozen=True)
class Feature:
    command: str
    """The names in braces are inputs."""
    call: Callable
    """The same in Python. It takes the inputs, and a callback for progress."""
    is_training: bool = False

    @property
    def inputs(self) -> list[str]:
        return [name for _, name, _, _ in Formatter().parse(self.command) if name]


def on(bench_file, function, *arguments, **options):
    with labapp.open_bench(bench_file) as bench:
        return function(bench, *arguments, **options)


def predict(given, progress):
    from labapp.formats.export import write_frames

    write_frames(labapp.predict(given.calibration, given.apertures, 550), "frames.npy")


def compare(given, progress):
    on(given.bench, lambda bench: labapp.compare(given.cube, bench=bench, save="readings.json"))


def batch(given, output):
    assert not labapp.reconstruct_folder(given.runs, output, calibration=given.runs_calibration).errors


def reconstruct(decoder):
    return Feature(
        f"reconstruct {{run}} --calibration {{calibration}} --decoder {decoder} -o cube.npz",
        lambda given, _: labapp.reconstruct(given.run, "cube.npz", calibration=given.calibration, decoder=decoder),
    )


FEATURES = {
    "doctor": Feature("doctor {bench}", lambda given, _: labapp.doctor(given.bench)),
    "calibrate": Feature("calibrate {bench} -o new.h5", lambda given, _: on(given.bench, labapp.calibrate, "new.h5")),
    "check": Feature(
        "check {bench} --calibration {calibration}", lambda given, _: on(given.bench, labapp.check, given.calibration)
    ),
    "capture": Feature(
        "capture {bench} --apertures random:1 -o run.h5",
        lambda given, _: on(given.bench, labapp.capture, "random:1", "run.h5"),
    ),
    "predict": Feature("predict {calibration} --apertures {apertures} --wavelength 550 -o frames.npy", predict),
    "frames-fit": Feature("frames fit {frames} -o new.h5", lambda given, _: labapp.fit_frames(given.frames, "new.h5")),
    "reconstruct-tv": reconstruct("tv"),
    "reconstruct-learned": reconstruct("learned"),
    "batch": Feature(
        "reconstruct {runs} --calibration {runs_calibration} -o cubes", lambda given, _: batch(given, "cubes")
    ),
    "batch-again": Feature(
        "reconstruct {runs} --calibration {runs_calibration} -o {cubes}", lambda given, _: batch(given, given.cubes)
    ),
    "spc-calibrate": Feature(
        "calibrate {spc_bench} -o new.h5", lambda given, _: on(given.spc_bench, labapp.calibrate, "new.h5")
    ),
    "spc-reconstruct": Feature(
        "reconstruct {spc_run} --calibration {spc_calibration} -o cube.npz",
        lambda given, _: labapp.reconstruct(given.spc_run, "cube.npz", calibration=given.spc_calibration),
    ),
    "design": Feature(
        f"design cassi --calibration {{calibration}} --set steps={STEPS} -o design",
        lambda given, progress: labapp.design(
            "cassi", "design", calibration=given.calibration, changes={"steps": STEPS}, progress=progress
        ),
        is_training=True,
    ),
    "finetune": Feature(
        f"finetune {{run}} --calibration {{calibration}} --steps {STEPS} --minutes 60 -o tuned.safetensors",
        lambda given, progress: labapp.finetune(
            given.run, "tuned.safetensors", calibration=given.calibration, steps=STEPS, minutes=60, progress=progress
        ),
        is_training=True,
    ),
    "collect": Feature(
        "collect {bench} --calibration {calibration} --apertures random:1 --scenes 1 -o scenes",
        lambda given, _: on(given.bench, labapp.collect, "random:1", "scenes", calibration=given.calibration, scenes=1),
    ),
    "compare": Feature("compare {cube} --bench {bench} --save readings.json", compare),
    "export": Feature("export {cube} -o cube.mat", lambda given, _: labapp.export(given.cube, "cube.mat")),
    "info": Feature("info {cube}", lambda given, _: labapp.info(given.cube)),
}
