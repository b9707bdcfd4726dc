"""The options, the file of finished cells, and the table."""

import argparse
import json
import math
import os
import sys
import tempfile
import time
from itertools import takewhile
from pathlib import Path

from benchmarks import speed
from benchmarks.speed import cells
from benchmarks.speed.cells import CONTESTS, INTERFACES
from benchmarks.speed.features import FEATURES, SIZES, STEPS

_LONG = {
    **dict.fromkeys(["doctor", "calibrate", "collect"], INTERFACES),
    **dict.fromkeys(["frames-fit", "design", "finetune"], ("command", "window")),
    "cassi-tv": ("gap-tv",),
}
"""At the largest size, these take minutes each."""
_LEAST_LEAD_OVER_SPYRIT = 3


def read_options():
    parser = argparse.ArgumentParser(description=speed.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    choices = {"features": [*FEATURES, *CONTESTS], "sizes": list(SIZES), "interfaces": [*INTERFACES, "peers"]}
    for option, names in choices.items():
        parser.add_argument(
            f"--{option}", nargs="+", choices=names, default=names, metavar="NAME", help=" ".join(names)
        )
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "labapp-speed")
    parser.add_argument("--long", action="store_true", help="also the cells that take minutes each")
    parser.add_argument("--again", action="store_true", help="also the chosen cells that are finished")
    parser.add_argument("--prepare", action="store_true", help="only make the inputs")
    parser.add_argument("--minutes", type=float, default=math.inf, help="start no cell after so long; 0 only prints")
    parser.add_argument("--cpu", action="store_true", help="show CPU time, for a core that is shared")
    return parser.parse_args()


def chosen(options):
    for size in options.sizes:
        for name in options.features:
            for who in CONTESTS.get(name, INTERFACES):
                is_long = size == "tenfold" and who in _LONG.get(name, ()) and not options.long
                if ("peers" if name in CONTESTS else who) in options.interfaces and not is_long:
                    yield name, size, who


def run(options, finished, path):
    last_start_s = time.monotonic() + 60 * options.minutes
    for name, size, who in takewhile(lambda _: time.monotonic() < last_start_s, chosen(options)):
        key = f"{name} {size} {who}"
        if cells.absent(name, who) or ("seconds" in finished.get(key, {}) and not options.again):
            continue
        try:
            finished[key] = cells.measure(options.folder, name, size, who)
        except Exception as error:
            finished[key] = {"error": f"{type(error).__name__}: {error}".strip()}
        print(f"{key}: {spoken(finished[key], 'cpu_s' if options.cpu else 'seconds')}", file=sys.stderr, flush=True)
        path.with_suffix(".partial").write_text(json.dumps(finished, indent=1))
        path.with_suffix(".partial").replace(path)


def spoken(cell, clock):
    if "seconds" not in cell:
        return "**failed**" if cell else "not run"
    seconds = cell[clock]
    text = (
        f"{1000 * seconds:.2g} ms" if seconds < 0.095 else f"{seconds:.2g} s" if seconds < 9.95 else f"{seconds:.0f} s"
    )
    if clock == "step_s":
        return text
    return f"{text}, {cell['peak_gb']:.1f} GB" + (f", {cell['psnr_db']:.1f} dB" if "psnr_db" in cell else "")


def print_table(options, finished):
    clock = "cpu_s" if options.cpu else "seconds"
    print(f"Simulated, on one thread: {'CPU' if options.cpu else 'wall'} time and peak memory.\n")
    print(f"| Feature | By | {' | '.join(options.sizes)} |\n|---|---|{'---|' * len(options.sizes)}")
    for name in options.features:
        is_training = name in FEATURES and FEATURES[name].is_training
        rows = {f"{name}, {STEPS} steps": clock, f"{name}, one step": "step_s"} if is_training else {name: clock}
        for title, figure in rows.items():
            for who in CONTESTS.get(name, INTERFACES):
                if ("peers" if name in CONTESTS else who) in options.interfaces:
                    found = (finished.get(f"{name} {size} {who}", {}) for size in options.sizes)
                    texts = [spoken(cell, figure) if cell else cells.absent(name, who) or "not run" for cell in found]
                    print(f"| {title} | {who} | {' | '.join(texts)} |")
                    title = ""
    ours, theirs = (finished.get(f"hadamard paper {who}", {}).get(clock) for who in ("ours", "spyrit"))
    if ours and theirs and "hadamard" in options.features:
        print(
            f"\nThe Hadamard inverse at 128x128x2048: {theirs / ours:.1f}x spyrit's (target {_LEAST_LEAD_OVER_SPYRIT}x)"
        )


def main():
    options = read_options()
    options.folder = options.folder.absolute()
    options.folder.mkdir(parents=True, exist_ok=True)
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
    if options.prepare:
        for name, size in dict.fromkeys((name, size) for name, size, _ in chosen(options) if name in FEATURES):
            cells.prepare(options.folder, name, size)
        return 0
    path = options.folder / "cells.json"
    finished = json.loads(path.read_text()) if path.exists() else {}
    run(options, finished, path)
    print_table(options, finished)
    errors = {key: error for key in map(" ".join, chosen(options)) if (error := finished.get(key, {}).get("error"))}
    for key, error in errors.items():
        print(f"{key} failed: {error}")
    return int(bool(errors))


if __name__ == "__main__":
    sys.exit(main())
