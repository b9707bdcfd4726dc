import logging
import sys
from types import ModuleType

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drivers import CancelledError, DeviceLostError, InstrumentError, MissingLibraryError, OpenError, UnsupportedError
from drivers.dlpc900 import Dlpc900
from drivers.dlpc900.dmd import lut_entry
from drivers.dlpc900.image import encode_image, merge_patterns
from drivers.dlpc900.link import request_reports
from sim_backend.emulators.dlpc900 import Dlpc900Board
from sim_backend.emulators.dlpc900_image import decode_image, pattern_of
from tests.drivers.rigs_dmd_camera import cancel_once, cassi_bench, dlpc900_dmd, noise, pulses_of


@pytest.fixture
def bench():
    return cassi_bench()


@pytest.fixture
def dmd(bench):
    with dlpc900_dmd(bench, bench.host, settle_ms=0) as dmd, dmd:
        yield dmd


def blocks(count, shape=(768, 1024), side=32):
    return noise(count, (-(-shape[0] // side), shape[1] // side)).repeat(side, 1).repeat(side, 2)[:, : shape[0]]


def encode(patterns):
    return encode_image(merge_patterns(patterns, patterns[0].shape))


def test_requests_and_replies_match_the_guides_examples(bench):
    (read,) = request_reports(0xC0, 0x11, 0x1100, b"")
    assert read == bytes.fromhex("00 C0 11 02 00 00 11").ljust(65, b"\0")
    (write,) = request_reports(0x00, 0x12, 0x1100, b"\xff\x01" * 3)
    assert write == bytes.fromhex("00 00 12 08 00 00 11 FF 01 FF 01 FF 01").ljust(65, b"\0")
    board = Dlpc900Board(bench)
    board.open_path(b"1-2:1.0")
    board.write(read)
    assert bytes(board.read(64, 10))[:10] == bytes.fromhex("C0 11 06 00 FF 01 FF 01 FF 01")


def test_a_long_request_has_one_header_and_eight_reports():
    data = bytes(range(253)) * 2
    reports = request_reports(0, 1, 0x1A2B, data)
    assert [(len(report), report[0]) for report in reports] == [(65, 0)] * 8
    assert b"".join(report[1:] for report in reports) == bytes.fromhex("00 01 FC 01 2B 1A") + data


def test_table_entries_match_the_guides_example():
    assert lut_entry(0, 200, clear=True, leds=0b001) == bytes.fromhex("00 00 C8 00 00 11 00 00 00 00 00 00")
    assert lut_entry(399, 2**24 - 1, 70_000) == bytes.fromhex("8F 01 FF FF FF 70 70 11 01 00 10 78")


def test_an_image_matches_the_vector_of_the_makers_encoder():
    patterns = np.zeros((24, 2, 200), bool)
    patterns[0, :, :130] = patterns[23, :, 130:] = True
    header = bytes.fromhex("53 70 6C 64 C8 00 02 00 10 00 00 00" + "FF" * 8 + "00 00 00 00 01 02 01 00 00 01")
    image = header.ljust(48, b"\0") + bytes.fromhex("82 01 00 00 01 46 80 00 00 00 01 C8 01 00 01 00")
    assert encode(patterns) == image
    assert np.array_equal([pattern_of(decode_image(image), position) for position in range(24)], patterns)


def test_a_lone_pixel_is_a_repeat_of_one_and_several_are_a_literal():
    pattern = np.array([[[1] + [0] * 10 + [1, 0, 1] + [0] * 10]], bool)
    assert encode(pattern)[48:] == bytes.fromhex(
        "01 000001  0A 000000  00 03 000001 000000 000001  0A 000000  00 01 00"
    )


def test_noise_goes_uncompressed_in_rows_padded_to_16_bytes():
    patterns = noise(24, (5, 21))
    image = encode(patterns)
    assert (image[25], len(image)) == (0, 48 + 5 * 64)
    assert np.array_equal([pattern_of(decode_image(image), position) for position in range(24)], patterns)


@settings(max_examples=300)
@given(
    count=st.integers(1, 24),
    shape=st.tuples(st.integers(1, 8), st.integers(1, 400)),
    cell=st.tuples(st.integers(1, 3), st.sampled_from([1, 1, 2, 3, 127, 128, 129, 256])),
    density=st.sampled_from([0.0, 0.003, 0.05, 0.5, 1.0]),
    specks=st.sampled_from([0.0, 0.001, 0.05]),
    seed=st.integers(0, 2**32),
)
def test_any_patterns_decode_back_exactly(count, shape, cell, density, specks, seed):
    random = np.random.default_rng(seed)
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    patterns = (random.random((count, *shape)) < density)[:, rows // cell[0], columns // cell[1]]
    patterns = np.ascontiguousarray(patterns ^ (random.random(patterns.shape) < specks))
    image = encode(patterns)
    decoded = decode_image(image)
    assert np.array_equal([pattern_of(decoded, position) for position in range(count)], patterns)
    assert not any(pattern_of(decoded, position).any() for position in range(count, 24))
    assert len(image) <= 48 + shape[0] * (3 * shape[1] + 15)


@pytest.mark.parametrize("shape", [(768, 1024), (1080, 1920), (1600, 2560)])
def test_a_shown_pattern_holds_for_a_minute_on_each_chip(shape):
    bench = cassi_bench(dmd_shape=shape)
    with dlpc900_dmd(bench, bench.host, dark_us=300_000) as dmd, dmd:
        for mirrors in blocks(2, shape):
            dmd.show(mirrors)
            assert np.array_equal(dmd.emulator.mirrors, mirrors)
        for _ in range(10):
            bench.clock.sleep(6.1)
            assert np.array_equal(dmd.emulator.mirrors, mirrors)
        dmd.confirm()


def test_a_sequence_of_several_images_plays_in_order_and_again_at_another_pace(dmd, bench):
    patterns = blocks(50)
    dmd.load(iter(patterns), 50)
    assert dmd.emulator.commands.count(0x1A2A) == 3
    for picture_time_ms in (20, 10):
        pulses = pulses_of(bench)
        assert dmd.play(picture_time_ms) == picture_time_ms
        for mirrors in patterns:
            assert np.array_equal(dmd.emulator.mirrors, mirrors)
            bench.clock.sleep(picture_time_ms / 1000)
        bench.catch_up()
        assert np.diff(pulses) == pytest.approx([picture_time_ms / 1000] * 49)
    assert dmd.emulator.commands.count(0x1A2A) == 3


def test_the_table_and_its_configuration_precede_the_image(dmd):
    dmd.emulator.commands.clear()
    dmd.show(np.ones(dmd.shape, bool))
    writes = [command for command in dmd.emulator.commands if command != 0x1A0C]
    assert list(dict.fromkeys(writes)) == [0x1A24, 0x1A34, 0x1A31, 0x1A2A, 0x1A2B, 0x0100]


def test_the_limits_of_exposure_and_the_dark_time_show_in_the_period(bench):
    with dlpc900_dmd(bench, bench.host, dark_us=200, sync_polarity="low") as dmd, dmd:
        dmd.load(blocks(2), 2)
        assert dmd.play(0.01) == 0.305
        assert dmd.emulator.registers[0x1A1D] == bytes.fromhex("01 00 00 EC FF")
        with pytest.raises(UnsupportedError, match=r"up to 16\.7 s"):
            dmd.play(17_000)


def test_a_sequence_is_refused_until_the_sensors_edge_is_known(bench):
    with dlpc900_dmd(bench, bench.host, sync_polarity=None) as dmd, dmd:
        with pytest.raises(UnsupportedError, match="sync_polarity"):
            dmd.load(blocks(2), 2)
        dmd.show(blocks(1)[0])


def test_grey_levels_are_refused(dmd):
    with pytest.raises(UnsupportedError, match="booleans"):
        dmd.show(np.full(dmd.shape, 128, np.uint8))


def test_an_upload_logs_how_long_it_will_take(dmd, bench, caplog):
    began_s = bench.clock.now_s()
    with caplog.at_level(logging.INFO, "drivers.dlpc900"):
        dmd.load(blocks(48, side=8), 48)
    estimates_s = [record.args[1] for record in caplog.records]
    assert estimates_s == pytest.approx(np.array([1, 0.5]) * (bench.clock.now_s() - began_s), rel=0.1)


def test_a_refusal_names_the_command_and_the_controllers_reason(dmd):
    dmd.emulator.registers[0x1A1B] = b"\x00"
    with pytest.raises(InstrumentError, match=r"RUN_CONTROL \(0x1a24\): wrong mode"):
        dmd.show(blocks(1)[0])
    dmd.emulator.registers[0x1A1B] = b"\x03"


def test_a_bad_upload_is_noticed_although_its_pieces_get_no_reply(dmd, monkeypatch):
    write = dmd.emulator.write
    monkeypatch.setattr(dmd.emulator, "write", lambda report: write(report.replace(b"Spld", b"spld")))
    with pytest.raises(InstrumentError, match="bad compression"):
        dmd.show(blocks(1)[0])


@pytest.mark.parametrize("notice", [Dlpc900.confirm, lambda dmd: dmd.show(blocks(1)[0])])
def test_a_controller_that_parks_by_itself_is_reported_and_then_woken(dmd, notice):
    dmd.show(blocks(1)[0])
    dmd.emulator.park_by_itself()
    with pytest.raises(DeviceLostError, match="parked or stopped by itself"):
        notice(dmd)
    dmd.show(blocks(2)[1])
    assert np.array_equal(dmd.emulator.mirrors, blocks(2)[1])


def test_a_late_reply_is_not_taken_for_the_next_ones(dmd, bench):
    bench.faults.inject("dlpc900-late-reply")
    with pytest.raises(DeviceLostError, match="DLPC900 has not answered for 5 s"):
        dmd.show(blocks(1)[0])
    dmd.show(blocks(1)[0])
    assert np.array_equal(dmd.emulator.mirrors, blocks(1)[0])


def test_a_cancelled_upload_leaves_the_board_parked_and_in_standby(dmd, bench):
    bench.faults.inject("dlpc900-hang", after=20)
    cancel_once(dmd.emulator.is_hanging, bench.host)
    with pytest.raises(CancelledError):
        dmd.load(blocks(24), 24)
    dmd.emulator.unblocked.set()
    dmd.close()
    assert (bench.is_parked, dmd.emulator.registers[0x0200], dmd.emulator.is_open) == (True, b"\x01", False)
    bench.host.cancel.clear()
    dmd.open()
    dmd.show(blocks(1)[0])
    assert np.array_equal(dmd.emulator.mirrors, blocks(1)[0])


def test_an_unplugged_board_is_named(dmd, bench):
    bench.faults.inject("unplug-dmd", after=12)
    with pytest.raises(DeviceLostError, match="DLPC900 was unplugged"):
        dmd.show(blocks(1)[0])
    with pytest.raises(DeviceLostError):
        dmd.close()
    with pytest.raises(OpenError, match="No DLPC900 is connected"):
        dmd.open()


@pytest.mark.parametrize(
    ("register", "value", "message"),
    [(0x1A0A, b"\x03", "hardware fault"), (0x1A0A, b"\x00", "leave standby"), (0x0206, b"\x04", "DMD of type 4")],
)
def test_a_board_that_cannot_be_used_is_refused_and_released(bench, register, value, message):
    with dlpc900_dmd(bench, bench.host, timeout_s=1) as dmd:
        dmd.emulator.registers[register] = value
        with pytest.raises(InstrumentError, match=message):
            dmd.open()
        assert not dmd.emulator.is_open


def test_a_board_held_by_another_program_says_what_to_do(bench):
    with dlpc900_dmd(bench, bench.host) as dmd:
        dmd.emulator.is_open = True
        with pytest.raises(OpenError, match=r"Close TI's GUI.*udev"):
            dmd.open()


@pytest.mark.parametrize("module", [None, ModuleType("hid")], ids=["none", "a namesake"])
def test_a_missing_hidapi_says_what_to_install(monkeypatch, module):
    monkeypatch.setitem(sys.modules, "hid", module)
    with pytest.raises(MissingLibraryError, match="pip install hidapi"):
        Dlpc900().open()
