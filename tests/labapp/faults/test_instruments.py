import signal
from contextlib import suppress

import numpy as np
import pytest

import labapp
from drivers import DeviceLostError, InstrumentError, ReadingLostError
from labapp.formats.run_layout import Flag
from tests.labapp.acquisition.benches import steady_bench


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.h5"


@pytest.mark.parametrize("sensor", ["camera", "spectrometer", "detector"])
def test_a_nan_is_read_again_and_never_filed(path, sensor):
    options = {"sensor": sensor, "exposure_ms": 5, "darks": 2}
    with steady_bench("sim-spc", camera={"driver": "sim"}, acquisition={"reference_every": 0}) as bench:
        bench.simulation.faults.inject("nan-reading", after=1, times=2)
        run = labapp.capture(bench, "random:2", path, **options)
        assert np.isfinite(run.aperture_readings()).all()
        assert run.dark_log["flags"].tolist() == [0, Flag.RETRIED]
        bench.simulation.faults.inject("nan-reading", after=2, times=999)
        with pytest.raises(ReadingLostError, match=r"not numbers(.|\n)*keeps 0 of"):
            labapp.capture(bench, "random:2", path, overwrite=True, **options)


def test_an_infinite_reading_is_an_overload(monkeypatch):
    with steady_bench("sim-spc") as bench:
        monkeypatch.setattr(bench.detector, "_read", lambda: -np.inf)
        assert bench.detector.read() == bench.detector.full_scale


def test_a_row_is_not_spread_over_a_frame(path, monkeypatch):
    with steady_bench() as bench:
        monkeypatch.setattr(bench.camera, "_read", lambda: np.ones(bench.camera.shape[1]))
        with pytest.raises(InstrumentError, match="announces readings of shape"):
            labapp.capture(bench, "random:2", path, exposure_ms=5)
    assert not len(labapp.read_run(path).dark_log)


def test_a_source_that_is_lost_late_leaves_a_whole_run_and_says_so(path):
    with steady_bench() as bench:

        def unplug(progress):
            if (progress.stage, progress.done) == ("Capturing", 1):
                bench.simulation.faults.unplugged.add("source")

        with pytest.raises(DeviceLostError, match=r"check it by hand(.|\n)*is whole, with all of its 3") as lost:
            labapp.capture(bench, "random:3", path, progress=unplug)
        assert (lost.value.kind, bench.simulation.is_parked) == ("source", True)
        bench.simulation.faults.unplugged.clear()


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_script_that_is_told_to_end_leaves_the_bench_safe(path, name):
    number = getattr(signal, name, signal.SIGTERM)

    def end(progress):
        assert signal.getsignal(number) != signal.SIG_DFL
        if (progress.stage, progress.done) == ("Capturing", 1):
            signal.raise_signal(number)

    before = signal.signal(number, signal.SIG_DFL)
    with steady_bench() as bench:
        with pytest.raises(KeyboardInterrupt, match="keeps 2 of its 4"):
            labapp.capture(bench, "random:4", path, progress=end)
        assert (bench.simulation.is_parked, bench.simulation.is_shutter_open) == (True, False)
    assert signal.signal(number, before) == signal.SIG_DFL


def test_a_series_asks_for_a_hand_worked_shutter_only_in_its_first_run(tmp_path):
    prompts = []
    with steady_bench(source={"driver": "manual", "lines_nm": 550}) as bench:
        answer, bench.host.ask = bench.host.ask, lambda prompt: (prompts.append(prompt.step), answer(prompt))
        first, _, third = labapp.capture_series(bench, "random:2", tmp_path, runs=3, every_s=0)
        assert prompts == ["select-light", "unblock-light", "block-light", "unblock-light"]
        longer = labapp.capture(bench, "random:2", tmp_path / "longer.h5", darks=first, exposure_ms=50)
    np.testing.assert_array_equal(third.raw_darks(), first.raw_darks())
    assert third.aperture_readings().sum() == pytest.approx(first.aperture_readings().sum(), rel=0.01)
    assert set(longer.dark_log["exposure_ms"]) == {50}


def test_an_interrupt_that_some_library_swallows_still_stops_the_run(path):
    def swallow(progress):
        if (progress.stage, progress.done) == ("Capturing", 1):
            with suppress(KeyboardInterrupt):
                signal.raise_signal(signal.SIGTERM)

    with steady_bench() as bench:
        with pytest.raises(KeyboardInterrupt, match="keeps 2 of its 4"):
            labapp.capture(bench, "random:4", path, progress=swallow)
        assert labapp.capture(bench, None, path, resume=True).complete
