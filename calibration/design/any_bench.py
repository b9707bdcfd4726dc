"""CASSI benches drawn at random, for a decoder that is to work on benches that it has never seen.

Their bands spread to the right and at most as far down, since `Upright` turns every other bench that way.
"""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from calibration.design.baselines import blue_noise_apertures, random_apertures
from calibration.design.rig import Noise, Rig
from calibration.model import Array
from calibration.sensing import KernelCassi, TextbookCassi

_SHOTS = {1: 0.7, 2: 0.1, 3: 0.03, 4: 0.13, 8: 0.04}
_TAPS = 7


def any_rig(random: np.random.Generator, cells: int) -> Rig:
    """A patch of about `cells` cells, long enough along the dispersion for all bands to overlap in its middle."""
    shots = int(random.choice(list(_SHOTS), p=list(_SHOTS.values())))
    first_nm, last_nm = random.choice([400, 400, 430, 450]), random.choice([650, 700, 700])
    bands = int(random.choice([24, 28, 28, 31, 31, int(random.integers(12, 41))]))
    wavelengths_nm = np.linspace(first_nm, last_nm, bands)
    noise = Noise(snr_db=random.triangular(22, 40, 55))
    lost_share = float(random.choice([0, random.uniform(0, 0.1)], p=[0.75, 0.25]))
    if random.random() < 0.5:
        apertures = _apertures(random, shots, cells, 128)
        step = int(random.choice([1, 2, 2]))
        told, actual = apertures, None
        if random.random() < 0.45:  # A mask as a camera sees it.
            zoom, blur = int(random.choice([1, 2, 2])), random.uniform(0.35, 0.7)
            told = _photographed(apertures, zoom, (blur, blur), np.zeros(2))
            if random.random() < 0.65:
                # It has since moved and lost focus, each band smears it over its step, and stray light fills it in.
                blurs = np.hypot(blur, random.uniform(0, 0.8, 2) + np.array([0.15 * step, 0]))
                moved, veil = _photographed(apertures, zoom, blurs, random.normal(0, 0.4, 2)), random.uniform(0, 0.2)
                actual = TextbookCassi(((1 - veil) * moved + veil * moved.mean()).astype(np.float32), bands, step)
                noise, lost_share = Noise(snr_db=random.uniform(26, 40)), float(random.choice([0, 0.05]))
        return Rig(TextbookCassi(told, bands, step), wavelengths_nm, noise, actual, lost_share)
    angle = float(random.choice([0, random.uniform(0, np.pi / 4)]))
    columns = 64 if angle > 0.3 else 96
    apertures = _apertures(random, shots, cells, columns)
    return Rig(_prism(random, apertures, wavelengths_nm, angle), wavelengths_nm, noise, None, lost_share)


def _apertures(random: np.random.Generator, shots: int, cells: int, columns: int) -> Array:
    # Networks round the sides up to a multiple of 8, and must know such edges too.
    short = random.integers(6, size=2) * (random.random() < 0.2)
    shape = shots, max(8, cells // columns // 8 * 8) - short[0], columns - short[1]
    transmittance = float(random.choice([0.5, random.uniform(0.15, 0.6)], p=[0.7, 0.3]))
    make = blue_noise_apertures if random.random() < 0.15 else random_apertures
    if random.random() < 0.1:  # Learned apertures repeat a small kernel.
        side = int(random.choice([8, 16, 32]))
        return np.tile(make(random, (shots, side, side), transmittance), np.array(shape[1:]) // side + 1)[
            :, : shape[1], : shape[2]
        ]
    return make(random, shape, transmittance)


def _photographed(apertures: Array, zoom: int, blurs: ArrayLike, shift: Array) -> Array:
    across, down = np.asarray(blurs).tolist()
    move = np.column_stack([zoom * np.eye(2), shift + (zoom - 1) / 2])
    enlarged = (cv2.warpAffine(each, move, each.shape[::-1], borderMode=cv2.BORDER_REFLECT) for each in apertures)
    if zoom > 1:
        enlarged = (np.clip(2 * each - 0.5, 0, 1) for each in enlarged)
    return np.stack([cv2.GaussianBlur(each, (9, 9), across, None, down) for each in enlarged])


def _prism(random: np.random.Generator, apertures: Array, wavelengths_nm: Array, angle: float) -> KernelCassi:
    """Blue is spread most and has least light, and each band is blurred and smeared over its width."""
    bands, position = len(wavelengths_nm), np.linspace(0, 1, len(wavelengths_nm))
    widths = wavelengths_nm ** -random.uniform(1, 3.8)
    widths *= random.uniform(22, 40) / widths.sum()
    direction = np.array([np.sin(angle), np.cos(angle)])
    centres = np.outer(np.cumsum(widths) - widths / 2, direction) + random.random(2)
    offsets = np.rint(centres).astype(int)
    smear = np.linspace(-0.5, 0.5, 4)[:, None, None] * np.outer(widths, direction)
    distances = np.arange(_TAPS) - _TAPS // 2 - (centres - offsets + smear)[..., None]
    profiles = np.exp(-0.5 * (distances / random.uniform(0.42, 0.85)) ** 2)
    spots = np.einsum("sbr,sbc->brc", profiles[:, :, 0], profiles[:, :, 1])
    ripple = np.cos(np.pi * position[:, None] * np.arange(1, 7)) @ random.normal(0, 0.08, 6)
    light = np.exp(ripple - random.uniform(0, 3) * (position - random.uniform(0.6, 1)) ** 2)
    light[[0, -1]] *= random.uniform(0.8, 1.7, 2)
    kernels = spots * (light / spots.sum(axis=(1, 2))).reshape(bands, 1, 1)
    return KernelCassi(apertures, kernels[None].astype(np.float32), offsets - offsets.min(axis=0), leak=0.003)
