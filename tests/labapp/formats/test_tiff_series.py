import json
import struct

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from labapp import AmbiguousError, LabappError, read_frames

FRAMES = np.arange(1, 5, dtype=np.uint16)[:, None, None] * np.ones((6, 8), np.uint16)


def save_ome(path, frames, frame_count, tiff_data, uuid="urn:uuid:0"):
    description = (
        f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{uuid}"><Image>'
        f'<Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="8" SizeY="6" SizeC="1" SizeZ="1" SizeT="{frame_count}">'
        f"{tiff_data}</Pixels></Image></OME>"
    )
    tifffile.imwrite(path, frames, description=description, metadata=None, photometric="minisblack")


def save_ome_set(directory):
    names = ["d.ome.tif", "c.ome.tif", "b.ome.tif", "a.ome.tif"]  # The metadata gives the order, not the names.
    tiff_data = "".join(
        f'<TiffData FirstT="{index}" IFD="0" PlaneCount="1"><UUID FileName="{name}">urn:uuid:{index}</UUID></TiffData>'
        for index, name in enumerate(names)
    )
    for index, name in enumerate(names):
        save_ome(directory / name, FRAMES[index], 4, tiff_data, f"urn:uuid:{index}")


def save_micro_manager_stack(path, frames, first_index, frame_count):
    """The layout of a Micro-Manager stack: header, summary, index map, and pages with their pixels 162 bytes in."""
    summary = json.dumps({"MicroManagerVersion": "2.0", "Frames": frame_count}).encode().ljust(64)
    index_offset, page_bytes = 40 + len(summary), 162 + frames[0].nbytes + 16
    offsets = [index_offset + 8 + 20 * len(frames) + index * page_bytes for index in range(len(frames))]
    content = struct.pack("<2sH9I", b"II", 42, offsets[0], 54773648, index_offset, 0, 0, 0, 0, 2355492, len(summary))
    content += summary + struct.pack("<2I", 3453623, len(frames))
    content += b"".join(struct.pack("<5I", 0, 0, index, 0, offset) for index, offset in enumerate(offsets, first_index))
    for frame, offset, next_offset in zip(frames, offsets, [*offsets[1:], 0], strict=True):
        values = {256: 8, 257: 6, 258: 16, 259: 1, 262: 1, 273: offset + 162, 277: 1, 278: 6, 279: frame.nbytes}
        tags = [struct.pack("<2H2I", code, 4, 1, value) for code, value in values.items()]
        tags.append(struct.pack("<2H2I", 51123, 2, 16, offset + page_bytes - 16))
        directory = struct.pack("<H", len(tags)) + b"".join(tags) + struct.pack("<I", next_offset)
        content += directory.ljust(162, b"\0") + frame.tobytes() + b'{"Camera": "ab"}'
    path.write_bytes(content)


def test_ome_set_opens_by_directory_or_any_file(tmp_path):
    save_ome_set(tmp_path)
    for source in (tmp_path, tmp_path / "b.ome.tif"):
        assert_array_equal(read_frames(source), FRAMES)


@pytest.mark.parametrize("name", ["a.ome.tif", "c.ome.tif"])
def test_ome_set_names_its_missing_file(tmp_path, name):
    save_ome_set(tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(LabappError, match=f"'{name}' is missing"):
        read_frames(tmp_path)


@pytest.mark.parametrize("plane_count", [4, 8])
def test_stopped_ome_acquisition_gives_the_acquired_frames(tmp_path, plane_count):
    save_ome(path := tmp_path / "a.ome.tif", FRAMES, 8, f'<TiffData IFD="0" PlaneCount="{plane_count}"/>')
    assert_array_equal(read_frames(path), FRAMES)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(LabappError, match="cut short"):
        read_frames(path)


def test_rejects_gap_between_planes(tmp_path):
    tiff_data = '<TiffData IFD="0" PlaneCount="2"/><TiffData FirstT="3" IFD="2" PlaneCount="2"/>'
    save_ome(tmp_path / "a.ome.tif", FRAMES, 5, tiff_data)
    with pytest.raises(LabappError, match="4 of the 5 planes"):
        read_frames(tmp_path / "a.ome.tif")


@pytest.mark.parametrize("frame_count", [4, 8])
@pytest.mark.parametrize("file_count", [1, 2])
def test_micro_manager_stack_opens_by_directory_or_file(tmp_path, frame_count, file_count):
    for index, frames in enumerate(np.split(FRAMES, file_count)):
        save_micro_manager_stack(path := tmp_path / f"a_MMStack_{index}.ome.tif", frames, 2 * index, frame_count)
    for source in (tmp_path, path):
        assert_array_equal(read_frames(source), FRAMES)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(LabappError, match="cut short"):
        read_frames(tmp_path)


def test_appended_blocks_of_pages_form_one_stack(tmp_path):
    for block in (FRAMES[0], FRAMES[1:]):
        tifffile.imwrite(tmp_path / "a.tif", block, append=True, photometric="minisblack")
    assert_array_equal(read_frames(tmp_path / "a.tif"), FRAMES)
    tifffile.imwrite(tmp_path / "a.tif", FRAMES[0].T, append=True)
    with pytest.raises(LabappError, match="differ in size"):
        read_frames(tmp_path / "a.tif")


def test_pages_with_alternating_compression_keep_their_order(tmp_path):
    for frame, compression in zip(FRAMES, [None, "zlib"] * 2, strict=True):
        tifffile.imwrite(tmp_path / "a.tif", frame, append=True, metadata=None, compression=compression)
    assert_array_equal(read_frames(tmp_path / "a.tif"), FRAMES)


@pytest.mark.parametrize("flavour", ["imagej", "ome"])
def test_hyperstack_offers_each_channel_and_all_pages(tmp_path, flavour):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, FRAMES.reshape(2, 2, 6, 8), metadata={"axes": "TCYX"}, **{flavour: True})
    with pytest.raises(AmbiguousError) as error:
        read_frames(path)
    assert error.value.choices == [f"{path}:channel=1", f"{path}:channel=2", f"{path}:pages"]
    assert [read_frames(choice)[:, 0, 0].tolist() for choice in error.value.choices] == [[1, 3], [2, 4], [1, 2, 3, 4]]


def test_ome_positions_are_offered_as_series(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif", ome=True) as tiff:
        for frames in (FRAMES, 2 * FRAMES):
            tiff.write(frames, metadata={"axes": "TYX"}, photometric="minisblack")
    assert_array_equal(read_frames(f"{tmp_path / 'a.tif'}:series=2"), 2 * FRAMES)
