"""The TV decoder against tuned GAP-TV on simulated snapshots of the test scenes. Takes about four minutes."""

import subprocess
import sys
import time

import numpy as np
import torch

from benchmarks.baselines import gap_tv
from benchmarks.scenes import TEST_SCENES, load_scene, prism_operator, random_apertures, simulation_masks, with_noise
from calibration.decoders import tv, warm_up
from calibration.metrics import psnr_db
from calibration.sensing import KernelCassi, TextbookCassi

BANDS, STEP = 28, 2

# Prints how far a reconstruction of the paper's size raises the peak memory of a fresh process, in cubes (Linux).
MEMORY_PROBE = """
import re, numpy as np
from benchmarks.scenes import prism_operator, random_apertures
from calibration.decoders import tv
from calibration.sensing import TextbookCassi
def kilobytes(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
def solve(rows, columns):
    operator = {make}(random_apertures(1, rows, columns), 31)
    tv(operator, np.random.default_rng(0).random(operator.measurement_shape, np.float32), device="cpu")
solve(32, 32)
before = kilobytes("VmRSS")
solve(482, 512)
print((kilobytes("VmHWM") - before) * 1024 / (482 * 512 * 31 * 4))
"""


def timed(function, *args, **kwargs):
    start = time.process_time()
    return function(*args, **kwargs), time.process_time() - start


def compare(mask, snr_db):
    """Means over the test scenes: GAP-TV's PSNR and seconds, ours, and our seconds to reach GAP-TV's PSNR."""
    operator = TextbookCassi(mask[None], BANDS, STEP)
    rows = []
    for name in TEST_SCENES:
        cube, _ = load_scene(name, BANDS)
        snapshot = with_noise(operator(cube).numpy(), snr_db)
        theirs, their_seconds = timed(gap_tv, snapshot[0], mask, BANDS, STEP)
        ours, our_seconds = timed(tv, operator, snapshot, device="cpu")
        goal, seconds_to_goal = psnr_db(theirs, cube), np.inf
        for iterations in range(12, 81, 4):
            early, seconds = timed(tv, operator, snapshot, iterations=iterations, device="cpu")
            if psnr_db(early, cube) >= goal:
                seconds_to_goal = seconds
                break
        rows.append([goal, their_seconds, psnr_db(ours, cube), our_seconds, seconds_to_goal])
    return np.mean(rows, axis=0)


def calibrated_speed(cube):
    apertures = random_apertures(1, *cube.shape[1:])
    operator = prism_operator(apertures)
    _, ours = timed(tv, operator, with_noise(operator(cube).numpy(), 40), device="cpu")
    _, theirs = timed(gap_tv, TextbookCassi(apertures, len(cube))(cube)[0].numpy(), apertures[0], len(cube), 1)
    return f"{ours:.2f} s, {theirs / ours:.1f}x faster than GAP-TV with the textbook operator"


def main():
    torch.set_num_threads(1)
    warm_up(TextbookCassi)
    warm_up(KernelCassi)
    print("Simulated snapshots, one thread, CPU time")
    for snr_db, target in (None, 3), (30, 2):
        for name, mask in simulation_masks().items():
            their_db, their_seconds, our_db, our_seconds, seconds_to_goal = compare(mask, snr_db)
            print(
                f"{name} mask, {f'{snr_db} dB SNR' if snr_db else 'no noise'}: {our_db:.2f} dB against {their_db:.2f}, "
                f"{our_db - their_db:+.2f} (target +{target}); {our_seconds:.2f} s against {their_seconds:.1f}, "
                f"{their_seconds / our_seconds:.0f}x (target 20x); "
                f"its PSNR {their_seconds / seconds_to_goal:.0f}x sooner (target 50x)",
                flush=True,
            )
    cube, _ = load_scene(TEST_SCENES[1], 31)
    print(f"calibrated, 128x128x31: {calibrated_speed(cube[:, ::2, ::2])}")
    print(f"calibrated, 482x512x31: {calibrated_speed(cube.repeat(2, 1).repeat(2, 2)[:, :482])} (target 10x)")
    for name, make in ("textbook", "TextbookCassi"), ("calibrated", "prism_operator"):
        cubes = float(subprocess.check_output([sys.executable, "-c", MEMORY_PROBE.format(make=make)]))
        print(f"{name}, 482x512x31: memory of {cubes:.1f} cubes (target under 10)")


if __name__ == "__main__":
    main()
