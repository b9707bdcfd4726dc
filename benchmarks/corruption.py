"""Overwrite bytes of runs and calibrations, and read everything in them that a reconstruction uses. Simulated.

A cube is a function of what is read, so a file whose contents are read bit for bit as before needs no decoding, and any
difference counts as a changed cube. Reading happens in a child process, so that a hang or a crash is counted too.
"""

import hashlib
import json
import multiprocessing
import pickle
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np

import labapp
from labapp.formats import hdf5

TIMEOUT_S = 20
STORED_V1 = Path(__file__).parents[1] / "tests" / "labapp" / "stored" / "v1"
_BLOCK_BYTES = 4096


def overwrite_bytes(path: Path, random: np.random.Generator) -> None:
    """Flip one bit, write up to 64 random bytes, or fill a 4 KiB block with 0x00, 0xFF or random bytes.

    Half of the offsets avoid the large datasets, which would otherwise take nearly all of them.
    """
    original = np.fromfile(path, np.uint8)
    offsets = _list_structure_offsets(path) if random.random() < 0.5 else np.arange(len(original))
    data = original.copy()
    while np.array_equal(data, original):
        offset, kind = int(random.choice(offsets)), random.integers(5)
        if kind == 0:
            data[offset] ^= np.uint8(1 << random.integers(8))
            continue
        start = offset if kind == 1 else offset - offset % 512
        block = data[start : start + (random.integers(1, 65) if kind == 1 else _BLOCK_BYTES)]
        block[:] = {2: 0x00, 3: 0xFF}.get(int(kind), random.integers(256, size=len(block)))
    data.tofile(path)


def _list_structure_offsets(path: Path) -> np.ndarray:
    is_structure = np.ones(path.stat().st_size, bool)

    def exclude_large_dataset(_name: str, node: h5py.Dataset | h5py.Group) -> None:
        if isinstance(node, h5py.Dataset) and node.nbytes > _BLOCK_BYTES and (offset := node.id.get_offset()):
            is_structure[offset : offset + node.nbytes] = False

    with h5py.File(path) as file:
        file.visititems(exclude_large_dataset)
    return np.flatnonzero(is_structure)


def digest_contents(path: Path, file_format: str) -> str:
    """A digest of all that is read from a run or a calibration, by the methods that a reconstruction calls."""
    if file_format == hdf5.CALIBRATION:
        calibration = labapp.read_calibration(path)
        contents = [calibration.header.model_dump_json(), calibration.fit]
    else:
        run = labapp.read_run(path)
        contents = [run.header.model_dump_json(), run.bench_text, run.describe(), run.log, run.dark_log]
        contents += [run.weights, run.pattern_roles, run.wavelengths_nm, run.patterns(), run.lights()]
        contents += [run.raw_frames(), run.raw_darks()]
    return hashlib.sha256(pickle.dumps(contents)).hexdigest()


def classify_outcome(path: Path, file_format: str, expected_digest: str) -> str:
    try:
        return "identical" if digest_contents(path, file_format) == expected_digest else "changed"
    except labapp.LabappError as error:
        return "reported as damaged" if "damaged" in str(error) else "rejected with another message"
    except Exception:
        return "raw exception"


def create_files(directory: Path) -> list[Path]:
    """Of a CASSI and a single-pixel camera: calibrations, their sweeps, runs, and an interrupted run."""
    for system, size, apertures in (("cassi", (32, 32), "random:3"), ("spc", (16, 16), "random:128")):
        with labapp.simulated_bench(f"sim-{system}", size, seed=1) as bench:
            labapp.calibrate(bench, directory / f"{system}-calibration.h5")
            labapp.capture(bench, apertures, directory / f"{system}-run.h5")
    with labapp.simulated_bench("sim-cassi", (16, 16)) as bench, suppress(labapp.LabappError):
        cancel = threading.Event()

        def cancel_after_three_frames(progress: labapp.Progress) -> None:
            if progress.stage == "Capturing" and progress.done >= 3:
                cancel.set()

        labapp.capture(
            bench, "random:8", directory / "unfinished.h5", progress=cancel_after_three_frames, cancel=cancel
        )
    return sorted(directory.glob("*.h5"))


def count_outcomes(originals: list[Path], case_count: int, directory: Path) -> dict[str, float]:
    formats = {path: hdf5.format_of(path) for path in originals}
    outcomes, slowest_s, damaged = Counter(), 0.0, directory / "case.h5"
    pool = multiprocessing.Pool(1)
    digests = {path: pool.apply(digest_contents, (path, formats[path])) for path in originals}
    for seed in range(case_count):
        original = originals[seed % len(originals)]
        damaged.write_bytes(original.read_bytes())
        overwrite_bytes(damaged, np.random.default_rng(seed))
        started_s, arguments = time.monotonic(), (damaged, formats[original], digests[original])
        try:
            outcomes[pool.apply_async(classify_outcome, arguments).get(TIMEOUT_S)] += 1
        except multiprocessing.TimeoutError:
            outcomes["hang or crash"] += 1
            pool.terminate()
            pool = multiprocessing.Pool(1)
        slowest_s = max(slowest_s, time.monotonic() - started_s)
    pool.terminate()
    return {"changed": 0, "hang or crash": 0, **outcomes, "slowest, s": round(slowest_s, 2)}


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    with tempfile.TemporaryDirectory() as name:
        results = {
            "current format": count_outcomes(create_files(Path(name)), count, Path(name)),
            "format version 1": count_outcomes(sorted(STORED_V1.glob("*.h5")), count, Path(name)),
        }
    print(json.dumps(results, indent=2))
