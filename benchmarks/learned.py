"""The pretrained decoder against tuned GAP-TV and our TV, on simulated snapshots of the test scenes.

`--range` instead shows where it outperforms TV, which is where `--decoder auto` takes it. That runs on validation
scenes and made-up ones.
"""

import subprocess
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import labapp
import sim_backend
from benchmarks.baselines import gap_tv
from benchmarks.scenes import (
    TEST_SCENES,
    VALIDATION_SCENES,
    load_scene,
    load_validation_scene,
    prism_operator,
    random_apertures,
    simulation_masks,
    with_noise,
)
from benchmarks.tv import BANDS, STEP, timed
from calibration.decoders import tv, warm_up
from calibration.metrics import psnr_db, sam_rad, ssim
from calibration.networks.decoding import decode
from calibration.sensing import KernelCassi, TextbookCassi
from calibration.training.scenes import Scene, made_up_scenes

# Prints the seconds and the peak memory in GB of a whole process that decodes at the paper's size (Linux).
PAPER_SIZE = """
import re, sys, time, numpy as np, labapp
from benchmarks.scenes import prism_operator, random_apertures
from calibration.networks.decoding import decode
operator, network = prism_operator(random_apertures(1, 482, 512), 31), labapp.read_decoder(sys.argv[1]).network
for _ in range(2):
    start = time.process_time()
    decode(network, operator, np.random.default_rng(0).random(operator.measurement_shape, np.float32), device="cpu")
print(time.process_time() - start, int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1e6)
"""


def compare_with_baselines(networks):
    cubes = [load_scene(scene, BANDS)[0] for scene in TEST_SCENES]
    masks = {name: mask[None] for name, mask in simulation_masks().items()}
    cases = [(name, mask, 40) for name, mask in masks.items()] + [("binary", masks["binary"], 15)]
    cases += [("binary", random_apertures(shot_count, 256, 256), 40) for shot_count in (4, 8)]
    for mask_name, apertures, snr_db in cases:
        operator = TextbookCassi(apertures, BANDS, STEP)
        decoders = {
            name: partial(decode, network, operator, closing=True, device="cpu") for name, network in networks.items()
        } | {"TV": partial(tv, operator, device="cpu")}
        if (mask_name, len(apertures), snr_db) == ("binary", 1, 40):
            decoders["GAP-TV"] = lambda snapshot, mask=apertures[0]: gap_tv(snapshot[0], mask, BANDS, STEP)
        decoders["learned"](operator(cubes[0]))
        for name, decoder in decoders.items():
            rows = []
            for cube in cubes:
                estimate, seconds = timed(decoder, with_noise(operator(cube).numpy(), snr_db))
                rows.append([*(metric(estimate, cube) for metric in (psnr_db, ssim, sam_rad)), seconds])
            scores = "{:.2f} dB, SSIM {:.3f}, SAM {:.3f} rad, {:.3f} s".format(*np.mean(rows, 0))
            print(f"{mask_name} mask, {len(apertures)} shots, SNR {snr_db} dB, {name}: {scores}", flush=True)
    for name in networks:
        seconds, peak_gb = map(float, subprocess.check_output([sys.executable, "-c", PAPER_SIZE, name]).split())
        print(f"Calibrated, 482x512x31, {name}: {seconds:.2f} s of CPU, and {peak_gb:.2f} GB for the whole process")


def print_gains(label, scores_db):
    """Print each network's PSNR minus TV's. `scores_db` has one value for each scene, by decoder name."""
    gains = {name: np.subtract(scores, scores_db["tv"]) for name, scores in scores_db.items() if name != "tv"}
    print(label, *(f"{name} {np.round(gain, 1)}" for name, gain in gains.items()), flush=True)


def compare_on_validation_scenes(networks):
    scenes = [*(Scene(*load_validation_scene(name)) for name in VALIDATION_SCENES), *made_up_scenes(2, 99)]
    cases = [(shot_count, 28, step, 40) for step in (2, None) for shot_count in (1, 2, 4, 8)]
    cases += [(shot_count, 28, 2, snr_db) for shot_count in (1, 4) for snr_db in (15, 25, None)]
    cases += [(1, band_count, step, 40) for band_count, step in ((10, 1), (10, 3), (28, 3), (48, 1))]
    print("Shots, bands, step (None is a prism), SNR: the gain over TV on each scene, in dB")
    for case in cases:
        shot_count, band_count, step, snr_db = case
        apertures = random_apertures(shot_count, 128, 128)
        operator = TextbookCassi(apertures, band_count, step) if step else prism_operator(apertures, band_count)
        cubes = torch.stack([scene.whole(operator.cube_shape, None) for scene in scenes])
        snapshots = np.stack([with_noise(each, snr_db) for each in operator(cubes).numpy()])
        decoders = {name: partial(decode, network) for name, network in networks.items()} | {"tv": tv}
        print_gains(
            case,
            {
                name: list(map(psnr_db, decoder(operator, snapshots), cubes, strict=True))
                for name, decoder in decoders.items()
            },
        )


def compare_on_twin(networks):
    scenes = [*(sim_backend.Scene(*load_validation_scene(name)) for name in VALIDATION_SCENES)]
    scenes += ["textured-objects", "colour-chart"]
    print("Shots, through a calibration of the twin: the gain over TV on each scene, in dB")
    with TemporaryDirectory() as directory, labapp.simulated_bench(size=(128, 128), seed=7) as bench:
        calibration = labapp.calibrate(bench, Path(directory, "calibration.h5"))
        for shot_count in (1, 2, 4, 8):
            scores_db = defaultdict(list)
            for scene in scenes:
                bench.simulation.put(scene)
                run = labapp.capture(bench, f"random:{shot_count}", Path(directory, "run.h5"), overwrite=True)
                for name in (*networks, "tv"):
                    cube = labapp.reconstruct(run, calibration=calibration, decoder=name).cube
                    scores_db[name].append(psnr_db(cube.data, bench.simulation.truth.reflectance(cube.wavelengths_nm)))
            print_gains(shot_count, scores_db)


if __name__ == "__main__":
    torch.set_num_threads(1)
    warm_up(TextbookCassi)
    warm_up(KernelCassi)
    print("Simulated snapshots, one thread, CPU time")
    pretrained = {"learned": labapp.read_decoder("learned").network}
    if "--range" in sys.argv:
        compare_on_validation_scenes(pretrained)
        compare_on_twin(pretrained)
    else:
        compare_with_baselines(pretrained)
