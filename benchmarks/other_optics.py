"""A second simulated CASSI that shares no code with the twin, for testing the fit through a folder of frames.

It works by brute force in the camera's plane. Its spot is a Moffat profile that widens with wavelength, its prism
follows Cauchy's law, its cells differ in reflectivity, its lines are Gaussian or flat, and it has 12 bits.
"""

import csv
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import Image

SUBPIXELS = 4
FULL_SCALE = 4095
ELECTRONS_PER_COUNT = 4.0


@dataclass
class OtherOptics:
    seed: int
    size: tuple[int, int]
    pixels_per_cell: float | None = None
    dispersion_cells: float = 30.0

    def __post_init__(self):
        random = self.random = np.random.default_rng([self.seed, 77])
        self.scale = self.pixels_per_cell or random.uniform(1.3, 2.4)
        turn, prism = np.radians(random.choice([0, 45, 135, 200]) + random.normal(0, 2)), random.uniform(0, 2 * np.pi)
        self.turn = np.exp(1j * turn)
        self.is_mirrored = random.random() < 0.5
        self.prism = np.exp(1j * prism) * self.dispersion_cells
        self.barrel, self.width_cells = random.uniform(-0.015, 0.015), random.uniform(0.55, 0.8)
        side = int(self.scale * (np.hypot(*self.size) + 1.3 * self.dispersion_cells + 10))
        self.shape = (side, side + 10)
        rows, columns = (np.linspace(-1, 1, n) for n in self.size)
        self.cell_gain = np.exp(-0.3 * np.add.outer((rows - 0.3) ** 2, columns**2)) * random.normal(1, 0.005, self.size)
        self.pixel_gain = random.normal(1, 0.005, self.shape)

    @cached_property
    def _field(self):
        rows, columns = ((np.arange(n * SUBPIXELS) + 0.5) / SUBPIXELS - n / 2 for n in self.shape)
        field = ((columns + 1j * rows[:, None]) / self.scale / self.turn).astype(np.complex64)
        field = field.conj() if self.is_mirrored else field
        return field * (1 + self.barrel * np.abs(field / max(self.size)) ** 2)

    @staticmethod
    def throughput(nm):
        band_pass = 1 / (1 + np.exp((392 - nm) / 1.5)) / (1 + np.exp((nm - 708) / 1.5))
        return band_pass * np.exp(-(((nm - 560) / 190) ** 2)) * (1 + 0.1 * np.sin(nm / 13))

    @staticmethod
    def lamp(nm):
        return (nm / 550) ** 2.5

    def image(self, apertures, nm):
        """Noise-free and monochromatic, for unit power, with stray light: `(shot, row, column)`."""
        bend = (nm**-2.0 - 550**-2.0) / (400**-2.0 - 700**-2.0)
        cells = self._field * (1 + 0.002 * bend) + (bend - 0.2) * self.prism * (
            1 + 0.01 * np.abs(self._field / max(self.size)) ** 2
        )
        fine = 6
        rows, columns = (
            (part + n / 2) * fine - 0.5 for part, n in zip((cells.imag, cells.real), self.size, strict=True)
        )
        width = self.width_cells * (1 + 0.25 * ((nm - 520) / 180) ** 2) * self.scale * SUBPIXELS
        offsets = np.arange(-int(5 * width), int(5 * width) + 1)
        spot = (1 + np.add.outer(offsets**2, 1.15 * offsets**2) / width**2) ** -3.5
        frames = []
        for aperture in apertures:
            face = np.kron(self.cell_gain * (0.004 + 0.996 * aperture), np.ones((fine, fine))).astype(np.float32)
            face = cv2.blur(np.pad(face, 2), (3, 3))
            sharp = cv2.remap(face, columns.astype(np.float32) + 2, rows.astype(np.float32) + 2, cv2.INTER_LINEAR)
            blurred = cv2.filter2D(sharp, -1, (spot / spot.sum()).astype(np.float32))
            frame = cv2.resize(blurred, self.shape[::-1], interpolation=cv2.INTER_AREA)
            frames.append((frame + 0.015 * frame.mean()) * self.pixel_gain)
        return self.throughput(nm) * np.array(frames)

    def fill(self, folder: Path, bandwidth_nm=10.0, flat_top=False, one_exposure=True, headroom=1.25):
        """Do what a user does with a planned folder. The narrow-band source has an even power of 10 nm of the lamp."""
        with (folder / "frames.csv").open(newline="") as file:
            rows = list(csv.DictReader(file))
        light = {}
        for written in dict.fromkeys(row["wavelength_nm"] for row in rows):
            alike = [row for row in rows if row["wavelength_nm"] == written]
            patterns = np.array([np.asarray(Image.open(folder / row["pattern"])) > 0 for row in alike])
            if written == "white":
                wavelengths_nm = np.arange(380, 722, 2.0)
                powers = 2 * self.lamp(wavelengths_nm)
            else:
                widths = (np.arange(15) - 7) / (15 if flat_top else 5)
                wavelengths_nm = float(written or 550) + widths * bandwidth_nm
                powers = np.ones(15) if flat_top else 0.5 ** ((2 * widths) ** 2)
                powers *= 10 * bool(written) / powers.sum()
            frames = sum(power * self.image(patterns, nm) for nm, power in zip(wavelengths_nm, powers, strict=True))
            light.update({row["frame"]: (frame, frames.max()) for row, frame in zip(alike, frames, strict=True)})
        brightest = max(peak for _, peak in light.values())
        for row in rows:
            frame, peak = light[row["frame"]]
            exposure_ms = FULL_SCALE / headroom / (brightest if one_exposure or not peak else peak)
            row.update(exposure_ms=f"{exposure_ms:.6g}", bandwidth_nm=row["bandwidth_nm"] and f"{bandwidth_nm:g}")
            tifffile.imwrite(folder / row["frame"], self.exposed(frame * exposure_ms))
        with (folder / "frames.csv").open("w", newline="") as file:
            table = csv.DictWriter(file, list(rows[0]))
            table.writeheader()
            table.writerows(rows)

    def exposed(self, counts):
        electrons = self.random.poisson(np.maximum(counts, 0) * ELECTRONS_PER_COUNT) + self.random.normal(
            0, 7, counts.shape
        )
        return np.clip(np.rint(electrons / ELECTRONS_PER_COUNT + 40), 0, FULL_SCALE).astype(np.uint16)
