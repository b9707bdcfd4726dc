"""The public scenes and masks that the benchmarks use, from `../shared/data`."""

import shutil
from pathlib import Path

import cv2
import numpy as np
from scipy.io import loadmat

from calibration.sensing import KernelCassi
from sim_backend import Scene

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
DATASETS = DATA.with_name("datasets")
VALIDATION_SCENES = ("fake_and_real_peppers", "real_and_fake_peppers")
"""CAVE scenes that no pretrained decoder was trained on."""
TEST_SCENES = ("balloons", "chart_and_stuffed_toy", "flowers", "oil_painting", "sponges")


def load_scene(name, bands=28):
    """The last `bands` bands of a CAVE scene as `(band, row, column)` with a peak of 1, and their wavelengths in nm."""
    with np.load(DATA / "scenes" / f"cave_{name}.npz") as file:
        cube = np.ascontiguousarray(np.moveaxis(file["cube"], -1, 0)[-bands:], dtype=np.float32)
        return cube / cube.max(), file["wavelengths_nm"][-bands:]


def load_validation_scene(name):
    """As `load_scene` with 31 bands. The archive stores each scene as a PNG of stacked principal components."""
    with np.load(DATASETS / "training" / "cave.npz") as file:
        basis, encoded = file[f"cave_{name}/basis"], file[f"cave_{name}/planes"]
    planes = cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED).astype(np.float32) - 32768
    cube = np.tensordot(basis, planes.reshape(basis.shape[1], -1, planes.shape[1]), 1).clip(0)
    return (cube / cube.max()).astype(np.float32), np.linspace(400, 700, len(cube))


def public_scene(name):
    """For the twin's stage."""
    return Scene(*load_scene(name, 31))


def training_folder(folder, left_out):
    """Copies of the public scenes, without those that are scored."""
    folder.mkdir()
    for path in (DATA / "scenes").glob("cave_*.npz"):
        if path.stem.removeprefix("cave_") not in {*TEST_SCENES, *left_out}:
            shutil.copy(path, folder)
    return folder


def simulation_masks():
    """Two 256x256 masks: the grey one of TSA-Net's simulation benchmark, and a random binary one, half open."""
    grey = loadmat(DATA / "cassi_real" / "tsa" / "mask_simulation_256.mat")["mask"]
    binary = np.random.default_rng(0).random(grey.shape) < 0.5
    return {"grey": np.ascontiguousarray(grey, dtype=np.float32), "binary": binary.astype(np.float32)}


def with_noise(measurement, snr_db, seed=0):
    """Add Gaussian noise whose root mean square is `snr_db` below the measurement's; none for `None`."""
    if snr_db is None:
        return measurement
    std = np.sqrt(np.mean(measurement**2)) * 10 ** (-snr_db / 20)
    return (measurement + std * np.random.default_rng(seed).standard_normal(measurement.shape)).astype(np.float32)


def prism_operator(apertures, bands=31, angle_deg=8.0):
    """A made-up calibrated operator: a prism that spreads blue most, blur and smile, weak blue light and leakage."""
    position = np.linspace(0, 1, bands)
    widths = 0.5 + 1.9 * (1 - position) ** 3
    direction = np.array([np.sin(np.radians(angle_deg)), np.cos(np.radians(angle_deg))])
    centres = np.outer(np.cumsum(widths) - widths / 2, direction)
    centres -= centres.min(axis=0)
    offsets = np.round(centres).astype(int)
    taps = np.moveaxis(np.indices((9, 9)), 0, -1) - 4

    def kernels(shift=(0, 0), blur=0.6):
        smear = np.linspace(-0.4, 0.4, 5)[:, None, None] * np.outer(widths, direction)
        distance = taps - (centres - offsets + smear + shift)[:, :, None, None]
        spots = np.exp(-(distance**2).sum(axis=-1) / (2 * blur**2)).sum(axis=0)
        return spots / spots.sum(axis=(1, 2), keepdims=True) * (0.07 + 0.93 * position**1.3)[:, None, None]

    middle = kernels()
    changes = [kernels((0.1, 0)), kernels((0, 0.1)), kernels(0.2 * direction), kernels(blur=0.63), kernels(blur=0.68)]
    u, v = np.meshgrid(*(np.linspace(-1, 1, n) for n in apertures.shape[1:]), indexing="ij")
    gain = (1 - 0.15 * (u**2 + v**2)).astype(np.float32)
    terms = np.stack([middle, *(change - middle for change in changes)]).astype(np.float32)
    return KernelCassi(apertures, terms, offsets, gain=gain, leak=0.005 * gain)


def random_apertures(shots, rows, columns, seed=0):
    return (np.random.default_rng(seed).random((shots, rows, columns)) < 0.5).astype(np.float32)
