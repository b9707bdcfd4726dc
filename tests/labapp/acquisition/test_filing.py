"""A frame is written while the next is exposed, and no promise about the file suffers from it."""

import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest

import labapp
from drivers import DeviceLostError
from labapp.acquisition.filing import one_behind
from labapp.formats.run_writer import Series
from tests.labapp.acquisition.benches import steady_bench

OPTIONS = {"exposure_ms": 20, "darks": 1}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.h5"


@pytest.fixture
def written(monkeypatch):
    """The readings that have reached a slow disk."""
    readings, append = [], Series.append

    def slowly(series, new, log):
        time.sleep(0.02)
        append(series, new, log)
        readings.extend(new)

    monkeypatch.setattr(Series, "append", slowly)
    return readings


@contextmanager
def files_limited_to(size_bytes):
    """The system itself then refuses every write past that place in a file."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        yield lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, before[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_filing_runs_beside_the_caller_who_gets_one_ahead_at_most():
    filed, may_end = [], threading.Event()
    with one_behind() as start:
        start(lambda: filed.append(may_end.wait(30)))
        threading.Timer(0.05, may_end.set).start()
        start(lambda: filed.append("second"))
        assert filed[0] is True
    assert filed == [True, "second"]


@pytest.mark.parametrize("filings_after", [0, 1])
def test_a_failed_filing_is_raised_and_no_later_one_takes_its_place(filings_after):
    def file_all():
        with one_behind() as start:
            for filing in [lambda: 1 / 0, *[lambda: filed.append("later")] * filings_after]:
                start(filing)

    filed = []
    with pytest.raises(ZeroDivisionError):
        file_all()
    assert filed == []


def test_progress_counts_only_frames_that_are_on_the_disk(path, written):
    seen = []

    def progress(step):
        if step.stage == "Capturing":
            seen.append((step.done, len(written) - OPTIONS["darks"]))

    with steady_bench() as bench:
        labapp.capture(bench, "random:6", path, progress=progress, **OPTIONS)
    assert all(reported <= on_disk for reported, on_disk in seen)
    assert seen[-1] == (6, 6)


@pytest.mark.parametrize("ending", [KeyboardInterrupt, DeviceLostError])
def test_every_frame_that_was_read_is_kept_although_the_disk_lags(path, written, monkeypatch, ending):
    def read_five():
        if len(readings) == 5:
            raise ending
        readings.append(read())
        return readings[-1]

    with steady_bench() as bench:
        readings, read = [], bench.camera.read
        monkeypatch.setattr(bench.camera, "read", read_five)
        with pytest.raises(ending, match="keeps 4 of its 6 frames"):
            labapp.capture(bench, "random:6", path, **OPTIONS)
    np.testing.assert_array_equal(labapp.read_run(path).raw_frames(), readings[1:])


@pytest.mark.parametrize("side", [64, 400], ids=["small enough for HDF5 to buffer", "large"])
def test_a_disk_that_fills_up_ends_the_run_with_one_message_and_the_run_resumes(path, side):
    tables = {"simulation": {"camera_shape": (side, side)}}
    with steady_bench(**tables) as bench:
        whole = labapp.capture(bench, "random:40", path.with_name("whole.h5"), **OPTIONS)
    with (
        steady_bench(**tables) as bench,
        files_limited_to(whole.path.stat().st_size - 20 * whole.raw_darks().nbytes) as fill_disk,
        pytest.raises(labapp.LabappError, match=r"^Cannot write \S*run.h5: [\w ,]+\. Make room.*\n.*keeps 20 of"),
    ):
        labapp.capture(bench, "random:40", path, progress=lambda _: path.exists() and fill_disk(), **OPTIONS)
    kept = labapp.read_run(path).raw_frames()
    assert len(kept) == 20
    np.testing.assert_array_equal(kept, whole.raw_frames()[: len(kept)])
    with steady_bench(**tables) as bench:
        assert labapp.capture(bench, None, path, resume=True).complete
