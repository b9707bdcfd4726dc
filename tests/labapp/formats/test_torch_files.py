import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import labapp

CODE = np.random.default_rng(0).random((16, 16)) > 0.5
TENSOR = torch.from_numpy(CODE).float()[None, None]


@pytest.mark.parametrize(
    "source", [torch.nn.Parameter(TENSOR), TENSOR.bfloat16(), TENSOR[0, 0].to_sparse(), [torch.nn.Parameter(TENSOR[0])]]
)
def test_readers_accept_tensors(source):
    assert_array_equal(labapp.read_apertures(source), CODE[None], strict=True)
    assert_array_equal(labapp.read_mask(source), CODE)
    assert_array_equal(labapp.read_frames(source), CODE[None])
    assert_array_equal(labapp.read_cube(source).data, CODE[None])


def test_capture_accepts_parameters_and_torch_files(tmp_path):
    torch.save(torch.nn.Parameter(TENSOR), tmp_path / "a.pt")
    torch.save({"epoch": 3, "model": {"code.weight": TENSOR}}, tmp_path / "a.pth")
    with labapp.simulated_bench("sim-spc", CODE.shape) as bench:
        for source in (torch.nn.Parameter(TENSOR), TENSOR.numpy(), tmp_path / "a.pt", tmp_path / "a.pth"):
            run = labapp.capture(bench, source, tmp_path / "run.h5", exposure_ms=5, overwrite=True)
            assert_array_equal(run.apertures(), CODE[None])


def test_state_dict_offers_its_keys(tmp_path):
    layers = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Linear(4, 5))
    torch.save(layers.state_dict(), path := tmp_path / "a.pt")
    with pytest.raises(labapp.AmbiguousError) as error:
        labapp.read_mask(path)
    assert error.value.choices == [f"{path}:0.weight", f"{path}:1.weight"]
    assert_array_equal(labapp.read_mask(error.value.choices[1]), layers[1].weight.detach())


def test_cube_in_a_torch_file_has_its_bands_first(tmp_path):
    cube = torch.arange(5 * 12 * 16.0).reshape(1, 5, 12, 16)
    torch.save(cube, tmp_path / "a.pt")
    assert_array_equal(labapp.read_cube(tmp_path / "a.pt").data, cube[0])


def test_pickled_code_is_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "marker").touch, ()

    torch.save({"mask": TENSOR, "payload": Payload()}, tmp_path / "a.pt")
    with pytest.raises(labapp.LabappError, match="holds Python objects"):
        labapp.read_mask(tmp_path / "a.pt")
    assert not (tmp_path / "marker").exists()


def test_other_sources_do_not_import_torch(tmp_path):
    np.save(tmp_path / "a.npy", CODE)
    script = """
import sys, numpy, labapp
with labapp.simulated_bench("sim-spc", (16, 16)) as bench:
    for source in ("a.npy", numpy.load("a.npy")):
        labapp.capture(bench, source, "run.h5", exposure_ms=5, overwrite=True)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
