"""The single-pixel classifier: the recipe `spc-digits` with its defaults, in simulation and on the simulated bench.

It is trained on the 10,000 digits, less the 500 that the recipe holds out, and scored on 1,250 others. On the bench,
the digits lie on the stage as they are, and the classifier is the one that was designed without a calibration. On the
misaligned bench every digit is put down shifted and turned, and 50 of the 500 are captured with labels to tune on.
"""

import argparse
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

import labapp
from benchmarks.benches import SEEDS
from benchmarks.scenes import DATA
from calibration.design.picture_tasks import Classes
from labapp.formats.datasets import read_labelled
from sim_backend.scenes import Scene

TRAINING, TEST = DATA / "digits", DATA / "digits" / "mnist_extra_1250.npz"
TARGETS = {8: 0.94, 39: 0.985}
MISALIGNMENTS = {"slight": (2.0, -1.5, 10.0), "large": (3.5, -3.0, 20.0)}
"""Cells to the right and down, and degrees."""
PARTS = ("accuracy", "captured", *MISALIGNMENTS, "transmittance")


def designed(folder, shots):
    """The design's folder. One that is there from an earlier run is kept."""
    if not (folder := folder / f"{shots}-shots").exists():
        started_s, started_cpu_s = time.perf_counter(), time.process_time()
        design = labapp.design("spc-digits", folder, data=TRAINING, changes={"shots": shots})
        print(
            f"  trained in {time.perf_counter() - started_s:.0f} s, "
            f"with {time.process_time() - started_cpu_s:.0f} s of CPU; "
            f"held out {design.scores['accuracy']:.2%}; quantising cost {100 * design.quantising_cost:.2f} points"
        )
    return folder


def on_stage(image, misalignment):
    move = cv2.getRotationMatrix2D((13.5, 13.5), misalignment[2], 1)
    move[:, 2] += misalignment[:2]
    picture = cv2.warpAffine(image.astype(np.float32), move, (28, 28))
    return Scene(np.stack([picture, picture]), np.array([400.0, 700.0]))


def captured_accuracies(bench, design, decoders, digits, misalignment, scratch):
    apertures, decoders = np.load(design / "apertures.npy"), [labapp.read_decoder(each) for each in decoders]
    told = []
    for image in digits.images:
        bench.simulation.put(on_stage(image, misalignment))
        run = labapp.capture(bench, apertures, scratch / "run.h5", overwrite=True)
        told.append([labapp.classify(run, each).label for each in decoders])
    return (np.array(told) == digits.labels[:, None]).mean(axis=0)


def tuned(bench, design, misalignment, steps, scratch):
    digits, recipe = read_labelled(TRAINING).examples, labapp.read_recipe(design / "recipe.toml")
    held_out = Classes(digits, recipe.held_out, recipe.seed).split(len(digits))[1]
    shown = digits.part(np.concatenate([held_out[digits.labels[held_out] == label][:5] for label in range(10)]))
    bench.simulation.scenes = [on_stage(image, misalignment) for image in shown.images]
    scenes = labapp.collect(bench, design, tempfile.mkdtemp(dir=scratch), labels=shown.labels).folder
    return labapp.finetune(scenes, scenes / "tuned.safetensors", decoder=design, steps=steps)


def misaligned(bench, design, kind, digits, steps, scratch):
    """On every other test digit, since each is captured on the aligned bench too."""
    some, tuning = digits.part(np.arange(0, len(digits), 2)), tuned(bench, design, MISALIGNMENTS[kind], steps, scratch)
    (aligned,) = captured_accuracies(bench, design, [design], some, (0, 0, 0), scratch)
    before, after = captured_accuracies(bench, design, [design, tuning.decoder], some, MISALIGNMENTS[kind], scratch)
    print(
        f"  {kind} misalignment, {len(some)} digits: from {aligned:.2%} to {before:.2%}, and {after:.2%} when tuned "
        f"for {tuning.seconds:.0f} s: {(after - before) / (aligned - before):.0%} of the loss won back (target 50%)"
    )


def transmittances(scratch):
    print("Transmittance, 39 shots, 300 steps: target, the furthest shot, accuracy, points lost to quantising")
    for target in np.arange(1, 10) / 10:
        changes = {"transmittance": target, "steps": 300, "batch": 128, "decoder.width": 64}
        design = labapp.design("spc-digits", scratch / f"open-{target}", data=TRAINING, changes=changes)
        passed = design.apertures.mean(axis=(1, 2))
        furthest = passed[np.abs(passed - target).argmax()]
        print(f"  {target:.1f}  {furthest:.4f}  {design.scores['accuracy']:.1%}  {100 * design.quantising_cost:.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--shots", type=int, nargs="+", default=list(TARGETS))
    parser.add_argument("--tuning-steps", type=int, default=1000)
    parser.add_argument("--designs", type=Path, help="a folder that keeps the designs for the next run")
    options, digits = parser.parse_args(), read_labelled(TEST).examples
    print(f"Simulated, on {len(digits)} test digits")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for shots in options.shots if set(options.parts) - {"transmittance"} else ():
            print(f"{shots} shots:")
            design = designed(options.designs or scratch, shots)
            simulated = labapp.evaluate(design, TEST).scores["accuracy"]
            print(f"  accuracy {simulated:.2%}" + (f" (target {TARGETS[shots]:.1%})" if shots in TARGETS else ""))
            with labapp.simulated_bench("sim-spc", (28, 28), SEEDS[0]) as bench:
                if "captured" in options.parts:
                    (captured,) = captured_accuracies(bench, design, [design], digits, (0, 0, 0), scratch)
                    print(f"  captured {captured:.2%}: {100 * (simulated - captured):.2f} points lost (target 1)")
                for kind in [each for each in MISALIGNMENTS if each in options.parts]:
                    misaligned(bench, design, kind, digits, options.tuning_steps, scratch)
        if "transmittance" in options.parts:
            transmittances(scratch)


if __name__ == "__main__":
    main()
