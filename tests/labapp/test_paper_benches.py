"""The templates of the paper's benches: with nothing installed, and with every device on its emulator."""

import sys
from functools import partial

import numpy as np
import pytest

import labapp
from labapp.bench import template_config
from tests.drivers import rigs
from tests.drivers.emulated_bench import emulated_bench
from tests.drivers.rigs_dmd_camera import alp_dmd, genicam_camera

SIZE = (16, 16)
RIGS = {
    "alp": alp_dmd,
    "genicam": partial(genicam_camera, model="stingray"),
    "ocean-usb": rigs.ocean_usb,
    "cornerstone": rigs.cornerstone,
    "scpi-multimeter": rigs.multimeter_34401a,
}


@pytest.mark.parametrize(
    ("template", "remedies"),
    [
        ("paper-cassi", {"dmd": "ViALUX", "camera": "Vimba", "spectrometer": "seabreeze", "source": "pyvisa"}),
        ("paper-spc", {"dmd": "ViALUX", "spectrometer": "seabreeze", "detector": "pyvisa"}),
    ],
)
def test_the_doctor_gives_one_line_for_each_missing_library(tmp_path, monkeypatch, template, remedies):
    pytest.importorskip("genicam")
    # On a lab's computer too, this must reach no real device.
    monkeypatch.delenv("GENICAM_GENTL64_PATH", raising=False)
    for package in ("pyvisa", "usb.core"):
        monkeypatch.setitem(sys.modules, package, None)
    diagnosis = labapp.doctor(template_config(template, dmd={"library": str(tmp_path / "alpD41.dll")}))
    assert diagnosis.failed == list(diagnosis.checks) == list(remedies)
    for kind, remedy in remedies.items():
        (line,) = diagnosis.checks[kind].detail.splitlines()
        assert remedy in line


@pytest.mark.parametrize("template", ["paper-cassi", "paper-spc"])
def test_the_doctor_passes_and_a_capture_works_with_the_templates_own_settings(tmp_path, template):
    drivers = [
        partial(RIGS[table["driver"]], **{key: table[key] for key in table.keys() - {"driver", "resource"}})
        for table in template_config(template).instruments.values()
    ]
    with emulated_bench(template, SIZE, drivers, simulation={"lamp_drift": 0}) as bench:
        assert not any(instrument.simulated for instrument in bench.instruments.values())
        diagnosis = labapp.doctor(bench, lamp=True)
        run = labapp.capture(bench, [np.zeros(SIZE), np.ones(SIZE)], tmp_path / "run.h5")
    assert {name: diagnosis.checks[name].detail for name in diagnosis.failed} == {}
    assert {"light", "follows", "settling", "linearity", "wavelengths"} < set(diagnosis.checks)
    all_off, all_on = run.aperture_readings().reshape(2, -1).max(axis=1)
    assert all_on > 20 * abs(all_off)
