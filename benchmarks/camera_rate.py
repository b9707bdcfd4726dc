"""How much of a camera's own triggered frame rate is left once `labapp.capture` stores each frame to disk.

The camera is TLSimu, the GenICam project's simulated one, at 1388x1040; `python run.py test` installs it. Its own
rate is that of a bare harvesters loop: trigger, fetch, requeue. Ours is frames, darks included, over the time of the
whole `capture` call, with a new pattern for each frame on a DMD that takes no time. As in any run, frames are handed
to the operating system and not forced to the disk. It needs two idle cores: TLSimu draws its frames on one.
"""

import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import labapp
from benchmarks.acquisition import InstantDmd
from labapp.bench import parse_bench

PRODUCER = Path(sys.prefix, "tlsimu", "genicam", "TLSimu.cti")
SERIAL = "SN_InterfaceA_0"
ROWS, COLUMNS, FRAMES, DARKS, ROUNDS = 1040, 1388, 500, 4, 3


def own_rate() -> float:
    from harvesters.core import Harvester

    on_ctrl_c = signal.getsignal(signal.SIGINT)
    with Harvester() as harvester:
        harvester.add_file(str(PRODUCER))
        harvester.update()
        with harvester.create({"serial_number": SERIAL}) as camera:
            signal.signal(signal.SIGINT, on_ctrl_c)
            nodes = camera.remote_device.node_map
            nodes.Width.value, nodes.Height.value, nodes.TriggerMode.value = COLUMNS, ROWS, "On"
            camera.start()
            began_s = time.perf_counter()
            for _ in range(FRAMES):
                nodes.TriggerSoftware.execute()
                camera.fetch(timeout=3).queue()
            return FRAMES / (time.perf_counter() - began_s)


def captured_rate() -> float:
    config = parse_bench(
        f"[camera]\ndriver = 'genicam'\nproducer = '{PRODUCER}'\nserial = '{SERIAL}'\n"
        f"region = [0, 0, {ROWS}, {COLUMNS}]"
    )
    dmd = InstantDmd(InstantDmd.Settings(settle_ms=0))
    with labapp.open_bench(config, lambda _: None, instruments=[dmd]) as bench, tempfile.TemporaryDirectory() as folder:
        began_s = time.perf_counter()
        run = labapp.capture(bench, f"random:{FRAMES}", Path(folder, "run.h5"), darks=DARKS)
        taken_s = time.perf_counter() - began_s
        # TLSimu adds one to every pixel for each frame.
        last_pixels = [run.raw_frames(slice(index, index + 1))[0, -1, -1] for index in range(FRAMES)]
        assert (np.diff(last_pixels) == 1).all(), "a frame was stored twice, or not at all"
        return (FRAMES + DARKS) / taken_s


def plain_write_rate() -> float:
    frame = np.ones((ROWS, COLUMNS), np.uint8)
    with tempfile.TemporaryFile(buffering=0) as file:
        began_s = time.perf_counter()
        for _ in range(FRAMES):
            file.write(frame)
        return FRAMES / (time.perf_counter() - began_s)


def main() -> None:
    if not PRODUCER.exists():
        sys.exit("TLSimu is not installed. Run 'python run.py test' once.")
    shares = []
    for _ in range(ROUNDS):
        own, captured = own_rate(), captured_rate()
        shares.append(captured / own)
        print(f"Frames/s: TLSimu alone {own:.0f}, the disk alone {plain_write_rate():.0f}, captured {captured:.0f}")
    print(f"Share of the simulated camera's own rate: {statistics.median(shares):.1%} (target: 90 %)")


if __name__ == "__main__":
    main()
