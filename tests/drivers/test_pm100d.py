import pytest

from drivers import OpenError
from sim_backend.emulators.meters import Pm100dEmulator
from tests.drivers.rigs import pm100d, pm100d_on_usb
from tests.drivers.simulation import host_of, small_bench


@pytest.fixture
def device():
    return Pm100dEmulator(small_bench())


def rig(device, **settings):
    return pm100d(device.bench, host_of(device.bench), device, **settings)


def test_it_reads_watts_on_the_fixed_range_that_the_meter_chose(device):
    with rig(device, range_w=4e-4, wavelength_nm=600) as meter, meter:
        assert meter.read() == pytest.approx(1e-4 * device.bench.read_photodiode(100), rel=0.01)
        assert (meter.unit, meter.full_scale, meter.set_exposure(10)) == ("W", 1e-3, 9)
        assert meter.snapshot()["wavelength_nm"] == 600
    assert device.state["SENS:POW:DC:RANG:AUTO"] == "0"


def test_an_overload_reads_as_full_scale(device):
    with rig(device, range_w=1e-6) as meter, meter:
        assert meter.read() == 1e-6


def test_a_head_without_a_bandwidth_filter_works(device):
    del device.state["INP:PDI:FILT:LPAS:STAT"]
    with rig(device) as meter, meter:
        assert meter.set_exposure(6) == 6


def test_a_missing_head_is_named(device):
    device.head = "no sensor,,,,,"
    with rig(device) as meter, pytest.raises(OpenError, match="no sensor head"):
        meter.open()


def test_a_wavelength_outside_the_heads_range_is_refused(device):
    with rig(device, wavelength_nm=1550) as meter, pytest.raises(OpenError, match="out of range"):
        meter.open()


def test_a_meter_that_visa_cannot_see_names_the_backend_and_the_known_causes(device):
    """PyVISA's issues 595 and 758."""
    device.bench.faults.unplugged.add("detector")
    with pm100d_on_usb(device.bench, host_of(device.bench)) as meter, pytest.raises(OpenError) as failure:
        meter.open()
    assert failure.match(r"PyVisaLibrary.*TLPM.*reinstall NI-VISA")
