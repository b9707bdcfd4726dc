import json

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
from PIL import ExifTags, Image

from labapp import LabappError
from labapp.formats.export import write_frames
from labapp.formats.exposure_metadata import read_exposure_ms

FRAMES = np.zeros((2, 6, 8), np.uint16)


def save_ome(path, exposures, unit=None, axes="TYX"):
    plane = {"ExposureTime": exposures} | ({"ExposureTimeUnit": [unit] * 2} if unit else {})
    tifffile.imwrite(path, FRAMES, ome=True, metadata={"axes": axes, "Plane": plane})


def save_micro_manager(path, exposures_ms):
    with tifffile.TiffWriter(path) as tiff:
        for frame, exposure_ms in zip(FRAMES, exposures_ms, strict=True):
            tiff.write(frame, metadata=None, extratags=[(51123, "s", 0, json.dumps({"Exposure-ms": exposure_ms}))])


def save_exif(path):
    Image.fromarray(FRAMES[0]).save(path, tiffinfo={ExifTags.IFD.Exif: {ExifTags.Base.ExposureTime: 0.025}})


def save_hdf5(path, is_attribute):
    with h5py.File(path, "w") as file:
        file["scan/frames"] = FRAMES
        (file["scan/frames"].attrs if is_attribute else file["scan"])["exposure_ms"] = 25


WRITERS = {
    "seconds.ome.tif": lambda path: save_ome(path, [0.025, 0.025]),
    "milliseconds.ome.tif": lambda path: save_ome(path, [25, 25], "ms"),
    "microseconds.ome.tif": lambda path: save_ome(path, [25_000, 25_000], "\u00b5s"),
    "micro-manager.tif": lambda path: save_micro_manager(path, [25, "25.0"]),
    "imagej.tif": lambda path: tifffile.imwrite(path, FRAMES, imagej=True, metadata={"Info": '{"Exposure-ms": 25}'}),
    "tag.tif": lambda path: tifffile.imwrite(path, FRAMES[0], extratags=[(33434, "2I", 1, (1, 40))]),
    "exif.tif": save_exif,
    "description.tif": lambda path: write_frames(FRAMES, path, notes={"exposure_ms": 25}),
    "envi.hdr": lambda path: write_frames(FRAMES, path, notes={"exposure_ms": 25}),
    "numpy.npz": lambda path: np.savez(path, frames=FRAMES, exposure_ms=[25, 25]),
    "matlab.mat": lambda path: scipy.io.savemat(path, {"frames": FRAMES, "exposure_ms": 25}),
    "dataset.h5": lambda path: save_hdf5(path, is_attribute=False),
    "attribute.h5": lambda path: save_hdf5(path, is_attribute=True),
}


@pytest.mark.parametrize("name", WRITERS)
def test_reads_exposure_from_metadata(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert read_exposure_ms(tmp_path / name) == pytest.approx(25)


def test_returns_none_without_metadata(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", FRAMES)
    save_ome(tmp_path / "zero.ome.tif", [0, 0])
    np.save(tmp_path / "a.npy", FRAMES)
    np.savetxt(tmp_path / "a.csv", FRAMES[0])
    for source in (FRAMES, *(tmp_path / name for name in ("a.tif", "zero.ome.tif", "a.npy", "a.csv"))):
        assert read_exposure_ms(source) is None


def test_rejects_different_exposures(tmp_path):
    save_ome(tmp_path / "a.ome.tif", [10, 20], "ms", axes="CYX")
    save_micro_manager(tmp_path / "b.tif", [10, 20])
    for exposure_ms in (10, 20):
        np.savez(tmp_path / f"{exposure_ms}.npz", frame=FRAMES[0], exposure_ms=exposure_ms)
    for source in (tmp_path / "a.ome.tif", tmp_path / "b.tif", f"{tmp_path}:*.npz"):
        with pytest.raises(LabappError, match="different exposures, from 10 to 20 ms"):
            read_exposure_ms(source)
    assert read_exposure_ms(f"{tmp_path}:2*.npz") == read_exposure_ms(f"{tmp_path / 'a.ome.tif'}:channel=2") == 20
