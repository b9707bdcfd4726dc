import os
from pathlib import Path

import pytest
from hypothesis import settings

if "PYTEST_XDIST_WORKER" in os.environ:
    # The workers already fill the cores, and torch's threads spin while they wait for each other.
    os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

CASSI = {
    "size": (48, 56),
    "seed": 3,
    "scene": "textured-objects",
    "simulation": {"rotation_deg": 45, "mirrored": True, "stuck_mirror_fraction": 0.002},
}


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public data in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def calibration(tmp_path_factory):
    """Of the bench that `cassi_bench` opens."""
    import labapp

    with labapp.simulated_bench(**CASSI) as bench:
        return labapp.calibrate(bench, tmp_path_factory.mktemp("calibration") / "calibration.h5")


@pytest.fixture
def cassi_bench():
    """A small, mirrored CASSI at 45 degrees, with a few stuck mirrors."""
    import labapp

    with labapp.simulated_bench(**CASSI) as bench:
        yield bench


@pytest.fixture
def truth(cassi_bench, calibration):
    return cassi_bench.simulation.truth.reflectance(calibration.cassi.bands_nm)
