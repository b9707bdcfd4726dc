"""What every instrument guarantees, whatever its kind."""

import json

import numpy as np
import pytest

from drivers import DeviceLostError, InstrumentError
from drivers.manual_source import ManualSource

KINDS = ("dmd", "camera", "spectrometer", "source", "detector")


def use(instrument):
    match instrument.kind:
        case "dmd":
            instrument.show(np.ones(instrument.shape, bool))
        case "source":
            instrument.tune(instrument.range_nm[0])
            instrument.open_shutter()
        case _:
            instrument.read()


def test_opening_and_closing_twice_is_harmless_and_keeps_the_identity(rig):
    instrument = rig.instrument
    identity = instrument.identity
    instrument.open()
    instrument.close()
    instrument.close()
    assert not instrument.is_open
    with pytest.raises(InstrumentError, match="closed"):
        use(instrument)
    with instrument:
        use(instrument)
        assert instrument.identity == identity != ""
    assert not instrument.is_open


def test_the_snapshot_can_be_stored_with_a_run(rig):
    snapshot = rig.instrument.snapshot()
    assert json.loads(json.dumps(snapshot, allow_nan=False)) == snapshot
    assert (snapshot["identity"], snapshot["simulated"]) == (rig.instrument.identity, rig.instrument.simulated)


def test_making_safe_and_closing_ask_nobody_and_work_after_a_cancellation(rig):
    instrument = rig.instrument
    use(instrument)
    rig.prompts.clear()
    instrument.host.cancel.set()
    instrument.make_safe()
    instrument.close()
    assert not rig.prompts
    assert not instrument.is_open


def test_an_unplugged_device_is_reported_and_works_once_it_is_back(rig, simulation):
    instrument = rig.instrument
    if isinstance(instrument, ManualSource):
        pytest.skip("has no cable")
    unplugged = simulation.faults.unplugged
    unplugged.add(instrument.kind)
    with pytest.raises(DeviceLostError, match=r"(?i)plug|cable"):
        use(instrument)
    try:
        instrument.close()
    except DeviceLostError:
        assert instrument.kind in ("dmd", "source"), "only these have something to leave safe"
    assert not instrument.is_open

    with pytest.raises(InstrumentError):
        instrument.open()
    assert not instrument.is_open

    unplugged.clear()
    instrument.open()
    use(instrument)
