"""How true the slit scan's reference is, and what motion a collection notices. Simulated.

python -m benchmarks.references [--ghost 0.08]
"""

from functools import partial

import numpy as np
from scipy.ndimage import shift

import labapp
from benchmarks.benches import SEEDS, on_each, parser
from benchmarks.scenes import public_scene
from calibration.metrics import psnr_db, sam_rad
from calibration.truth.stillness import MOST_CHANGE
from labapp.workflows.collect.references import SlitReference
from sim_backend import Scene


def measure(ghost, seed, size, scene, folder):
    folder = folder / str(seed)
    subject = public_scene(scene).resized(size)
    with labapp.simulated_bench(size=size, seed=seed, simulation={"ghost": ghost}) as bench:
        calibration = labapp.calibrate(bench, folder / "calibration.h5")
        bench.simulation.scenes = [subject]
        collected = labapp.collect(bench, "random:4", folder, calibration=calibration, scenes=1)
        (example,) = labapp.read_examples(folder)
        truth = bench.simulation.truth.reflectance(calibration.cassi.bands_nm)
        figures = {
            "Reference, PSNR (dB)": psnr_db(example.reference.data, truth),
            "Reference, SAM (rad)": sam_rad(example.reference.data, truth),
            "TV from 4 shots, PSNR (dB)": psnr_db(
                labapp.reconstruct(example.run, calibration=calibration).cube.data, truth
            ),
            "Retakes of a still scene": collected.collection.scenes[0].retakes,
        }
        method, scan = SlitReference(calibration), labapp.read_run(folder / "scene-001" / "scan.h5")
        for cells in (0.25, 0.5, 1):
            changes = []
            for down, across in cells * np.eye(2):
                moved = shift(subject.reflectance, (0, down, across), order=1, mode="nearest")
                bench.simulation.put(Scene(moved, subject.wavelengths_nm))
                witness = labapp.capture(bench, method.witness, folder / "witness.h5", overwrite=True)
                changes.append(method.change(witness, scan))
            figures[f"Least change from {cells:g} cell, over the limit"] = min(changes) / MOST_CHANGE
    return figures


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--ghost", type=float, default=0.0)
    arguments.set_defaults(seeds=SEEDS[:5])
    options = arguments.parse_args()
    on_each(partial(measure, options.ghost), options)
