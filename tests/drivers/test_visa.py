"""The VISA connection, under real PyVISA-py."""

import sys
import threading
from contextlib import contextmanager, suppress

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from drivers import CancelledError, DeviceLostError, MissingLibraryError, OpenError, ReadingLostError
from drivers.scpi import MARKERS
from drivers.visa import Dialect, VisaLink, VisaSettings
from sim_backend.emulators.meters import Pm100dEmulator
from tests.drivers.rigs import USB_BITS_PER_S, serial_cable, usb_tmc_cable
from tests.drivers.simulation import cancel_after, host_of, small_bench

pytest.importorskip("pyvisa")
METER = Dialect("meter", MARKERS)


@contextmanager
def linked(bench, bus="serial", timeout_s=0.2):
    cable = (
        serial_cable(Pm100dEmulator(bench)) if bus == "serial" else usb_tmc_cable(Pm100dEmulator(bench, USB_BITS_PER_S))
    )
    host = host_of(bench)
    with cable as plugged:
        link = VisaLink(VisaSettings(resource=plugged.resource, visa_library="@py", timeout_s=timeout_s), host, METER)
        yield link, host, plugged
        link.close()


def echo(link, number, takes_s=0.0):
    return link.ask(f"SENS:AVER:COUN {number}", "SENS:AVER:COUN?", parse=int, takes_s=takes_s)


@given(
    st.lists(st.sampled_from(["late-reply", "lost-reply", "garbled-reply", None]), max_size=12),
    st.sampled_from([0.21, 0.45, 0.7, 1.5]),
    st.none() | st.floats(0, 1),
)
@example(["late-reply"], 1.5, None)
@example([None, "late-reply", "late-reply", "late-reply", "late-reply"], 0.45, None)
def test_a_reply_never_answers_another_query(faults, late_s, cancel_s):
    bench = small_bench()
    for position, fault in enumerate(faults):
        bench.faults.inject(fault, after=position)
    with linked(bench) as (link, host, cable):
        cable.device.late_s = late_s
        if cancel_s is not None:
            cancel_after(host, cancel_s)
        answered = []
        for number in range(1, 20):
            with suppress(DeviceLostError, ReadingLostError, CancelledError):
                assert echo(link, number) == number
                answered.append(number)
            host.cancel.clear()
        assert 19 in answered


def test_a_device_that_answers_the_marker_alone_is_not_said_to_be_unplugged():
    with linked(small_bench()) as (link, _, _), pytest.raises(ReadingLostError, match=r"is there.*UNKNOWN\? 3 times"):
        link.ask("UNKNOWN?", parse=str)


def test_a_cancelled_query_leaves_the_device_time_to_finish():
    with linked(small_bench()) as (link, host, _):
        echo(link, 2000)
        cancel_after(host, 0.1)
        with pytest.raises(CancelledError):
            link.ask("READ?", parse=float, takes_s=6.0)
        host.cancel.clear()
        assert echo(link, 1) == 1


def test_a_read_that_blocks_in_the_library_can_be_cancelled_and_is_waited_out():
    with linked(small_bench(real_time=True), "usb", timeout_s=10) as (link, host, cable):
        echo(link, 1)
        read, released = cable.read, threading.Event()

        def blocking_read(*arguments):
            cable.read = read
            host.cancel.set()
            released.wait()
            return read(*arguments)

        cable.read = blocking_read
        with pytest.raises(CancelledError):
            echo(link, 2)
        host.cancel.clear()
        threading.Timer(1.2, released.set).start()
        assert echo(link, 3) == 3


def test_a_pulled_adapter_is_named():
    with linked(small_bench()) as (link, _, cable):
        echo(link, 1)
        cable.unplug()
        with pytest.raises(DeviceLostError, match=f"meter at {cable.resource}.*unplugged"):
            echo(link, 2)


@pytest.mark.parametrize(
    ("typed", "resource"),
    [("com3", "ASRL3::INSTR"), ("/dev/ttyUSB0", "ASRL/dev/ttyUSB0::INSTR"), ("GPIB0::22::INSTR", "GPIB0::22::INSTR")],
)
def test_a_serial_port_may_go_by_its_own_name(typed, resource):
    assert VisaSettings(resource=typed).resource == resource


def test_a_port_that_does_not_exist_is_named(tmp_path):
    settings = VisaSettings(resource=f"ASRL{tmp_path / 'port'}::INSTR", visa_library="@py")
    with pytest.raises(OpenError, match=r"cannot open the meter.*Check `resource`"):
        VisaLink(settings, host_of(small_bench()), METER)


def test_what_is_missing_is_named(monkeypatch, tmp_path):
    settings = VisaSettings(resource="ASRL1::INSTR", visa_library=str(tmp_path / "visa.dll"))
    with pytest.raises(MissingLibraryError, match=r"visa\.dll.*Install NI-VISA"):
        VisaLink(settings, host_of(small_bench()), METER)
    monkeypatch.setitem(sys.modules, "pyvisa", None)
    with pytest.raises(MissingLibraryError, match="pip install pyvisa"):
        VisaLink(settings, host_of(small_bench()), METER)
