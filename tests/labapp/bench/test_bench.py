import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import labapp
from drivers import CancelledError, Clock, DeviceLostError, OpenError, Prompt
from labapp.bench import Fingerprint, build_simulation, parse_bench, template_config, template_text
from sim_backend import Scene
from sim_backend.twins import CameraTwin
from tests.labapp.bench import own_drivers

OWN_CAMERA = {"driver": f"{own_drivers.__name__}:Camera"}
OWN_DMD = {"driver": f"{own_drivers.__name__}:Dmd", "settle_ms": 0}


def own_bench(**aperture):
    return labapp.open_bench(parse_bench("", overrides={"dmd": OWN_DMD, "aperture": aperture}))


@given(st.integers(1, 5), st.integers(1, 7), st.integers(1, 9), st.none() | st.tuples(*[st.integers(0, 5)] * 2))
def test_cells_land_on_their_mirrors(cell, rows, columns, offset):
    pattern = np.random.default_rng(rows).integers(2, size=(columns, rows)).T
    top, left = offset or ((40 - rows * cell) // 2, (60 - columns * cell) // 2)
    expected = np.zeros((40, 60), bool)
    expected[top : top + rows * cell, left : left + columns * cell] = np.kron(pattern, np.ones((cell, cell)))
    with own_bench(size=(rows, columns), cell_mirrors=cell, offset_mirrors=offset) as bench:
        bench.show(pattern)
        np.testing.assert_array_equal(bench.dmd.mirrors, expected)


def test_what_does_not_fit_the_dmd_is_refused_with_what_would():
    with pytest.raises(labapp.LabappError, match=r"largest size that does is \[20, 30\]"):
        own_bench(size=(21, 8), cell_mirrors=2)
    with pytest.raises(labapp.LabappError, match=r"nearest valid value is \[32, 3\]"):
        own_bench(size=(8, 8), offset_mirrors=(33, 3))
    with own_bench(size=(8, 8)) as bench, pytest.raises(labapp.LabappError, match="holds 0 and 1"):
        bench.show(np.full((8, 8), 0.5))


def test_a_partial_bench_opens_and_finds_its_files_beside_it(tmp_path):
    (tmp_path / "bench.toml").write_text(f'[camera]\ndriver = "{OWN_CAMERA["driver"]}"\nproducer = "sdk/a.cti"')
    with labapp.open_bench(tmp_path / "bench.toml") as bench:
        assert bench.camera.settings.producer == tmp_path / "sdk" / "a.cti"
        assert (bench.has("camera"), bench.has("dmd"), bench.simulated, bench.simulation) == (True, False, False, None)
        with pytest.raises(labapp.LabappError, match=r"Add a \[dmd\] table"):
            bench.show(np.ones((128, 128), bool))
    assert not bench.camera.is_open


def test_every_failure_to_open_is_in_one_message_and_the_rest_are_closed():
    config = template_config("sim-cassi", (16, 16), spectrometer={"driver": "tests.labapp.bench.needs_a_package:S"})
    simulation = build_simulation(config)
    simulation.faults.unplugged.add("dmd")
    camera = CameraTwin(None, None, simulation)
    with pytest.raises(OpenError, match=r"spectrometer did not open.*absent_vendor_package.*dmd did not open"):
        labapp.open_bench(config, instruments=[camera], simulation=simulation)
    assert not camera.is_open


def test_only_a_bench_of_twins_runs_on_virtual_time_and_spares_the_operator():
    prompt, asked = Prompt("Do it.", "line-lamp"), []
    with labapp.open_bench(template_config("sim-cassi", (16, 16)), asked.append) as bench:
        bench.host.wait(3600)
        bench.host.ask(prompt)
        assert (bench.simulation.light.shape, asked) == ("mercury-argon", [])
    with labapp.open_bench(template_config("sim-cassi", (16, 16), camera=OWN_CAMERA), asked.append) as bench:
        bench.host.ask(prompt)
        assert (bench.simulation.light.shape, asked) == ("mercury-argon", [prompt])
        assert type(bench.host.clock) is Clock
        assert bench.simulated


def test_a_scene_can_be_a_file_beside_the_bench_file_or_an_object(tmp_path):
    cube = np.random.default_rng(0).uniform(0, 4000, (16, 16, 31))
    np.savez(tmp_path / "cube.npz", cube=cube, wavelengths_nm=np.arange(400, 701, 10))
    (tmp_path / "bench.toml").write_text(template_text("sim-cassi", (16, 16)).replace('"colour-chart"', '"cube.npz"'))
    with labapp.open_bench(tmp_path / "bench.toml") as bench:
        np.testing.assert_allclose(bench.simulation.truth.reflectance([410])[0], cube[..., 1] / cube.max(), atol=1e-5)
    with labapp.simulated_bench(size=(16, 16), scene=Scene(np.full((2, 4, 4), 0.3), np.array([400, 700]))) as bench:
        np.testing.assert_allclose(bench.simulation.truth.reflectance([500]), 0.3, atol=1e-6)
    with pytest.raises(labapp.LabappError, match="Did you mean 'colour-chart'"):
        labapp.simulated_bench(scene="color-chart")


@pytest.mark.parametrize("ending", [KeyboardInterrupt, CancelledError])
def test_work_ends_parked_and_shut(ending):
    cancel = threading.Event()

    def work():
        with bench.working(cancel):
            bench.light_scene()
            bench.show_uniform(on=True)
            cancel.set()
            if ending is KeyboardInterrupt:
                raise KeyboardInterrupt
            bench.camera.read()

    with labapp.simulated_bench(size=(16, 16)) as bench:
        with pytest.raises(ending):
            work()
        assert (bench.simulation.is_parked, bench.simulation.is_shutter_open) == (True, False)
        assert bench.camera.read().shape == bench.camera.shape


def test_a_lost_source_does_not_keep_the_dmd_from_parking():
    bench = labapp.simulated_bench(size=(16, 16))
    bench.show_uniform(on=True)
    bench.simulation.faults.unplugged.add("source")
    with pytest.raises(DeviceLostError, match="source could not be left safe"):
        bench.close()
    assert bench.simulation.is_parked
    assert not any(instrument.is_open for instrument in bench.instruments.values())


def test_fingerprints_name_what_differs():
    def fingerprint(seed=0, **tables):
        with labapp.simulated_bench("sim-spc", (16, 16), seed, **tables) as bench:
            return Fingerprint.model_validate_json(bench.fingerprint.model_dump_json())

    first = fingerprint()
    assert not first.differences(fingerprint(source=None))
    assert first.differences(fingerprint(source=None), ["source"]) == ["source is simulated source 0, not absent"]
    assert first.differences(fingerprint(aperture={"offset_mirrors": (0, 0)})) == [
        "offset_mirrors is (320, 448), not (0, 0)"
    ]
    with pytest.raises(labapp.LabappError, match=r"a\.h5 is from another bench.*detector 0, not simulated detector 1"):
        first.require_same(fingerprint(seed=1), "a.h5", "Calibrate again.", ["detector"])
