"""The ladder: what calibration and each way of fine-tuning add, on the twin and on scenes that were not tuned on.

Eight public scenes are collected with their references. The test scenes are then captured through the same aperture,
and scored against the twin's truth. The ceiling is the same fine-tuning with the true cubes for references. All methods
get the other public scenes as `--data`. The chart's angle is against the twin's spectrometer, over all 24 patches.
"""

import argparse
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import labapp
from benchmarks.scenes import TEST_SCENES, public_scene, training_folder
from calibration.metrics import psnr_db, sam_rad
from calibration.model.textbook import textbook_sensing
from calibration.tuning.captures import Capture
from labapp.workflows.compare import compare_readings, take_readings
from labapp.workflows.reconstruct import solve
from labapp.workflows.reconstruct.calibrated import sensed_problem
from labapp.workflows.reconstruct.frames import run_frames
from labapp.workflows.reconstruct.sources import Optics

COLLECTED = ("beads", "fake_and_real_food", "glass_tiles", "pompoms", "watercolors", "photo_and_face", "cloth", "hairs")
METHODS = ("1 calibration", "2 snapshots", "3 references", "ceiling")


def captured(bench, scene, apertures, path):
    """The run, and the twin's truth."""
    bench.simulation.put(scene)
    run = labapp.capture(bench, apertures, path)
    return run, bench.simulation.truth.reflectance(bench.config.bands.wavelengths_nm)


def chart_regions(side):
    middles = [[round((n + 0.6) / (count + 0.2) * (side - 1)) for n in range(count)] for count in (4, 6)]
    return [(row, column) for row in middles[0] for column in middles[1]]


def hidden_error(run, calibration, decoder):
    problem = Optics(calibration).problem(run)
    trained = labapp.read_decoder(decoder)
    capture = Capture(problem.operator, problem.values, problem.is_usable, problem.bands_nm)
    ghost = trained.header.ghost and trained.header.ghost.as_ghost()
    return capture.scored(trained.network, ghost)[0]["hidden_error"]


def main(options, folder):
    simulation = {"ghost": options.ghost}
    data = training_folder(folder / "data", options.scenes)
    with labapp.simulated_bench(size=(options.side,) * 2, seed=options.seed, simulation=simulation) as bench:
        calibration = labapp.calibrate(bench, folder / "calibration.h5")
        apertures, start = f"random:{options.shots}", "learned"
        if options.design_steps:
            changes = {"shots": options.shots, "steps": options.design_steps}
            apertures = start = labapp.design(
                "cassi", folder / "design", data=data, calibration=calibration, changes=changes
            ).folder
        bench.simulation.scenes = [public_scene(name) for name in COLLECTED]
        labapp.collect(bench, apertures, folder / "scenes", calibration=calibration, scenes=len(COLLECTED))
        examples = labapp.read_examples(folder / "scenes")
        shutil.copytree(folder / "scenes", folder / "true")
        truths = []
        for scene, example in zip(bench.simulation.scenes, labapp.read_examples(folder / "true"), strict=True):
            bench.simulation.put(scene)
            truths.append(bench.simulation.truth.reflectance(calibration.cassi.bands_nm))
            true = replace(example.reference, data=truths[-1])
            labapp.write_cube(true, example.run.path.with_name("reference.npz"), overwrite=True)
        tests = [captured(bench, public_scene(name), apertures, folder / f"{name}.h5") for name in options.scenes]
        chart, _ = captured(bench, "colour-chart", apertures, folder / "chart.h5")
        readings = take_readings(bench, chart_regions(options.side))
        scan = labapp.scan_masks(bench, chart.patterns(), folder / "scan.h5")
    np.save(folder / "apertures.npy", chart.patterns())

    def with_decoder(decoder, **more):
        return lambda run: labapp.reconstruct(run, calibration=calibration, decoder=decoder, **more).cube

    def textbook(run):
        return solve(sensed_problem(run_frames(run), textbook_sensing(calibration.cassi)), start).cube

    def show(name, reconstruct, remark=""):
        cubes = [reconstruct(run).data for run, _ in tests]
        scores = [
            np.mean([measure(cube, truth) for cube, (_, truth) in zip(cubes, tests, strict=True)])
            for measure in (psnr_db, sam_rad)
        ]
        chart_rad = compare_readings(reconstruct(chart), readings).sam_rad
        print(f"{name:28}{scores[0]:7.2f} dB{scores[1]:7.3f} rad   chart {chart_rad:.3f} rad   {remark}", flush=True)

    def hidden(decoder):
        return f"hidden pixels {np.mean([hidden_error(run, calibration, decoder) for run, _ in tests]):.2%}"

    print(f"Simulated: {vars(options)}")
    show("scanned masks with TV", with_decoder("tv", mask=scan))
    show("calibration with TV", with_decoder("tv"))
    show("textbook operator", textbook)
    show("calibration", with_decoder(start), hidden(start))
    sources = [[], [each.run for each in examples], folder / "scenes", folder / "true"]
    for name, runs in zip(METHODS, sources, strict=True):
        if name[0] in options.methods:
            tuned = labapp.finetune(
                runs,
                folder / f"{name}.safetensors",
                calibration=calibration,
                decoder=start,
                data=None if options.made_up else data,
                apertures=None if runs else folder / "apertures.npy",
                minutes=5,
                steps=options.steps,
            )
            remark = f"{hidden(tuned.decoder)}, ghost {tuned.ghost_share or 0:.3f}, {tuned.seconds:.0f} s"
            show(name, with_decoder(tuned.decoder), remark)
    taught = np.mean(
        [psnr_db(with_decoder(start)(each.run).data, truth) for each, truth in zip(examples, truths, strict=True)]
    )
    teaching = np.mean([psnr_db(each.reference.data, truth) for each, truth in zip(examples, truths, strict=True)])
    print(f"On the collected scenes the references have {teaching:.1f} dB, and the decoder {taught:.1f} dB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--side", type=int, default=128)
    parser.add_argument("--shots", type=int, default=1)
    parser.add_argument("--ghost", type=float, default=0.0)
    parser.add_argument("--steps", type=int, default=400, help="of each fine-tuning, which also ends after 5 minutes")
    parser.add_argument("--design-steps", type=int, default=0, help="0 takes random apertures and the shipped decoder")
    parser.add_argument("--made-up", action="store_true", help="fine-tune without public scenes")
    parser.add_argument("--methods", default="123c")
    parser.add_argument("--scenes", nargs="+", default=TEST_SCENES)
    with tempfile.TemporaryDirectory() as temporary:
        main(parser.parse_args(), Path(temporary))
