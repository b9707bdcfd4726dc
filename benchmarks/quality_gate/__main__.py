"""Faulty and healthy cases through the quality gate, with default options, on seeds that nothing was tuned on.

A faulty case counts as missed if it is accepted and loses more than 1 dB against the same seed without the fault.
"""

import argparse
import importlib
import math
import tempfile
from collections import Counter
from pathlib import Path

MODULES = ("cassi", "measured_mask", "calibration", "single_pixel", "instruments", "storage")
MAX_LOSS_DB = 1.0


def run_cases(cases, seeds, is_faulty):
    """Print a row for each kind of case, and return the counts of all."""
    total = Counter()
    for name, case in cases.items():
        outcomes = {}
        for seed in seeds:
            with tempfile.TemporaryDirectory() as directory:
                outcomes[seed] = case(seed, Path(directory))
        rejections = {seed: outcome.rejection for seed, outcome in outcomes.items() if outcome.rejection}
        losses_db = {seed: outcome.loss_db for seed, outcome in outcomes.items() if not outcome.rejection}
        misses_db = {seed: loss_db for seed, loss_db in losses_db.items() if not loss_db <= MAX_LOSS_DB}
        total.update(cases=len(outcomes), rejected=len(rejections), missed=len(misses_db))
        worst = f"{max(losses_db.values()):.2f} dB" if losses_db else "-"
        print(f"{name:48} {len(outcomes):3} cases {len(rejections):3} rejected, worst loss {worst}", flush=True)
        for seed, loss_db in misses_db.items():
            print(f"    seed {seed} lost {loss_db:.2f} dB")
        for seed, rejection in () if is_faulty else rejections.items():
            print(f"    seed {seed}: {rejection}")
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--modules", nargs="+", choices=MODULES, default=MODULES)
    parser.add_argument("--first-seed", type=int, default=3000)
    parser.add_argument("--cases", type=int, default=300, help="the least number of faulty and of healthy cases")
    options = parser.parse_args()
    modules = {name: importlib.import_module(f"benchmarks.quality_gate.{name}") for name in MODULES}
    for attribute in "FAULTY_CASES", "HEALTHY_CASES":
        seed_count = math.ceil(options.cases / sum(len(getattr(module, attribute)) for module in modules.values()))
        seeds, total = range(options.first_seed, options.first_seed + seed_count), Counter()
        for name in options.modules:
            cases = {f"{name}: {kind}": case for kind, case in getattr(modules[name], attribute).items()}
            total.update(run_cases(cases, seeds, attribute == "FAULTY_CASES"))
        print(f"{attribute}: {total['cases']} cases, {total['rejected']} rejected, {total['missed']} lost over 1 dB\n")


if __name__ == "__main__":
    main()
