import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import tomlkit

import labapp
from labapp.formats.run_layout import LOG

RUN, CALIBRATION = "cassi-run.h5", "cassi-calibration.h5"
READERS = {
    RUN: f"export {RUN} -o out.npy",
    "spc-unfinished.h5": "capture spc.toml -o spc-unfinished.h5 --resume",
    "spc-calibration.sweep.h5": "calibrate spc-calibration.sweep.h5 -o out.h5",
    CALIBRATION: f"check cassi.toml --calibration {CALIBRATION}",
    "cube.npz": "export cube.npz -o out.mat",
    "masks.npz": "reconstruct codes.npy --mask masks.npz -o out.npz",
    "readings.json": "compare cube.npz --readings readings.json",
    "collection/collection.json": "collect spc.toml --apertures random:1 --labels 1 -o collection",
    "design/decoder.safetensors": "evaluate design",
    "unfinished-design/checkpoint.safetensors": "design design/recipe.toml -o unfinished-design --resume",
}


def replace_dataset(path, name, values=None, **options):
    with h5py.File(path, "r+") as file:
        del file[name]
        if values is not None or options:
            file.create_dataset(name, data=values, **options)


@pytest.mark.parametrize("name", READERS)
def test_a_truncated_or_foreign_file_is_named_and_left_alone(lab, refused, name):
    path = Path(name)
    whole, other = path.read_bytes(), Path("spc-calibration.h5" if name != CALIBRATION else RUN).read_bytes()
    for spoilt in (b"", whole[:9], whole[: len(whole) // 2], whole[:-3], bytes(len(whole)), other):
        path.write_bytes(spoilt)
        assert path.name in refused(READERS[name]).splitlines()[-1]
        assert path.read_bytes() == spoilt


@pytest.mark.parametrize(("name", "read"), [("spc-run.h5", labapp.read_run), (CALIBRATION, labapp.read_calibration)])
def test_no_part_can_be_missing_or_misshapen(lab, name, read):
    path, datasets = Path(name), []
    with h5py.File(path) as file:
        file.visititems(lambda key, node: datasets.append(key) if isinstance(node, h5py.Dataset) else None)
    whole = path.read_bytes()
    for dataset in [each for each in datasets if not each.startswith(("held_out/", "settings/"))]:
        for values in (None, np.ones((3, 2, 2, 2))):
            path.write_bytes(whole)
            replace_dataset(path, dataset, values)
            with pytest.raises(labapp.LabappError, match=f"{name} is damaged"):
                read(path)


@pytest.mark.parametrize(
    ("name", "dataset", "command"),
    [
        ("spc-run.h5", "frames/readings", "reconstruct spc-run.h5 -o out.npz"),
        ("spc-run.h5", "darks/readings", "export spc-run.h5 -o out.npy"),
        (CALIBRATION, "model/optics/coefficients", READERS[CALIBRATION]),
        ("spc-calibration.h5", "model/field", "reconstruct spc-run.h5 --calibration spc-calibration.h5 -o out.npz"),
    ],
)
def test_a_nan_in_one_of_our_files_reaches_no_result(lab, refused, name, dataset, command):
    with h5py.File(name, "r+") as file:
        file[dataset][0] = np.nan
    assert "not numbers" in refused(command)


def test_a_log_that_names_no_pattern_is_not_resumed(lab, refused):
    with h5py.File("spc-unfinished.h5", "r+") as file:
        file["frames/log"][-1] = np.array((999, 0, 0, 0, 0, 0), LOG)
    assert "patterns that it does not hold" in refused(READERS["spc-unfinished.h5"])


def test_a_calibration_of_the_other_system_is_called_that(lab, refused):
    assert "its system is cassi, not spc" in refused(f"check spc.toml --calibration {CALIBRATION}")


CAPPED = """
import os, resource, sys
import labapp.workflows.capture, labapp.workflows.calibrate, labapp.workflows.info, sim_backend.twins
from labapp.cli import main
cap = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE") + (500 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for command in sys.argv[1:]:
    main([*command.split(), "--json"])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on memory")
def test_what_is_past_a_limit_is_refused_before_it_takes_memory(lab):
    def claiming(source, name, shapes):
        Path(name).write_bytes(Path(source).read_bytes())
        for dataset, (shape, dtype) in shapes.items():
            replace_dataset(name, dataset, shape=shape, dtype=dtype, chunks=bool(shape) or None)
        return name

    def frames(count, shape):
        return {"frames/readings": ((count, *shape), "u2"), "frames/log": (count, LOG), "frames/done": (count, "u1")}

    wide = frames(2, (16_000, 16_000)) | {"darks/readings": ((1, 16_000, 16_000), "u2")}
    claiming(RUN, "wide.h5", wide | {"pattern_roles": (40, "u1"), "patterns": ((40, 24, 3), "u1")})
    with Path("large.safetensors").open("wb") as file:
        file.truncate(9 << 30)
    huge = {"aperture": {"size": [8000, 8000]}, "simulation": {"dmd_shape": [8192, 8192]}}
    many = {"system": "spc", "acquisition": {"averages": 10_000}}
    for name, tables in {"huge.toml": huge, "many.toml": many}.items():
        Path(name).write_text(tomlkit.dumps(tables | {kind: {"driver": "sim"} for kind in ("dmd", "detector")}))
    causes = {
        f"info {claiming(RUN, 'long.h5', frames(10**9, (72, 80)))}": "past a run's limits",
        f"info {claiming(RUN, 'weights.h5', {'weights': (10**9, 'f8')})}": "past a run's limits",
        f"info {claiming(RUN, 'header.h5', {'header': ((), 'S2000000000')})}": "is no text",
        f"info {claiming(CALIBRATION, 'maps.h5', {'model/lamp_field': ((30_000, 30_000), 'f4')})}": "past 2 GiB",
        "export wide.h5 -o out.npy": "loaded at once",
        "info large.safetensors": "limit of 8 GiB",
        "capture spc.toml --apertures random:999999999 -o out.h5": "the limits are",
        "capture spc.toml --apertures random:9990000 -o out.h5": "the limits are",
        "capture huge.toml --apertures hadamard -o out.h5": "simulation's limit",
        "calibrate many.toml -o out.h5": "the limits are",
    }
    result = subprocess.run([sys.executable, "-c", CAPPED, *causes], capture_output=True, text=True, check=True)
    Path("large.safetensors").unlink()
    for (command, cause), line in zip(causes.items(), result.stdout.splitlines(), strict=True):
        assert cause in json.loads(line)["error"], command
