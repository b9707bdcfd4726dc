"""The whole loop on a simulated bench. It leaves the same files as the commands that it stands for."""

import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calibration.metrics import at_best_scale, psnr_db, sam_rad
from calibration.model import Array
from calibration.model.textbook import textbook_sensing
from labapp.bench import Bench, BenchConfig, open_bench, parse_bench, template_text
from labapp.formats.calibration import Calibration
from labapp.formats.cubes import Cube
from labapp.formats.design_folder import DesignFolder
from labapp.formats.output import PathLike, check_output
from labapp.formats.run import Run
from labapp.progress import OnProgress
from labapp.reports.demo import DemoPage, write_demo_report
from labapp.workflows.bench_setup import write_bench
from labapp.workflows.calibrate import calibrate
from labapp.workflows.capture import capture
from labapp.workflows.compare import Comparison, choose_regions, compare_readings, take_readings
from labapp.workflows.design import design
from labapp.workflows.finetune import finetune
from labapp.workflows.reconstruct import reconstruct, solve
from labapp.workflows.reconstruct.calibrated import sensed_problem
from labapp.workflows.reconstruct.frames import run_frames
from labapp.workflows.spc import reconstruct_spc

_FILES = ("bench.toml", "calibration.h5", "run.h5", "cube.npz", "decoder.safetensors", "report.html")
_FILES_BESIDE = ("calibration.html", "cube.png", "decoder.html")
_SPECTRAL_FILES = ("calibration.h5", "run.h5", "cube.npz", "calibration.html", "cube.png")
_SHOTS = {"cassi": 1, "spc": 512}
_SIZES = {"cassi": (128, 128), "spc": (32, 32)}
_RECIPES = {"cassi": "cassi", "spc": "spc-image"}
_STEPS = {"cassi": 80, "spc": 240}


@dataclass(frozen=True)
class DemoResult:
    psnr_db: float
    uncalibrated_psnr_db: float
    untuned_psnr_db: float
    spectrometer_sam_rad: float
    """A photodiode's picture is grey, so a single-pixel camera's is of a second run, read with the spectrometer."""
    shots: int
    report: Path


def demo(
    output: PathLike,
    *,
    system: str = "cassi",
    seed: int = 0,
    scene: str = "textured-objects",
    shots: int | None = None,
    steps: int | None = None,
    overwrite: bool = False,
    progress: OnProgress | None = None,
    cancel: threading.Event | None = None,
) -> DemoResult:
    """Calibrate, design, capture, reconstruct, fine-tune and compare into the folder `output`, and score the cubes.

    The design takes `steps`, by default a few seconds' worth, and the fine-tuning half as many.
    """
    folder = Path(output)
    bench_file, calibration_file, run_file, cube_file, decoder_file, report, *_ = (
        check_output(folder / name, overwrite) for name in (*_FILES, *_FILES_BESIDE)
    )
    for name in _SPECTRAL_FILES if system == "spc" else ():
        check_output(folder / "spectral" / name, overwrite)
    DesignFolder(folder / "design").check_writable(False, overwrite)
    on_stage = str(Path(scene).absolute()) if Path(scene).is_file() else scene
    text = template_text(f"sim-{system}", _SIZES.get(system), seed=seed, scene=on_stage)
    usual: dict[str, Any] = {"overwrite": overwrite, "progress": progress, "cancel": cancel}
    with open_bench(parse_bench(text, bench_file)) as bench:
        write_bench(text, bench_file, overwrite=overwrite)
        calibration = calibrate(bench, calibration_file, **usual)
        changes = {"shots": shots or _SHOTS[system], "steps": steps or _STEPS[system]}
        designed = design(_RECIPES[system], folder / "design", calibration=calibration, changes=changes, **usual)
        run = capture(bench, designed.folder, run_file, **usual)
        untuned = reconstruct(run, calibration=calibration, decoder=designed.folder, **usual).cube
        steps = (designed.steps + 1) // 2
        tuning = finetune(run, decoder_file, calibration=calibration, decoder=designed.folder, steps=steps, **usual)
        cube = reconstruct(run, cube_file, calibration=calibration, decoder=decoder_file, **usual).cube

        assert bench.simulation is not None
        if system == "cassi":
            comparison = _compared(cube, bench, progress, cancel)
            uncalibrated = _textbook_cube(run, calibration, designed.folder)
            truth = bench.simulation.truth.reflectance(calibration.cassi.bands_nm)
        else:
            comparison = _in_colour(bench.config, designed.folder, decoder_file, folder / "spectral", **usual)
            uncalibrated = reconstruct_spc(run, decoder="tv", use_references=False).cube.data
            truth = bench.simulation.truth.bucket_picture()[None]

    # Without a calibration the cube has no units, so it is given the scale that suits it best.
    cubes: dict[str, Array] = {
        "tuned": cube.data,
        "untuned": untuned.data,
        "uncalibrated": at_best_scale(uncalibrated, truth),
    }
    scores = {name: (psnr_db(each, truth), sam_rad(each, truth)) for name, each in cubes.items()}
    page = DemoPage(calibration, run, tuning, truth, cube.wavelengths_nm, cubes, scores, comparison)
    write_demo_report(page, report, overwrite)
    return DemoResult(
        psnr_db=scores["tuned"][0],
        uncalibrated_psnr_db=scores["uncalibrated"][0],
        untuned_psnr_db=scores["untuned"][0],
        spectrometer_sam_rad=comparison.sam_rad,
        shots=run.aperture_count,
        report=report.absolute(),
    )


def _compared(cube: Cube, bench: Bench, progress: OnProgress | None, cancel: threading.Event | None) -> Comparison:
    return compare_readings(cube, take_readings(bench, choose_regions(cube), progress=progress, cancel=cancel))


def _in_colour(config: BenchConfig, apertures: Path, decoder: Path, folder: Path, **usual: Any) -> Comparison:
    """The single-pixel camera once more, with the spectrometer in the photodiode's place."""
    calibration_file, run_file, cube_file, *_ = (folder / name for name in _SPECTRAL_FILES)
    with open_bench(config.with_sensor("spectrometer")) as bench:
        calibration = calibrate(bench, calibration_file, **usual)
        run = capture(bench, apertures, run_file, **usual)
        cube = reconstruct(run, cube_file, calibration=calibration, decoder=decoder, **usual).cube
        return _compared(cube, bench, usual["progress"], usual["cancel"])


def _textbook_cube(run: Run, calibration: Calibration, decoder: Path) -> Array:
    model = calibration.cassi
    return solve(sensed_problem(run_frames(run), textbook_sensing(model)), decoder).cube.data
