"""Running a measurement on many simulated benches."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.scenes import TEST_SCENES

SEEDS = range(1000, 1020)
"""Nothing was tuned on these."""


def parser(description):
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--side", type=int, default=128)
    options.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    options.add_argument("--scenes", nargs="+", default=TEST_SCENES, help="public scenes, where it needs any")
    return options


def on_each(measure, options):
    """`measure(seed, size, scene, folder)` gives named figures. Print them, and their median and range."""
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for seed in options.seeds:
            scene = options.scenes[seed % len(options.scenes)]
            results.append(measure(seed, (options.side, options.side), scene, Path(folder)))
            print(seed, *(f"{value:8.3f}" for value in results[-1].values()), flush=True)
    print(f"\n{f'Simulated, {len(results)} benches':52}  median    least     most")
    for name in results[0]:
        print(
            f"{name:52}",
            *(f"{value:8.3f}" for value in np.quantile([float(each[name]) for each in results], [0.5, 0, 1])),
        )
