"""What calibration is worth in a reconstruction, on simulated benches, with the same TV decoder throughout.

Each bench looks at one of the five public test scenes. The scanned mask cube is a frame of every aperture in every
band. It and the textbook operator (ideal mask, affine registration, measured whole-cell shifts) are given our fitted
geometry and response, and their cubes get the scale that suits them best. Ours is scored as it comes.
"""

import labapp
from benchmarks.benches import on_each, parser
from benchmarks.scenes import public_scene, random_apertures
from calibration.metrics import at_best_scale, psnr_db
from calibration.model.textbook import textbook_sensing
from labapp.workflows.reconstruct import solve
from labapp.workflows.reconstruct.calibrated import sensed_problem
from labapp.workflows.reconstruct.frames import run_frames

TARGETS_DB = {(8, "scanned"): 1, (8, "textbook"): 6, (1, "scanned"): 0, (1, "textbook"): 0}


def measure(seed, size, scene, folder):
    scores, doubts = {}, 0
    with labapp.simulated_bench("sim-cassi", size, seed, public_scene(scene)) as bench:
        calibration = labapp.calibrate(bench, folder / "calibration.h5", overwrite=True)
        model = calibration.cassi
        truth = bench.simulation.truth.reflectance(model.bands_nm)
        for shots in (1, 8):
            apertures = random_apertures(shots, *size, seed)
            scan = labapp.scan_masks(bench, apertures, folder / "scan.h5", overwrite=True)
            run = labapp.capture(bench, apertures, folder / "run.h5", overwrite=True)
            ours = labapp.reconstruct(run, calibration=calibration, decoder="tv")
            scores[shots, "ours"], doubts = psnr_db(ours.cube.data, truth), doubts + bool(ours.doubt)
            textbook = sensed_problem(run_frames(run), textbook_sensing(model, measured_shifts=True))
            others = {
                "scanned": labapp.reconstruct(run, calibration=calibration, mask=scan, decoder="tv"),
                "textbook": solve(textbook, "tv"),
            }
            for name, other in others.items():
                cube = other.cube.data
                scores[shots, name] = psnr_db(at_best_scale(cube, truth), truth)
    figures = {f"our PSNR with {shots}, dB": scores[shots, "ours"] for shots in (1, 8)}
    for (shots, name), target_db in TARGETS_DB.items():
        figures[f"lead with {shots} over {name}, dB (target {target_db})"] = scores[shots, "ours"] - scores[shots, name]
    return figures | {"sound cubes called doubtful": doubts}


if __name__ == "__main__":
    on_each(measure, parser(__doc__).parse_args())
