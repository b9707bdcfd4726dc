"""Is any measurement filed under the wrong pattern? `labapp.capture` through the real drivers, on faulty emulators.

Eight patterns of different brightness are shown in a random order, no two alike within three steps. A fault-free run
gives each one's level. A stored reading is misfiled if it lies more than a quarter of the smallest step between levels
from that of its own pattern, which catches a mixture of two patterns too. The control turns a safeguard off.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import labapp
from tests.drivers import rigs
from tests.drivers.emulated_bench import emulated_bench
from tests.drivers.rigs_dmd_camera import alp_dmd, dlpc900_dmd, genicam_camera

SIZE = (16, 16)
LEVELS = 8
CAMERA_FAULTS = ("stale-frame", "lost-reading", "incomplete-frame", "late-frame")
REPLY_FAULTS = ("late-reply", "lost-reply", "garbled-reply")
SPECTRUM_FAULTS = ("stale-reading", "lost-reading", *REPLY_FAULTS)


@dataclass(frozen=True)
class Case:
    template: str
    sensor: str
    rigs: tuple[Callable[..., Any], ...]
    faults: tuple[str, ...]
    exposure_ms: float = 4.0


CASES = {
    "ALP, camera": Case("sim-cassi", "camera", (alp_dmd, genicam_camera), CAMERA_FAULTS),
    "ALP, Stingray": Case(
        "sim-cassi", "camera", (alp_dmd, partial(genicam_camera, model="stingray")), CAMERA_FAULTS[1:]
    ),
    "ALP, triggered camera": Case(
        "sim-spc",
        "camera",
        (alp_dmd, partial(genicam_camera, trigger_line="Line1")),
        ("lost-trigger", *CAMERA_FAULTS[1:]),
    ),
    "ALP, triggered 34401A": Case(
        "sim-spc", "detector", (alp_dmd, rigs.multimeter_34401a), ("lost-trigger", *REPLY_FAULTS)
    ),
    "DLPC900, triggered 34465A": Case(
        "sim-spc", "detector", (dlpc900_dmd, rigs.multimeter_34465a), ("lost-trigger", *REPLY_FAULTS[:2])
    ),
    "ALP, PM100D": Case("sim-spc", "detector", (alp_dmd, rigs.pm100d), REPLY_FAULTS),
    "ALP, Ocean on USB": Case("sim-spc", "spectrometer", (alp_dmd, rigs.ocean_usb), SPECTRUM_FAULTS),
    "ALP, Ocean on RS-232": Case("sim-spc", "spectrometer", (alp_dmd, rigs.ocean_serial), SPECTRUM_FAULTS),
}
CONTROL = Case("sim-spc", "spectrometer", (alp_dmd, partial(rigs.ocean_usb, discard=0)), ())


def level_patterns(random: np.random.Generator) -> NDArray[np.bool_]:
    ranks = random.permutation(np.prod(SIZE)).reshape(SIZE)
    return ranks < np.arange(1, LEVELS + 1)[:, None, None] * ranks.size / LEVELS


def random_order(changes: int, random: np.random.Generator) -> NDArray[np.int64]:
    order: list[int] = []
    while len(order) < changes:
        if (level := int(random.integers(LEVELS))) not in order[-3:]:
            order.append(level)
    return np.array(order)


def count_misfiled(case: Case, changes: int, fault_rate: float, folder: Path) -> tuple[int, Counter[str]]:
    """Also returns how often each fault struck."""
    random = np.random.default_rng(0)
    patterns = level_patterns(random)
    order = random_order(changes, random)
    tables = {"simulation": {"scene": "white", "lamp_drift": 0}, "acquisition": {"reference_every": 0}}
    with emulated_bench(case.template, SIZE, case.rigs, **tables) as bench:

        def levels(shown: NDArray[np.int64], name: str) -> NDArray[np.float64]:
            run = labapp.capture(
                bench, patterns[shown], folder / name, sensor=case.sensor, exposure_ms=case.exposure_ms
            )
            assert run.complete
            assert np.array_equal(run.patterns()[run.log["pattern"]], patterns[shown])
            return run.raw_frames().reshape(len(shown), -1).mean(axis=1, dtype=np.float64)

        # Each is shown four times over, so that the last reading is right even with the control's stale spectra.
        expected = levels(np.arange(LEVELS).repeat(4), "reference.h5")[3::4]
        faults = bench.simulation.faults
        faults.rates.update(dict.fromkeys(case.faults, fault_rate))
        errors = np.abs(levels(order, "faulty.h5") - expected[order])
        faults.rates.clear()
    return int((errors > np.diff(expected).min() / 4).sum()), Counter(
        {name: faults.struck[name] for name in case.faults}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changes", type=int, default=10_000, help="pattern changes for each bench")
    parser.add_argument("--rate", type=float, default=0.005, help="the chance of each fault at each opportunity")
    parser.add_argument("--only", default="", help="run the benches whose names hold this text")
    options = parser.parse_args()
    print(f"Simulated. Each fault strikes at {options.rate:.1%} of its opportunities.")
    for name, case in CASES.items():
        if options.only in name:
            with tempfile.TemporaryDirectory() as folder:
                misfiled, struck = count_misfiled(case, options.changes, options.rate, Path(folder))
            faults = ", ".join(f"{count} {fault}" for fault, count in struck.items())
            print(f"{name:26} {misfiled} of {options.changes} misfiled (target 0); {faults}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        misfiled, _ = count_misfiled(CONTROL, 100, 0.0, Path(folder))
    print(f"{'Control: discard = 0':26} {misfiled} of 100 misfiled (all should be)")


if __name__ == "__main__":
    main()
