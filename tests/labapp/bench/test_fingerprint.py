import pytest

from labapp.bench.fingerprint import find_data_setting_change

SNAPSHOT = {
    "exposure_ms": 10.0,
    "mode": "software",
    "nodes": {
        "ExposureTimeAbs": 1e4,
        "TriggerMode": "On",
        "Gamma": 1.0,
        "ReverseX": False,
        "LUTEnable": False,
        "BinningVertical": 1,
        "VendorNoiseFilter": 0,
    },
}


@pytest.mark.parametrize(
    ("name", "value"),
    [("Gamma", 0.8), ("ReverseX", True), ("LUTEnable", True), ("BinningVertical", 2), ("VendorNoiseFilter", 1)],
)
def test_any_other_node_invalidates_a_calibration(name, value):
    changed = SNAPSHOT | {"nodes": SNAPSHOT["nodes"] | {name: value}}
    assert find_data_setting_change(SNAPSHOT, changed) == (name, SNAPSHOT["nodes"][name], value)


def test_exposure_triggers_and_newly_recorded_settings_do_not():
    nodes = SNAPSHOT["nodes"] | {"ExposureTimeAbs": 5e3, "TriggerMode": "Off", "DigitalShift": 0}
    assert find_data_setting_change(SNAPSHOT, {"exposure_ms": 5.0, "mode": "restart", "nodes": nodes}) is None
