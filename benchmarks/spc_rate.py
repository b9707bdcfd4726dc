"""The rate of a 4,096-pattern SPC capture through the real drivers, by the emulators' clock.

The rate within a block comes from the times of the pulses on the simulated trigger cable. It is set against the
emulated meter's own time for a reading (delay plus integration, or the fastest rate of its manual); both DMDs are
faster than that. The total is all of `labapp.capture`: darks, uploads, arming, blocks and fetching. It leaves out the
computer's own time. The links are 30 MB/s to the ALP, 64 bytes a millisecond to the DLPC900, 9600 baud to the 34401A,
and 10 Mbit/s with 1 ms a transfer to the 34465A.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import labapp
from labapp.acquisition.guards import EXTRA_COUNT
from sim_backend.emulators.meters import MultimeterEmulator
from tests.drivers import rigs
from tests.drivers.emulated_bench import emulated_bench
from tests.drivers.rigs_dmd_camera import alp_dmd, dlpc900_dmd

METERS = {"34401A": (rigs.multimeter_34401a, 9600), "34465A": (rigs.multimeter_34465a, rigs.USB_BITS_PER_S)}


class Rate(NamedTuple):
    patterns: int
    blocks: int
    meter_hz: float
    worst_block_hz: float
    total_s: float


def measure(dmd: Callable[..., Any], model: Any, exposure_ms: float, patterns: int, output: Path) -> Rate:
    rig, baud_rate = METERS[model]
    emulators = []

    def meter(simulation: Any, host: Any) -> Any:
        emulators.append(MultimeterEmulator(simulation, model, baud_rate))
        return rig(simulation, host, emulators[0])

    def on_pulse(at_s: float) -> None:
        if emulator.is_armed:
            if not emulator.readings:
                blocks.append([])
            blocks[-1].append(at_s)

    blocks: list[list[float]] = []
    with emulated_bench("sim-spc", (64, 64), [dmd, meter], acquisition={"reference_every": 0}, source=None) as bench:
        emulator, clock = emulators[0], bench.host.clock
        bench.simulation.trigger_inputs.insert(0, on_pulse)
        started_s = clock.now_s()
        run = labapp.capture(bench, f"hadamard:{patterns // 2}", output, exposure_ms=exposure_ms)
        total_s = clock.now_s() - started_s
    assert run.frames_done == patterns == sum(len(block) - EXTRA_COUNT for block in blocks), "a block was repeated"
    worst_hz = min(1 / np.diff(block).mean() for block in blocks if len(block) > 1)
    return Rate(patterns, len(blocks), 1000 / emulator.reading_ms, float(worst_hz), total_s)


def main() -> None:
    print("Simulated, by the emulators' clock.")
    for name, dmd, model, exposure_ms in [
        ("ALP", alp_dmd, "34401A", 20.0),
        ("ALP", alp_dmd, "34401A", 0.4),
        ("ALP", alp_dmd, "34465A", 20.0),
        ("ALP", alp_dmd, "34465A", 0.4),
        ("DLPC900", dlpc900_dmd, "34465A", 0.4),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            rate = measure(dmd, model, exposure_ms, 4096, Path(folder, "run.h5"))
        print(
            f"{name:7} {model} {exposure_ms:4g} ms: slowest of {rate.blocks} blocks {rate.worst_block_hz:.1f}/s, "
            f"{rate.worst_block_hz / rate.meter_hz:.1%} of the meter's {rate.meter_hz:.1f}/s; "
            f"{rate.total_s:.1f} s in all, of which {rate.patterns / rate.meter_hz:.1f} s are readings",
            flush=True,
        )


if __name__ == "__main__":
    main()
